"""Whatever is done to a run, its best is what `evaluate` measures, and the user's files stay.

SEQUENCES in the environment says how many sequences to try.
"""

import itertools
import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import hypothesis
import pytest
from hypothesis import stateful
from hypothesis import strategies as st

from compiler_opt.system import interrupts
from tests import driving
from tests.session.toy_compiler import ToyCompiler

BINDINGS = (
    'Validation.reward=held_out',
    'import tests.session.toy_compiler',
    'Trainer.algorithm=@Wander()',
    'Validation.every_iterations=1',
)
moments = st.integers(0, 40)


class Workbench(stateful.RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.patch, self.folder = pytest.MonkeyPatch(), Path(tempfile.mkdtemp(suffix=' [1]#'))
        self.compiler = ToyCompiler(self.patch)
        self.corpus, self.root = self.folder / 'corpus', self.folder / 'run'
        self.clang, self.mine, self.names = self.folder / 'clang', {}, itertools.count()
        self.began_with = None  # The corpus and the padding of the run's first checkpoint.
        entries = [{'file': f'{n}.c', 'command': f'/gone/cc -Oz -c {n}.c'} for n in range(3)]
        self.write('compile_commands.json', json.dumps(entries))
        for name, text in (('clang', ''), ('run/notes', 'mine'), ('work/config.gin', '# Mine')):
            self.write(name, text)
        for number in range(3):
            self.write(f'{number}.c', f'{number} 5 9')

    @stateful.initialize()
    def first_extract(self):
        self.extract(None)

    def teardown(self):
        self.patch.undo()
        shutil.rmtree(self.folder)

    def write(self, name, text):
        self.mine[self.folder / name] = text
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def call(self, *words, stop=None):
        """`stop` is a signal, and how many effects come before it."""
        words += (f'--clang_path={self.clang}',)
        if stop is None:
            return driving.call(*words).status
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        status, effects = 1, itertools.count()
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
            interrupts.install()
            self.compiler.effect = lambda: next(effects) == stop[1] and signal.raise_signal(stop[0])
            status = driving.call(*words).status
        finally:
            os._exit(status)

    @stateful.rule(stop=st.none() | st.tuples(st.just(signal.SIGKILL), st.integers(0, 4)))
    def extract(self, stop):
        flags = ['--input', self.folder, '--output_dir', self.corpus, '--num_workers=1']
        assert self.call('extract', *flags, stop=stop) in (0, stop and -9)

    @stateful.rule(more=st.integers(0, 3))
    def train(self, more):
        self._train(more, None)

    @stateful.rule(
        number=st.sampled_from([signal.SIGINT, signal.SIGHUP, signal.SIGKILL]), at=moments
    )
    def train_until_a_signal(self, number, at):
        self._train(3, (number, at))

    def _train(self, more, stop):
        now, done = (driving.contents(self.corpus), self.compiler.padding), self.rows()
        limit = f'Trainer.num_iterations={max(len(done) - 1, 0) + more}'
        status = self.call(
            'train', *driving.train_flags(self.root, self.corpus, limit, quick=BINDINGS), stop=stop
        )
        if self.began_with is None and list(self.root.glob('checkpoints/0*')):
            self.began_with = now
        signalled = [-9, 128 + stop[0]] if stop else []
        if self.began_with in (None, now):
            assert status in (0, *signalled) and (status or len(self.rows()) > more)
        else:  # A finished run may print its result. A kill may have left one row unpublished.
            assert status in (2, *signalled) or (status, more) == (0, 0)
            assert len(self.rows()) <= len(done) + 1

    def rows(self):
        return driving.rows(self.root) if (self.root / 'history.jsonl').exists() else []

    @stateful.rule()
    def train_in_a_folder_of_the_users(self):
        assert self.call('train', *driving.train_flags(self.folder / 'work', self.corpus)) == 2

    @stateful.rule()
    def copy_the_run(self):
        self.mine |= {p: p.read_bytes() for p in self.root.rglob('*') if p.is_file()}
        self.root = shutil.copytree(self.root, self.folder / f'copy {next(self.names)}')

    @stateful.rule()
    def begin_another_run(self):
        self.root, self.began_with = self.folder / f'run {next(self.names)}', None
        self.root.mkdir()

    @stateful.rule(number=st.integers(0, 2), last=st.integers(8, 9), extracted=st.booleans())
    def change_a_source(self, number, last, extracted):
        self.write(f'{number}.c', f'{number} 5 {last}')
        if extracted:
            self.extract(None)

    @stateful.rule(padding=st.sampled_from([0, 30]), text=st.sampled_from(['', 'a', 'b']))
    def change_the_compiler(self, padding, text):
        self.compiler.padding = padding
        self.write('clang', text)

    @stateful.invariant()
    def the_best_is_what_evaluate_measures(self):
        if not self.rows():
            return
        status = driving.status(self.root)
        assert str(self.root) in status['next_command'] or 'doctor' in status['next_command']
        files, padding = self.began_with
        with tempfile.TemporaryDirectory() as then, self.patch.context() as patch:
            for name, content in files.items():
                Path(then, name).write_bytes(content)
            patch.setattr(self.compiler, 'padding', padding)
            flags = ['--policy', self.root, '--data_path', then, '--json']
            measured = driving.call('evaluate', *flags).json['linked_saving_percent']
        assert status['best_reward'] == pytest.approx(measured)

    @stateful.invariant()
    def the_users_files_are_as_they_were(self):
        assert all(path.read_bytes() == os.fsencode(text) for path, text in self.mine.items())


Workbench.TestCase.settings = hypothesis.settings(
    max_examples=int(os.environ.get('SEQUENCES', 30)),
    stateful_step_count=12,
    phases=[hypothesis.Phase.generate],  # Shrinking a failure takes many minutes.
)
TestAnySequence = Workbench.TestCase
