"""A real Dask scheduler and real worker processes."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from compiler_opt.corpus import corpus as corpora
from compiler_opt.execution.cluster import ClusterExecutor
from compiler_opt.execution.jobs import Job
from compiler_opt.llvm import toolchain
from compiler_opt.problems import PROBLEMS
from compiler_opt.reward import evaluation
from tests import driving

pytestmark = pytest.mark.usefixtures('no_export')


class Cluster:
    def __init__(self, folder, stack, *flags):
        self._folder, self._stack = folder, stack
        described = folder / 'scheduler.json'
        scheduler = self._start(
            'scheduler',
            *flags,
            '--port=0',
            f'--scheduler-file={described}',
            '--dashboard-address=127.0.0.1:0',
        )
        driving.wait_until(lambda: described.exists() and '}' in described.read_text(), scheduler)
        self.address = json.loads(described.read_text())['address']
        self.flags = [f'--scheduler={self.address}']

    def _start(self, *words, **environment):
        process = subprocess.Popen(
            [Path(sys.executable).with_name('dask'), *words, '--host=127.0.0.1', '--no-dashboard'],
            cwd=self._folder,
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def worker(self, name, clang):
        flags = [
            f'--name={name}',
            '--nthreads=1',
            '--no-nanny',
            f'--local-directory={self._folder}',
        ]
        mark = str(self._folder / name)
        return self._start(
            'worker', self.address, *flags, COMPILER_OPT_CLANG=str(clang), TEST_MARK=mark
        )

    def wait_for(self, count):
        import distributed

        with distributed.Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=300)


@pytest.fixture
def cluster(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path, stack)


def test_a_cluster_gives_the_result_of_a_local_run(cluster, clang, trained, corpus, tmp_path):
    """Though one worker dies in the middle of an iteration, and another stalls."""
    root = tmp_path / 'run'
    mid_iteration = f'"opt-record" in line and os.path.exists("{root}/checkpoints/000001")'

    def doomed(fate):
        (folder := tmp_path / fate.name).mkdir()
        fault = f'os.kill(os.getppid(), {int(fate)})'
        return cluster.worker(fate.name, driving.faulty_clang(folder, clang, mid_iteration, fault))

    steady = cluster.worker('steady', clang)
    dies, stalls = doomed(signal.SIGKILL), doomed(signal.SIGSTOP)
    cluster.wait_for(3)
    driving.train(root, corpus, 'Trainer.num_iterations=6', flags=cluster.flags).succeeded()
    assert driving.timeless(root) == driving.timeless(trained)
    assert dies.poll() == -9 and psutil.Process(stalls.pid).status() == 'stopped'
    assert not any('tensorflow' in each.path for each in psutil.Process(steady.pid).memory_maps())
    assert list(tmp_path.glob('**/compiler-opt/*/module.bc'))


def test_a_worker_is_sent_the_users_modules(cluster, clang, small_corpus, tmp_path, monkeypatch):
    (folder := tmp_path / 'elsewhere').mkdir()
    (folder / 'entry_size.py').write_text('BYTES = 16')
    (folder / 'remote.py').write_text(
        'from compiler_opt import api\nfrom compiler_opt.llvm.sizes import Costs\n'
        'from compiler_opt.problems.inlining import Inlining\nimport entry_size\n'
        'class Mine(Inlining):\n    name = "remote"\n'
        '    def costs(self, *_): return Costs({"f": entry_size.BYTES})\n'
        'api.PROBLEMS["remote"] = Mine()'
    )
    monkeypatch.chdir(folder)
    cluster.worker('only', clang)
    short = ['import remote', 'Trainer.problem=remote', 'Trainer.num_iterations=0', *driving.LIGHT]
    with driving.own_module('remote', 'entry_size'):
        driving.train(tmp_path / 'run', small_corpus, flags=cluster.flags, quick=short).succeeded()
    assert '{"f": 16}' in (tmp_path / 'run/baselines.json').read_text()


def test_the_default_run_is_the_same_on_a_cluster(cluster, clang, small_corpus, tmp_path):
    cluster.worker('only', clang)
    short = [
        'Trainer.num_iterations=1',
        'Update.steps_per_iteration=16',
        'Tuning.trials=4',
        *driving.SHORT_TUNE,
    ]
    for name, flags in (('local', []), ('remote', cluster.flags)):
        driving.train(tmp_path / name, small_corpus, flags=flags, quick=short).succeeded()
    assert driving.timeless(tmp_path / 'local') == driving.timeless(tmp_path / 'remote')
    assert driving.rows(tmp_path / 'remote')[-1]['pins']


def test_a_worker_with_other_sources_is_refused(
    cluster, clang, small_corpus, tmp_path, monkeypatch
):
    package = shutil.copytree(driving.REPOSITORY / 'compiler_opt', tmp_path / 'other/compiler_opt')
    with (package / 'plugin' / 'passes.def').open('a') as file:
        file.write('// One line more.\n')
    monkeypatch.setenv('PYTHONPATH', str(package.parent))
    cluster.worker('edited', clang)
    cluster.wait_for(1)
    flags = ['--data_path', small_corpus, '--policy=pretrained', *cluster.flags]
    driving.call('evaluate', *flags).refuses('edited', 'sources')


@driving.needs('openssl')
def test_the_manuals_tls_recipe_admits_only_those_with_the_key(
    clang, small_corpus, tmp_path, monkeypatch
):
    page = (driving.REPOSITORY / 'docs' / 'cluster.md').read_text()
    recipe = re.search(r'```sh\n([^`]*openssl[^`]*)```', page)[1]
    made = driving.execute('bash', '-ec', f'{recipe}env', cwd=tmp_path).succeeded().out
    settings = dict(line.split('=', 1) for line in made.splitlines() if line.startswith('DASK_'))
    flags = ['evaluate', '--data_path', small_corpus, '--policy=pretrained', '--json']
    with contextlib.ExitStack() as stack:
        with monkeypatch.context() as secured:
            for name, value in settings.items():
                secured.setenv(name, value)
            cluster = Cluster(tmp_path, stack, '--protocol=tls')
            cluster.worker('secured', clang)
        assert cluster.address.startswith('tls://127.0.0.1')
        assert driving.spawn(*flags, *cluster.flags, env=settings).json == driving.call(*flags).json
        driving.call(*flags, *cluster.flags).refuses('no key', 'TLS')
        (tmp_path / 'other').mkdir()
        driving.execute('bash', '-ec', recipe, cwd=tmp_path / 'other').succeeded()
        stranger = {
            name: value.replace('/dask.', '/other/dask.') if 'CLIENT' in name else value
            for name, value in settings.items()
        }
        driving.spawn(*flags, *cluster.flags, env=stranger).refuses('no Dask scheduler', 'TLS')


@pytest.mark.parametrize(
    ('address', 'is_allowed'),
    [
        ('tcp://127.0.0.1:8786', True),
        ('localhost:8786', True),
        ('tcp://[::1]:8786', True),
        ('tls://head.invalid:8786', True),
        ('tcp://head.invalid:8786', False),
        ('head.invalid:8786', False),
        ('ws://192.0.2.1:8786', False),
        ('tcp://127.0.0.1.head.invalid:8786', False),
    ],
)
def test_plain_tcp_to_another_host_needs_a_flag(small_corpus, monkeypatch, address, is_allowed):
    def connect(*arguments, **options):  # No address is ever contacted.
        raise OSError('not tried')

    monkeypatch.setattr('distributed.Client', connect)
    monkeypatch.setattr('compiler_opt.execution.cluster._has_tls_key', lambda: True)
    flags = ['--data_path', small_corpus, '--policy=pretrained', f'--scheduler={address}']
    driving.call('evaluate', *flags).refuses('not tried' if is_allowed else '--insecure_scheduler')
    driving.call('evaluate', *flags, '--insecure_scheduler').refuses('not tried')


def test_a_worker_with_another_clang_is_refused_by_name(cluster, clang, small_corpus, tmp_path):
    other = driving.faulty_clang(
        tmp_path, clang, '"--version" in line', 'sys.exit(print("clang version 99"))'
    )
    cluster.worker('odd-one', other)
    cluster.wait_for(1)
    flags = ['--data_path', small_corpus, '--policy=pretrained', '--json']
    driving.call('evaluate', *flags, *cluster.flags).refuses('odd-one', 'version 99')
    cluster.worker('joins-late', clang)
    cluster.wait_for(2)
    assert (
        driving.call('evaluate', *flags, *cluster.flags).json
        == driving.call('evaluate', *flags).json
    )


def test_it_goes_on_when_all_the_workers_that_it_knew_are_replaced(
    cluster, clang, small_corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr('compiler_opt.execution.cluster._STALL_SECONDS', 1)
    odd = driving.faulty_clang(
        tmp_path, clang, '"--version" in line', 'sys.exit(print("clang version 99"))'
    )
    old = [cluster.worker('good', clang), cluster.worker('odd', odd)]
    cluster.wait_for(2)
    modules, warnings = corpora.load(small_corpus).modules * 4, []
    jobs = [Job(PROBLEMS['inlining'], module, evaluation.baseline) for module in modules]

    def replace():
        if old:
            while old:
                old.pop().kill()
            cluster.worker('new', clang)

    executor = ClusterExecutor(cluster.address, toolchain.find(clang), 300, warnings.append)
    with contextlib.closing(executor):
        expected = [result.value for result in executor.map(jobs)]
        assert (
            'odd is refused' in warnings[0]
        )  # So the next jobs name the workers that may run them.
        assert [result.value for result in executor.map(jobs, replace)] == expected and all(
            expected
        )


def test_a_module_is_sent_once_and_again_to_a_worker_without_it(
    cluster, clang, small_corpus, tmp_path
):
    own, away = Path(shutil.copytree(small_corpus, tmp_path / 'corpus')), tmp_path / 'away'
    modules = corpora.load(own).modules
    jobs = [Job(PROBLEMS['inlining'], module, evaluation.baseline) for module in modules]
    expected = [job.run(clang, 300).value for job in jobs]
    assert all(expected)
    first = cluster.worker('first', clang)
    cluster.wait_for(1)
    executor = ClusterExecutor(cluster.address, toolchain.find(clang), 300, print)
    with contextlib.closing(executor):
        assert [result.value for result in executor.map(jobs)] == expected
        own.rename(away)
        assert [result.value for result in executor.map(jobs)] == expected
        away.rename(own)
        first.kill()
        cluster.worker('second', clang)
        assert [result.value for result in executor.map(jobs)] == expected


def test_a_long_job_is_not_taken_for_a_stall(cluster, clang, small_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr('compiler_opt.execution.cluster._STALL_SECONDS', 1)
    started = tmp_path / 'started'
    fault = f'open("{started}", "a").write("x"); time.sleep(2)'
    cluster.worker('slow', driving.faulty_clang(tmp_path, clang, '"-cc1" in line', fault))
    cluster.wait_for(1)
    job = Job(PROBLEMS['inlining'], corpora.load(small_corpus).modules[0], evaluation.baseline)
    executor = ClusterExecutor(cluster.address, toolchain.find(clang), 300, print)
    with contextlib.closing(executor):
        assert all(result.value for result in executor.map([job]) + executor.map([job]))
    assert started.read_text() == 'xx'


def test_ctrl_c_cancels_the_clusters_compiles(cluster, clang, small_corpus, tmp_path):
    hangs = driving.faulty_clang(
        tmp_path, clang, '"-cc1" in line', f'open("{tmp_path}/on", "w"); time.sleep(999)'
    )
    worker = cluster.worker('busy', hangs)
    flags = driving.train_flags(tmp_path / 'run', small_corpus)
    trainer = subprocess.Popen(
        [*driving.COMMAND, 'train', *flags, *cluster.flags, '--compilation_timeout=999']
    )
    driving.wait_until((tmp_path / 'on').exists, trainer)
    trainer.send_signal(signal.SIGINT)
    assert trainer.wait() == 130
    driving.wait_until(lambda: len(driving.processes_marked(tmp_path / 'busy')) == 1, worker)


def test_no_scheduler_at_the_address(small_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr('compiler_opt.execution.cluster._CONNECT_SECONDS', 1)
    with socket.socket() as unused:
        unused.bind(('127.0.0.1', 0))
        flags = [f'--scheduler=tcp://127.0.0.1:{unused.getsockname()[1]}']
        driving.train(tmp_path, small_corpus, flags=flags).refuses('no Dask scheduler')
