"""Builds a whole program and measures it. `evaluate`, validation and the search all use this.

builds = Builds(runner, problem, sends_default)
builds.measure([corpus], tools)  # The plain side is built once.
saved = builds.baselines[name].program.stored - builds.under(name, policy).program.stored
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.constraints.checker import CheckerRecipe
from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.corpus.link_archive import CARGO
from compiler_opt.errors import CompileError, InputError
from compiler_opt.execution.compiler import Compiler
from compiler_opt.execution.jobs import Job, T
from compiler_opt.execution.runner import Runner
from compiler_opt.llvm import sizes
from compiler_opt.llvm.sites import Phase, Site
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.policy import files, packed
from compiler_opt.policy.constraints import Constraints
from compiler_opt.policy.critics import Critics
from compiler_opt.policy.network import Decider, Policy
from compiler_opt.policy.pins import Pin
from compiler_opt.problems.base import Problem
from compiler_opt.reward import evaluation, parts, programs
from compiler_opt.reward.object_cache import ObjectCache, PinIndex
from compiler_opt.reward.parts import Build, Detail, Part, Request
from compiler_opt.system import interrupts, storage

MODULES_IN_MEMORY = 256  # Objects are written to disk in batches of this many.
_CACHED_BUILDS = 3  # For each program. Validation and the search go back no further.


class _Own(NamedTuple):
    """The key of the object that the user's own build made."""

    has_references: bool


class _Plan(NamedTuple):
    """One build's deciders. Compiles with equal keys give equal objects."""

    request: Request
    keys: Mapping[Module, Hashable]
    heads: Mapping[Module, bytes]  # Of the packed policy, for a decider that takes pins.
    pins: Mapping[Module, Mapping[Site, Pin]]
    in_link: Decider | None

    def decider(self, module: Module) -> Decider | None:
        if not self.heads:
            return self.in_link
        return packed.Packed(packed.with_pins(self.heads[module], self.pins[module]))


def _as_the_user_has_it(corpus: Corpus, plain: Build) -> Build:
    """A Rust program's baseline is Cargo's own file, which lld's LTO does not reproduce."""
    if not (corpus.link and corpus.link.built_by == CARGO and corpus.link.built_bytes):
        return plain
    program = dataclasses.replace(plain.program, stored=corpus.link.built_bytes)
    return dataclasses.replace(plain, program=program)


class Builds:
    """The programs that a policy is judged by, each with its plain build and its latest others."""

    def __init__(
        self, runner: Runner, problem: Problem, sends_default: bool, shows_progress: bool = False
    ) -> None:
        self._runner, self._problem, self._sends_default = runner, problem, sends_default
        self._shows_progress = shows_progress
        self.corpora: dict[str, Corpus] = {}
        self.baselines: dict[str, Build] = {}
        self._recent: dict[str, list[tuple[Policy, Build]]] = {}
        self._linkers: dict[tuple[str, str], programs.Linker] = {}  # By corpus and archive.
        self._plain_others: dict[str, list[sizes.Program | CompileError]] = {}
        self._objects, self._index = ObjectCache[Part](), PinIndex()
        self._critics: Critics | None = None
        self.keeps_snapshots = False  # Whether a full build has its optimised bitcode.

    def price_with(self, critics: Critics | None) -> None:
        """From now on, a full build has these critics' value for each decision."""
        self._critics, self._recent = critics, {}

    def measure(self, corpora: Sequence[Corpus], tools: Toolchain) -> None:
        """Builds each program plainly.

        A module that fails keeps the user's own object in all builds.
        """
        self.tools = tools
        for corpus in corpora:
            self.corpora[corpus.name] = corpus
            try:
                self.baselines[corpus.name] = _as_the_user_has_it(corpus, self.build(corpus, None))
            except CompileError as error:
                raise InputError(
                    f'{corpus.name} does not build ({error}); extract the corpus with this clang'
                ) from None

    def starts_from_own_image(self, corpus: Corpus) -> bool:
        """Whether its baseline is the user's own image. The channel cannot choose compilers."""
        return bool(corpus.own) and self._problem.names_sites

    def under(
        self,
        name: str,
        policy: Policy,
        counted: bool = True,
        afresh: bool = False,
    ) -> Build:
        """Raises CompileError if a module or the link fails. The last few are not built again.

        With `afresh`, it is built as a bundle would build it: the policy is saved and loaded, each
        compile gets the whole of it, and no cached object is used. Every reported figure comes from
        such a build.
        """
        for known, build in self._recent.get(name, ()):
            if known is policy and build.is_afresh >= afresh:
                return self._remember(name, policy, build)
        build = self.build(self.corpora[name], policy, Detail.FULL, counted, afresh)
        return self._remember(name, policy, build)

    def of(self, corpus: Corpus, policy: Policy, counted: bool = True) -> Build:
        """As `under`, but also for a program that the run is not judged by."""
        if self.corpora.get(corpus.name) is corpus:
            return self.under(corpus.name, policy, counted)
        return self.build(corpus, policy, Detail.FULL, counted)

    def attempt(self, name: str, policy: Policy) -> Build | None:
        """As `under`, but returns None if the program does not build."""
        try:
            return self.under(name, policy)
        except CompileError:
            return None

    def _remember(self, name: str, policy: Policy, build: Build) -> Build:
        others = [each for each in self._recent.get(name, ()) if each[0] is not policy]
        self._recent[name] = [(policy, build), *others][:_CACHED_BUILDS]
        return build

    def build(
        self,
        corpus: Corpus,
        decider: Decider | None,
        detail: Detail = Detail.COUNTS,
        counted: bool = True,
        afresh: bool = False,
    ) -> Build:
        """Raises CompileError. A build that is not `counted` uses none of the run's budget."""
        (found,) = self.build_all(corpus, [decider], detail, counted, afresh=afresh)
        if isinstance(found, CompileError):
            raise found
        return found

    def build_all(
        self,
        corpus: Corpus,
        deciders: Sequence[Decider | None],
        detail: Detail,
        counted: bool = True,
        recipe: CheckerRecipe | None = None,
        afresh: bool = False,
    ) -> list[Build | CompileError]:
        """Builds side by side. With a recipe, each link's worker also checks the constraints."""
        if not deciders:
            return []
        modules = corpus.link_inputs
        if any(deciders) and self.corpora.get(corpus.name) is corpus:
            modules = list(self.baselines[corpus.name].parts)
        plans = [self._plan(corpus, modules, each, detail, afresh) for each in deciders]
        errors = self._compile(corpus, plans, counted)
        found: dict[int, Build | CompileError] = {}
        orders, measured = {}, {}
        for number, plan in enumerate(plans):
            made = {m: hit for m, key in plan.keys.items() if (hit := self._objects.get(m, key))}
            if len(made) < (len(modules) if deciders[number] else bool(modules)):
                found[number] = CompileError(
                    next(errors[m, k] for m, k in plan.keys.items() if m not in made)
                )
                continue
            objects = {module.name: path for module, (path, _) in made.items()}
            measured[number] = {module: part for module, (_, part) in made.items()}
            notes = (note for part in measured[number].values() if recipe for note in part.notes)
            frames = [note for note in notes if note.kind == 'frame']
            orders[number] = parts.LinkOrder(objects, plan.in_link, plan.request, recipe, frames)
        for number, each in zip(orders, self._link(corpus, list(orders.values())), strict=True):
            found[number] = (
                dataclasses.replace(
                    each, parts=measured[number], decider=deciders[number], is_afresh=afresh
                )
                if isinstance(each, Build)
                else each
            )
        self._objects.trim(modules)
        return [found[number] for number in range(len(plans))]

    def other_programs(
        self, name: str, build: Build
    ) -> Iterator[tuple[str, sizes.Program, sizes.Program | CompileError]]:
        """Each program that shares this one's objects: its name, plainly, and as in this build."""
        link = self.corpora[name].link
        if not (link and link.others):
            return
        if name not in self._plain_others:
            self._plain_others[name] = self._others_under(name, None)
        sides = self._plain_others[name], self._others_under(name, build.decider)
        for other, old, new in zip(link.others, *sides, strict=True):
            if not isinstance(old, CompileError):
                yield other.program, old, new

    def _others_under(
        self, name: str, decider: Decider | None
    ) -> list[sizes.Program | CompileError]:
        corpus, modules = self.corpora[name], list(self.baselines[name].parts)
        assert corpus.link is not None
        plan = self._plan(
            corpus, modules, decider, Detail.FULL if isinstance(decider, Policy) else Detail.COUNTS
        )
        self._compile(corpus, [plan], counted=False)
        objects = {
            m.name: hit[0] for m, key in plan.keys.items() if (hit := self._objects.get(m, key))
        }
        found: list[sizes.Program | CompileError] = []
        shared = {key: vars(corpus.link)[key] for key in ('objects', 'back_ends', 'merged')}
        for other in corpus.link.others:
            interrupts.check()
            linker = self.linker(
                dataclasses.replace(corpus, link=dataclasses.replace(other, **shared))
            )
            try:
                linked, _ = linker.link(objects, plan.in_link)
                found.append(sizes.Program.read(linked.program, linked.regions))
            except CompileError as error:
                found.append(error)
        return found

    def linker(self, corpus: Corpus) -> programs.Linker:
        if (key := (corpus.root, corpus.link.file if corpus.link else '')) not in self._linkers:
            made = programs.Linker.of(self.tools, corpus, self._problem, self._sends_default)
            self._linkers[key] = made
        return self._linkers[key]

    def _plan(
        self,
        corpus: Corpus,
        modules: Sequence[Module],
        decider: Decider | None,
        detail: Detail,
        afresh: bool = False,
    ) -> _Plan:
        plan = self._plan_for_clang(modules, decider, detail, afresh)
        if not corpus.own:
            return plan
        given = decider.constraints if isinstance(decider, Policy) else Constraints()
        ours = corpus.clang_sources(given.may_grow_stack)
        if given.clang_sources is not None:
            ours = corpus.clang_sources(may_grow_stack=True) & given.clang_sources
        elif decider is None and self.starts_from_own_image(corpus):
            ours = frozenset()
        own = _Own(has_references=bool(plan.request.network))
        return plan._replace(
            keys={m: k if m.source_name in ours else own for m, k in plan.keys.items()}
        )

    def _plan_for_clang(
        self,
        modules: Sequence[Module],
        decider: Decider | None,
        detail: Detail,
        afresh: bool = False,
    ) -> _Plan:
        if afresh and isinstance(decider, Policy):
            decider = files.reloaded(decider)
        request = Request(
            detail, self._sends_default, kept_rows=evaluation.KEPT_ROWS // max(len(modules), 1)
        )
        if isinstance(decider, Policy) and detail is not Detail.COUNTS:
            critics = self._critics if detail is Detail.FULL else None
            request = request._replace(
                network=dataclasses.replace(decider, pins={}), critics=critics
            )
        if not (isinstance(decider, Policy) and self._problem.names_sites):
            return _Plan(request, dict.fromkeys(modules, object()), {}, {}, decider)
        record = packed.Record.ALL_AND_NOTES
        if detail is Detail.TRIAL:
            record = packed.Record.CALLS_AND_PINS
        elif detail is Detail.FULL and self.keeps_snapshots:
            record = packed.Record.ALL_AND_SNAPSHOT
        if afresh:
            whole = packed.Packed(packed.pack(decider, record))
            return _Plan(request, dict.fromkeys(modules, object()), {}, {}, whole)
        early = tuple(each for each in decider.options if each.phase is Phase.COMPILE)
        early_policy, given = dataclasses.replace(decider, options=early), decider.constraints

        @functools.cache
        def head(sources: frozenset[str]) -> tuple[bytes, str]:
            scoped = early_policy.constrained(dataclasses.replace(given, sources=sources))
            return (content := packed.head(scoped, record)), storage.digest_of(content)

        heads = {module: head(self._index.scope(module, given.sources)) for module in modules}
        pins, shared = self._index.split(decider.pins, modules), (detail, request.critics)
        keys = {m: (heads[m][1], shared, frozenset(pins[m].items())) for m in modules}
        late = {site: pin for site, pin in decider.pins.items() if site.phase is Phase.LINK}
        in_link = packed.Packed(packed.with_pins(packed.head(decider, record), late))
        return _Plan(request, keys, {m: each for m, (each, _) in heads.items()}, pins, in_link)

    def _compile(
        self, corpus: Corpus, plans: Sequence[_Plan], counted: bool
    ) -> dict[tuple[Module, Hashable], str]:
        """Fills the cache, and returns the errors.

        A cached object is counted like a new one, so that a resumed run counts as an unbroken one.
        A program that is only linked counts as one compile.
        """
        wanted = {(m, key): plan for plan in plans for m, key in plan.keys.items()}
        for (module, key), plan in wanted.items():
            if isinstance(key, _Own) and not self._objects.get(module, key):
                content = self.linker(corpus).replay.own_object(module.name)
                part = parts.of_own_object(content, self._problem.objective, plan.request)
                self._objects.put(module, key, content, part)
        missing, errors = [each for each in wanted if not self._objects.get(*each)], {}
        title = f'Building {corpus.name} {"with the policy" if plans[0].in_link else "plainly"}'
        for start in range(0, len(missing), MODULES_IN_MEMORY):
            some, jobs = missing[start : start + MODULES_IN_MEMORY], []
            for module, key in some:
                plan = wanted[module, key]
                task = functools.partial(
                    parts.compile_, decider=plan.decider(module), request=plan.request
                )
                jobs.append(Job(self._problem, module, task))
            results = self._runner.map(jobs, title if self._shows_progress else None)
            for (module, key), result in zip(some, results, strict=True):
                if result.value is None:
                    errors[module, key] = f'{self._runner.failures.label(module)}: {result.error}'
                    if counted:
                        self._runner.failures.note(module, str(result.error))
                else:
                    self._objects.put(module, key, *result.value)
                    self._index.learn(module, result.value[1].notes)
        self._runner.compiles += counted * sum(len(plan.keys) or 1 for plan in plans)
        return errors

    def _link(
        self, corpus: Corpus, orders: Sequence[parts.LinkOrder]
    ) -> list[Build | CompileError]:
        """One link runs here, where ThinLTO can use every core. Several go to the workers."""
        linker = self.linker(corpus)
        if len(orders) == 1:
            try:
                return [parts.link(linker, self._problem, orders[0])]
            except CompileError as error:
                return [error]
        tasks = []
        for order in orders:  # A cluster's workers cannot read our files.
            objects = {name: Path(str(path)).read_bytes() for name, path in order.objects.items()}
            order = order._replace(objects=objects)
            tasks.append(
                functools.partial(parts.link_on_worker, outline=linker.outline, order=order)
            )
        return self.on_workers(corpus, tasks)

    def on_workers(
        self, corpus: Corpus, tasks: Sequence[Callable[[Compiler], T]]
    ) -> list[T | CompileError]:
        """Runs whole-program tasks side by side. The tasks are not counted as compiles."""
        archive = Module(corpus.root, 'link', 0, is_link=True)
        results = self._runner.map([Job(self._problem, archive, task) for task in tasks])
        return [each.value or CompileError(each.error) for each in results]
