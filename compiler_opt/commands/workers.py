"""Makes the executor that a command's flags ask for, and builds programs on it."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence

from compiler_opt.corpus import corpus
from compiler_opt.execution import local
from compiler_opt.execution.jobs import Executor
from compiler_opt.execution.runner import FailureLog, Runner
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.problems.base import Problem
from compiler_opt.reward.builds import Builds
from compiler_opt.system.terminal import Terminal


def executor(flags: argparse.Namespace, toolchain: Toolchain, terminal: Terminal) -> Executor:
    if address := getattr(flags, 'scheduler', None):
        from compiler_opt.execution import cluster

        if not flags.insecure_scheduler:
            cluster.require_secure(address)
        return cluster.ClusterExecutor(address, toolchain, flags.compilation_timeout, terminal.warn)
    workers = flags.num_workers or local.usable_cores()
    return local.LocalExecutor(toolchain.clang, flags.compilation_timeout, workers)


@contextlib.contextmanager
def builds(
    flags: argparse.Namespace,
    tools: Toolchain,
    corpora: Sequence[corpus.Corpus],
    problem: Problem,
    sends_default: bool,
) -> Iterator[Builds]:
    """The programs, each with its plain build."""
    tools.objdump()  # A missing tool is reported before any time is spent.
    display = Terminal()
    with corpus.in_use(corpora), contextlib.closing(executor(flags, tools, display)) as pool:
        failures = FailureLog(corpus.ModuleNames(corpora).label, display, 'left out of both sides:')
        found = Builds(Runner(pool, problem, failures, display), problem, sends_default, True)
        found.measure(corpora, tools)
        failures.warning = None  # A failure under the policy is an error of its own.
        yield found
