"""A small hosted program, and a run of `tune` on it."""

import pytest

from tests import driving, programs
from tests.plugin import policies


@pytest.fixture(scope='module')
def project(once, clang):
    def make(folder):
        programs.write_project(folder, 1)
        programs.write_main(folder)
        driving.linked_corpus(folder, clang, ['main.cc', 'unit0.cc'])
        policies.saved(policies.echo(), folder / 'echo')

    return once('to-tune', make)


def tune(root, project, *bindings, flags=(), start='echo'):
    first = (
        f'Trainer.warmstart_policy_dir={project / start}',
        'Trainer.num_iterations=2',
        *driving.SHORT_TUNE,
    )
    return driving.call(
        'tune', *driving.train_flags(root, project / 'c', *bindings, quick=first), *flags
    )


def evaluate(policy, corpus):
    return driving.call('evaluate', '--data_path', corpus, '--policy', policy, '--json').json


@pytest.fixture(scope='module')
def tuned(once, project):
    return once('tuned', lambda root: tune(root, project).succeeded())
