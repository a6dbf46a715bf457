"""Lays a report out as one HTML page that needs no other file."""

import base64
import collections
import dataclasses
import html
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from compiler_opt.llvm import symbols
from compiler_opt.progress import duration
from compiler_opt.reporting import behaviour, charts, seed_groups
from compiler_opt.run_dir import run_files
from compiler_opt.run_dir.checkpoints import Evidence, State
from compiler_opt.run_dir.history import History, Row, interval
from compiler_opt.training import verdict

T = TypeVar('T')

_ROWS = 8  # In each table; about a screenful for the page.
_STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2430; max-width: 72rem; margin: 1.5rem auto;
  padding: 0 1rem }
h2 { border-top: 1px solid #c8ced8; padding-top: 1rem } h3 { margin-bottom: .3rem }
img, table { width: 100% } img { margin-top: 1rem } table { border-collapse: collapse }
th, td { text-align: left; padding: .2rem .5rem; border-bottom: 1px solid #e4e8ee }
td { overflow-wrap: anywhere } .number { text-align: right; white-space: nowrap }
pre { background: #f3f5f8; padding: .7rem; white-space: pre-wrap; overflow-wrap: anywhere }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(22rem, 1fr)); gap: 0 2rem }
"""


@dataclasses.dataclass(frozen=True)
class Subject:
    """A run that is reported on."""

    name: str
    root: Path
    summary: run_files.Summary
    state: State


def _tag(name: str, text: object, attributes: str = '') -> str:
    return f'<{name}{attributes}>{html.escape(str(text))}</{name}>'


def _table(title: str, heads: Sequence[str], rows: Iterable[Sequence[object]], words: int) -> str:
    """The first `words` columns hold text, and the others numbers."""

    def line(tag: str, cells: Sequence[object]) -> str:
        tags = (_tag(tag, c, ' class="number"' * (i >= words)) for i, c in enumerate(cells))
        return f'<tr>{"".join(tags)}</tr>'

    body = '\n'.join(line('td', row) for row in rows)
    content = f'<table>{line("th", heads)}\n{body}</table>' if body else '<p>None.</p>'
    return f'<div>{_tag("h3", title) if title else ""}{content}</div>'


def _pair(*parts: str) -> str:
    return f'<div class="pair">{"".join(parts)}</div>'


def _overview(subject: Subject) -> list[object]:
    history = subject.state.history
    best, now = history.best or Row(), history.progress
    return [
        subject.name,
        verdict.judge(history, subject.summary, subject.root).name,
        subject.summary.stop_reason or 'not stopped',
        '' if history.best_reward is None else f'{history.best_reward:.2f}%',
        interval(best) or '',
        f'{best.get("iteration", "none")} of {now.iteration}',
        f'{now.compiles:,}',
        duration(now.seconds),
    ]


def _most(rows: Iterable[tuple[str, T, float]], sign: int) -> list[tuple[str, T, float]]:
    signed = (row for row in rows if sign * row[2] > 0)
    return sorted(signed, key=lambda row: -sign * row[2])[:_ROWS]


def _winners_and_losers(evidence: Evidence, unit: str) -> str:
    readable = symbols.demangle([name for name, _, _ in evidence.functions])
    modules, functions = [], []
    for sign, verb in ((1, 'gained'), (-1, 'lost')):
        rows = [
            (name, f'{saved:,.0f}', f'{saved / (cost or 1):.1%}')
            for name, cost, saved in _most(evidence.modules, sign)
        ]
        modules.append(_table(f'Modules that {verb} most', ['Module', unit, 'Share'], rows, 1))
        rows = [
            (_short(readable[name]), module, f'{saved:,.0f}')
            for name, module, saved in _most(evidence.functions, sign)
        ]
        functions.append(
            _table(f'Functions that {verb} most', ['Function', 'Module', unit], rows, 2)
        )
    return _pair(*modules) + ''.join(functions)


def _sources(history: History) -> str:
    """The table of the bytes that each kind of pin saved, as the trials measured them."""
    saved: dict[str, float] = collections.defaultdict(float)
    for kind, gain in (pair for row in history.rows for pair in row.get('saved_by', {}).items()):
        saved[kind] += gain
    rows = [(kind, f'{saved[kind]:,.0f}') for kind in sorted(saved, key=lambda kind: -saved[kind])]
    title = "Where the bytes came from, beyond the starting policy's"
    return _table(title, ['Pins that', 'Bytes saved'], rows, 1) if saved else ''


def _stack(name: str, figures: Mapping[str, Any]) -> str:
    if figures['baseline_stack_bytes'] is None:
        return ''
    paths = [
        (
            title,
            ' → '.join(map(_short, figures[f'{side}_stack_path'])),
            f'{figures[f"{side}_stack_bytes"]:,}',
        )
        for title, side in (('Plain clang', 'baseline'), ('The policy', 'policy'))
    ]
    frames = [
        (_short(each['name']), f'{each["baseline_bytes"]:,}', f'{each["policy_bytes"]:,}')
        for each in figures['frames']
    ]
    return _pair(
        _table(f'The deepest static call path of {name}', ['', 'Path', 'Stack bytes'], paths, 2),
        _table('Stack frames that grew most', ['Function', 'Before', 'After'], frames, 1),
    )


def _short(name: str) -> str:
    return name if len(name) <= 160 else f'{name[:159]}…'


def _behaviour(state: State, evidence: Evidence) -> str:
    policy = state.best_policy
    shares = behaviour.importance(policy, evidence.decisions)
    groups = behaviour.agreement(policy, evidence.decisions, [name for name, _ in shares])
    rival = 'LLVM' if policy.problem.default_feature else 'the hand-written rule'
    return _table(
        'Which features drive the policy',
        ['Feature', 'Decisions that change when it is shuffled'],
        [(name, f'{share:.1f}%') for name, share in shares[:_ROWS]],
        1,
    ) + _table(
        f'Where it disagrees with {rival}: a sample of decisions, with median features',
        ['', 'Decisions', *groups[0].medians],
        [(g.title, f'{g.count:,}', *(f'{v:.4g}' for v in g.medians.values())) for g in groups],
        1,
    )


def _section(subject: Subject) -> str:
    state, evidence = subject.state, subject.state.evidence
    lines = verdict.describe(state.history, subject.summary, subject.root)
    parts = [_tag('h2', subject.name), _tag('pre', '\n'.join(lines))]
    if evidence is None:
        parts.append('<p>No policy of this run was validated, so there are no details.</p>')
    else:
        unit = f'{subject.summary.unit.removeprefix("linked ").capitalize()} saved'
        parts.append(_sources(state.history) + _winners_and_losers(evidence, unit))
        parts += [_stack(name, figures) for name, figures in evidence.stacks.items()]
        parts += [_behaviour(state, evidence)] if evidence.decisions else []
    return '\n'.join(parts)


def _differences(subjects: Sequence[Subject]) -> str:
    """The bindings in which the runs differ."""
    configs = [run_files.read_config(each.root) for each in subjects]
    rows = [
        (name, *values)
        for name in sorted({name for config in configs for name in config})
        if len(set(values := [config.get(name, '') for config in configs])) > 1
    ]
    return _table('Bindings that differ', ['Binding', *(each.name for each in subjects)], rows, 1)


def _seeds(groups: Sequence[seed_groups.Group]) -> str:
    rows = [
        (each.title, len(each.names), *(f'{value:.2f}%' for value in each.best_rewards()))
        for each in groups
    ]
    heads = ['Runs', 'Seeds', 'Mean best', 'Standard deviation', 'Lowest', 'Highest']
    return _table('Runs that differ only by seed', heads, rows, 1)


def render(subjects: Sequence[Subject]) -> str:
    heads: list[Any] = [
        'Run',
        'Verdict',
        'Stop',
        'Best',
        '95% interval',
        'Iteration',
        'Compiles',
        'Time',
    ]
    groups = seed_groups.of({s.name: (s.root, s.state) for s in subjects})
    picture = charts.curves(
        {s.name: (s.state.history, s.summary.stop_reason) for s in subjects}, groups
    )
    rows = list(map(_overview, subjects))
    if not any(row[4] for row in rows):
        heads, *rows = ([*row[:4], *row[5:]] for row in [heads, *rows])
    source = f'data:image/svg+xml;base64,{base64.b64encode(picture).decode()}'
    comparison = []
    if len(subjects) > 1:
        comparison.append(_differences(subjects))
        if len({each.state.identity.get('validation set') for each in subjects}) > 1:
            comparison.append('<p>These runs validate on different modules.</p>')
    return '\n'.join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width">',
            f'<title>Training report</title><style>{_STYLE}</style><h1>Training report</h1>',
            _table('', heads, rows, 3),
            *[_seeds(groups)] * bool(groups),
            f'<img alt="Reward, regret, loss, entropy and rate against compiles" src="{source}">',
            *comparison,
            *map(_section, subjects),
            '</html>\n',
        ]
    )
