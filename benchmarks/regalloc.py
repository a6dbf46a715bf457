"""Register allocation: estimated cost on an unseen project, and what it does to a real Lua."""

import re
import subprocess
from pathlib import Path

from benchmarks import programs, watching
from benchmarks.workspace import Figures, Workspace, ask, effort

_TRAINED_ON = ('lua', 'hiredis', 'libyaml')
_MEASURED_ON = ('cmark', 'lua')
_COMPILES = {'regalloc_eviction': 600, 'regalloc_priority': 400}


def _lua(workspace: Workspace, *policies: Path) -> tuple[Figures, bytes]:
    prefix = programs.launcher(*policies) if policies else []
    workload = programs.lua_workload(programs.build_lua(workspace.root / 'build', prefix, '-O2'))
    count = ['valgrind', '--tool=cachegrind', '--cache-sim=no', '--cachegrind-out-file=/dev/null']
    counted = subprocess.run(
        [*count, *map(str, workload)], capture_output=True, text=True, check=True
    )
    (instructions,) = re.findall(r'I +refs: +([\d,]+)', counted.stderr)
    figures = {
        'instructions': int(instructions.replace(',', '')),
        'seconds': watching.median_seconds(workload, 9),
    }
    return figures, programs.output(workload)


def train(workspace: Workspace, problem: str) -> Path:
    bindings = [f'Budget.max_compiles={_COMPILES[problem]}']
    return workspace.train(problem, _TRAINED_ON, bindings, f'{problem}.gin', 'O2')


def run(workspace: Workspace) -> Figures:
    default, expected = _lua(workspace)
    figures: Figures = {'default': {'lua': default}}
    for problem in _COMPILES:
        root = train(workspace, problem)
        corpora = [f'--data_path={workspace.corpus(name, "O2")}' for name in _MEASURED_ON]
        measured = ask('evaluate', *corpora, f'--policy={root}')['corpora']
        lua, output = _lua(workspace, root)
        if output != expected:
            raise SystemExit(f'Lua gives another output under the {problem} policy')
        figures[problem] = effort(root) | {
            'minutes': ask('status', root)['seconds'] / 60,
            'held_out_cost_saving_percent': ask('status', root)['best_reward'],
            'cost_saving_percent': {n: each['cost_saving_percent'] for n, each in measured.items()},
            'lua': lua,
        }
    return figures
