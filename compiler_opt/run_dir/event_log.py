"""TensorBoard events and the log: files that only grow, and that a resume cuts back.

A checkpoint records their lengths. Whatever was written after it is dropped, so each step has one
value, in order.

A TensorBoard that is watching has already read what is dropped. `SessionLog.START` makes it forget
every tag from one step on, but some of our tags count iterations and some optimiser steps. So a
resume has it forget all, and writes what is kept again.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from absl import logging
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2, summary_pb2, tensor_pb2, types_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from compiler_opt.run_dir import run_files
from compiler_opt.run_dir.history import Row

_EVENTS = 'events.out.tfevents.{:06}.compiler-opt'
_MAX_EVENT_BYTES = 1 << 24  # A longer record means that the file is damaged.
_PERCENTILES = (0.1, 1, 5, 25, 50, 75, 95, 99, 99.9)  # The ones that MLGO's dashboards show.
_STEP_TAGS = {
    'loss': 'Losses/total_loss',
    'policy_gradient_loss': 'Losses/policy_gradient_loss',
    'entropy_regularization_loss': 'Losses/entropy_regularization_loss',
    'kl_penalty_loss': 'Losses/kl_penalty_loss',
    **{name: f'ppo/{name}' for name in ('entropy', 'perplexity', 'kl', 'clip_fraction')},
    'gradient_norm': 'ppo/gradient_norm',
    'kl_weight': 'schedule/kl_weight',
    **{name: f'schedule/{name}' for name in ('learning_rate', 'clip_range', 'entropy_weight')},
}
_ITERATION_TAGS = {
    'train_reward': 'reward/train',
    'validation_reward': 'reward/validation',
    'network_reward': 'reward/network_reward',
    'held_out_reward': 'reward/held_out',
    'program_bytes': 'program/bytes',
    'pins': 'program/pins',
    'critic_error': 'Losses/critic_error',
    'step_size': 'schedule/step_size',
    'validation_by_corpus': 'reward_by_corpus',
    'modules_by_corpus': 'modules_by_corpus',
    'loss': 'Losses/iteration_mean',
    'regret': 'Losses/regret',
    'percentage_correct': 'default/percentage_correct',
    'action_mean': 'default/data_action_mean',
    'modules': 'default/num_trajectories',
    'rnd_loss': 'random_network_distillation/loss',
    'rnd_bonus': 'random_network_distillation/bonus',
    'phase_seconds': 'seconds',
    **{name: f'progress/{name}' for name in ('steps', 'epochs', 'compiles', 'failed_compiles')},
    'discarded_batches': 'progress/discarded_batches',
}

# TensorBoard opens on the tags that sort first, so these curves are repeated under such tags.
_FIRST_TAGS = {
    'reward/validation': '0_reward/1_validation',
    'reward/held_out': '0_reward/2_held_out',
    'reward/network_reward': '0_reward/3_network_reward',
    'program/bytes': '0_reward/4_bytes',
}

Value: TypeAlias = summary_pb2.Summary.Value


class EventLog:
    """Writes a run's TensorBoard events and `train.log`."""

    def __init__(self, root: Path, lengths: Mapping[str, int]) -> None:
        self._root = root
        folder = root / run_files.TENSORBOARD
        folder.mkdir(exist_ok=True)
        self._lengths: dict[str, int] = {}
        earlier = sorted(folder.glob(_EVENTS.replace('{:06}', '*')))
        # A TensorBoard that is watching does not read a file's bytes twice, so start a new file.
        number = max([int(time.time()), *(int(path.name.split('.')[3]) + 1 for path in earlier)])
        for path in [*earlier, root / run_files.LOG]:
            name = str(path.relative_to(root))
            if path.exists() and name in lengths:
                os.truncate(path, min(lengths[name], path.stat().st_size))
            else:
                path.unlink(missing_ok=True)
        self._events = (folder / _EVENTS.format(number)).open('wb')
        self._log = (root / run_files.LOG).open('ab')
        self._records = RecordWriter(self._events)
        self._write(event_pb2.Event(file_version='brain.Event:2'))
        # Write START twice, since TensorBoard does not treat the first one that it sees as a
        # restart.
        for _ in range(2):
            self._write(event_pb2.Event(step=0, session_log={'status': 'START'}))
        self._copied = [path for path in earlier if path.exists()]
        for path in self._copied:
            for record in _records(path):
                with contextlib.suppress(DecodeError):
                    if event_pb2.Event.FromString(record).HasField('summary'):
                        self._records.write(record)
        self._events.flush()

    def remove_copied(self) -> None:
        """Deletes the earlier event files, once no checkpoint needs them."""
        while self._copied:
            self._copied.pop().unlink(missing_ok=True)

    def _write(self, event: event_pb2.Event) -> None:
        event.wall_time = time.time()
        self._records.write(event.SerializeToString())

    def _summarise(self, step: int, scalars: Mapping[str, float], *more: Value) -> None:
        values = [Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write(event_pb2.Event(step=step, summary=summary_pb2.Summary(value=[*values, *more])))

    def step(self, metrics: Mapping[str, float]) -> None:
        """Writes the curves whose x-axis is optimiser steps."""
        scalars = {tag: metrics[name] for name, tag in _STEP_TAGS.items() if name in metrics}
        self._summarise(int(metrics['steps']), scalars)
        shown = ('loss', 'entropy', 'kl', 'learning_rate')
        numbers = ' '.join(f'{name}={metrics[name]:.4g}' for name in shown if name in metrics)
        self._log.write(f'step {metrics["steps"]} {numbers}\n'.encode())
        logging.debug('step %s %s', metrics['steps'], numbers)

    def iteration(self, row: Row, before: Row | None, rewards: Sequence[float]) -> None:
        """Writes the curves whose x-axis is iterations."""
        logging.info('%s', json.dumps(row))
        scalars: dict[str, float] = {}
        own = {name: f'algorithm/{name}' for name in row.keys() - Row.__annotations__.keys()}
        for name, tag in (_ITERATION_TAGS | own).items():
            if isinstance(value := row.get(name), dict):
                scalars |= {f'{tag}/{json.dumps(part)[1:-1]}': v for part, v in value.items()}
            elif isinstance(value, int | float):
                scalars[tag] = value
        scalars |= {first: scalars[tag] for tag, first in _FIRST_TAGS.items() if tag in scalars}
        if before is not None:
            seconds = max(row['seconds'] - before['seconds'], 1e-9)
            decisions = row['decisions'] - before['decisions']
            scalars |= {
                'throughput/compiles_per_second': (row['compiles'] - before['compiles']) / seconds,
                'throughput/decisions_per_second': decisions / seconds,
                'default/total_trajectory_length': decisions,
                'default/success_modules': row['modules'] - row['failed_modules'],
            }
        histograms = []
        if rewards:
            scalars['reward_distribution/mean'] = float(np.mean(rewards))
            scalars['default/data_reward_mean'] = float(np.mean(rewards))
            for q, level in zip(_PERCENTILES, np.percentile(rewards, _PERCENTILES), strict=True):
                scalars[f'reward_distribution/p_{q:g}'] = level
            histograms.append(_histogram('reward', rewards))
        self._summarise(row['iteration'], scalars, *histograms)

    def text(self, iteration: int, lines: Sequence[str]) -> None:
        """Shows lines in the text tab, indented so that Markdown leaves them alone."""
        block = ''.join(f'    {part}\n' for line in lines for part in line.splitlines())
        value = Value(
            tag='verdict',
            tensor=tensor_pb2.TensorProto(
                dtype=types_pb2.DT_STRING, string_val=[block.encode(errors='replace')]
            ),
        )
        value.metadata.plugin_data.plugin_name = 'text'
        self._summarise(iteration, {}, value)

    def flush(self) -> dict[str, int]:
        """Returns every file's length."""
        for file in (self._events, self._log):
            file.flush()
            self._lengths[str(Path(file.name).relative_to(self._root))] = file.tell()
        return dict(self._lengths)

    def close(self) -> None:
        with self._events, self._log:
            self.flush()


def _records(path: Path) -> Iterator[bytes]:
    """Each is its length, a checksum, its bytes and a checksum."""
    with path.open('rb') as file:
        while (size := int.from_bytes(file.read(12)[:8], 'little')) in range(1, _MAX_EVENT_BYTES):
            if len(record := file.read(size + 4)) == size + 4:
                yield record[:size]


def _histogram(tag: str, values: Sequence[float]) -> Value:
    counts, edges = np.histogram(values, bins=20)
    value = Value(tag=tag)
    value.histo.min, value.histo.max, value.histo.num = min(values), max(values), len(values)
    value.histo.sum, value.histo.sum_squares = sum(values), sum(v * v for v in values)
    value.histo.bucket_limit.extend(edges[1:].tolist())
    value.histo.bucket.extend(counts.tolist())
    return value
