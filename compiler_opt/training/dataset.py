"""Divides the corpora into what is trained on and what is validated on."""

import dataclasses
import heapq
from collections.abc import Collection, Sequence

from compiler_opt.corpus import corpus as corpora
from compiler_opt.corpus import inspection
from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.errors import InputError
from compiler_opt.problems import PROBLEMS
from compiler_opt.problems.base import Problem
from compiler_opt.system import seeds
from compiler_opt.training import validation
from compiler_opt.training.sampling import Sampling, require_known

# Plain compiles made at the start, which show who shares each template.
_BASELINE_MODULES = 192


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The training and validation modules, by corpus."""

    corpora: list[Corpus]
    training: dict[str, list[Module]]
    validation: dict[str, list[Module]]
    notes: list[str]
    programs: list[Corpus] = dataclasses.field(default_factory=list)  # Validated whole, and linked.
    profiled: frozenset[Module] = frozenset()  # The training modules that are drawn by their heat.

    @property
    def training_modules(self) -> list[Module]:
        return [module for modules in self.training.values() for module in modules]

    @property
    def validation_modules(self) -> list[Module]:
        whole = (corpus.link_inputs for corpus in self.programs)
        return [module for modules in (*self.validation.values(), *whole) for module in modules]

    def baseline_modules(self) -> list[Module]:
        """The validation modules, the profiled ones, and a stable sample of the others."""
        chosen = [module for modules in self.validation.values() for module in modules]
        room = max(_BASELINE_MODULES - len(chosen), _BASELINE_MODULES // 2)
        sample = heapq.nsmallest(room, self.training_modules, lambda m: seeds.stable_hash(m.name))
        profiled = filter(self.profiled.__contains__, self.training_modules)
        return list(dict.fromkeys([*chosen, *sample, *profiled]))

    def without(self, broken: Collection[Module]) -> 'Dataset':
        def kept(sets: dict[str, list[Module]]) -> dict[str, list[Module]]:
            remaining = {name: [m for m in each if m not in broken] for name, each in sets.items()}
            return {name: modules for name, modules in remaining.items() if modules}

        return dataclasses.replace(
            self, training=kept(self.training), validation=kept(self.validation)
        )


def divide(
    paths: Sequence[str],
    sampling: Sampling,
    settings: validation.Validation,
    problem: Problem = PROBLEMS['inlining'],
    all_whole: bool = False,
) -> Dataset:
    """A corpus with a link of its own is validated whole; with `all_whole`, any is."""
    measured = settings.measure.command is not None

    def is_whole(corpus: Corpus) -> bool:
        return all_whole or bool(corpus.link and (problem.measures_size or measured))

    # Sorted by content, so that neither the order of the flags nor a move changes the run.
    given = [corpus.pinned() for corpus in corpora.load_all(paths)]
    given.sort(key=lambda corpus: (corpus.fingerprint(), corpus.digest()))
    training = {corpus.name: sampling.usable(corpus, problem.uses_plugin) for corpus in given}
    total = sum(map(len, training.values()))
    if not total:
        raise InputError('Sampling.discard_modules discards every module; loosen it')
    notes, programs = [], []
    if left_out := sum(len(corpus.trainable(problem.uses_plugin)) for corpus in given) - total:
        notes.append(
            f'{left_out} modules are left out by Sampling.max_module_bytes or .discard_modules.'
        )
    if not problem.uses_plugin and any(corpus.link and corpus.link.merged for corpus in given):
        notes.append(
            "Full LTO's own inliner does not ask the channel, so only the compiles before the link "
            'are trained on; size.gin trains on both.'
        )
    sets: dict[str, list[Module]] = {}
    if settings.corpora:
        loaded = {name: corpora.load(path).pinned() for name, path in settings.corpora.items()}
        named = [dataclasses.replace(corpus, name=name) for name, corpus in loaded.items()]
        sets = {corpus.name: list(corpus.modules) for corpus in named if not is_whole(corpus)}
        programs = list(filter(is_whole, named))
        if {corpus.root for corpus in named} & {corpus.root for corpus in given}:
            notes.append('Warning: a validation corpus is also trained on, so it flatters.')
        given += named
    elif measured:
        programs = list(filter(is_whole, given))
    elif not (settings.held_out_share or all_whole):
        notes.append('Warning: nothing is held out, so the noisy training reward picks the best.')
    else:
        programs = list(filter(is_whole, given))
        notes += [
            f"The reward is of {each.name}'s {each.link_kind} link, with all "
            'its modules: it holds for this program, not for others.'
            for each in programs
        ]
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
    for_speed = () if problem.measures_size else training.values()
    profiled = frozenset(module for each in for_speed for module in each if module.has_profile)
    return Dataset(given, training, sets, notes, programs, profiled).without(())
