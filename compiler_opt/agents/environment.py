"""LLVM's inliner as a TF-Agents environment, so that any agent can learn from real clang.

    environment = InliningEnvironment(corpus, clang)
    time_step = environment.reset()
    while not time_step.is_last():
        time_step = environment.step(1)  # Inline this call.

An episode is one compile of one module. Clang runs in a thread, and waits for each action.
"""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import os
import queue
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from compiler_opt.agents.runtime import tf_agents
from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.errors import CompileError, Error, InputError
from compiler_opt.execution.compiler import Compiler
from compiler_opt.policy import files, folders
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import ACTIVATIONS, Choose, Policy
from compiler_opt.problems.base import Array
from compiler_opt.system import seeds


class _Session:
    """The thread that compiles. As a `Decider`, it hands each question to the environment."""

    def __init__(self, clang: str, template: Policy, timeout: float) -> None:
        self._clang, self._template, self._timeout = clang, template, timeout
        self._plain: dict[Module, float] = {}
        self.orders = queue.SimpleQueue[Module | int | None]()  # None abandons a compile.
        # An observation, the bytes that a finished compile saved, or its error.
        self.events = queue.SimpleQueue[Array | float | Exception]()
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while isinstance(module := self.orders.get(), Module):
            try:
                compiler = Compiler(self._clang, self._template.problem, module, self._timeout)
                if module not in self._plain:
                    self._plain[module] = compiler.plain().costs.total
                self.events.put(float(self._plain[module] - compiler.run(self).costs.total))
            except Exception as error:
                self.events.put(error)

    def chooser(self, layout: Layout) -> Choose:
        self._template.require_features(layout.header, self._clang)

        def choose(record: bytes) -> int:
            self.events.put(self._template.encoder.encode(layout, layout.parse([record]))[0, 0])
            if not isinstance(action := self.orders.get(), int):
                raise concurrent.futures.CancelledError
            return action

        return choose

    def end(self) -> None:
        # The first None abandons a waiting compile, and the second ends the thread.
        for _ in range(2):
            self.orders.put(None)


class InliningEnvironment(tf_agents.environments.PyEnvironment):  # type: ignore[misc]
    """Action 1 inlines the call. The last step's reward is the bytes saved against LLVM's choices.

    An observation is the call's features, scaled as for the `pretrained` policy. Modules come in
    shuffled rounds, and `module` is that of the current episode.
    """

    def __init__(self, corpus: Corpus, clang: str, seed: int = 0, timeout: float = 60) -> None:
        super().__init__(handle_auto_reset=True)
        self._template = files.load(folders.locate(folders.PRETRAINED))
        self._modules, self._deck = corpus.trainable(with_merged=False), list[Module]()
        self._random, self._session = (
            seeds.generator(seed, 'episodes'),
            _Session(clang, self._template, timeout),
        )
        self._end, self._is_waiting = weakref.finalize(self, self._session.end), False
        self.module: Module | None = None

    def observation_spec(self) -> Any:
        return tf_agents.specs.ArraySpec([len(self._template.encoder.inputs)], np.float32, 'call')

    def action_spec(self) -> Any:
        return tf_agents.specs.BoundedArraySpec((), np.int64, 0, 1, 'inline')

    def _send(self, order: Module | int | None) -> Array | float | Exception:
        if not self._end.alive:
            raise InputError('the environment is closed; make a new one')
        self._session.orders.put(order)
        event = self._session.events.get()
        self._is_waiting = isinstance(event, np.ndarray)
        return event

    def _reset(self) -> Any:
        if self._is_waiting:
            self._send(None)
        cause = 'it asks for no decision'
        while self._modules:
            self._deck = self._deck or [
                self._modules[at] for at in self._random.permutation(len(self._modules))
            ]
            self.module = self._deck.pop()
            if isinstance(event := self._send(self.module), np.ndarray):
                return tf_agents.trajectories.restart(event)
            if isinstance(event, Exception) and not isinstance(event, CompileError):
                raise event
            cause = str(event) if isinstance(event, Exception) else cause
            self._modules.remove(self.module)
        raise InputError(f'no module gives an episode, as {cause}; capture more code, built at -Oz')

    def _step(self, action: Any) -> Any:
        if (choice := int(np.asarray(action).item())) not in (0, 1):
            raise InputError(f'the action is {choice}; give 0 to keep the call, or 1 to inline it')
        if isinstance(event := self._send(choice), np.ndarray):
            return tf_agents.trajectories.transition(event, np.float32(0))
        if isinstance(event, Exception):
            self._current_time_step = None  # The next step starts a new episode.
            raise Error(f'{self.module and self.module.name} fails ({event}); call reset to go on')
        return tf_agents.trajectories.termination(
            np.zeros(self.observation_spec().shape, np.float32), np.float32(event)
        )

    def close(self) -> None:
        if self._is_waiting:
            with contextlib.suppress(InputError):
                self._send(None)
        self._end()

    def save_policy(
        self, weights: Sequence[Array], folder: str | os.PathLike[str], activation: str = 'relu'
    ) -> None:
        """Saves a dense network as a greedy policy, for `evaluate`, `launch` or a warmstart.

        `weights` are each layer's kernel and then its bias, as `get_weights` of a `QNetwork` gives.
        """
        arrays = tuple(np.asarray(each, np.float32) for each in weights)
        widths = [len(self._template.encoder.inputs), *(each.size for each in arrays[1::2])]
        wanted = [shape for a, b in itertools.pairwise(widths) for shape in ((a, b), (b,))]
        if (
            [each.shape for each in arrays] != wanted
            or widths[-1] != 2
            or activation not in ACTIVATIONS
        ):
            raise InputError(
                f'a policy is dense layers from {widths[0]} inputs to 2 outputs, with '
                f'{" or ".join(ACTIVATIONS)} between them; give the weights of such a network'
            )
        policy = dataclasses.replace(self._template, weights=arrays, activation=activation)
        files.save(policy, Path(folder).expanduser())
