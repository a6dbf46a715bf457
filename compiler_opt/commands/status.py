"""Show a run's progress and verdict. The run may be going on."""

import json
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.commands import arguments
from compiler_opt.progress import duration
from compiler_opt.run_dir import run_files
from compiler_opt.system import terminal
from compiler_opt.training import budget, suggestion, verdict


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser('status', __doc__, 'run')
    parser.add_argument('run', metavar='RUN', help='the --root_dir of a run')
    parser.add_json()
    flags = parser.parse_args(argv)
    root = Path(flags.run).expanduser()
    summary, history = run_files.read(root)
    live, now = run_files.is_live(root), history.progress
    if flags.json:
        judged, found = verdict.judge(history, summary, root), suggestion.suggest(history)
        figures = {
            **(history.rows[-1] if history.rows else {}),
            'running': live,
            'stop_reason': summary.stop_reason,
            'verdict': judged.name,
            'evidence': judged.evidence,
            'next_command': judged.next_command,
            'best_iteration': history.best['iteration'] if history.best else None,
            'best_reward': history.best_reward,
            'suggested_loss_threshold': found.threshold if found else None,
        }
        terminal.say(json.dumps(figures))
        return 0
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
    terminal.say(f'{line}.', *lines)
    return 0
