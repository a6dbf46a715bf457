"""Measure a policy: compile and link each corpus with it and with LLVM's heuristic."""

import argparse
import contextlib
import dataclasses
import functools
import json
import operator
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from compiler_opt.agents import factory
from compiler_opt.commands import arguments, evaluate_text, own_code, workers
from compiler_opt.corpus import corpus, inspection
from compiler_opt.deploy import bundle
from compiler_opt.errors import CompileError, Error, InputError
from compiler_opt.execution import capabilities, routes
from compiler_opt.llvm import symbols, toolchain
from compiler_opt.llvm.sites import Site
from compiler_opt.policy import files, folders
from compiler_opt.policy.constraints import Constraints
from compiler_opt.policy.network import Policy, PortableDecider
from compiler_opt.policy.pins import Edits
from compiler_opt.problems.base import Problem
from compiler_opt.problems.objectives import AllocationCost, LinkedSize
from compiler_opt.reward import evaluation, fitting, own_file, user_commands
from compiler_opt.reward.builds import Builds
from compiler_opt.reward.enforcement import Enforcer
from compiler_opt.reward.measure import UNITS, Disqualified, Measure
from compiler_opt.reward.parts import Build
from compiler_opt.reward.totals import Totals
from compiler_opt.system import storage, terminal

_LISTED_FUNCTIONS = 5  # Of the functions that shrank, and of those that grew.


def _extremes(functions: list[tuple[str, int, int]]) -> list[dict[str, Any]]:
    """The functions that shrank most, then the ones that grew most."""
    ranked = sorted(functions, key=lambda each: each[2] - each[1])
    chosen = [each for each in ranked[:_LISTED_FUNCTIONS] if each[2] < each[1]]
    chosen += [each for each in ranked[-_LISTED_FUNCTIONS:] if each[2] > each[1]]
    names = symbols.demangle(name for name, *_ in chosen)
    return [
        {'name': names[n], 'baseline_bytes': old, 'policy_bytes': new} for n, old, new in chosen
    ]


def _figures(totals: Totals, problem: Problem) -> dict[str, Any]:
    figures = {
        'linked_saving_percent': evaluation.percent_saved(totals.linked),
        'object_saving_percent': evaluation.percent_saved(totals.objects),
        'modules': totals.modules,
        'failed': totals.failed,
        'baseline_linked_bytes': int(totals.linked[0]),
        'policy_linked_bytes': int(totals.linked[1]),
        'decisions': totals.decisions,
        'differing_decisions': totals.differences if problem.default_feature else None,
        'link': ' and '.join(sorted(set(totals.links))),
        'baseline_ram_bytes': int(totals.ram[0]),
        'policy_ram_bytes': int(totals.ram[1]),
        'functions': _extremes(totals.functions),
    }
    if not isinstance(problem.objective, LinkedSize):
        figures['cost_saving_percent'] = evaluation.percent_saved(totals.cost)
        figures['cost_unit'] = problem.objective.unit
    return figures


def _memory(each: corpus.Corpus, plain: Build, steered: Build) -> dict[str, Any]:
    """The user's own file, and for firmware its image and its regions."""
    pairs = zip(plain.program.regions, steered.program.regions, strict=True)
    return {
        'built_bytes': each.link and each.link.built_bytes,
        'built_by': (each.link and each.link.built_by) or None,
        'baseline_image_bytes': plain.program.image,
        'policy_image_bytes': steered.program.image,
        'regions': [
            {'name': a.name, 'length': a.length, 'baseline_bytes': a.used, 'policy_bytes': b.used}
            for a, b in pairs
        ],
        'misfit': steered.linked.misfit,
    }


def _overall_memory(each: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Of several programs, only the sizes add up."""
    if len(each) == 1:
        return each[0]
    sizes = {key: [one[key] for one in each] for key in each[0] if key.endswith('_bytes')}
    misfit = next(filter(None, (one['misfit'] for one in each)), None)
    totals = {key: sum(values) if all(values) else None for key, values in sizes.items()}
    return totals | {'built_by': None, 'regions': [], 'misfit': misfit}


def _write_program(path: Path, program: bytes) -> None:
    with storage.staged(path) as partial:
        partial.write_bytes(program)
        partial.chmod(0o755)


def _safety(
    enforcer: Enforcer, name: str, decider: PortableDecider, steered: Build
) -> dict[str, Any]:
    """The figures of the stack, and the constraints that the policy's program breaks."""
    policy = decider if isinstance(decider, Policy) else None
    graph = enforcer.inspect(name, policy, steered).graph
    violations = [each.message for each in enforcer.violations(name, policy, steered)]
    return enforcer.checker(name, policy).stack_figures(graph) | {'violations': violations}


def _fitting_advice(each: corpus.Corpus, problem: Problem) -> str:
    """What to do about a policy that a build for bare metal would not apply as it is."""
    if not problem.names_sites:
        fix = '`launch` applies only a run of `compiler-opt train` on its link'
    elif each.link:
        fix = 'these figures are for the bundle that `compiler-opt bundle --data_path` makes'
    else:
        fix = 'extract with --target or --link, and give that corpus to `bundle --data_path`'
    return f'{each.name} is for bare metal, where a policy must be fitted to the link; {fix}'


def _load(folder: Path) -> PortableDecider:
    if folders.is_foreign(folder):
        return factory.saved_model(folder)
    bundle.require_packed(folder, policy := files.load(folder))
    return policy


def _under(builds: Builds, deciders: Mapping[str, PortableDecider]) -> dict[str, Build]:
    """Builds each program under its policy. The plain builds have already been made."""
    found = {}
    for name, each in builds.corpora.items():
        try:
            found[name] = builds.build(each, deciders[name], afresh=True)
        except CompileError as error:
            raise Error(
                f'{name} builds only without this policy ({error}); train or tune one on it'
            ) from None
    return found


def _pin_figures(
    policy: PortableDecider, shipped: Mapping[str, PortableDecider], totals: Totals, builds: Builds
) -> dict[str, int]:
    """Counts the pins that apply.

    If some no longer do, the code has changed, and the others may no longer save bytes.
    """
    if not (isinstance(policy, Policy) and policy.pins):
        return {}
    sites = map(Site.parse, totals.pinned)
    applied = {site if site in policy.pins else site.every_call for site in sites}
    figures = {'pins': len(policy.pins), 'applied_pins': len(applied)}
    if len(applied) < len(policy.pins):
        with contextlib.suppress(Error):  # Firmware may fit its flash only with the pins.
            bare = {
                n: dataclasses.replace(p, pins={}, edits=Edits())
                for n, p in shipped.items()
                if isinstance(p, Policy)
            }
            alone = _under(builds, bare).values()
            size = sum(each.program.stored for each in alone)
            figures['bytes_saved_by_pins'] = int(size - totals.linked[1])
    return figures


def measure(flags: argparse.Namespace) -> dict[str, Any]:
    corpora = [each.pinned() for each in corpus.load_all(flags.data_path)]
    folder = folders.locate(flags.policy)
    problem, tools = own_code.problem_of(folder, flags.imports), toolchain.find(flags.clang_path)
    display = terminal.Terminal()
    tools.linker()  # A missing tool is reported before any time is spent.
    capable = capabilities.detect(tools.clang, problem)
    if warning := inspection.check_commands(corpora, problem):
        display.warn(warning)
    for note in inspection.profile_notes(corpora, problem):
        terminal.complain('note', note)
    if flags.measure is not None:
        user_commands.require_valid(flags.measure, '--measure')
    elif flags.measure_unit != 'auto':
        raise InputError("--measure_unit has nothing to run; give --measure '{} ARGUMENTS' too")
    workload = Measure(command=flags.measure, unit=flags.measure_unit)
    if workload.command and [bool(each.link) for each in corpora] != [True]:
        raise InputError(
            '--measure runs one program; give one corpus, extracted with --target or --link'
        )
    if flags.output_file and [bool(each.link) for each in corpora] != [True]:
        raise InputError(
            '--output_file writes one program; give one corpus, extracted with --target or --link'
        )
    if flags.output_file and Path(flags.output_file).expanduser().is_dir():
        raise InputError(f'--output_file {flags.output_file} is a folder; give the name of a file')
    decider = _load(folder)
    decider.require_features(capable.header, tools.clang)
    carried = decider.constraints if isinstance(decider, Policy) else Constraints()
    given = carried.adding(globs=[glob for each in corpora for glob in each.protect])
    if given != carried and isinstance(decider, Policy) and problem.names_sites:
        decider = decider.constrained(given)
        words = shlex.join(f'--protect={glob}' for glob in sorted(given.globs - carried.globs))
        terminal.complain('note', f"the corpus's list is applied; give `bundle` {words} too")
    with workers.builds(flags, tools, corpora, problem, capable.sends_default) as builds:
        enforcer, shipped = Enforcer(builds), dict.fromkeys(builds.corpora, decider)
        if isinstance(decider, Policy):
            shipped = {n: fitting.as_it_ships(decider, n, builds, enforcer) for n in builds.corpora}
        steered = _under(builds, shipped)
        totals = {c.name: Totals.of(c, builds.baselines[c.name], steered[c.name]) for c in corpora}
        overall = functools.reduce(operator.add, totals.values())
        # It repeats the last link, so it comes before any other build.
        writes = flags.output_file and not steered[corpora[0].name].linked.misfit
        program = builds.linker(corpora[0]).again() if writes else None
        safety = {name: _safety(enforcer, name, shipped[name], steered[name]) for name in steered}
        if program and not safety[corpora[0].name]['violations']:
            _write_program(Path(flags.output_file).expanduser(), program)
        of_pins = _pin_figures(decider, shipped, overall, builds)
        advice = [
            line
            for each in corpora
            if problem.objective.is_linked
            for line in builds.linker(each).advice
        ]
    is_fitted = isinstance(decider, Policy) and decider.is_fitted
    if unfitted := [each for each in corpora if each.needs_fitting and not is_fitted]:
        terminal.complain('note', _fitting_advice(unfitted[0], problem))
    for each in corpora:
        built, ours = each.link.built_bytes if each.link else None, totals[each.name].linked[0]
        if each.link and not each.link.built_by and own_file.differs(ours, built):
            display.warn(
                f"{each.name}'s baseline is {ours:,} bytes and the build's own file is {built:,}; "
                'it was made by another compiler or linker, at another level, or from older sources'
            )
        if outside := [note for note in steered[each.name].notes if note.kind == 'outside']:
            display.warn(
                f'the policy was not tuned on {len(outside)} modules of {each.name}, such as '
                f'{outside[0].other.split()[0]}, and leaves them to LLVM; tune again from it'
            )
        if each.link and each.link.merged and not routes.of(problem).steers_full_lto:
            display.warn(
                f'{each.name} has full LTO, whose own inliner does not ask the channel; '
                "the policy's side uses LLVM's module inliner, as `launch` does"
            )
    memory = {c.name: _memory(c, builds.baselines[c.name], steered[c.name]) for c in corpora}
    by_corpus = {n: _figures(each, problem) | safety[n] | memory[n] for n, each in totals.items()}
    deepest = max(safety.values(), key=lambda each: each['policy_stack_bytes'] or 0)
    figures = _figures(overall, problem) | deepest | {'problem': problem.name, 'corpora': by_corpus}
    figures |= of_pins | {'violations': [v for each in safety.values() for v in each['violations']]}
    figures |= _overall_memory(list(memory.values()))
    figures |= {'advice': advice, 'needs_fitting': bool(unfitted)}
    if workload.command:
        (plain,), (other,) = builds.baselines.values(), steered.values()
        try:
            comparison = workload.compare(corpora[0], plain.linked.program, other.linked.program)
        except Disqualified as why:
            raise Error(f'--measure disqualifies the policy: {why}; do not ship it') from None
        if comparison.counter_fault:
            display.warn(comparison.counter_fault)
        figures |= {'measured': comparison.measured._asdict(), 'clock': comparison.clock._asdict()}
    return figures


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = arguments.Parser('evaluate', __doc__, '--data_path corpus --policy pretrained')
    parser.add_corpora()
    parser.add_argument('--policy', required=True, help=arguments.HELP['policy'])
    parser.add_argument(
        '--min_saving',
        type=arguments.percent,
        metavar='PERCENT',
        help='exit with 1 below this saving',
    )
    parser.add_argument(
        '--output_file', metavar='FILE', help='also write the program as linked under the policy'
    )
    parser.add_measure()
    parser.add_argument(
        '--measure_unit',
        choices=UNITS,
        default='auto',
        help='what --measure compares (default: instructions, where they can be counted)',
    )
    parser.add_imports()
    parser.add_json()
    parser.add_workers()
    parser.add_scheduler()
    return parser.parse_args(argv)


def main(argv: Sequence[str]) -> int:
    flags = parse(argv)
    figures = measure(flags)
    terminal.say(*[json.dumps(figures)] if flags.json else evaluate_text.summary(figures))
    if broken := figures['violations']:
        more = f', and {len(broken) - 1} more' * (len(broken) > 1)
        raise Error(
            f'the policy breaks a constraint: {broken[0]}{more}; do not ship it, and run '
            '`compiler-opt tune` or `compiler-opt bundle --data_path` on this corpus'
        )
    if flags.output_file and figures['misfit']:
        raise Error(f'{flags.output_file} is not written, as {figures["misfit"]}; tune for longer')
    if flags.output_file and not flags.json:
        terminal.say(f'Wrote {flags.output_file}.')
    if flags.min_saving is not None:
        if figures['needs_fitting'] and bundle.note_of(folders.locate(flags.policy)) is not None:
            raise Error(
                'on bare metal, this bundle saves nothing; bundle it again with --data_path'
            )
        _require_saving(figures, flags.min_saving)
    return 0


def _require_saving(figures: dict[str, Any], least: float) -> None:
    if figures['failed']:
        raise Error(f'{figures["failed"]} modules failed, so --min_saving cannot hold; fix them')
    saving = figures.get('cost_saving_percent', figures['linked_saving_percent'])
    if 'measured' in figures and figures.get('cost_unit') == AllocationCost.unit:
        saving = figures['measured']['saving']
        saving = (
            min(saving, figures['clock']['saving']) if figures['clock']['saving'] < 0 else saving
        )
    if saving < least:
        raise Error(f'the saving, {saving:.4g}%, is below --min_saving={least:g}; train again')
