"""Imports TensorFlow and TF-Agents once, quietly and deterministically. It takes seconds."""

import contextlib
import gc
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator

from absl import flags

from compiler_opt.errors import Error

os.environ['TF_USE_LEGACY_KERAS'] = '1'  # TF-Agents does not work with Keras 3.
os.environ.setdefault('TF_CPP_MIN_LOG_LEVEL', '3')
os.environ.setdefault('NO_GCE_CHECK', 'true')
os.environ.setdefault('CUDA_VISIBLE_DEVICES', '')  # The networks are too small to gain by a GPU.


@contextlib.contextmanager
def quiet(show_on_failure: bool = True) -> Iterator[None]:
    """Holds back stderr unless the work fails: no setting stops native code's banners."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held, warnings.catch_warnings():
        warnings.simplefilter('ignore')
        original = os.dup(2)
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read() if show_on_failure else b'')
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Pauses garbage collection, which would spend seconds scanning the imported modules."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        if was_enabled:
            gc.enable()


try:
    with quiet(), _uncollected():
        import tensorflow as tf
        import tensorflow_probability as tfp
        import tf_agents
        import tf_keras as keras
        from tensorflow.python.framework import convert_to_constants
except ImportError as error:
    raise Error(f'TensorFlow does not load ({error}); run scripts/setup.sh') from None

logging.getLogger('tensorflow').setLevel(logging.ERROR)
if not flags.FLAGS.is_parsed():  # Once absl's flags are parsed, --verbosity sets the level.
    logging.getLogger('absl').setLevel(logging.ERROR)
# One thread gives the same sums on any machine, and is the fastest at this size.
with contextlib.suppress(RuntimeError):  # Our caller has used TensorFlow already.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)

__all__ = ['convert_to_constants', 'keras', 'quiet', 'tf', 'tf_agents', 'tfp']
