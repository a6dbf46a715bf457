"""Register allocation: estimated cost on an unseen project, and what it does to a real Lua."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks import programs, watching
from benchmarks.workspace import Figures, Workspace, ask, effort

_TRAINED_ON = ('lua', 'hiredis', 'libyaml')
_MEASURED_ON = ('cmark', 'lua')
_COMPILES = {'regalloc_eviction': 600, 'regalloc_priority': 400}


def _lua(workspace: Workspace, name: str, *policies: Path) -> list[object]:
    prefix = programs.launcher(*policies) if policies else []
    return programs.lua_workload(programs.build_lua(workspace.root / f'lua-{name}', prefix, '-O2'))


def _instructions(workload: Sequence[object]) -> int:
    count = ['valgrind', '--tool=cachegrind', '--cache-sim=no', '--cachegrind-out-file=/dev/null']
    counted = subprocess.run(
        [*count, *map(str, workload)], capture_output=True, text=True, check=True
    )
    (instructions,) = re.findall(r'I +refs: +([\d,]+)', counted.stderr)
    return int(instructions.replace(',', ''))


def train(workspace: Workspace, problem: str) -> Path:
    bindings = [f'Budget.max_compiles={_COMPILES[problem]}']
    return workspace.train(problem, _TRAINED_ON, bindings, f'{problem}.gin', 'O2')


def run(workspace: Workspace) -> Figures:
    figures: Figures = {'default': {}}
    workloads = {'default': _lua(workspace, 'default')}
    for problem in _COMPILES:
        root = train(workspace, problem)
        corpora = [f'--data_path={workspace.corpus(name, "O2")}' for name in _MEASURED_ON]
        measured = ask('evaluate', *corpora, f'--policy={root}')['corpora']
        workloads[problem] = _lua(workspace, problem, root)
        if programs.output(workloads[problem]) != programs.output(workloads['default']):
            raise SystemExit(f'Lua gives another output under the {problem} policy')
        figures[problem] = effort(root) | {
            'minutes': ask('status', root)['seconds'] / 60,
            'held_out_cost_saving_percent': ask('status', root)['best_reward'],
            'cost_saving_percent': {n: each['cost_saving_percent'] for n, each in measured.items()},
        }
    times = watching.side_by_side([watching.running(each) for each in workloads.values()], 15)
    for (name, workload), seconds in zip(workloads.items(), times, strict=True):
        figures[name]['lua'] = {'instructions': _instructions(workload), 'seconds': seconds}
    return figures
