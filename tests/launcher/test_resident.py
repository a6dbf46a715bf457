"""Launchers that stay behind to answer for later ones."""

import shutil
import signal
from pathlib import Path

import pytest

from tests import driving, programs

COMPILE = ['-Oz', '-g', '-frecord-command-line', '-c', 'unit0.cc']


class Launchers:
    def __init__(self, folder, clang):
        self._folder, self._clang = folder, clang

    def residents(self):
        return driving.processes_marked(self._folder)

    def sockets(self):
        return list(self._folder.glob('compiler-opt-launchers-*/*'))

    def attempt(self, *flags, policy='pretrained', clang=None):
        Path('unit0.o').unlink(missing_ok=True)
        words = [f'--policy={policy}', '--linger=600', *flags, clang or self._clang, *COMPILE]
        return driving.spawn('launch', *words)

    def compile(self, *flags, **options):
        """The object, and whether the launcher had to answer clang itself."""
        answer = self.attempt(*flags, **options).succeeded()
        assert 'warning' not in answer.err.replace('warnings', '')
        return Path('unit0.o').read_bytes(), ' numpy\n' in answer.err

    def leave_one(self, **options):
        made, alone = self.compile(**options)
        assert alone
        driving.wait_until(self.sockets)
        return made


@pytest.fixture
def launchers(tmp_path, monkeypatch, clang):
    programs.write_project(tmp_path, 2)
    monkeypatch.chdir(tmp_path)
    for name, value in {'TMPDIR': tmp_path, 'TEST_MARK': tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv('PYTHONPROFILEIMPORTTIME', '1')
    made = Launchers(tmp_path, clang)
    yield made
    for process in made.residents():
        process.kill()


def test_a_resident_gives_the_same_object_and_reads_the_policy_afresh(launchers, trained, tmp_path):
    policy = shutil.copytree(trained / 'saved_policy', tmp_path / 'policy')
    first = launchers.leave_one(policy=policy)
    assert launchers.compile(policy=policy) == (first, False)
    driving.wait_until(launchers.sockets)
    driving.constant_policy(policy, 0)
    changed, alone = launchers.compile(policy=policy)
    assert changed != first and not alone
    assert launchers.compile('--linger=0', policy=policy) == (changed, True)
    assert len(launchers.residents()) == 1


def test_it_ends_when_it_is_idle_and_leaves_nothing(launchers, tmp_path):
    launchers.compile('--linger=0.1')
    driving.wait_until(lambda: not launchers.residents())
    assert not list(tmp_path.glob('compiler-opt-*'))


@pytest.mark.parametrize('moment', ['idle', 'compiling'])
def test_a_resident_that_dies_changes_nothing(launchers, clang, tmp_path, moment):
    doomed = tmp_path / 'doomed'
    fault = f'os.kill(int(open("{doomed}").read()), {signal.SIGKILL:d}); os.unlink("{doomed}")'
    killer = driving.faulty_clang(tmp_path, clang, f'os.path.exists("{doomed}")', fault)
    first = launchers.leave_one(clang=killer)
    (resident,) = launchers.residents()
    if moment == 'idle':
        resident.kill()
        driving.wait_until(lambda: not launchers.residents())
    else:
        doomed.write_text(str(resident.pid))
    assert launchers.compile(clang=killer) == (first, True)


def test_a_launcher_that_is_killed_takes_its_compiler_along(launchers, clang, tmp_path):
    first = launchers.leave_one()
    (resident,) = launchers.residents()
    fault = f'os.kill(os.getppid(), {signal.SIGKILL:d}); time.sleep(999)'
    killer = driving.faulty_clang(tmp_path, clang, '"-mllvm" in line', fault)
    assert launchers.attempt(clang=killer).status == -signal.SIGKILL
    driving.wait_until(lambda: launchers.residents() == [resident] and launchers.sockets())
    # The guard removes the launcher's folder last, so the resident's may not be alone at once.
    driving.wait_until(lambda: len(list(tmp_path.glob('compiler-opt-*'))) == 1)
    assert launchers.compile() == (first, False)


def test_faults_read_as_they_do_without_one(launchers, clang, tmp_path, monkeypatch):
    launchers.leave_one()
    monkeypatch.delenv('PYTHONPROFILEIMPORTTIME')
    crashes = driving.faulty_clang(tmp_path, clang, '"-mllvm" in line', 'os.kill(os.getpid(), 11)')
    assert launchers.attempt(clang=crashes).succeeded().err.count('Segmentation fault') == 1
    driving.wait_until(launchers.sockets)
    (tmp_path / 'policy.npz').write_text('junk')
    launchers.attempt(policy=tmp_path).refuses('damaged')
    launchers.attempt('--linger=-1').refuses('--linger')


def test_a_folder_that_others_can_use_is_not(launchers):
    first = launchers.leave_one()
    launchers.sockets()[0].parent.chmod(0o777)
    assert launchers.compile() == (first, True)
    driving.wait_until(lambda: len(launchers.residents()) == 1)
    assert len(launchers.sockets()) == 1
