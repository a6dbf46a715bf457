import fcntl
import os
import re
import shutil

import gin
import hypothesis
import pytest

from compiler_opt.agents import factory
from compiler_opt.llvm import toolchain
from tests import driving, fakes

hypothesis.settings.register_profile(
    'seeded',
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile('seeded')


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """long.txt has the beginnings of the names of slow tests that others overlap."""
    names = tuple((driving.REPOSITORY / 'tests' / 'long.txt').read_text().splitlines())
    for item in items:
        if item.name.startswith(names):
            item.add_marker('long')


@pytest.fixture(autouse=True)
def _fresh_gin():
    gin.clear_config()


@pytest.fixture(scope='session', autouse=True)
def _no_outside_cache(tmp_path_factory):
    """Keeps every build away from the machine's compiler caches and their servers."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [each for each in os.environ if re.match('S?CCACHE_|CMAKE_.*LAUNCHER', each)]:
            patch.delenv(name)
        patch.setenv('CCACHE_DIR', str(tmp_path_factory.mktemp('ccache')))
        # Meson puts sccache or ccache before a compiler that it picks, but not before a named one.
        patch.setenv('CC', 'cc')
        patch.setenv('CXX', 'c++')
        yield


@pytest.fixture(scope='session')
def clang():
    return toolchain.find().clang


@pytest.fixture(scope='session')
def once(tmp_path_factory):
    """Makes a folder once for all of pytest's workers. Tests must not change it."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if 'PYTEST_XDIST_WORKER' in os.environ else base

    def get(name, make):
        with (base / f'{name}.lock').open('w') as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (base / f'{name}.done').exists():
                make(base / name)
                (base / f'{name}.done').touch()
        return base / name

    return get


@pytest.fixture(scope='session')
def corpus(once):
    return once('corpus', lambda folder: driving.make_corpus(folder, 20))


@pytest.fixture(scope='session')
def small_corpus(once):
    return once('small', lambda folder: driving.make_corpus(folder, 4, first=100))


@pytest.fixture
def own_corpus(small_corpus, tmp_path):
    return shutil.copytree(small_corpus, tmp_path / 'own')


@pytest.fixture(scope='session')
def trained(once, corpus):
    """Six iterations with real clang and the real agent."""
    return once(
        'trained', lambda r: driving.train(r, corpus, 'Trainer.num_iterations=6').succeeded()
    )


@pytest.fixture(scope='session')
def fast_corpus(once):
    return once('fast', lambda folder: driving.make_corpus(folder, 6, '-O2', '-fwrapv'))


@pytest.fixture(scope='session')
def allocators(once, fast_corpus):
    """A short real run for each register allocation problem."""

    def make(folder):
        for name in ('regalloc_eviction', 'regalloc_priority'):
            flags = [f'--gin_files={name}.gin']
            driving.train(
                folder / name, fast_corpus, 'Trainer.num_iterations=2', flags=flags
            ).succeeded()

    return once('allocators', make)


@pytest.fixture
def no_export(monkeypatch):
    """Saves the seconds that TensorFlow takes to write a SavedModel."""
    monkeypatch.setattr(factory.Factory, 'export', staticmethod(lambda folder, sampling: None))


@pytest.fixture
def fake(tmp_path, monkeypatch):
    return fakes.World(tmp_path, monkeypatch)
