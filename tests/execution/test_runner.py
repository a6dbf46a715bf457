"""The trainer's own work, done while the workers compile."""

import threading
import types
from unittest import mock

from compiler_opt.execution.runner import FailureLog, Runner
from compiler_opt.problems import PROBLEMS
from compiler_opt.system.terminal import Terminal


def test_a_chore_runs_beside_the_next_jobs_only_and_hides_no_warning():
    terminal, both, shown, chores = Terminal(), threading.Barrier(2, timeout=300), [], []

    def run_jobs(jobs, on_result):
        if not chores:
            both.wait()
            terminal.warn('no workers')
            both.wait()
        return []

    def chore():
        both.wait()
        both.wait()
        chores.append(list(shown))

    executor = types.SimpleNamespace(map=run_jobs)
    runner = Runner(executor, PROBLEMS['inlining'], FailureLog(str, terminal), terminal)
    runner.meanwhile(chore)
    with mock.patch('compiler_opt.system.terminal.complain', lambda _, text: shown.append(text)):
        runner.run_each([])
        runner.run_each([])
    assert chores == [[]] and shown == ['no workers']
