"""Four held-out programs under GCC, clang, a search over flags, `pretrained-size` and `train`."""

import functools
from pathlib import Path

from benchmarks import executables, peers
from benchmarks.workspace import Figures, Workspace, ask, cpu_seconds
from compiler_opt.llvm import elf, sizes, toolchain
from compiler_opt.run_dir import run_files
from compiler_opt.sample_projects import projects

_LISTED = 5  # The sections and the functions in which GCC wins the most.


def programs(workspace: Workspace) -> list[tuple[projects.Project, str | None]]:
    """Each with its microcontroller, if it is firmware."""
    chosen = (('libdeflate', 'm4'), ('ppmd', 'm0'), ('vorbis', 'riscv'))
    firmware = [(executables.firmware(workspace, *each), each[1]) for each in chosen]
    return [*firmware, (executables.executable(workspace, 'tinyobj', 'full'), None)]


def curve(root: Path, seconds: float) -> list[tuple[float, float]]:
    """The best saving by CPU time, which is spread over the rows as the run's clock was."""
    rows, found = run_files.read_history(root).scored, [(0.0, 0.0)]
    for row in rows:
        saving = max(found[-1][1], row['validation_reward'] or 0.0)
        found.append((seconds * row['seconds'] / rows[-1]['seconds'], saving))
    return found[1:]


def fitted(workspace: Workspace, command: str, corpus: Path) -> Figures:
    """The curve of a run with default settings, and its rewards by iteration."""

    def measure() -> Figures:
        began = cpu_seconds()
        root = workspace.fit(command, f'{command}-{corpus.name}', corpus)
        history = run_files.read_history(root)
        rewards = {key: history.values(key) for key in ('validation_reward', 'network_reward')}
        return {command: curve(root, cpu_seconds() - began), f'{command} by iteration': rewards}

    return workspace.once(f'{command}-{corpus.name}', measure)


def _gcc_wins(theirs: bytes, ours: bytes) -> Figures:
    def sections(program: bytes) -> dict[str, int]:
        return {each.name: each.stored_bytes for each in elf.Elf(program).sections}

    old, new = sections(theirs), sections(ours)
    by_section = {name: size - old.get(name, 0) for name, size in new.items() if size}
    changes = sizes.Program.read(theirs).changes(sizes.Program.read(ours))
    by_function = {name: now - was for name, was, now in changes if was and now}
    return {
        kind: dict(sorted(table.items(), key=lambda each: -each[1])[:_LISTED])
        for kind, table in (('sections', by_section), ('functions', by_function))
    }


def _peers(workspace: Workspace, project: projects.Project, target: str | None) -> Figures:
    began = cpu_seconds()
    made = peers.gcc(workspace, project, target)
    gcc = [(cpu_seconds() - began, peers.size(made, bool(target)))]
    flags = peers.flag_search(workspace, project, target)
    plain = flags[0][1]
    bundled = workspace.bundle('pretrained-size', corpus := workspace.captured(project))
    policy = workspace.root / 'bundles' / 'pretrained-size'
    figures = ask('evaluate', f'--data_path={corpus}', f'--policy={policy}')
    if figures['baseline_linked_bytes'] != plain:
        raise SystemExit(f'the peers of {project.name} are measured in another way')
    began = cpu_seconds()
    project.build(workspace.root / 'flags', toolchain.find(), *bundled)
    shipped = [(cpu_seconds() - began, figures['policy_linked_bytes'])]
    six = [(flags[0][0], peers.six_options(workspace, project, target))]
    curves = {
        'six options': six,
        'gcc': gcc,
        'clang': flags[:1],
        'flags': flags,
        'pretrained-size': shipped,
    }
    savings = {n: [(s, 100 - 100 * size / plain) for s, size in c] for n, c in curves.items()}
    return {'bytes': plain, **savings}


def run(workspace: Workspace) -> Figures:
    figures = {}
    for project, target in programs(workspace):
        corpus = workspace.captured(project)
        row = workspace.once(project.name, functools.partial(_peers, workspace, project, target))
        row |= fitted(workspace, 'train', corpus)
        policy, made = workspace.root / 'runs' / f'train-{corpus.name}', workspace.root / 'ours'
        ask('evaluate', f'--data_path={corpus}', f'--policy={policy}', f'--output_file={made}')
        theirs = workspace.root / f'{project.name}-gcc'
        figures[project.name] = row | _gcc_wins(theirs.read_bytes(), made.read_bytes())
    return figures
