"""Write a folder to commit or publish, with which clang alone applies a policy in any build."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.commands import arguments, own_code, workers
from compiler_opt.corpus import corpus
from compiler_opt.deploy import bundle
from compiler_opt.errors import InputError
from compiler_opt.execution import capabilities, routes
from compiler_opt.llvm import toolchain
from compiler_opt.llvm.sites import Phase
from compiler_opt.policy import files, folders
from compiler_opt.policy.network import Policy
from compiler_opt.reward import fitting, own_file
from compiler_opt.reward.enforcement import Enforcer
from compiler_opt.run_dir import run_files
from compiler_opt.sample_projects import size_projects
from compiler_opt.system import terminal

_UNFITTED = 'On bare metal it changes nothing until it is fitted: bundle again with --data_path.'


def _origin(reference: str, folder: Path) -> dict[str, object]:
    """What the policy was trained on, by names that hold no path of this machine."""
    if reference == folders.PRETRAINED_SIZE:
        return {'policy': reference, 'trained_on': [each.name for each in size_projects.ALL]}
    if note := bundle.note_of(folder):
        return {key: note[key] for key in ('policy', 'trained_on', 'saving_percent') if key in note}
    for root in folder.resolve().parents[:3]:
        if (root / run_files.HISTORY).is_file() and (root / run_files.CHECKPOINTS).is_dir():
            summary, history = run_files.read(root)
            names = [Path(path).name for path in summary.data_paths]
            best = {'saving_percent': history.best_reward} if folder.name == folders.BEST else {}
            return {'policy': root.name, 'trained_on': names, **best}
    return {'policy': folder.resolve().name, 'trained_on': None}


def _fitted(policy: Policy, flags: argparse.Namespace, tools: toolchain.Toolchain) -> Policy:
    program = corpus.load(flags.data_path).pinned()
    if not program.link:
        raise InputError(
            f'{flags.data_path} has no link to fit to; extract with --target or --link'
        )
    policy = policy.constrained(policy.constraints.adding(globs=program.protect))
    with workers.builds(flags, tools, [program], policy.problem, True) as builds:
        policy = fitting.fitted(policy, program.name, builds, Enforcer(builds))
        plain, size = (
            each.program.stored
            for each in (builds.baselines[program.name], builds.build(program, policy, afresh=True))
        )
    baseline = own_file.baseline_words(plain, program.link.built_bytes, program.link.built_by)
    terminal.say(f'Fitted to {program.link.program}: {size:,} bytes, against {baseline}.')
    if size > plain:
        terminal.complain(
            'warning', 'the policy makes it larger; run `compiler-opt tune` on this corpus'
        )
    return policy


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser('bundle', __doc__, '--policy pretrained-size --output_dir policy')
    parser.add_argument('--policy', required=True, help=arguments.HELP['policy'])
    parser.add_argument('--output_dir', required=True, metavar='DIR', help='where to write')
    parser.add_argument(
        '--data_path',
        metavar='CORPUS',
        help="first fit the policy to this program's link, which firmware needs",
    )
    parser.add_protect()
    parser.add_imports()
    parser.add_workers()
    flags = parser.parse_args(argv)
    folder, output = folders.locate(flags.policy), Path(flags.output_dir).expanduser()
    if not routes.of(problem := own_code.problem_of(folder, flags.imports)).can_bundle:
        raise InputError(
            f'{flags.policy} is for the channel, which needs `compiler-opt launch`; to bundle, '
            'give pretrained-size, or a run of `tune` or of `train --gin_files size.gin`'
        )
    policy, tools = files.load(folder), toolchain.find(flags.clang_path)
    policy.require_features(capabilities.detect(tools.clang, problem).header, 'the plugin')
    policy = policy.constrained(policy.constraints.adding(globs=flags.protect))
    if flags.data_path:
        policy = _fitted(policy, flags, tools)
    bundle.write(output, policy, tools, _origin(flags.policy, folder))
    signs = {'policy.cmake': '', 'compile.rsp': '@', 'link.rsp': '@', 'cargo-config.toml': ''}
    cmake, compile_, link, cargo = (
        shlex.quote(f'{sign}{output.resolve() / name}') for name, sign in signs.items()
    )
    if policy.constraints.clang_sources is not None:
        terminal.say(
            f'Wrote a bundle for clang {tools.major} to {output}. Make a clean build with:',
            '  CMake:  -DCMAKE_TOOLCHAIN_FILE=CORPUS/clang/toolchain.cmake '
            f'-DCMAKE_PROJECT_INCLUDE={cmake}',
            f'  others: CORPUS/clang/cc {compile_} {link} as CC, and c++ likewise as CXX',
        )
        return 0
    sources = policy.constraints.sources
    steers_compiles = not sources or any(each.startswith(Phase.COMPILE) for each in sources)
    for_compiles = f'{compile_} in CFLAGS and CXXFLAGS, and ' * steers_compiles
    terminal.say(
        f'Wrote a bundle for clang {tools.major} to {output}. Build with -Oz, and:',
        f'  CMake:  -DCMAKE_PROJECT_INCLUDE={cmake}',
        f'  Cargo:  --release --config {cargo}',
        f'  others: {for_compiles}{link} in LDFLAGS',
        *[_UNFITTED] * (not policy.is_fitted and not flags.data_path),
    )
    return 0
