"""Divides the corpora into what is trained on and what is validated on."""

import dataclasses
import heapq
from collections.abc import Collection, Sequence

from compiler_opt import seeds
from compiler_opt.errors import InputError
from compiler_opt.llvm import corpus as corpora
from compiler_opt.llvm.corpus import Corpus, Module
from compiler_opt.training import validation
from compiler_opt.training.sampling import Sampling, require_known

# Plain compiles made at the start, which show who shares each template.
_SURVEYED_MODULES = 192


@dataclasses.dataclass(frozen=True)
class Dataset:
    corpora: list[Corpus]
    training: dict[str, list[Module]]
    validation: dict[str, list[Module]]
    notes: list[str]

    @property
    def training_modules(self) -> list[Module]:
        return [module for modules in self.training.values() for module in modules]

    @property
    def validation_modules(self) -> list[Module]:
        return [module for modules in self.validation.values() for module in modules]

    def surveyed(self) -> list[Module]:
        """The validation modules, and a stable sample of the others."""
        chosen = self.validation_modules
        room = max(_SURVEYED_MODULES - len(chosen), _SURVEYED_MODULES // 2)
        sample = heapq.nsmallest(room, self.training_modules, lambda m: seeds.stable_hash(m.name))
        return list(dict.fromkeys([*chosen, *sample]))

    def without(self, broken: Collection[Module]) -> 'Dataset':
        def kept(sets: dict[str, list[Module]]) -> dict[str, list[Module]]:
            remaining = {name: [m for m in each if m not in broken] for name, each in sets.items()}
            return {name: modules for name, modules in remaining.items() if modules}

        return dataclasses.replace(
            self, training=kept(self.training), validation=kept(self.validation)
        )


def divide(paths: Sequence[str], sampling: Sampling, settings: validation.Validation) -> Dataset:
    # Sorted by content, so that neither the order of the flags nor a move changes the run.
    given = sorted(corpora.load_all(paths), key=Corpus.fingerprint)
    training = {corpus.name: sampling.usable(corpus) for corpus in given}
    total = sum(map(len, training.values()))
    if not total:
        raise InputError('Sampling.discard_modules discards every module; loosen it')
    notes = []
    if left_out := sum(len(corpus.modules) for corpus in given) - total:
        notes.append(
            f'{left_out} modules are left out by Sampling.max_module_bytes or .discard_modules.'
        )
    if settings.corpora:
        named = [dataclasses.replace(corpora.load(p), name=n) for n, p in settings.corpora.items()]
        sets = {corpus.name: list(corpus.modules) for corpus in named}
        if {corpus.root for corpus in named} & {corpus.root for corpus in given}:
            notes.append('Warning: a validation corpus is also trained on, so it flatters.')
        given += named
    elif not settings.held_out_share:
        sets = {}
        notes.append('Warning: nothing is held out, so the noisy training reward picks the best.')
    elif total < validation.SMALLEST_CORPUS_TO_SPLIT:
        sets = dict(training)
        notes.append(
            f'With only {total} modules, all are both trained and validated on: the reward holds '
            'for this program, not for others.'
        )
    else:
        sets = validation.held_out(settings, training)
        held = {module for modules in sets.values() for module in modules}
        training = {name: [m for m in each if m not in held] for name, each in training.items()}
    require_known(sampling.weights or (), training, 'Sampling.weights')
    require_known(settings.weights or (), settings.corpora or training, 'Validation.weights')
    return Dataset(given, training, sets, notes).without(())
