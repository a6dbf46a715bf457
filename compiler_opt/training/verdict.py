"""Says whether a run's policy is good, on what evidence, and what to type next."""

import dataclasses
import functools
import math
import shlex
import statistics
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.reward import own_file
from compiler_opt.run_dir.history import History, Row, interval, score_of, standard_error
from compiler_opt.run_dir.run_files import Summary
from compiler_opt.training import next_command, suggestion

_FEWEST_VALIDATIONS = 4  # The thresholds in this file are set by hand; see docs/stopping.md.
_FEWEST_ITERATIONS = 6  # For a curve to be called flat.
_FEWEST_FLAT = 4  # Validations near the best reward, for a curve to be called flat.
_FEWEST_DECISIONS = 20  # In a typical iteration.
_STALLS = ('patience', 'max_anneals')  # The rules that stop a run for not improving.
_NOISE = 0.1  # Percentage points.
_STANDARD_ERRORS = 3.5  # It is high because `status` may be asked after every iteration.
_NEAR = 0.05  # A reward within this share of the best counts as near it.
_FALL_POINTS, _FALL_SHARE = 0.5, 0.2  # A fall from the best counts only if it exceeds both.


@dataclasses.dataclass(frozen=True)
class Verdict:
    """A judgement of a run, its evidence, and what to type next."""

    name: str
    evidence: str
    next_command: str


def judge(history: History, summary: Summary, root: Path) -> Verdict:
    name, evidence = _diagnose(history, summary)
    if summary.stop_reason in _STALLS and name == 'improving':
        name, evidence = 'stalled', f'{summary.stop_detail}, though {evidence}'
    elif summary.stop_reason in _STALLS and name == 'too_early':
        gained = (history.best_reward or 0) > max([0, *history.scores[:1]]) + _NOISE
        name, evidence = 'stalled' if gained else 'no_gain', str(summary.stop_detail)
    if misfit := (history.best or Row()).get('misfit'):
        evidence += f'; the program does not fit, as {misfit}'
    elif summary.stop_reason == 'target_bytes':
        name, evidence = 'fits', str(summary.stop_detail)
    if history.rows and (seen := history.rows[0].get('seen_by_warmstart')):
        evidence += f'; the warmstart was trained on {seen} validation modules, so this flatters'
    if history.rows and history.rows[-1].get('judged_by_training'):
        evidence += '; nothing is held out, so this rests on the noisy training reward'
    return Verdict(name, evidence, _advice(name, history, summary, root))


def _mean_train_reward(rows: Sequence[Row]) -> float:
    rewards = [reward for row in rows if (reward := row.get('train_reward')) is not None]
    return statistics.fmean(rewards) if rewards else math.nan


def _diagnose(history: History, summary: Summary) -> tuple[str, str]:
    now, scores = history.progress, history.scores
    by_training = bool(history.scored and history.scored[-1].get('judged_by_training'))
    # A score above the saved policy's was rejected as noise, so it is capped.
    if (saved := history.best_reward) is not None and not by_training:
        scores = [min(score, saved) for score in scores]
    failures = history.rows[-1].get('failed_compiles', 0) if history.rows else 0
    if failures > now.compiles / 4:
        return 'no_signal', f'{failures} of {now.compiles} compiles failed'
    if now.iteration and now.decisions < _FEWEST_DECISIONS * now.iteration:
        return 'no_signal', f'{now.iteration} iterations met only {now.decisions} decisions'
    best = max(scores, default=0.0)
    if summary.level_warning and scores and best <= _NOISE:
        return 'no_signal', summary.level_warning
    lost = [row for row in history.rows if row.get('validation_lost_modules')]
    if len(lost) > max(1, len(scores)):
        if why := lost[-1].get('disqualified'):
            return 'no_signal', f'{len(lost)} policies were disqualified; the last: {why}'
        return 'no_signal', f'{len(lost)} validations lost modules, and {len(scores)} were whole'
    # Kept decisions give a reward with no noise, so two flat iterations are enough.
    if (
        history.values('pins')
        and scores[2:]
        and scores[-3] > max(scores[0] + _NOISE, best - 2 * _NOISE)
    ):
        return (
            'converged',
            f'the last two iterations added {best - scores[-3]:.2f} points to {scores[-3]:.2f}%',
        )
    if len(scores) < _FEWEST_VALIDATIONS:
        return (
            'too_early',
            f'a trend takes {_FEWEST_VALIDATIONS} validations; there are {len(scores)}',
        )

    top = history.scored[scores.index(best)]
    top = history.best if history.best and not history.best_is_llvm else top
    peak = top['iteration']
    third = max(2, len(scores) // 3)
    earlier, lately = max(scores[:-third]), statistics.fmean(scores[-2:])
    has_peaked = scores[-1] < best
    short = None
    if now.iteration < _FEWEST_ITERATIONS:
        short = 'too_early', f'{now.iteration} iterations are too few to call a curve flat'
    if by_training:
        return short or _diagnose_by_training(scores)
    if has_peaked and best - lately > max(
        _FALL_POINTS, _FALL_SHARE * abs(best), min(standard_error(top), best / 2)
    ):
        fall = f'validation fell from {best:.2f}% at iteration {peak} to {lately:.2f}%'
        fall += ', the mean of the last two'
        span = max(2, len(history.rows) // 5)
        then = _mean_train_reward(history.rows[max(0, peak - span // 2) :][:span])
        train = _mean_train_reward(history.rows[-span:])
        # Only a reward on held-out code can show overfitting.
        is_held_out = 'validation_link' not in top and not summary.validates_on_training
        if train > then + _NOISE and is_held_out:
            rise = f'the mean training reward rose from {then:.2f}% to {train:.2f}%'
            return 'overfitting', f'{fall}, while {rise}'
        return 'regressed', fall
    if best - earlier > max(_NOISE, _NEAR * abs(best)):
        return 'improving', (
            f'the last {third} validations raised the best from {earlier:.2f}% to {best:.2f}%'
        )
    if best < -_NOISE:
        return (
            'regressed',
            f"the highest reward is {best:.2f}%, which is worse than LLVM's heuristic",
        )
    if best <= _NOISE:
        return 'no_signal', f'nothing to gain: {len(scores)} validations saved at most {best:.2f}%'
    if short:
        return short
    if best <= scores[0] + _NOISE and not history.scored[0]['iteration']:
        start = f'the starting policy, which saves {scores[0]:.2f}%'
        return 'no_gain', f'{now.iteration} iterations did not beat {start}'
    near = next(row for row in history.scored if (score_of(row) or 0) >= (1 - _NEAR) * best)
    if (flat := len(history.scored) - 1 - history.scored.index(near)) < _FEWEST_FLAT:
        return 'too_early', (
            f'only {flat} validations have followed iteration {near["iteration"]}, which came '
            f'within 5% of the best, {best:.2f}%'
        )
    return 'converged', (
        f'it came within 5% of its best, {best:.2f}%, at iteration {near["iteration"]} of '
        f'{now.iteration} ({near["compiles"]} of {now.compiles} compiles)'
    )


def _diagnose_by_training(scores: Sequence[float]) -> tuple[str, str]:
    """Judges by training rewards.

    Each covers different modules, so only means of many are compared.
    """
    half = len(scores) // 2
    before, after = statistics.fmean(scores[:half]), statistics.fmean(scores[half:])
    error = math.sqrt(sum(statistics.variance(p) / len(p) for p in (scores[:half], scores[half:])))
    noise = max(_NOISE, _STANDARD_ERRORS * error)
    change = f'the mean reward went from {before:.2f}% in the first half to {after:.2f}%'
    if abs(after - before) > noise:
        return 'improving' if after > before else 'regressed', change
    if after < -noise:
        return 'regressed', f"{change}, which is worse than LLVM's heuristic"
    return 'converged' if after > noise else 'no_signal', f'{change}, which is within its noise'


def _is_disqualified(history: History) -> bool:
    return bool(history.rows and history.rows[-1].get('disqualified'))


def _advice(name: str, history: History, summary: Summary, root: Path) -> str:
    resume = functools.partial(next_command.changed, summary.command, root.absolute())
    afresh = functools.partial(next_command.changed, summary.command, Path(f'{root}-2'))
    if name in ('improving', 'too_early', 'stalled'):
        if summary.stop_reason in (None, 'interrupted'):
            return resume()
        # Twice what was used, whichever limit or rule it was that stopped the run.
        now, more = history.progress, []
        for binding, unit, amount in summary.limits:
            least = _FEWEST_ITERATIONS if (name, unit) == ('too_early', 'iterations') else 1
            wanted = math.ceil(max(2 * now.count(unit), amount, least))
            more.append(f'{"Trainer" if unit == "iterations" else "Budget"}.{binding}={wanted}')
        if summary.stop_reason not in [binding for binding, *_ in summary.limits]:
            more.append(f'Budget.min_steps={max(1, 2 * now.steps)}')
        return resume(more)
    if name == 'overfitting':
        return afresh(more=['--data_path=ANOTHER_CORPUS'])
    if name == 'regressed':
        rate = (history.rows[-1].get('learning_rate') or 0) / 2
        return afresh([f'LearningRate.peak={rate:.2g}'])
    data = [f'--data_path={path}' for path in summary.data_paths]
    if name == 'no_signal' and summary.problem == 'inlining' and _is_disqualified(history):
        # The default run repairs a policy that breaks a constraint, which the channel cannot do.
        return shlex.join(['compiler-opt', 'train', f'--root_dir={root}-2', *data])
    if name == 'no_signal':
        return shlex.join(['compiler-opt', 'doctor', *data, f'--problem={summary.problem}'])
    more = [f'--output_file={root / "program.elf"}'] * (name == 'fits')
    return shlex.join(['compiler-opt', 'evaluate', *data, f'--policy={root}', *more])


def bytes_to_go(history: History, summary: Summary) -> int:
    """What the saved policy's program must still lose, to fit and to reach the target."""
    best = history.best or Row()
    overflow = best.get('overflow_bytes', 0) if best.get('misfit') else 0
    beyond = best.get('program_bytes', 0) - summary.target_bytes if summary.target_bytes else 0
    return max(overflow, beyond, 0)


def _with_sizes(lines: list[str], history: History, summary: Summary) -> list[str]:
    """Adds the one program's bytes to the verdict.

    A loss against the user's own file comes first.
    """
    best = history.best or Row()
    if not (size := best.get('program_bytes')):
        return lines
    baseline = best['baseline_bytes'], best.get('built_bytes'), best.get('built_by')
    line = f'Size: {size:,} bytes, against {own_file.baseline_words(*baseline)}.'
    if 'misfit' in best:
        line += f' It does not fit: {best["misfit"]}.' if best['misfit'] else ' It fits.'
    if summary.target_bytes and size > summary.target_bytes:
        line += f' The target is {size - summary.target_bytes:,} bytes away.'
    if not own_file.differs(best['baseline_bytes'], built := best.get('built_bytes', 0)):
        return [*lines, line]
    compared = own_file.comparison(size, built, best['built_by'])
    return [compared, *lines, line] if size > built else [*lines, f'{line} {compared}']


def describe(history: History, summary: Summary, root: Path) -> list[str]:
    """The lines that end a run, and that `status` and TensorBoard show."""
    lines = []
    if summary.stop_reason:
        lines.append(f'Stopped by {summary.stop_reason}: {summary.stop_detail}.')
    if history.best_is_llvm:
        lines.append("Best: LLVM's own choices, 0.00% saved. No iteration has beaten them.")
    elif history.best and (reward := history.best_reward) is not None:
        best = history.best
        what = best.get('validation_unit', summary.unit)
        result = f'{reward:.2f}% of {what} saved'
        if round(reward, 2) < 0:
            result = f'a regression, {-reward:.2f}% more {what}'
        where = 'training modules'
        spread, count = interval(best), best.get('validation_modules')
        if spread:
            where = f'{count} validation modules (95% interval of the saving: {spread})'
        elif count is not None:
            where = f'all {count} {"validation " * ("validation_link" not in best)}modules'
        where += f', by the {best.get("validation_link", "stand-in")} link' * summary.is_linked
        if 'validation_unit' in best:
            result = result if reward else f'no difference in {what}'
            where = 'the workload of --measure' + f' (99% interval of the saving: {spread})' * bool(
                spread
            )
        lines.append(f'Best: iteration {best["iteration"]}, {result} on {where}.')
        if 'held_out_reward' in best:
            spread = interval(best, 'held_out')
            lines.append(
                f'Generalisation: it saves {best["held_out_reward"]:.2f}% of code that was not '
                f'trained on{f" (95% interval: {spread})" if spread else ""}.'
            )
    lines = _with_sizes(lines, history, summary)
    if found := suggestion.suggest(history):
        lines.append(f'Regret: {found.describe(history)}.')
    verdict = judge(history, summary, root)
    return [
        *lines,
        f'Verdict: {verdict.name}: {verdict.evidence}.',
        f'Policy: {root / "saved_policy" if history.has_usable_policy else "none qualifies"}',
        f'Next: {verdict.next_command}',
    ]
