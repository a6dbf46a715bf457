"""Rust programs: the best Cargo profile, a bundle of `pretrained-size`, and a short default run."""

import functools
import os
import subprocess

from benchmarks.workspace import COMMAND, Figures, Workspace, cpu_seconds
from compiler_opt.llvm import elf
from compiler_opt.sample_projects import crates

_INPUT = b'[1, 2.5, "a *b*"]'
# One iteration, since each link holds the standard library and takes seconds.
_TRAINED, _ITERATIONS = 'serde_json', 1


def _measure(workspace: Workspace, crate: crates.Crate) -> Figures:
    crate.write(folder := workspace.root / 'rust' / crate.name)
    run, printed = functools.partial(subprocess.run, check=True, cwd=folder), set()

    def build(*flags: str, **settings: str) -> tuple[float, int]:
        began, app = cpu_seconds(), folder / 'target/release/app'
        run(['cargo', 'build', '--quiet', '--release', *flags], env=os.environ | settings)
        printed.add(subprocess.check_output([app], input=_INPUT))
        return cpu_seconds() - began, elf.Elf(app.read_bytes()).stored_bytes

    def bundled(policy: object) -> tuple[float, int]:
        run([*COMMAND, 'bundle', f'--policy={policy}', '--output_dir=policy'])
        return build('--config=policy/cargo-config.toml', LLD_REPRODUCE=f'{folder}/link.tar')

    profile = ['--config=profile.release.lto="fat"', '--config=profile.release.codegen-units=1']
    folding = '--config=build.rustflags=["-Clink-arg=-Wl,--icf=all"]'
    levels = (f'--config=profile.release.opt-level="{level}"' for level in 'zs')
    seconds, best = min((build(*profile, folding, each) for each in levels), key=lambda b: b[1])
    ways = {'profile': (seconds, best), 'without the rule': bundled(workspace.without_rules())}
    ways['pretrained-size'], corpus = bundled('pretrained-size'), folder / 'corpus'
    if crate.name == _TRAINED:
        run([*COMMAND, 'extract', '--link_archive=link.tar', f'--output_dir={corpus}'])
        began = cpu_seconds()
        root = workspace.fit('train', crate.name, corpus, f'Trainer.num_iterations={_ITERATIONS}')
        ways['train'] = cpu_seconds() - began, bundled(root)[1]
    if len(printed) != 1:
        raise SystemExit(f'the builds of {crate.name} print different things')
    return {'bytes': best} | {
        name: (s, 100 - 100 * size / best) for name, (s, size) in ways.items()
    }


def run(workspace: Workspace) -> Figures:
    return {
        c.name: workspace.once(c.name, functools.partial(_measure, workspace, c))
        for c in crates.ALL
    }
