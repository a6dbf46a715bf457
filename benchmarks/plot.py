"""Draws docs/learning.png and docs/regret.png from the recorded results."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.workspace import RESULTS, Workspace, recorded

_DOCS = RESULTS.parent.parent / 'docs'


def _learning() -> None:
    figure = Figure(figsize=(7.5, 4.4), layout='constrained')
    axes = figure.subplots()
    for colour, (name, title) in enumerate((('learning', 'policy iteration'), ('ppo', 'PPO'))):
        for seed, figures in recorded(name).items():
            label = f'{title}, three seeds' if seed == '0' else None
            axes.plot(*zip(*figures['curve'], strict=True), '.-', color=f'C{colour}', label=label)
    for colour, (rate, figures) in enumerate(recorded('baseline').items(), 2):
        label = f"MLGO's recipe, rate {rate}"
        axes.plot(*zip(*figures['curve'], strict=True), '.--', color=f'C{colour}', label=label)
    evolution = recorded('evolution')['curve']
    axes.plot(*zip(*evolution, strict=True), '.-', color='C5', label='evolution strategies')
    hand_rule = recorded('pretrained')['hand_rule']['fasttext']
    axes.axhline(hand_rule, color='grey', linestyle=':', label='hand rule')
    axes.set(xlabel='compiles', ylabel="percent of fasttext's linked bytes saved", xlim=0)
    axes.spines[['top', 'right']].set_visible(False)
    axes.legend(loc='lower right')
    figure.savefig(_DOCS / 'learning.png', dpi=110)


def _regret() -> None:
    run = recorded('regret')['protobuf-lite']
    figure = Figure(figsize=(7.5, 4), layout='constrained')
    above, below = figure.subplots(2, sharex=True)
    iterations = np.arange(1, len(run['regret']) + 1)
    above.plot(iterations, run['regret'], color='C0', alpha=0.3, label='each iteration')
    above.plot(iterations[9:], np.convolve(run['regret'], [0.1] * 10, 'valid'), label='mean of ten')
    above.axhline(run['threshold'], color='C3', linestyle='--', label='threshold')
    above.set(ylabel='regret, %', ylim=0)
    above.legend()
    below.plot(*zip(*run['rewards'], strict=True), '.-', color='C2')
    below.set(xlabel='iteration', ylabel='reward, %')
    for axes in (above, below):
        axes.axvline(run['stops_at'], color='C3', linestyle=':')
        axes.spines[['top', 'right']].set_visible(False)
    figure.savefig(_DOCS / 'regret.png', dpi=110)


def run(workspace: Workspace) -> None:
    _learning()
    _regret()
