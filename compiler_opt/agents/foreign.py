"""Runs a policy that exists only as a SavedModel, such as one of MLGO's."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from compiler_opt.agents.runtime import quiet, tf
from compiler_opt.errors import InputError
from compiler_opt.llvm.channel import Header
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Choose

_NOT_FEATURES = ('step_type', 'reward', 'discount')


@functools.lru_cache(1)
def _load(folder: Path) -> Any:
    try:
        with quiet(show_on_failure=False):
            model = tf.saved_model.load(str(folder), tags=['serve'])
        return model, model.signatures['action']
    except Exception as error:  # TensorFlow reports a damaged model in many ways.
        raise InputError(
            f'{folder} is not a whole SavedModel with an "action" signature '
            f'({str(error)[:120]}); copy it again'
        ) from None


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A `Decider`. Unlike the NumPy policy, it makes each worker load TensorFlow."""

    folder: Path

    @property
    def _inputs(self) -> dict[str, Any]:
        return dict(_load(self.folder)[1].structured_input_signature[1])

    def require_features(self, header: Header, compiler: str = 'this compiler') -> None:
        sent = {feature.name: feature.count for feature in header.features}
        missing = [
            name
            for name, spec in self._inputs.items()
            if name not in _NOT_FEATURES and sent.get(name) != (spec.shape.num_elements() or 1)
        ]
        if missing:
            raise InputError(
                f'{self.folder} needs the features {", ".join(sorted(missing))}, which {compiler} '
                'does not give a model in that shape; use the LLVM that it was trained with'
            )

    def chooser(self, layout: Layout) -> Choose:
        self.require_features(layout.header)
        action = _load(self.folder)[1]
        forms = {
            name: (spec.dtype.as_numpy_dtype, [size or 1 for size in spec.shape])
            for name, spec in self._inputs.items()
        }

        def choose(record: bytes) -> int:
            features = layout.features(record)
            arguments = {
                name: np.asarray(0 if name in _NOT_FEATURES else features[name], dtype).reshape(
                    shape
                )
                for name, (dtype, shape) in forms.items()
            }
            outputs = action(**arguments)
            return int(outputs.get(layout.header.advice.name, next(iter(outputs.values())))[0])

        return choose
