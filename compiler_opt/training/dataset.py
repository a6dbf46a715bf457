"""Divides the corpora into what is trained on and what is validated on."""

import dataclasses
import heapq
from collections.abc import Collection, Sequence

from compiler_opt.corpus import corpus as corpora
from compiler_opt.corpus import inspection
from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.errors import InputError
from compiler_opt.execution import routes
from compiler_opt.problems import PROBLEMS
from compiler_opt.problems.base import Problem
from compiler_opt.system import seeds
from compiler_opt.training import validation
from compiler_opt.training.sampling import Sampling, require_known

# The most modules that are compiled plainly at the start, to learn which share each template.
_BASELINE_MODULES = 192
_SENTINEL_MODULES = 6  # Their plain compiles show whether the compiler has changed.
_SEVERAL_CORPORA = 3  # With this many, one can be held out and two still be trained on.
_FEWEST_HELD_OUT = 30  # Modules. Four to seven of them often give the wrong sign.


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The training and validation modules, by corpus."""

    corpora: list[Corpus]
    training: dict[str, list[Module]]
    validation: dict[str, list[Module]]
    notes: list[str]
    programs: list[Corpus] = dataclasses.field(default_factory=list)  # Validated whole, and linked.
    profiled: frozenset[Module] = frozenset()  # The training modules that are drawn by their heat.
    # Modules for a second curve, which picks no policy.
    held_out: dict[str, list[Module]] = dataclasses.field(default_factory=dict)
    # For each module of a sample: how many it stands for.
    stands_for: dict[Module, float] = dataclasses.field(default_factory=dict)
    is_searched: bool = False  # The run keeps decisions, so it measures whole builds only.

    @property
    def training_modules(self) -> list[Module]:
        return [module for modules in self.training.values() for module in modules]

    @property
    def validation_modules(self) -> list[Module]:
        whole = (corpus.link_inputs or corpus.units for corpus in self.programs)
        return [module for modules in (*self.validation.values(), *whole) for module in modules]

    @property
    def validates_on_training(self) -> bool:
        return not set(self.validation_modules).isdisjoint(self.training_modules)

    def baseline_modules(self) -> list[Module]:
        """The validation modules, the profiled ones, and a stable sample of the others."""
        if self.is_searched:
            return heapq.nsmallest(
                _SENTINEL_MODULES,
                [each for each in self.training_modules if not each.merged]
                or self.training_modules,
                lambda module: seeds.stable_hash(module.name),
            )
        sets = (*self.validation.values(), *self.held_out.values())
        chosen = [module for modules in sets for module in modules]
        room = max(_BASELINE_MODULES - len(chosen), _BASELINE_MODULES // 2)
        sample = heapq.nsmallest(room, self.training_modules, lambda m: seeds.stable_hash(m.name))
        profiled = filter(self.profiled.__contains__, self.training_modules)
        return list(dict.fromkeys([*chosen, *sample, *profiled]))

    def without(self, broken: Collection[Module]) -> 'Dataset':
        def kept(sets: dict[str, list[Module]]) -> dict[str, list[Module]]:
            remaining = {name: [m for m in each if m not in broken] for name, each in sets.items()}
            return {name: modules for name, modules in remaining.items() if modules}

        return dataclasses.replace(
            self,
            training=kept(self.training),
            validation=kept(self.validation),
            held_out=kept(self.held_out),
        )


def divide(
    paths: Sequence[str],
    sampling: Sampling,
    settings: validation.Validation,
    problem: Problem = PROBLEMS['inlining'],
    all_whole: bool = False,
    probes_links: bool = False,
) -> Dataset:
    """Splits the corpora.

    `all_whole` validates each corpus whole, and `probes_links` comes from the algorithm.
    """
    measured = settings.measure.command is not None
    steers_full_lto = routes.of(problem).steers_full_lto

    def is_whole(corpus: Corpus) -> bool:
        return all_whole or bool(corpus.link and (problem.objective.is_linked or measured))

    # Sorted by content, so that neither the order of the flags nor a move changes the run.
    given = [corpus.pinned() for corpus in corpora.load_all(paths)]
    given.sort(key=lambda corpus: (corpus.fingerprint(), corpus.digest()))
    training = {corpus.name: sampling.usable(corpus, steers_full_lto) for corpus in given}
    total = sum(map(len, training.values()))
    if not total:
        raise InputError('Sampling.discard_modules discards every module; loosen it')
    notes, programs = [], []
    if left_out := sum(len(corpus.trainable(steers_full_lto)) for corpus in given) - total:
        notes.append(
            f'{left_out} modules are left out by Sampling.max_module_bytes or .discard_modules.'
        )
    if not steers_full_lto and any(corpus.link and corpus.link.merged for corpus in given):
        notes.append(
            "Full LTO's own inliner does not ask the channel, so only the compiles before the link "
            'are trained on; size.gin trains on both.'
        )
    for corpus in given if probes_links and not all_whole else ():
        # Represent an LTO program by its largest module.
        if corpus.is_lto and training[corpus.name]:
            back_ends = [each for each in corpus.lto_modules if not each.pre_link]
            training[corpus.name] = [max(back_ends, key=lambda each: each.size)]
            notes += [f'{corpus.name} has LTO, so it is trained on whole, as one module.'] * (
                len(given) == 1
            )
    sets: dict[str, list[Module]] = {}
    held_out: dict[str, list[Module]] = {}
    stands_for: dict[Module, float] = {}
    if settings.corpora:
        loaded = {name: corpora.load(path).pinned() for name, path in settings.corpora.items()}
        named = [dataclasses.replace(corpus, name=name) for name, corpus in loaded.items()]
        sets = {corpus.name: list(corpus.units) for corpus in named if not is_whole(corpus)}
        programs = list(filter(is_whole, named))
        if {corpus.root for corpus in named} & {corpus.root for corpus in given}:
            notes.append('Warning: a validation corpus is also trained on, so it flatters.')
        given += named
    elif measured:
        programs = list(filter(is_whole, given))
    elif settings.reward == 'program' and problem.objective.is_linked and not all_whole:
        held_out, stands_for = _for_generalisation(given, training, settings, notes)
        own = [each for each in given if training[each.name]]
        if _fits(own, settings):
            programs = own
            notes += map(_whole_note, programs)
        else:
            pool = [m for each in own if not each.is_lto for m in each.trainable(False)]
            chosen = validation.sample(pool, settings.sample_size)
            sets = {each.name: [m for m in chosen if m.root == each.root] for each in own}
            stands_for |= chosen
            notes.append(
                f'The reward is estimated from a sample of {len(chosen)} of {len(pool)} modules, '
                'since there are over Validation.max_modules.'
            )
    elif not (settings.held_out_share or all_whole):
        notes.append('Warning: nothing is held out, so the noisy training reward picks the best.')
    else:
        programs = list(filter(is_whole, given))
        notes += map(_whole_note, programs)
        sets = {each.name: training[each.name] for each in given if not is_whole(each)}
        if (total := sum(map(len, sets.values()))) >= validation.SMALLEST_CORPUS_TO_SPLIT:
            sets = validation.held_out(settings, sets)
            held = {module for modules in sets.values() for module in modules}
            training = {name: [m for m in each if m not in held] for name, each in training.items()}
        elif total:
            notes.append(
                f'With only {total} modules, all are both trained and validated on: the reward '
                'holds for this program, not for others.'
            )
    if measured and (sets or [bool(each.link) for each in programs] != [True]):
        raise InputError(
            '--measure runs one program; validate on exactly one corpus that was extracted with '
            '--target or --link'
        )
    notes += inspection.profile_notes(given, problem)
    require_known(sampling.weights or (), training, 'Sampling.weights')
    require_known(settings.weights or (), settings.corpora or training, 'Validation.weights')
    for_speed = () if problem.objective.is_linked else training.values()
    profiled = frozenset(module for each in for_speed for module in each if module.has_profile)
    found = Dataset(
        given, training, sets, notes, programs, profiled, held_out, stands_for, all_whole
    )
    return found.without(())


def _whole_note(corpus: Corpus) -> str:
    return (
        f"The reward is of {corpus.name}'s {corpus.link_kind} link, with all its modules: it holds "
        'for this program, not for others.'
    )


def can_keep(paths: Sequence[str], settings: validation.Validation) -> bool:
    """Whether the reward is that of one whole program, so that a run can keep its decisions."""
    given = corpora.load_all(paths)
    is_own = settings.reward == 'program' and not settings.corpora
    return is_own and len(given) == 1 and _fits(given, settings)


def _fits(own: Sequence[Corpus], settings: validation.Validation) -> bool:
    """Whether all corpora are built whole.

    A sample cannot predict LTO, or check a link's constraints.
    """
    if all(each.is_lto for each in own) or (not own[1:] and own[0].link):
        return True
    return sum(len(each.modules) for each in own) <= settings.max_modules


def _for_generalisation(
    given: Sequence[Corpus],
    training: dict[str, list[Module]],
    settings: validation.Validation,
    notes: list[str],
) -> tuple[dict[str, list[Module]], dict[Module, float]]:
    """Holds out whole corpora if there are several, or else modules if there are enough."""
    share, candidates = settings.held_out_share, [each for each in given if not each.is_lto]
    if share and len(given) >= _SEVERAL_CORPORA and candidates:
        largest = max(given, key=lambda each: len(training[each.name]))
        held = [each for each in candidates if each is not largest][
            : max(1, round(share * len(given)))
        ]
        chosen = validation.sample(
            [m for each in held for m in each.trainable(False)], settings.sample_size
        )
        training.update((each.name, []) for each in held)
        notes += [
            f'{each.name} is not trained on, so that reward/held_out shows '
            'generalisation; bind Validation.held_out_share=0 to train on it.'
            for each in held
        ]
        return {each.name: [m for m in chosen if m.root == each.root] for each in held}, chosen
    modules = {each.name: training[each.name] for each in candidates}
    if share * sum(map(len, modules.values())) < _FEWEST_HELD_OUT:
        return {}, {}
    sets = validation.held_out(settings, modules)
    for name, some in sets.items():
        training[name] = [each for each in training[name] if each not in some]
    return sets, {}
