"""Runs a policy that exists only as a SavedModel, such as one of MLGO's."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from compiler_opt.agents.runtime import convert_to_constants, quiet, tf
from compiler_opt.errors import InputError
from compiler_opt.llvm.channel import Header
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Choose
from compiler_opt.system import storage

_NOT_FEATURES = ('step_type', 'reward', 'discount')
_OLD_INPUT = 'inlining_default'


@functools.lru_cache(1)
def _load(folder: Path) -> Any:
    try:
        with quiet(show_on_failure=False), storage.plainly_named(folder) as path:
            model = tf.saved_model.load(path, tags=['serve'])
        return model, model.signatures['action']
    except Exception as error:  # TensorFlow reports a damaged model in many ways.
        raise InputError(
            f'{folder} is not a whole SavedModel with an "action" signature '
            f'({str(error)[:120]}); copy it again'
        ) from None


@functools.lru_cache(1)
def _used_inputs(folder: Path) -> set[str]:
    """The inputs on which the decision depends, once the graph's calls are inlined."""
    with quiet():
        flat = convert_to_constants.convert_variables_to_constants_v2(
            _load(folder)[1], aggressive_inlining=True
        )
    seen, waiting = set(), [output.op for output in flat.outputs]
    while waiting:
        if (operation := waiting.pop()) not in seen:
            seen.add(operation)
            waiting += [each.op for each in operation.inputs]
    return {each.name for each in seen if each.type == 'Placeholder'}


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A `Decider`. Unlike the NumPy policy, it makes each worker load TensorFlow."""

    folder: Path

    @property
    def _inputs(self) -> dict[str, Any]:
        return dict(_load(self.folder)[1].structured_input_signature[1])

    @property
    def _features(self) -> set[str]:
        """Older models list `inlining_default`, which they never use. It is given as 0."""
        unused = _OLD_INPUT in self._inputs and _OLD_INPUT not in _used_inputs(self.folder)
        return self._inputs.keys() - {_OLD_INPUT} if unused else set(self._inputs)

    def require_features(self, header: Header, compiler: str = 'this compiler') -> None:
        sent = {feature.name: feature.count for feature in header.without(_OLD_INPUT).features}
        missing = [
            name
            for name in self._features.difference(_NOT_FEATURES)
            if sent.get(name) != (self._inputs[name].shape.num_elements() or 1)
        ]
        if missing:
            raise InputError(
                f'{self.folder} needs the features {", ".join(sorted(missing))}, which {compiler} '
                'does not give a model in that shape; use the LLVM that it was trained with'
            )

    def chooser(self, layout: Layout) -> Choose:
        self.require_features(layout.header)
        action, given = _load(self.folder)[1], self._features.difference(_NOT_FEATURES)
        forms = {
            name: (spec.dtype.as_numpy_dtype, [size or 1 for size in spec.shape])
            for name, spec in self._inputs.items()
        }

        def choose(record: bytes) -> int:
            features = layout.features(record)
            arguments = {
                name: np.asarray(features[name] if name in given else 0, dtype).reshape(shape)
                for name, (dtype, shape) in forms.items()
            }
            outputs = action(**arguments)
            return int(outputs.get(layout.header.advice.name, next(iter(outputs.values())))[0])

        return choose
