"""Draws docs/learning.png and docs/reward.png from the recorded results."""

from typing import Any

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


def _reward() -> None:
    figure = Figure(figsize=(7, 2.8), layout='constrained')
    axes = figure.subplots()
    for colour, (name, runs) in enumerate(recorded('default_runs').items()):
        for seed, each in enumerate(runs):
            style: dict[str, Any] = {
                'color': f'C{colour}',
                'alpha': 0.4 if seed else 1,
                'linewidth': 1.3,
            }
            axes.plot(*zip(*each['curve'], strict=True), label=None if seed else name, **style)
    axes.set(xlabel='compiles, in builds of the program', ylabel='reward: % of bytes saved', xlim=0)
    axes.spines[['top', 'right']].set_visible(False)
    figure.legend(loc='outside right upper', frameon=False, fontsize=9)
    figure.savefig(_DOCS / 'reward.png', dpi=110)


def run(workspace: Workspace) -> None:
    _learning()
    _reward()
