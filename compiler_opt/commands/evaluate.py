"""Measure a policy: compile and link each corpus with it and with LLVM's heuristic."""

import argparse
import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compiler_opt import terminal
from compiler_opt.agents import factory
from compiler_opt.commands import arguments, workers
from compiler_opt.llvm import corpus, toolchain
from compiler_opt.policy import files, folders
from compiler_opt.policy.network import PortableDecider
from compiler_opt.problems.base import Problem
from compiler_opt.rollout import abilities, evaluation, inspection


def _figures(totals: evaluation.Totals, problem: Problem) -> dict[str, Any]:
    figures = {
        'linked_saving_percent': evaluation.percent_saved(totals.linked),
        'object_saving_percent': evaluation.percent_saved(totals.objects),
        'modules': totals.modules,
        'failed': len(totals.failures),
        'baseline_linked_bytes': int(totals.linked[0]),
        'policy_linked_bytes': int(totals.linked[1]),
        'decisions': totals.decisions,
        'differing_decisions': totals.differences if problem.default_feature else None,
    }
    if not problem.measures_size:
        figures['cost_saving_percent'] = evaluation.percent_saved(totals.cost)
    return figures


def _change(percent: float, better: str, worse: str) -> str:
    if round(percent, 2) < 0:
        return f'{-percent:.2f}% {worse} (a regression)'
    return f'{abs(percent):.2f}% {better}'


def describe(name: str, figures: dict[str, Any]) -> list[str]:
    decisions = f'{figures["decisions"]:,} decisions'
    if figures['differing_decisions'] is not None:
        decisions += f", of which {figures['differing_decisions']:,} differ from LLVM's"
    lines = [
        f'{name}: {figures["modules"]} modules, {figures["failed"]} failed; {decisions}',
        f'  objects:      {_change(figures["object_saving_percent"], "smaller", "larger")}',
        f'  linked bytes: {_change(figures["linked_saving_percent"], "saved", "more")}, '
        f'{figures["baseline_linked_bytes"]:,} -> {figures["policy_linked_bytes"]:,}',
    ]
    if 'cost_saving_percent' in figures:
        cost = _change(figures['cost_saving_percent'], 'lower', 'higher')
        lines.append(f'  allocation cost: {cost}; an estimate, not a run time')
    return lines


def _load(folder: Path) -> PortableDecider:
    if folders.is_foreign(folder):
        return factory.saved_model(folder)
    return files.load(folder)


def measure(flags: argparse.Namespace) -> dict[str, Any]:
    corpora, folder = corpus.load_all(flags.data_path), folders.locate(flags.policy)
    problem, tools = files.problem_of(folder), toolchain.find(flags.clang_path)
    display = terminal.Terminal()
    linker, able = tools.linker(), abilities.probe(tools.clang, problem)
    if warning := inspection.check_commands(corpora, problem):
        display.warn(warning)
    decider = _load(folder)
    decider.require_features(able.header, tools.clang)
    with (
        contextlib.closing(workers.executor(flags, tools, display)) as executor,
        display.counting('Measuring', sum(len(each.modules) for each in corpora)) as advance,
    ):
        totals = {
            each.name: evaluation.measure(
                executor, linker, each, problem, decider, able.sends_default, advance
            )
            for each in corpora
        }
    overall = sum(totals.values(), evaluation.Totals())
    for failure in overall.failures:
        display.warn(f'left out of both sides: {failure}')
    by_corpus = {name: _figures(each, problem) for name, each in totals.items()}
    return _figures(overall, problem) | {'problem': problem.name, 'corpora': by_corpus}


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser('evaluate', __doc__, '--data_path corpus --policy pretrained')
    parser.add_corpora()
    parser.add_argument('--policy', required=True, help=arguments.HELP['policy'])
    parser.add_json()
    parser.add_workers()
    parser.add_scheduler()
    flags = parser.parse_args(argv)
    figures = measure(flags)
    if flags.json:
        terminal.say(json.dumps(figures))
        return 0
    for name, each in figures['corpora'].items():
        terminal.say(*describe(name, each))
    if len(figures['corpora']) > 1:
        terminal.say(*describe('All', figures))
    return 0
