"""Makes the executor that a command's flags ask for."""

import argparse

from compiler_opt.execution import local
from compiler_opt.execution.jobs import Executor
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.system.terminal import Terminal


def executor(flags: argparse.Namespace, toolchain: Toolchain, terminal: Terminal) -> Executor:
    if address := getattr(flags, 'scheduler', None):
        from compiler_opt.execution import cluster

        if not flags.insecure_scheduler:
            cluster.require_secure(address)
        return cluster.ClusterExecutor(address, toolchain, flags.compilation_timeout, terminal.warn)
    workers = flags.num_workers or local.usable_cores()
    return local.LocalExecutor(toolchain.clang, flags.compilation_timeout, workers)
