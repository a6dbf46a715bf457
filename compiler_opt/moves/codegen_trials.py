"""One iteration's trials in the code generator, which cost a fraction of a build.

They start from the build's optimised bitcode, so they can try only the decisions that come after
the optimiser: machine passes, options, branch odds and the order of register allocation. Functions
are independent there, so a trial gives each function its own move, and compiles no others.

The machine outliner is the exception: what it saves in a function depends on all the others, and a
move that spoils its finds can lose more than it gains. So where it runs, a trial compiles them all.
"""

import collections
import dataclasses
import functools
from collections.abc import Sequence

from compiler_opt.errors import CompileError
from compiler_opt.llvm.image import base_name
from compiler_opt.llvm.sites import Site
from compiler_opt.moves.bandit import Bandit
from compiler_opt.moves.footprint import Footprint
from compiler_opt.moves.program_moves import Move, ProgramMap
from compiler_opt.moves.trials import Gain, Measured, StackForecast
from compiler_opt.policy.network import Policy
from compiler_opt.policy.pins import Pin
from compiler_opt.problems.objectives import LinkedSize
from compiler_opt.reward.builds import Builds
from compiler_opt.reward.code_generator import CodeGenerator, Generated
from compiler_opt.reward.parts import Build
from compiler_opt.system import interrupts


def _place(move: Move) -> str:
    return move.flips[0].site.place


class CodegenTrials:
    """The flips of one build that the code generator alone can measure, and their results."""

    def __init__(self, builds: Builds, name: str, start: Policy, before: Build) -> None:
        self._builds, self._corpus = builds, builds.corpora[name]
        self._generator = CodeGenerator(
            before.snapshots, dataclasses.replace(start, pins={}), before.program.is_outlined
        )
        self._can_run = bool(before.snapshots) and isinstance(before.objective, LinkedSize)
        self._least_gain = 1.0
        self._pins: dict[str, dict[Site, Pin]] = collections.defaultdict(dict)  # By place.
        for site, pin in start.pins.items():
            self._pins[site.place][site] = pin
        self.program = ProgramMap({}, collections.defaultdict(dict), Footprint())
        self.measured: list[Measured] = []
        self._frames: dict[str, int] = {}
        self.kept: list[Gain] = []

    def take_flips(self, program: ProgramMap) -> None:
        """Moves the flips that it can measure from `program` to `self.program`, with one trial.

        The rest need whole builds: the flips of a function that the linker folds with another, and
        all flips if the objective is not size or the snapshots cannot be compiled together.
        """
        if not self._can_run:
            return
        self._least_gain = max(program.noise, 1)
        own = [flips for f, flips in program.passes.items() if program.footprint.ships_alone(f)]
        places = {site.place for flips in own for site, _ in flips}
        if places and isinstance(plain := self._generate([(places, None)])[0], Generated):
            self.program.footprint.units, self._frames = plain.sizes, plain.frames
            met = set(plain.sites)
            for flips in own:
                for site, action in [key for key in flips if key[0] in met]:
                    self.program.passes[site.place][site, action] = flips.pop((site, action))

    def _generate(
        self, trials: Sequence[tuple[set[str], dict[Site, Pin] | None]]
    ) -> list[Generated | CompileError]:
        """Runs trials, each given as its functions' places and its new pins."""
        interrupts.check()
        tasks = []
        for places, new in trials:
            pins = {site: pin for place in places for site, pin in self._pins[place].items()}
            tasks.append(
                functools.partial(
                    self._generator.on_worker,
                    places=places,
                    pins=pins | (new or {}),
                    tried=new and list(new),
                )
            )
        return self._builds.on_workers(self._corpus, tasks)

    def run(self, wave: Sequence[Sequence[Move]], bandit: Bandit, stack: StackForecast) -> None:
        """Runs the trials in parallel, and keeps each function's best move if it saved bytes."""
        always = {*self._frames} if self._generator.outlines else set()
        trials = [
            (
                {*always, *map(_place, moves)},
                {s: pin for move in moves for s, pin in move.pins.items()},
            )
            for moves in wave
        ]
        sizes, paid = self.program.footprint.units, list[tuple[Gain, int]]()
        for moves, made in zip(wave, self._generate(trials), strict=True):
            for move in moves:
                if isinstance(made, CompileError) or (place := _place(move)) not in made.sizes:
                    bandit.note(move, None)
                    continue
                gain, (site, _, pin, _) = sizes[place] - made.sizes[place], move.flips[0]
                if not move.flips[1:] and site in made.features:
                    self.measured.append(Measured(site, made.features[site], pin.action, gain))
                if gain >= self._least_gain:
                    functions = frozenset([base_name(site.function)])
                    paid.append((Gain(move, gain, functions), made.frames[place]))
                else:
                    bandit.note(move, gain, self._least_gain - 1)
        self._keep(sorted(paid, key=lambda each: -each[0].bytes), bandit, stack)

    def _keep(self, paid: list[tuple[Gain, int]], bandit: Bandit, stack: StackForecast) -> None:
        """Keeps the moves of `paid`, which lists the largest gains first, with their new frames."""
        best: dict[str, tuple[Gain, int]] = {}
        for gain, frame in paid:
            if best.setdefault(_place(gain.move), (gain, frame))[0] is not gain:
                bandit.postpone(gain.move, gain.bytes)
        growth = {
            function: frame - self._frames[place]
            for place, (gain, frame) in best.items()
            for function in gain.functions
        }
        allowed = stack.admit(
            [gain for gain, _ in best.values()],
            lambda graph, names: graph.with_frames_grown({name: growth[name] for name in names}),
        )
        passed = set(map(id, allowed))
        for place, (gain, frame) in best.items():
            bandit.note(gain.move, gain.bytes if id(gain) in passed else 0)
            if id(gain) in passed:
                self._adopt(place, gain)
                # Match the stack forecast, which never shrinks a frame.
                self._frames[place] = max(frame, self._frames[place])

    def _adopt(self, place: str, gain: Gain) -> None:
        self.kept.append(gain)
        self._pins[place] |= gain.move.pins
        self.program.footprint.units[place] -= gain.bytes
        for flip in gain.move.flips:
            del self.program.passes[place][flip.site, flip.pin.action]
