"""Measures what flipping each pass gains, and writes compiler_opt/problems/pass_priors.json.

For each run of each pass, a project is built with `pretrained-size`, and with that run flipped in
every function. The functions that shrink are added up. A run's prior is the largest share, on any
project, of what that project's best run gained.
"""

import collections
import json

from benchmarks.workspace import Figures, Workspace
from compiler_opt.llvm.sites import Site
from compiler_opt.policy import files, folders
from compiler_opt.policy.pins import Pin
from compiler_opt.problems import size
from compiler_opt.sample_projects import projects
from compiler_opt.system import storage


def _gains(workspace: Workspace, project: projects.Project) -> dict[str, int]:
    policy, gains = files.load(folders.locate(folders.PRETRAINED_SIZE)), {}
    with workspace.builds(workspace.captured(project), policy.problem) as (builds, corpus):
        before = builds.under(corpus.name, policy)
        flips: dict[str, dict[Site, Pin]] = collections.defaultdict(dict)
        for _, choices in before.choices():
            for site, action in zip(choices.sites, choices.actions, strict=True):
                if not site.is_call and size.pass_prior(site):
                    flips[site.run][site] = Pin(1 - action)
        for name, pins in flips.items():
            changes = before.program.changes(builds.build(corpus, policy.pinned(pins)).program)
            gains[name] = sum(old - new for _, old, new in changes if old > new > 0)
    return gains


def run(workspace: Workspace) -> Figures:
    chosen = [projects.BY_NAME[name] for name in ('libyaml', 'hiredis', 'lua')]
    priors: dict[str, float] = collections.defaultdict(float)
    for project in (*chosen, chosen[0].for_target('m4'), chosen[2].for_target('m4')):
        gains = _gains(workspace, project)
        for name, gain in gains.items():
            priors[name] = max(priors[name], round(gain / max(gains.values()), 2))
    ranked = sorted(priors.items(), key=lambda each: (-each[1], each[0]))
    table = {name: prior for name, prior in ranked if prior > size.LEAST_PRIOR}
    storage.write(size.PASS_PRIORS, json.dumps(table, indent=1) + '\n')
    return {}
