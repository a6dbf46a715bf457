"""Draws docs/reward.png from the recorded results."""

from typing import Any

from matplotlib.figure import Figure

from benchmarks.workspace import RESULTS, Workspace, recorded

_DOCS = RESULTS.parent.parent / 'docs'


def run(workspace: Workspace) -> None:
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
