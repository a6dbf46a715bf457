"""The supported Python interface. docs/python.md has an example of each part."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compiler_opt.algorithms.base import Algorithm as Algorithm
from compiler_opt.algorithms.base import Experience as Experience
from compiler_opt.algorithms.base import Improvement as Improvement
from compiler_opt.commands import arguments
from compiler_opt.commands import evaluate as evaluate_command
from compiler_opt.commands import train as train_command
from compiler_opt.corpus import corpus
from compiler_opt.errors import Error as Error
from compiler_opt.llvm import toolchain
from compiler_opt.policy import files, folders
from compiler_opt.policy.network import Policy
from compiler_opt.problems import PROBLEMS as PROBLEMS
from compiler_opt.problems.objectives import Objective as Objective
from compiler_opt.run_dir import run_files
from compiler_opt.run_dir.history import History
from compiler_opt.training.callbacks import Callback as Callback
from compiler_opt.training.callbacks import Stop as Stop

if TYPE_CHECKING:
    from compiler_opt.agents.environment import InliningEnvironment


def train(root_dir: str | os.PathLike[str], data_path: object, **flags: object) -> History:
    """`compiler-opt train`. A list stands for a flag that repeats."""
    status = train_command.main(arguments.words(root_dir=root_dir, data_path=data_path, **flags))
    summary, history = run_files.read(Path(root_dir).expanduser())
    if status:
        raise Error(f'{root_dir} was stopped, {summary.stop_reason}: {summary.stop_detail}')
    return history


def evaluate(policy: str | os.PathLike[str], data_path: object, **flags: object) -> dict[str, Any]:
    """What `compiler-opt evaluate --json` prints. `imports` stands for `--import`."""
    flags['import'] = flags.pop('imports', None)
    words = arguments.words(policy=policy, data_path=data_path, **flags)
    return evaluate_command.measure(evaluate_command.parse(words))


def environment(
    data_path: str | os.PathLike[str], seed: int = 0, clang_path: str | None = None
) -> 'InliningEnvironment':
    """A TF-Agents `PyEnvironment`, whose episode is the inlining of one of the corpus's modules."""
    loaded, tools = corpus.load(os.fspath(data_path)), toolchain.find(clang_path)
    from compiler_opt.agents.environment import InliningEnvironment  # It imports TensorFlow.

    return InliningEnvironment(loaded, tools.clang, seed, arguments.COMPILATION_TIMEOUT)


def load_policy(reference: str | os.PathLike[str]) -> Policy:
    """From a policy directory, a run, a checkpoint or the word `pretrained`."""
    return files.load(folders.locate(os.fspath(reference)))
