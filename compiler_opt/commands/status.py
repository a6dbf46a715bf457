"""Show a run's progress and verdict, or a row for each of several. A run may be going on."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compiler_opt.commands import arguments
from compiler_opt.progress import duration
from compiler_opt.run_dir import run_files
from compiler_opt.system import terminal
from compiler_opt.training import budget, suggestion, verdict


def _figures(root: Path) -> dict[str, Any]:
    summary, history = run_files.read(root)
    judged, found = verdict.judge(history, summary, root), suggestion.suggest(history)
    return {
        **(history.rows[-1] if history.rows else {}),
        'running': run_files.is_live(root),
        'stop_reason': summary.stop_reason,
        'verdict': judged.name,
        'evidence': judged.evidence,
        'next_command': judged.next_command,
        'best_iteration': history.best['iteration'] if history.best else None,
        'best_reward': history.best_reward,
        'suggested_loss_threshold': found.threshold if found else None,
    }


def _row(name: str, figures: dict[str, Any]) -> list[str]:
    best = figures['best_reward']
    return [
        name,
        'running' if figures['running'] else figures['stop_reason'] or 'not running',
        figures['verdict'],
        '' if best is None else f'{best:.2f}% at {figures["best_iteration"]}',
        *(f'{figures.get(key, 0):,}' for key in ('iteration', 'compiles')),
        duration(figures.get('seconds', 0)),
    ]


def _description(root: Path) -> list[str]:
    summary, history = run_files.read(root)
    live, now = run_files.is_live(root), history.progress
    line = (
        f'{"Running" if live else "Not running"}: iteration {now.iteration}, {now.steps} steps, '
        f'{now.epochs:.2f} epochs, {now.decisions:,} decisions, {now.compiles:,} compiles, '
        f'{duration(now.seconds)}'
    )
    lines = verdict.describe(history, summary, root)
    if live and not summary.stop_reason:
        lines[-1] = 'Next: wait, or press Ctrl-C in its terminal; its best policy is kept.'
        if history.rows and (left := budget.outlook(summary.limits, history)[1]) is not None:
            line += f', ETA {duration(left)}'
    return [f'{line}.', *lines]


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser('status', __doc__, 'run other-run')
    parser.add_argument('runs', nargs='+', metavar='RUN', help='the --root_dir of a run')
    parser.add_json()
    flags = parser.parse_args(argv)
    roots = {name: Path(name).expanduser() for name in flags.runs}
    if len(flags.runs) == 1:
        (root,) = roots.values()
        terminal.say(*[json.dumps(_figures(root))] if flags.json else _description(root))
    elif flags.json:
        terminal.say(json.dumps({'runs': {name: _figures(root) for name, root in roots.items()}}))
    else:
        heads = ['Run', 'Stop', 'Verdict', 'Best', 'Iterations', 'Compiles', 'Time']
        terminal.say(*terminal.table([heads, *(_row(n, _figures(r)) for n, r in roots.items())]))
    return 0
