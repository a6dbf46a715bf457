"""Says whether a run's policy is good, on what evidence, and what to type next."""

import dataclasses
import math
import shlex
import statistics
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.training.history import History, Row, score_of, standard_error
from compiler_opt.training.run_files import Summary

_FEWEST_VALIDATIONS = 4
_FEWEST_DECISIONS = 20  # In a typical iteration.
_NOISE = 0.1  # Percentage points.
_NEAR = 0.05  # Of the best.
_FALL_POINTS, _FALL_SHARE = 0.5, 0.2  # A fall from the best counts when it is beyond both.


@dataclasses.dataclass(frozen=True)
class Verdict:
    name: str
    evidence: str
    next_command: str


def judge(history: History, summary: Summary, root: Path) -> Verdict:
    name, evidence = _diagnose(history, summary)
    if history.rows and history.rows[-1].get('judged_by_training'):
        evidence += '; nothing is held out, so this rests on the noisy training reward'
    return Verdict(name, evidence, _advice(name, history, summary, root))


def _mean_train_reward(rows: Sequence[Row]) -> float:
    rewards = [row['train_reward'] for row in rows if row.get('train_reward') is not None]
    return statistics.fmean(rewards) if rewards else math.nan


def _diagnose(history: History, summary: Summary) -> tuple[str, str]:
    now, scores = history.progress, history.scores
    if (saved := history.best_reward) is not None:  # Anything higher was passed over as luck.
        scores = [min(score, saved) for score in scores]
    failures = history.rows[-1].get('failed_compiles', 0) if history.rows else 0
    if failures > now.compiles / 4:
        return 'no_signal', f'{failures} of {now.compiles} compiles failed'
    if now.iteration and now.decisions < _FEWEST_DECISIONS * now.iteration:
        return 'no_signal', f'{now.iteration} iterations met only {now.decisions} decisions'
    best = max(scores, default=0.0)
    if summary.level_warning and scores and best <= _NOISE:
        return 'no_signal', summary.level_warning
    if len(scores) < _FEWEST_VALIDATIONS:
        return (
            'too_early',
            f'a trend takes {_FEWEST_VALIDATIONS} validations; there are {len(scores)}',
        )

    top = history.best or history.scored[scores.index(best)]
    peak = top['iteration']
    third = max(2, len(scores) // 3)
    earlier, lately = max(scores[:-third]), statistics.fmean(scores[-2:])
    if best - earlier > max(_NOISE, _NEAR * abs(best)):
        return 'improving', (
            f'the last {third} validations raised the best from {earlier:.2f}% to {best:.2f}%'
        )
    if best - lately > max(
        _FALL_POINTS, _FALL_SHARE * abs(best), min(standard_error(top), best / 2)
    ):
        fall = f'validation fell from {best:.2f}% at iteration {peak} to {lately:.2f}%'
        span = max(2, len(history.rows) // 5)
        then = _mean_train_reward(history.rows[max(0, peak - span // 2) :][:span])
        train = _mean_train_reward(history.rows[-span:])
        if train > then + _NOISE:
            return 'overfitting', f'{fall} while training rose from {then:.2f}% to {train:.2f}%'
        return 'regressed', f'{fall}, and training reward did not rise'
    if best < -_NOISE:
        return 'regressed', f"even the best policy is {-best:.2f}% worse than LLVM's heuristic"
    if best <= _NOISE:
        return 'no_signal', f'nothing to gain: {len(scores)} validations saved at most {best:.2f}%'
    near = next(row for row in history.scored if (score_of(row) or 0) >= (1 - _NEAR) * best)
    return 'converged', (
        f'it came within 5% of its best, {best:.2f}%, at iteration {near["iteration"]} of '
        f'{now.iteration} ({near["compiles"]} of {now.compiles} compiles)'
    )


def _advice(name: str, history: History, summary: Summary, root: Path) -> str:
    """Later flags and bindings win, so a command is changed by adding to it."""
    resume = summary.command
    afresh = [*resume, f'--root_dir={root}-2']
    if name in ('improving', 'too_early'):
        if summary.stop_reason in (None, 'interrupted'):
            return shlex.join(resume)
        # Twice what was used, whichever limit or rule it was that stopped the run.
        now = history.progress
        more = [
            f'{"Trainer" if unit == "iterations" else "Budget"}.{binding}='
            f'{math.ceil(max(2 * now.count(unit), amount, 1))}'
            for binding, unit, amount in summary.limits
        ]
        if summary.stop_reason not in [binding for binding, *_ in summary.limits]:
            more = [f'Budget.min_steps={2 * now.steps}', *more]
        return shlex.join([*resume, *(f'--gin_bindings={binding}' for binding in more)])
    if name == 'overfitting':
        return shlex.join([*afresh, '--data_path=ANOTHER_CORPUS'])
    if name == 'regressed':
        rate = (history.rows[-1].get('learning_rate') or 0) / 2
        return shlex.join([*afresh, f'--gin_bindings=LearningRate.peak={rate:.2g}'])
    data = [f'--data_path={path}' for path in summary.data_paths]
    if name == 'no_signal':
        return shlex.join(['compiler-opt', 'doctor', *data, f'--problem={summary.problem}'])
    return shlex.join(['compiler-opt', 'evaluate', *data, f'--policy={root}'])


def describe(history: History, summary: Summary, root: Path) -> list[str]:
    """The lines that end a run, and that `status` and TensorBoard show."""
    lines = []
    if summary.stop_reason:
        lines.append(f'Stopped by {summary.stop_reason}: {summary.stop_detail}.')
    if history.best and (reward := history.best_reward) is not None:
        best = history.best
        what = 'linked bytes' if summary.problem == 'inlining' else 'estimated allocation cost'
        result = f'{reward:.2f}% of {what} saved'
        if round(reward, 2) < 0:
            result = f'a regression, {-reward:.2f}% more {what}'
        where = 'training modules'
        if 'validation_low' in best:
            where = (
                f'{best["validation_modules"]} validation modules (95% interval of the saving: '
                f'{best["validation_low"]:.2f}% to {best["validation_high"]:.2f}%)'
            )
        lines.append(f'Best: iteration {best["iteration"]}, {result} on {where}.')
    verdict = judge(history, summary, root)
    return [
        *lines,
        f'Verdict: {verdict.name}: {verdict.evidence}.',
        f'Policy: {root / "saved_policy"}',
        f'Next: {verdict.next_command}',
    ]
