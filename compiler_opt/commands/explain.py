"""List one function's decisions: LLVM's choice, the policy's, and what each is worth in bytes."""

import dataclasses
import difflib
import json
from collections.abc import Sequence

from compiler_opt.commands import arguments, own_code, workers
from compiler_opt.corpus import corpus
from compiler_opt.errors import CompileError, Error, InputError
from compiler_opt.execution import capabilities
from compiler_opt.llvm import symbols, toolchain
from compiler_opt.llvm.sites import Site, Verb
from compiler_opt.moves import explanation
from compiler_opt.policy import files, folders
from compiler_opt.reward import fitting
from compiler_opt.reward.enforcement import Enforcer
from compiler_opt.system import terminal

_ANSWERS = {Verb.INLINE: ('call', 'inline'), Verb.SKIP: ('run', 'skip'), Verb.ADD: ('no', 'yes')}


def _cells(decision: explanation.Decision) -> list[str]:
    site = Site.parse(decision.site)
    subject = symbols.demangle([site.subject])[site.subject][:60]
    answers = dict(enumerate(_ANSWERS[site.verb])) if site.actions == 2 else {}
    return [
        f'{site.phase.value}: {site.verb.value} {subject} {site.number}',
        *(answers.get(each, str(each)) for each in (decision.llvm_action, decision.action)),
        '' if decision.probability is None else f'{decision.probability:.0%}',
        'pin' * decision.pinned,
        '' if decision.flip_cost is None else f'{decision.flip_cost:+g}',
        ', '.join(f'{name}={value:g} ({odds:+.1f})' for name, value, odds in decision.features),
    ]


def _text(decisions: Sequence[explanation.Decision], unit: str) -> list[str]:
    heads = ['Decision', 'LLVM', 'Policy', 'Network', 'Pin', 'Flip', 'Features (log-odds)']
    by_function: dict[tuple[str, str], list[list[str]]] = {}
    for each in decisions:
        by_function.setdefault(Site.parse(each.site)[:2], []).append(_cells(each))
    lines = []
    for (function, file), rows in by_function.items():
        lines.append(symbols.demangle([function])[function] + f' in {file}' * (file != '-'))
        lines += [f'  {line}' for line in terminal.table([heads, *rows])]
    return [
        *lines,
        f"Network is its probability of the policy's action. Flip is the change in {unit} when "
        'that decision alone is reversed.',
    ]


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser('explain', __doc__, '--data_path corpus --policy run parse_number')
    parser.add_argument('function', metavar='FUNCTION', help='its symbol, its C++ name, or a glob')
    parser.add_argument('--data_path', required=True, metavar='CORPUS', help='the program')
    parser.add_argument('--policy', required=True, help=arguments.HELP['policy'])
    parser.add_argument(
        '--flips',
        type=arguments.count,
        default=64,
        metavar='N',
        help='the most decisions to measure, each by one build (default: 64)',
    )
    parser.add_imports()
    parser.add_json()
    parser.add_workers()
    flags = parser.parse_args(argv)
    folder, program = folders.locate(flags.policy), corpus.load(flags.data_path).pinned()
    problem, tools = own_code.problem_of(folder, flags.imports), toolchain.find(flags.clang_path)
    if not problem.names_sites:
        raise InputError(
            f'{flags.policy} is for the channel, which does not name its decisions; give '
            'pretrained-size, or a run of the default config'
        )
    policy = files.load(folder)
    policy.require_features(capabilities.detect(tools.clang, problem).header, 'the plugin')
    policy = policy.constrained(policy.constraints.adding(globs=program.protect))
    with workers.builds(flags, tools, [program], problem, True) as builds:
        policy = fitting.as_it_ships(policy, program.name, builds, Enforcer(builds))
        try:
            found = explanation.explain(builds, program.name, policy, flags.function, flags.flips)
        except CompileError as error:
            raise Error(f'{program.name} does not build ({error}); tune a policy on it') from None
        if not found:
            names = symbols.demangle(explanation.functions(builds.under(program.name, policy)))
            close = difflib.get_close_matches(flags.function, names.values(), 1, cutoff=0)
            raise InputError(
                f'the policy decides nothing in {flags.function}, which may be misspelt, protected '
                f'or too small; {f"try {close[0]}" if close else "build the corpus at -Oz"}'
            )
    if flags.json:
        rows = [
            dataclasses.asdict(each) | {'features': [f._asdict() for f in each.features]}
            for each in found
        ]
        terminal.say(json.dumps({'unit': problem.objective.unit, 'decisions': rows}))
    else:
        terminal.say(*_text(found, problem.objective.unit))
    return 0
