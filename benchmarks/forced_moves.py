"""Makes each move in turn in every function of two real projects, and runs their own tests."""

import concurrent.futures
import dataclasses
import functools
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.workspace import Figures, Workspace
from compiler_opt.execution import capabilities, local
from compiler_opt.llvm import options, plugin, toolchain
from compiler_opt.llvm.sites import Phase, Site, Verb, passes
from compiler_opt.policy import packed
from compiler_opt.policy.constraints import Constraints
from compiler_opt.policy.encoder import Encoder
from compiler_opt.policy.network import Policy
from compiler_opt.policy.pins import Pin
from compiler_opt.problems import PROBLEMS
from compiler_opt.problems.base import Input
from compiler_opt.sample_projects import projects, size_projects
from compiler_opt.system import process, storage

_TEST_SECONDS = 300


@dataclasses.dataclass(frozen=True)
class _Suite:
    """A project, and the test that comes with it."""

    project: projects.Project
    more_sources: tuple[str, ...]
    arguments: tuple[str, ...]
    data: str | None  # The folder in which the test runs.
    success: bytes  # The test prints this.


_SUITES = (
    _Suite(projects.BY_NAME['lua'], (), ('-e_U=true', 'all.lua'), 'testes', b'final OK !!!'),
    _Suite(size_projects.BY_NAME['zlib'], ('test/example.c',), (), None, b'with dictionary: hello'),
)


@functools.cache
def _features(clang: str) -> Policy:
    problem = PROBLEMS['size']
    header = capabilities.detect(clang, problem).header
    count = len(inputs := tuple(Input({name: 1}) for name in header.names))
    return Policy(problem, header, Encoder(inputs, np.zeros(count), np.ones(count)), (), 'relu')


def linear_policy(clang: str, weights: Mapping[str, float], bias: float = 0) -> Policy:
    """Its log-odds are a weighted sum of features. It has an input for every pass."""
    blank = _features(clang)
    kernel = np.array([(0, weights.get(name, 0)) for name in blank.header.names], float)
    layers = kernel, np.array([0, bias], float)
    return dataclasses.replace(blank, weights=layers, constraints=Constraints(is_checked=True))


def _moves(clang: str, met: Sequence[Site]) -> Iterator[tuple[str, Policy]]:
    """`met` are the decisions of a build with LLVM's own choices."""
    echo = linear_policy(clang, {'llvm_choice': 4}, -1)
    yield 'inline every call', linear_policy(clang, {'is_pass': -4}, 1)
    yield 'keep every call', linear_policy(clang, {}, -1)
    asked = {(site.verb, site.subject): site for site in met}
    for verb in (Verb.SKIP, Verb.ADD):
        for name in (each for each in passes(verb) if (verb, each) in asked):
            sites = [site for site in met if (site.verb, site.subject) == (verb, name)]
            for action in range(1, asked[verb, name].actions):
                yield (
                    f'{verb.value} {name} {action}',
                    echo.pinned(dict.fromkeys(sites, Pin(action))),
                )
    for each in options.offered('x86_64', (Phase.COMPILE,)):
        if not each.text.startswith('inline_odds'):  # It is among the inlining moves above.
            yield each.text, dataclasses.replace(echo, options=(each,))


def _attempt(suite: _Suite, clang: str, policy: bytes) -> tuple[bool, str, list[Site]]:
    """Whether the test passes, the program's digest, and the decisions that were recorded."""
    project = suite.project
    with process.scratch() as name:
        folder = Path(name)
        loaded = plugin.place(clang, folder / 'policy', policy)
        # -Os leaves `add minsize` something to do, and -Oz has the code generator's `minsize`.
        sources = [*project.sources(), *suite.more_sources]
        for level, some in (('-Os', sources[1::2]), ('-Oz', sources[::2])):
            for number, source in enumerate(some):
                command = [clang, level, '-w', *project.flags.split(), f'-fpass-plugin={loaded}']
                command += [
                    '-ffunction-sections',
                    '-c',
                    source,
                    '-o',
                    f'{folder}/{level[1:]}{number}.o',
                ]
                subprocess.run(command, check=True, cwd=project.fetch())
        objects = sorted(map(str, folder.glob('*.o')))
        subprocess.run(
            [clang, '-fuse-ld=lld', '-Wl,--gc-sections', *objects, '-lm', '-o', folder / 'app'],
            check=True,
        )
        if suite.data:
            shutil.copytree(project.fetch() / suite.data, folder, dirs_exist_ok=True)
        outcome = process.run(
            [str(folder / 'app'), *suite.arguments], _TEST_SECONDS, cwd=name, keep_output=1 << 20
        )
        met = [Site.parse(s) for _, sites, _ in plugin.records(folder / 'policy') for s in sites]
        return (
            not outcome.status and suite.success in outcome.output,
            storage.digest(folder / 'app'),
            met,
        )


def _of_suite(workspace: Workspace, suite: _Suite) -> Figures:
    clang, name = toolchain.find().clang, suite.project.name
    echo = linear_policy(clang, {'llvm_choice': 4}, -1)
    passed, plain, met = _attempt(suite, clang, packed.pack(echo, packed.Record.ALL))
    if not passed:
        raise SystemExit(f"{name}'s tests fail with LLVM's own choices")

    def one(move: str, policy: Policy) -> Figures:
        def measure() -> Figures:
            passed, digest, _ = _attempt(suite, clang, packed.pack(policy))
            return {'move': move, 'passed': passed, 'changed': digest != plain}

        return workspace.once(f'forced {name} {move}', measure)

    with concurrent.futures.ThreadPoolExecutor(local.usable_cores()) as pool:
        results = list(pool.map(lambda each: one(*each), _moves(clang, met)))
    return {
        'moves': len(results),
        'changed_nothing': [each['move'] for each in results if not each['changed']],
        'failed': [each['move'] for each in results if not each['passed']],
    }


def run(workspace: Workspace) -> Figures:
    return {suite.project.name: _of_suite(workspace, suite) for suite in _SUITES}
