"""Makes a policy obey the constraints on a run's programs, by leaving functions to LLVM.

1. Build each program once with LLVM's own choices, to learn which functions are protected.
2. Build it under the policy, and check the linked file.
3. Undo the program-wide options in the functions that cause a violation. If they have none, leave
   them to LLVM. Go back to step 2.
4. If that does not help, and the firmware has its own link, give sources back to its own compiler.
"""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence, Set

from compiler_opt.constraints.checker import REASONS, Checker, CheckerRecipe, Inspected, Violation
from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm.image import base_name
from compiler_opt.llvm.plugin import Note
from compiler_opt.llvm.references import reachable
from compiler_opt.llvm.sites import ANY, Phase, Site
from compiler_opt.policy.constraints import Constraints
from compiler_opt.policy.network import Policy
from compiler_opt.policy.pins import Pin
from compiler_opt.reward import source_choice
from compiler_opt.reward.builds import Builds
from compiler_opt.reward.inlining_rules import InliningRules, inlined_into
from compiler_opt.reward.parts import Build
from compiler_opt.system import interrupts

_MOST_ROUNDS = 12  # Repeats of steps 2 and 3. Few programs need more than four.


class Unrepairable(Exception):
    """A policy breaks a constraint, however much is left to LLVM."""


@dataclasses.dataclass
class _Program:
    """What is known of one program's plain build."""

    checker: Checker
    recipe: CheckerRecipe
    rules: InliningRules = InliningRules()
    notes: Sequence[Note] = ()
    deciding: frozenset[str] = frozenset()  # The functions in which the plugin makes a decision.


class Enforcer:
    """Holds a checker for each of a run's programs."""

    def __init__(self, builds: Builds) -> None:
        self._builds = builds
        # Whether a policy applies only to its one program, even if that has no link.
        self.confines = False
        self._programs: dict[str, _Program] = {}
        self._last: tuple[Build, Inspected] | None = None
        self._last_others: tuple[Build, list[Violation]] | None = None

    def checker(self, name: str, policy: Policy | None) -> Checker:
        """`policy` is None for a SavedModel."""
        return self._program(name, policy).checker

    def recipe(self, name: str, policy: Policy) -> CheckerRecipe | None:
        """The recipe for checking trials.

        A hosted program has a large stack, so only its final build is checked.
        """
        program = self._program(name, policy)
        return None if program.checker.is_hosted and not program.checker.reasons else program.recipe

    def deciding_functions(self, name: str, policy: Policy) -> frozenset[str]:
        return self._program(name, policy).deciding

    def _program(self, name: str, policy: Policy | None) -> _Program:
        if name not in self._programs:
            builds, globs = self._builds, policy.constraints.globs if policy else frozenset()
            recipe = self._recipe(name, (), globs)
            program = _Program(recipe.checker(builds.tools), recipe)
            if policy and policy.problem.names_sites:
                program = self._with_notes(name, policy, program.checker)
            self._programs[name] = program
        return self._programs[name]

    def _recipe(self, name: str, notes: Sequence[Note], globs: frozenset[str]) -> CheckerRecipe:
        corpus, plain = self._builds.corpora[name], self._builds.baselines[name].linked.program
        return CheckerRecipe.of(
            corpus, plain, notes, globs, self._builds.starts_from_own_image(corpus)
        )

    def _with_notes(self, name: str, policy: Policy, checker: Checker) -> _Program:
        """Builds the program with LLVM's own choices, to learn what the plugin sees in it."""
        builds, globs = self._builds, policy.constraints.globs
        names = frozenset(n for each in checker.reasons for n in each.names)
        may_grow = policy.constraints.may_grow_stack
        echo = policy.echo().constrained(
            Constraints(globs, names, is_checked=True, may_grow_stack=may_grow)
        )
        try:
            build = builds.under(name, echo, counted=False)
        except CompileError as error:
            raise InputError(
                f'{name} does not build with the plugin, as {error}; run `compiler-opt '
                'doctor --problem size`'
            ) from None
        corpus, recipe = builds.corpora[name], self._recipe(name, build.notes, globs)
        link = builds.linker(corpus).redefinitions
        rules = InliningRules.of(build, checker.plain.image, link, corpus.is_hosted)
        sites = (site for _, each in build.choices() for site in each.sites)
        deciding = frozenset(base_name(site.function) for site in sites)
        return _Program(recipe.checker(builds.tools), recipe, rules, build.notes, deciding)

    def inspect(self, name: str, policy: Policy | None, build: Build) -> Inspected:
        if not (self._last and self._last[0] is build):
            self._last = build, self.checker(name, policy).read(build.linked.program, build.notes)
        return self._last[1]

    def violations(self, name: str, policy: Policy | None, build: Build) -> list[Violation]:
        """The constraints that the policy's build breaks.

        Do not pass a trial, which has too few notes.
        """
        program, inspected = self._program(name, policy), self.inspect(name, policy, build)
        may_grow_stack = bool(policy and policy.constraints.may_grow_stack)
        found = program.checker.violations(inspected, may_grow_stack)
        found += program.rules.violations(build)
        if found:  # Link the other programs only once this one has no violation.
            return found
        if not (self._last_others and self._last_others[0] is build):
            self._last_others = build, list(self._growing_others(name, build))
        return self._last_others[1]

    def _growing_others(self, name: str, build: Build) -> Iterator[Violation]:
        for program, old, new in self._builds.other_programs(name, build):
            if isinstance(new, CompileError):
                yield Violation(
                    f'{program}, which shares its objects, does not build: {new}', frozenset()
                )
            elif new.stored > old.stored:
                change = f'grows from {old.stored:,} to {new.stored:,} bytes'
                grown = {base_name(each) for each, was, now in old.changes(new) if now > was}
                yield Violation.readable(f'{program}, which shares its objects, {change}', grown)

    def describe(self, policy: Policy) -> Iterable[str]:
        """For each program, a line that says how many functions are protected."""
        for name in self._builds.corpora:
            counts = collections.Counter(self.checker(name, policy).reasons.values())
            parts = ', '.join(f'{counts[r]} {words}' for r, words in REASONS.items() if counts[r])
            total = f'{counts.total()} function{" is" if counts.total() == 1 else "s are"}'
            yield f'In {name}, {total} protected{f" ({parts})" if parts else ""}.'

    def informed(self, policy: Policy, names: Sequence[str] = ()) -> Policy:
        """Adds to the policy what only the link shows.

        `names` selects programs; the default is all.
        """
        if not policy.problem.names_sites:
            return policy
        names = names or list(self._builds.corpora)
        programs = [self._program(name, policy) for name in names]
        protected, not_outlined = set[str](), set[str]()
        for program in programs:
            protected |= {n.function for n in program.notes if n.kind in ('helper', *REASONS)}
            for function in program.checker.reasons:
                protected.update(function.names)
                if not any(each and each.is_outlined for each in function.callees):
                    not_outlined.update(function.names)
        has_one_link = [bool(self._builds.corpora[name].link) for name in names] == [True]
        is_confined = has_one_link or self.confines
        constraints = dataclasses.replace(
            policy.constraints,
            protected=frozenset(protected),
            calls_in=frozenset(name for each in programs for name in each.rules.ordered),
            calls_to=frozenset(name for each in programs for name in each.rules.calls_to),
            sources=self._sources(names[0], policy) if is_confined else frozenset(),
            hosts=_hosts(programs[0].notes) if has_one_link else frozenset(),
            is_checked=has_one_link,
            clang_sources=self._clang_sources(names, policy.constraints),
        )
        return policy.constrained(constraints.adding(not_outlined=not_outlined))

    def _clang_sources(self, names: Sequence[str], given: Constraints) -> frozenset[str] | None:
        if not (corpora := [each for name in names if (each := self._builds.corpora[name]).own]):
            return None
        chosen = given.clang_sources
        allowed = (
            each.clang_sources(given.may_grow_stack or chosen is not None) for each in corpora
        )
        return frozenset(
            name for some in allowed for name in some if chosen is None or name in chosen
        )

    def _sources(self, name: str, policy: Policy) -> frozenset[str]:
        """The signatures of the program's modules.

        It is never empty, since empty means every module.
        """
        notes = (each for each in self._program(name, policy).notes if each.kind == 'source')
        found = frozenset(f'{note.function} {note.other}' for note in notes)
        return found or frozenset([f'{Phase.COMPILE.value} -'])

    def enforce(self, policy: Policy, names: Sequence[str] = (), afresh: bool = False) -> Policy:
        """Returns a policy that obeys, maybe this one. Raises Unrepairable or CompileError.

        With `afresh`, each policy is built as it would be stored: see `Builds.under`.
        """
        names = names or list(self._builds.corpora)
        policy, fault = self._by_functions(self.informed(policy, names), names, afresh)
        if fault and policy.constraints.clang_sources:
            policy = source_choice.passing(policy, lambda each: self.obeys(each, names))
            policy, fault = self._by_functions(policy, names, afresh)
        if fault:
            raise fault
        return policy

    def obeys(self, policy: Policy, names: Sequence[str]) -> bool:
        built = ((name, self._builds.attempt(name, policy)) for name in names)
        return all(build and not self.violations(name, policy, build) for name, build in built)

    def _by_functions(
        self, policy: Policy, names: Sequence[str], afresh: bool
    ) -> tuple[Policy, Exception | None]:
        """Steps 2 and 3. Returns the last policy, and what is still wrong with it."""
        for _ in range(_MOST_ROUNDS):
            interrupts.check()
            for name in names:
                try:
                    build = self._builds.under(name, policy, afresh=afresh)
                except CompileError as error:
                    return policy, error
                if found := self.violations(name, policy, build):
                    break
            else:
                return policy, None
            if (repaired := self._repaired(name, policy, build, found)) is policy:
                break
            policy = repaired
        return policy, Unrepairable(found[0].message)

    def _repaired(self, name: str, policy: Policy, build: Build, found: list[Violation]) -> Policy:
        """Takes the mildest step that is left for the suspects.

        It undoes their options, leaves them to LLVM, stops outlining them, or adds neighbours.
        """
        if not policy.problem.names_sites:  # The channel does not say which function is asking.
            return policy
        program, inspected = self._program(name, policy), self.inspect(name, policy, build)
        suspects = {each for violation in found for each in violation.suspects}
        if not policy.constraints.may_grow_stack:
            suspects = _with_hidden_suspects(suspects, program.checker, inspected)
        if undone := _undoing_options(policy, build, suspects):
            return policy.pinned(undone)
        inlined = inlined_into([*program.notes, *build.notes])
        if (repaired := leaving(policy, reachable(suspects, inlined.get))) is not policy:
            return repaired
        plain = program.checker.plain.image
        kept_whole = {
            each
            for function in plain.functions
            if build.program.is_outlined
            and not any(callee and callee.is_outlined for callee in function.callees)
            for each in suspects.intersection(function.names)
        }
        repaired = policy.constrained(policy.constraints.adding(not_outlined=kept_whole))
        neighbours = collections.defaultdict(set, inlined)
        for function in (*plain.functions, *inspected.image.functions):
            for callee in filter(None, function.callees):
                neighbours[function.names[0]].update(callee.names)
                neighbours[callee.names[0]].update(function.names)
        while repaired is policy:
            wider = suspects.union(*(neighbours[each] for each in suspects))
            if wider == suspects:
                break
            suspects = wider
            repaired = leaving(policy, reachable(suspects, inlined.get))
        return repaired


def _undoing_options(policy: Policy, build: Build, functions: Set[str]) -> dict[Site, Pin]:
    """Pins that give these functions LLVM's choice wherever a program-wide option decided."""
    flags = {(each.phase, each.option.flag) for each in policy.options}
    return {
        site: Pin(0, size)
        for _, each in (build.choices() if flags else ())
        for site, action, size in zip(each.sites, each.actions, each.sizes, strict=True)
        if action and not site.is_call and (site.phase, site.flag) in flags
        if site not in policy.pins and not policy.edits.holds(site)
        if base_name(site.function) in functions
    }


def _hosts(notes: Sequence[Note]) -> frozenset[str]:
    """The functions of no captured source into which LLVM inlines those of one."""
    captured = {base_name(note.function) for note in notes if note.kind == 'defines'}
    callers = collections.defaultdict(set)
    for note in notes:
        if note.kind == 'inlined':
            callers[note.function].add(note.other)
    return frozenset(reachable(captured, callers.get) - captured)


def leaving(policy: Policy, functions: Set[str]) -> Policy:
    """The policy with these functions left to LLVM. Pins that were edited by hand stay."""

    def is_theirs(site: Site) -> bool:
        return base_name(site.subject if site.function == ANY else site.function) in functions

    pins = {s: pin for s, pin in policy.pins.items() if policy.edits.holds(s) or not is_theirs(s)}
    policy = policy.constrained(policy.constraints.adding(unsteered=functions))
    return policy if len(pins) == len(policy.pins) else dataclasses.replace(policy, pins=pins)


def _with_hidden_suspects(suspects: set[str], checker: Checker, build: Inspected) -> set[str]:
    """Adds the suspects of the paths that would be deepest next, which saves builds."""
    plain = checker.plain.graph
    while True:
        keys = [key for key in plain.nodes if key.partition(' ')[0] in suspects]
        remaining = checker.stack_violations(build.graph.taking(plain, keys))
        if not (more := {name for each in remaining for name in each.suspects} - suspects):
            return suspects
        suspects = suspects | more
