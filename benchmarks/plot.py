"""Draws docs/learning.png from the recorded results of `learning` and `baseline`."""

from matplotlib.figure import Figure

from benchmarks.workspace import RESULTS, Workspace, recorded


def run(workspace: Workspace) -> None:
    figure = Figure(figsize=(7.5, 4), layout='constrained')
    axes = figure.subplots()
    for seed, figures in recorded('learning').items():
        label = 'default, three seeds' if seed == '0' else None
        axes.plot(*zip(*figures['curve'], strict=True), '.-', color='C0', label=label)
    for colour, (rate, curve) in enumerate(recorded('baseline').items(), 1):
        label = f'per-module baseline, rate {rate}'
        axes.plot(*zip(*curve, strict=True), '.--', color=f'C{colour}', label=label)
    hand_rule = recorded('pretrained')['hand_rule']['fasttext']
    axes.axhline(hand_rule, color='grey', linestyle=':', label='hand rule')
    axes.set(xlabel='compiles', ylabel="percent of fasttext's linked bytes saved", xlim=0)
    axes.set_ylim(-3, 12)  # The baseline's highest rates leave the plot.
    axes.spines[['top', 'right']].set_visible(False)
    axes.legend(loc='lower right')
    figure.savefig(RESULTS.parent.parent / 'docs' / 'learning.png', dpi=110)
