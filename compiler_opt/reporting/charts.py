"""Draws a report's curves, as SVG."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from compiler_opt.reporting.seed_groups import Group
from compiler_opt.run_dir.history import History

_STYLE = {'text.parse_math': False, 'svg.fonttype': 'none', 'svg.hashsalt': '', 'font.size': 9}
_DIAGNOSTICS = (
    ('train_reward', 'Training reward'),
    ('regret', 'Regret'),
    ('loss', 'Loss'),
    ('entropy', 'Entropy'),
    ('learning_rate', 'Learning rate'),
)


def _line(axes: Any, history: History, key: str, **style: object) -> None:
    rows = [row for row in history.rows if row.get(key) is not None]
    axes.plot([row['compiles'] for row in rows], history.values(key), **style)


def _rewards(axes: Any, name: str, history: History, colour: str, stop: str | None) -> None:
    _line(axes, history, 'validation_reward', color=colour, marker='.', label=f' {name}')
    second, title = (
        ('network_reward', 'network alone')
        if history.values('pins')
        else ('held_out_reward', 'held out')
    )
    if history.values(second):
        _line(axes, history, second, color=colour, linestyle='--', label=f' {name}, {title}')
    if history.best and history.best_reward is not None:
        best = history.best['compiles'], history.best_reward
        axes.plot(*best, '*', color=colour, markersize=14, markeredgecolor='black')
        axes.annotate(f'best {best[1]:.2f}%', best, (0, 9), textcoords='offset points', ha='center')
    if stop:
        end = history.progress.compiles
        axes.axvline(end, color=colour, linestyle=':')
        place = {'transform': axes.get_xaxis_transform(), 'ha': 'right', 'rotation': 90}
        axes.text(end, 0.02, f'stop: {stop}', color=colour, **place)


def _mean(axes: Any, group: Group, colour: str) -> None:
    compiles, mean, deviation = group.curve()
    label = f' {group.title}: mean and standard deviation of {len(group.names)} seeds'
    axes.plot(compiles, mean, color=colour, marker='.', label=label)
    axes.fill_between(compiles, mean - deviation, mean + deviation, color=colour, alpha=0.2)
    for history in group.histories:
        _line(axes, history, 'validation_reward', color=colour, linewidth=0.5, alpha=0.6)


def curves(runs: Mapping[str, tuple[History, str | None]], groups: Sequence[Group] = ()) -> bytes:
    """`runs` has each run's history and stop reason. The runs of a group share one colour."""
    leaders = {name: group.names[0] for group in groups for name in group.names}
    drawn = dict.fromkeys(leaders.get(name, name) for name in runs)
    colours = {name: f'C{index % 10}' for index, name in enumerate(drawn)}
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(10, 5.2), layout='constrained')
        keys = [key for key, _ in _DIAGNOSTICS]
        panels: dict[str, Any] = figure.subplot_mosaic(
            [['reward'] * len(keys), keys], height_ratios=[2.2, 1]
        )
        for name, (history, stop) in runs.items():
            colour = colours[leaders.get(name, name)]
            if name not in leaders:
                _rewards(panels['reward'], name, history, colour, stop)
            for key in keys:
                _line(panels[key], history, key, color=colour, linewidth=1)
        for group in groups:
            _mean(panels['reward'], group, colours[group.names[0]])
        panels['reward'].axhline(0, color='grey', linewidth=0.8)
        panels['reward'].margins(y=0.15)
        panels['reward'].legend(loc='upper left')
        for key, title in (
            ('reward', 'Percent saved in validation'),
            *_DIAGNOSTICS,
        ):
            panels[key].set(title=title, xlabel='compiles')
            panels[key].spines[['top', 'right']].set_visible(False)
        picture = io.BytesIO()
        figure.savefig(picture, format='svg', metadata={'Date': None, 'Creator': None})
    return picture.getvalue()
