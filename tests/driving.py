"""Runs the product's commands, in this process or as a user would."""

import contextlib
import dataclasses
import importlib
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gin
import numpy as np
import psutil
import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from compiler_opt.corpus import corpus as corpora
from compiler_opt.errors import Error
from compiler_opt.execution.compiler import Compiler
from compiler_opt.llvm import elf
from compiler_opt.policy import files, folders
from compiler_opt.problems import PROBLEMS
from compiler_opt.run_dir import run_files
from tests import programs

REPOSITORY = Path(__file__).parent.parent
COMMAND = [sys.executable, '-m', 'compiler_opt']
# Small enough to take a moment, large enough to learn.
QUICK = (
    'Trainer.start=clone',
    'Cloning.steps=300',
    'Sampling.modules_per_iteration=4',
    'Update.steps_per_iteration=16',
    'Update.batch_size=64',
    'Validation.every_iterations=1',
    'Validation.reward=held_out',
)
# Where the algorithm is not the point: this needs no clone and no PPO step, which XLA compiles.
LIGHT = ('Trainer.start=pretrained', 'Trainer.algorithm=@EvolutionStrategies()')
# Where the size of the search is not the point, this spares most of its builds.
SHORT_TUNE = (
    'Tuning.tries_options=False',
    'Tuning.sweeps=0',
    'Tuning.trials=8',
    'Tuning.codegen_trials=4',
    'Critic.steps=50',
)
_TIMES = ('seconds', 'phase_seconds')


@dataclasses.dataclass
class Answer:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def succeeded(self):
        assert self.status == 0, self.out + self.err
        return self

    def refuses(self, *words, status=2):
        """It ended with one line of error, which has these words."""
        errors = [line for line in self.err.splitlines() if line.startswith('error: ')]
        assert (self.status, errors) == (status, self.err.splitlines()[-1:]), self.out + self.err
        assert 'Traceback' not in self.err
        for word in words:
            assert str(word) in errors[0]


def call(command, *arguments):
    """In this process, where TensorFlow has to load only once."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            module = importlib.import_module(f'compiler_opt.commands.{command}')
            status = module.main(list(map(str, arguments)))
        except Error as error:
            status = error.exit_status
            print(f'error: {error}', file=err)
    return Answer(status, out.getvalue(), err.getvalue())


def execute(*words, env=None, **options):
    done = subprocess.run(
        list(map(str, words)),
        capture_output=True,
        text=True,
        errors='replace',
        env=os.environ | (env or {}),
        **options,
    )
    return Answer(done.returncode, done.stdout, done.stderr)


def spawn(*arguments, **options):
    return execute(*COMMAND, *arguments, **options)


def train_flags(root, corpora, *bindings, flags=(), quick=QUICK):
    corpora = corpora if isinstance(corpora, list) else [corpora]
    is_quick = 'Validation.reward=held_out' in quick  # Those bindings are for the channel.
    if any(
        re.search('Evolution|=regalloc_|=es.gin', each) for each in map(str, (*bindings, *flags))
    ):
        quick = [each for each in quick if not each.startswith('Update.')]  # It reads none.
    return [
        *['--gin_files=inlining.gin'] * is_quick,
        f'--root_dir={root}',
        '--num_workers=2',
        *(f'--data_path={corpus}' for corpus in corpora),
        *(f'--gin_bindings={binding}' for binding in (*quick, *bindings)),
        *flags,
    ]


def train(root, corpora, *bindings, flags=(), quick=QUICK):
    return call('train', *train_flags(root, corpora, *bindings, flags=flags, quick=quick))


def make_corpus(folder, count, *flags, first=0):
    sources = folder.with_name(f'{folder.name}-sources')
    programs.write_project(sources, count, ('-Oz', '-ffunction-sections', *flags), first)
    call('extract', '--input', sources, '--output_dir', folder).succeeded()
    return folder


def rows(root):
    return run_files.read_history(root).rows


def timeless(root):
    return [{k: v for k, v in row.items() if k not in _TIMES} for row in rows(root)]


def status(root):
    return call('status', root, '--json').json


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob('*') if p.is_file()}


@contextlib.contextmanager
def own_module(*names):
    """Forgets, at its end, the user's modules that a test has had imported, and their problems."""
    problems, path = dict(PROBLEMS), list(sys.path)
    with gin.config.interactive_mode():  # A later test defines the same classes again.
        yield
    PROBLEMS.clear()
    PROBLEMS.update(problems)
    sys.path[:] = path
    for name in names:
        sys.modules.pop(name, None)


def script(path, text):
    path.write_text(f'#!{sys.executable}\nimport os, sys, time\n{text}\n')
    path.chmod(0o755)
    return path


def faulty_clang(folder, clang, when, fault):
    """A clang that runs `fault` in place of the commands for which `when` holds of `line`."""
    return script(
        folder / 'clang',
        f'line = " ".join(sys.argv)\nif {when}:\n    {fault}\n'
        f'os.execv({clang!r}, [{clang!r}, *sys.argv[1:]])',
    )


def wait_until(condition, process=None):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, process.communicate()
        time.sleep(0.005)


def processes_marked(mark):
    """Those with TEST_MARK=mark in their environment."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [process] if process.environ().get('TEST_MARK') == str(mark) else []
    return found


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f'needs {" and ".join(missing)}')


def link_bitcode(*command):
    answer = execute(*command)
    if re.search('Producer:|Invalid summary version', answer.err):
        pytest.skip("this lld is older than clang, and cannot read clang's bitcode")
    answer.succeeded()


def loaded(object_file):
    """The sections that a program loads, which leaves out the map of basic blocks."""
    sections = (each for each in elf.Elf(object_file).sections if each.stored_bytes)
    return [(each.name, object_file[each.offset :][: each.size]) for each in sections]


def launched(clang, corpus, policies, flags, scratch, index=0):
    """The launcher's object for one of the corpus's sources."""
    source = corpora.load(corpus).modules[index].name.removesuffix('.o')
    command = [clang, '--driver-mode=g++', *flags, '-c', source, '-o', scratch / 'launched.o']
    chosen = [f'--policy={policy}' for policy in policies]
    assert spawn('launch', *chosen, *command, cwd=f'{corpus}-sources') == Answer(0, '', '')
    return (scratch / 'launched.o').read_bytes()


def assert_launch_matches_replay(clang, corpus, policies, flags, scratch):
    policy = files.load(folders.locate(str(policies[0])))
    compiler = Compiler(clang, policy.problem, corpora.load(corpus).modules[0], 300)
    assert launched(clang, corpus, policies, flags, scratch) == compiler.run(policy).object_file


def constant_policy(folder, action):
    """One that always inlines, or never."""
    shipped = files.load(folders.locate('pretrained'))
    weights = (*(0 * weight for weight in shipped.weights[:-1]), np.eye(2, dtype='f')[action])
    files.save(dataclasses.replace(shipped, weights=weights), folder)
    return folder


def curve(root, tag):
    return [
        event.step
        for path in sorted((root / 'tensorboard').iterdir())
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
        if value.tag == tag
    ]


def tags(root):
    events = (LegacyEventFileLoader(str(path)).Load() for path in (root / 'tensorboard').iterdir())
    return {value.tag for each in events for event in each for value in event.summary.value}


def linked_corpus(folder, clang, sources, *flags, link=(), extract=()):
    """Builds `app` from sources that lie in the folder, and captures it there as `c`."""
    flags = ['-Oz', '-fwrapv', '-ffunction-sections', '-fdata-sections', *flags]
    entries = [{'file': each, 'arguments': [clang, *flags, '-c', each]} for each in sources]
    (folder / 'compile_commands.json').write_text(json.dumps(entries))
    execute(clang, *flags, '-c', *sources, cwd=folder).succeeded()
    objects = [str(folder / Path(each).with_suffix('.o')) for each in sources]
    words = [clang, *flags, '-fuse-ld=lld', '-Wl,--gc-sections,--icf=all', *objects, *link]
    link_bitcode(*(words := [*words, '-o', str(folder / 'app')]))
    words = ['--input', folder, '--output_dir', folder / 'c', '--link', shlex.join(words)]
    call('extract', *words, *extract).succeeded()
    return folder / 'c'
