"""Draws docs/reward.png and docs/savings.png from the recorded results."""

from typing import Any

from matplotlib.figure import Figure

from benchmarks.workspace import RESULTS, Workspace, recorded

_DOCS = RESULTS.parent.parent / 'docs'


def run(workspace: Workspace) -> None:
    _rewards()
    _savings()


def _savings() -> None:
    figure, rows = Figure(figsize=(9, 2.6), layout='constrained'), recorded('headline')
    for axes, (name, row) in zip(figure.subplots(1, len(rows)), rows.items(), strict=True):
        for colour, way in enumerate(('tune', 'flags', 'train', 'pretrained-size', 'gcc')):
            seconds, savings = zip(*row[way], strict=True)
            style = '-' if seconds[1:] else 'o'
            axes.step(seconds, savings, style, where='post', color=f'C{colour}', label=way)
        axes.set(xlabel='CPU seconds', title=name.removesuffix('-lto-full'))
        axes.spines[['top', 'right']].set_visible(False)
    figure.supylabel('% of bytes saved', fontsize=10)
    figure.legend(*axes.get_legend_handles_labels(), loc='outside right upper', frameon=False)
    figure.savefig(_DOCS / 'savings.png', dpi=110)


def _rewards() -> None:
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
