"""Say what was found, what is missing and how to get it. Given a corpus, check that too."""

import argparse
import functools
import importlib.metadata
import re
import sys
from collections.abc import Callable, Iterator, Sequence

from compiler_opt.commands import arguments
from compiler_opt.corpus import corpus, inspection
from compiler_opt.errors import CompileError, Error, InputError
from compiler_opt.execution import capabilities, local, routes
from compiler_opt.execution.compiler import Compiler
from compiler_opt.llvm import options, plugin, toolchain
from compiler_opt.policy import files, folders
from compiler_opt.policy.advisor import Heuristic
from compiler_opt.problems import PROBLEMS
from compiler_opt.problems.base import Problem
from compiler_opt.system import process, seeds, storage, terminal

_PACKAGES = ('tensorflow', 'tf-agents', 'tf-keras', 'gin-config', 'absl-py', 'tensorboard', 'numpy')
_SAMPLED_MODULES = 8  # Few enough to compile in seconds.

Check = tuple[str, Callable[[], str]]


def _packages() -> str:
    try:
        return ', '.join(f'{name} {importlib.metadata.version(name)}' for name in _PACKAGES)
    except importlib.metadata.PackageNotFoundError as error:
        raise InputError(f'{error.name} is not installed; run scripts/setup.sh') from None


def _dask() -> str:
    try:
        return f'{importlib.metadata.version("distributed")}, for --scheduler'
    except importlib.metadata.PackageNotFoundError:
        return 'not installed; only --scheduler needs it: pip install ".[dask]"'


def _channel(clang: str, problem: Problem) -> str:
    capable = capabilities.detect(clang, problem)
    found = f'{len(capable.header.features)} features'
    if routes.of(problem).can_bundle:
        found += f', through the plugin {plugin.built(clang)}'
    if problem.default_feature and not capable.sends_default:
        found += "; this clang does not send LLVM's own choice, so a rule stands in for it"
    if problem.shipped_policy:
        shipped = files.load(folders.locate(problem.shipped_policy))
        fits = not shipped.missing_features(capable.header)
        found += f'; the pretrained policy {"fits" if fits else "does not fit, so runs clone"}'
    return found


def _moves(tools: toolchain.Toolchain) -> str:
    """The code generator's moves that this clang is too old for."""
    asked = [tools.clang, '-cc1', '-mllvm', '--help-list-hidden']
    listed = process.run(asked, 60, keep_output=storage.MEGABYTE).output.decode(errors='replace')
    known = set(re.findall(r'^ +-(-[\w-]+)', listed, re.MULTILINE))
    missing = [each.text for each in options.OF_LLVM if each.text.partition('=')[0] not in known]
    missing += ['orders of register allocation'] * (tools.major < plugin.OLDEST_WITH_ORDERS)
    return f'this clang is too old for {", ".join(missing)}' if missing else 'this clang has all'


def _optional(check: Callable[[], str]) -> str:
    try:
        return check()
    except InputError as error:
        return f'not available; only `tune`, `bundle` and size.gin need it: {error}'


def _corpus(path: str, clang: str, problem: Problem) -> str:
    loaded = corpus.load(path)
    if warning := inspection.check_commands([loaded], problem):
        raise InputError(warning)
    sample = sorted(loaded.units, key=lambda m: seeds.stable_hash(m.name))[:_SAMPLED_MODULES]
    decisions = 0
    for module in sample:
        compiler = Compiler(clang, problem, module, arguments.COMPILATION_TIMEOUT)
        try:
            decisions += len(compiler.run(Heuristic(problem)).advisor.actions)
        except CompileError as error:
            raise InputError(f'{module.name}: {error}; extract it again with this clang') from None
    found = f'{len(loaded.units)} modules; {len(sample)} of them ask {decisions:,} decisions'
    if not decisions:
        raise InputError(f'{found}; capture a larger program')
    return found


def _checks(flags: argparse.Namespace) -> Iterator[Check]:
    yield 'python', lambda: f'{sys.version.split()[0]}, {local.usable_cores()} cores'
    yield 'packages', _packages
    yield 'dask', _dask
    try:
        tools = toolchain.find(flags.clang_path)
    except InputError:
        yield 'clang', lambda: toolchain.find(flags.clang_path).version
        return
    yield 'clang', lambda: f'{tools.clang}, {tools.version}'
    yield 'lld', tools.linker
    for problem in PROBLEMS.values():
        check = functools.partial(_channel, tools.clang, problem)
        optional = routes.of(problem).can_bundle and flags.problem != problem.name
        yield problem.name, functools.partial(_optional, check) if optional else check
    yield 'moves', functools.partial(_moves, tools)
    for path in flags.data_path or ():
        yield path, functools.partial(_corpus, path, tools.clang, PROBLEMS[flags.problem])


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser('doctor', __doc__, '--data_path corpus')
    parser.add_corpora(required=False)
    parser.add_argument(
        '--problem',
        choices=PROBLEMS,
        default='inlining',
        help='what the corpus is for; with size, the plugin is required',
    )
    parser.add_clang()
    status = 0
    for name, check in _checks(parser.parse_args(argv)):
        try:
            terminal.say(f'ok       {name}: {check()}')
        except Error as error:
            terminal.say(f'PROBLEM  {name}: {error}')
            status = Error.exit_status
    return status
