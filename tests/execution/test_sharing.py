"""Idle local workers take parts of a job, and nothing but the time tells."""

import contextlib
import functools
import os
import signal

import numpy as np
import pytest

from compiler_opt.algorithms import credit
from compiler_opt.corpus import corpus as corpora
from compiler_opt.errors import CompileError
from compiler_opt.execution import local
from compiler_opt.execution.jobs import Job
from compiler_opt.policy import files, folders
from tests import driving

SHIPPED = files.load(folders.locate('pretrained'))


def part(compiler, number, owner, folder, trouble):
    """The owner's first part ends only when another worker has begun the last."""
    if os.getpid() != owner:
        (folder / 'borrowed').touch()
        if trouble == 'borrower dies':
            os.kill(os.getpid(), signal.SIGKILL)
    driving.wait_until((folder / 'borrowed').exists)
    if trouble == 'owner dies' and os.getpid() == owner and not (folder / 'died').exists():
        (folder / 'died').touch()
        os.kill(owner, signal.SIGKILL)
    if trouble == 'part fails' and number == 2:
        raise CompileError('crashed')
    compiler.compiles += 1
    return number, os.getpid() == owner


def whole(compiler, **how):
    parts = [functools.partial(part, number=n, owner=os.getpid(), **how) for n in range(3)]
    return compiler.each(parts)


def nothing(compiler):
    return None


def shared(clang, corpus, folder, trouble):
    module = corpora.load(corpus).modules[0]
    tasks = [functools.partial(whole, folder=folder, trouble=trouble), nothing]
    with contextlib.closing(local.LocalExecutor(clang, 300, 2)) as executor:
        return executor.map([Job(SHIPPED.problem, module, task) for task in tasks])[0]


@pytest.mark.parametrize('trouble', [None, 'borrower dies', 'owner dies'])
def test_each_part_counts_once_and_comes_in_order(clang, small_corpus, tmp_path, trouble):
    result = shared(clang, small_corpus, tmp_path, trouble)
    numbers, by_owner = zip(*result.value, strict=True)
    assert (numbers, result.compiles) == ((0, 1, 2), 3)
    assert trouble == 'owner dies' or by_owner[2] == (trouble == 'borrower dies')


def test_a_borrowed_part_that_fails_fails_its_job(clang, small_corpus, tmp_path):
    assert shared(clang, small_corpus, tmp_path, 'part fails').error == 'crashed'


def test_probes_are_the_same_as_in_one_process(clang, small_corpus, tmp_path):
    def jobs():
        explore = functools.partial(credit.FunctionCredit(4).explore, policy=SHIPPED)
        return [
            Job(SHIPPED.problem, m, functools.partial(explore, random=np.random.default_rng(0)))
            for m in corpora.load(small_corpus).modules[:3]
        ]

    # Behind a script even a small module's probes get a process each, and can be shared.
    wrapper = driving.faulty_clang(tmp_path, clang, 'False', 'pass')
    with contextlib.closing(local.LocalExecutor(str(wrapper), 300, 3)) as executor:
        together = executor.map(jobs())
    alone = [job.run(clang, 300) for job in jobs()]
    assert any(result.shared_parts for result in together)
    assert [(r.value.changes, r.compiles) for r in together] == [
        (r.value.changes, r.compiles) for r in alone
    ]
