"""Makes a policy obey the constraints on a run's programs, by leaving functions to LLVM.

1. Build each program once with LLVM's own choices, to learn which functions are protected.
2. Build it under the policy, and check the linked file.
3. Leave the functions that cause a violation to LLVM, and go back to step 2.
"""

import collections
import dataclasses
from collections.abc import Iterable, Set

from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm.image import base_name
from compiler_opt.llvm.plugin import Note
from compiler_opt.llvm.references import reachable
from compiler_opt.llvm.sites import ANY, Phase, Site
from compiler_opt.policy.constraints import Constraints
from compiler_opt.policy.network import Policy
from compiler_opt.reward.builds import Builds
from compiler_opt.reward.constraints import REASONS, Checker, CheckerRecipe, Inspected, Violation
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
    notes: list[Note]
    deciding: frozenset[str]  # The functions in which the plugin makes a decision.


class Enforcer:
    """Holds a checker for each of a run's programs."""

    def __init__(self, builds: Builds) -> None:
        self._builds = builds
        self.confines = False  # Whether a policy may steer only the modules of these programs.
        self._programs: dict[str, _Program] = {}
        self._last: tuple[Build, Inspected] | None = None

    def checker(self, name: str, policy: Policy) -> Checker:
        return self._program(name, policy).checker

    def recipe(self, name: str, policy: Policy) -> CheckerRecipe | None:
        """For checking trials. A hosted stack has room, so there the deciding build is enough."""
        program = self._program(name, policy)
        return None if program.checker.is_hosted and not program.checker.reasons else program.recipe

    def deciding_functions(self, name: str, policy: Policy) -> frozenset[str]:
        return self._program(name, policy).deciding

    def _program(self, name: str, policy: Policy) -> _Program:
        if name not in self._programs:
            builds, globs = self._builds, policy.constraints.globs
            plain = builds.baselines[name].linked.program
            checker = CheckerRecipe.of(builds.corpora[name], plain, (), globs).checker(builds.tools)
            notes, sites = [], []
            if policy.problem.names_sites:
                names = frozenset(n for each in checker.reasons for n in each.names)
                echo = policy.echo().constrained(Constraints(globs, names, is_checked=True))
                try:
                    build = builds.under(name, echo, counted=False)
                except CompileError as error:
                    raise InputError(
                        f'{name} does not build with the plugin, as {error}; run `compiler-opt '
                        'doctor --problem size`'
                    ) from None
                notes = build.notes
                sites = [site for _, each in build.choices() for site in each.sites]
            deciding = frozenset(base_name(site.function) for site in sites)
            recipe = CheckerRecipe.of(builds.corpora[name], plain, notes, globs)
            self._programs[name] = _Program(recipe.checker(builds.tools), recipe, notes, deciding)
        return self._programs[name]

    def inspect(self, name: str, policy: Policy, build: Build) -> Inspected:
        if not (self._last and self._last[0] is build):
            self._last = build, self.checker(name, policy).read(build.linked.program)
        return self._last[1]

    def violations(self, name: str, policy: Policy, build: Build) -> list[Violation]:
        inspected = self.inspect(name, policy, build)
        return self.checker(name, policy).violations(inspected, policy.constraints.may_grow_stack)

    def describe(self, policy: Policy) -> Iterable[str]:
        """For each program, a line that says how many functions are protected."""
        for name in self._builds.corpora:
            counts = collections.Counter(self.checker(name, policy).reasons.values())
            parts = ', '.join(f'{counts[r]} {words}' for r, words in REASONS.items() if counts[r])
            total = f'{counts.total()} function{" is" if counts.total() == 1 else "s are"}'
            yield f'In {name}, {total} protected{f" ({parts})" if parts else ""}.'

    def informed(self, policy: Policy) -> Policy:
        """Adds its scope, and the protected functions that only the link shows."""
        if not policy.problem.names_sites:
            return policy
        programs = [self._program(name, policy) for name in self._builds.corpora]
        protected, not_outlined = set[str](), set[str]()
        for program in programs:
            protected |= {n.function for n in program.notes if n.kind in ('helper', *REASONS)}
            for function in program.checker.reasons:
                protected.update(function.names)
                if not any(each and each.is_outlined for each in function.callees):
                    not_outlined.update(function.names)
        needs_link = bool(protected) or not all(each.checker.is_hosted for each in programs)
        has_one_link = [bool(each.link) for each in self._builds.corpora.values()] == [True]
        was_checked = policy.constraints.is_checked
        constraints = dataclasses.replace(
            policy.constraints,
            protected=frozenset(protected),
            sources=self._sources(programs),
            is_checked=has_one_link and (needs_link or was_checked),
        )
        return policy.constrained(constraints.adding(not_outlined=not_outlined))

    def _sources(self, programs: Iterable[_Program]) -> frozenset[str]:
        if self.confines:
            notes = (n for program in programs for n in program.notes if n.kind == 'source')
            return frozenset(f'{note.function} {note.other}' for note in notes)
        has_sources = any(each.modules for each in self._builds.corpora.values())
        return frozenset([] if has_sources else [Phase.LINK.value])

    def enforce(self, policy: Policy) -> Policy:
        """Returns a policy that obeys, maybe this one. Raises Unrepairable or CompileError."""
        policy = self.informed(policy)
        for _ in range(_MOST_ROUNDS):
            interrupts.check()
            for name in self._builds.corpora:
                build = self._builds.under(name, policy)
                if found := self.violations(name, policy, build):
                    break
            else:
                return policy
            repaired = self._repaired(name, policy, build, found)
            if repaired is policy and policy.options:  # They reach functions that are left to LLVM.
                repaired = dataclasses.replace(policy, options=())
            if repaired is policy:
                break
            policy = repaired
        raise Unrepairable(found[0].message)

    def allows(self, policy: Policy) -> bool:
        """Whether it builds and obeys as it is."""
        builds = ((name, self._builds.attempt(name, policy)) for name in self._builds.corpora)
        return all(each and not self.violations(name, policy, each) for name, each in builds)

    def _repaired(self, name: str, policy: Policy, build: Build, found: list[Violation]) -> Policy:
        """Leaves the suspects to LLVM, or else stops outlining them, or else adds neighbours."""
        if not policy.problem.names_sites:  # The channel does not say which function is asking.
            return policy
        program, inspected = self._program(name, policy), self.inspect(name, policy, build)
        suspects = {each for violation in found for each in violation.suspects}
        if not policy.constraints.may_grow_stack:
            suspects = _with_hidden_suspects(suspects, program.checker, inspected)
        inlined = _inlined_into([*program.notes, *build.notes])
        if (repaired := leaving(policy, reachable(suspects, inlined.get))) is not policy:
            return repaired
        plain = program.checker.plain.image
        kept_whole = {
            each
            for function in plain.functions
            if not any(callee and callee.is_outlined for callee in function.callees)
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


def _inlined_into(notes: Iterable[Note]) -> dict[str, set[str]]:
    found = collections.defaultdict(set)
    for note in notes:
        if note.kind == 'inlined':
            found[note.other].add(note.function)
    return dict(found)
