"""Draws docs/reward.png and docs/savings.png from the recorded results."""

from matplotlib.figure import Figure

from benchmarks.workspace import RESULTS, Workspace, recorded

_DOCS = RESULTS.parent.parent / 'docs'


def run(workspace: Workspace) -> None:
    _rewards()
    _savings()


def _savings() -> None:
    figure, rows = Figure(figsize=(9, 2.6), layout='constrained'), recorded('headline')
    for axes, (name, row) in zip(figure.subplots(1, len(rows)), rows.items(), strict=True):
        for colour, way in enumerate(('train', 'flags', 'six options', 'pretrained-size', 'gcc')):
            seconds, savings = zip(*row[way], strict=True)
            style = '-' if seconds[1:] else 'o'
            axes.step(seconds, savings, style, where='post', color=f'C{colour}', label=way)
        axes.set(xlabel='CPU seconds', title=name.removesuffix('-lto-full'))
        axes.spines[['top', 'right']].set_visible(False)
    figure.supylabel('% of bytes saved', fontsize=10)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc='outside right upper', frameon=False
    )
    figure.savefig(_DOCS / 'savings.png', dpi=110)


def _rewards() -> None:
    figure = Figure(figsize=(7, 2.8), layout='constrained')
    axes = figure.subplots()
    for colour, (name, row) in enumerate(recorded('headline').items()):
        rewards, label = row['train by iteration'], name.removesuffix('-lto-full')
        axes.plot(rewards['validation_reward'], color=f'C{colour}', label=label)
        axes.plot(rewards['network_reward'], color=f'C{colour}', linestyle='--', linewidth=1)
    axes.plot([], color='grey', linestyle='--', linewidth=1, label='the network alone')
    axes.set(xlabel='iteration', ylabel='reward: % of bytes saved', xlim=0)
    axes.spines[['top', 'right']].set_visible(False)
    figure.legend(loc='outside right upper', frameon=False, fontsize=9)
    figure.savefig(_DOCS / 'reward.png', dpi=110)
