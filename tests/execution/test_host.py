"""Real clang over the interactive channel."""

import contextlib
import dataclasses
import functools
import os
import signal
import subprocess

import numpy as np
import pytest

from compiler_opt.algorithms import credit
from compiler_opt.corpus import corpus as corpora
from compiler_opt.execution import capabilities, local
from compiler_opt.execution.compiler import Compiler
from compiler_opt.execution.jobs import Job
from compiler_opt.llvm import elf, sizes, toolchain
from compiler_opt.policy import files, folders
from compiler_opt.policy.advisor import Heuristic
from compiler_opt.problems import PROBLEMS
from compiler_opt.reward import evaluation
from compiler_opt.reward.link import LinkModel
from tests import driving

INLINING = PROBLEMS['inlining']


def compilers(clang, corpus):
    return [Compiler(clang, INLINING, module, 300) for module in corpora.load(corpus).modules]


class Always:
    def __init__(self, action):
        self._action = action

    def chooser(self, layout):
        return lambda record: self._action


def test_echoing_llvms_default_gives_the_plain_object(clang, small_corpus, tmp_path):
    # Where the default is not sent, as on clang 19, the rule that stands in for it is echoed.
    with_default = capabilities.detect(clang, INLINING).sends_default
    for compiler in compilers(clang, small_corpus):
        source = compiler.module.name.removesuffix('.o')
        command = [clang, '--driver-mode=g++', '-Oz', '-ffunction-sections', '-c', source]
        subprocess.run([*command, '-o', tmp_path / 'o'], cwd=f'{small_corpus}-sources', check=True)
        echoed = compiler.run(Heuristic(INLINING), with_default=with_default)
        assert set(echoed.advisor.actions) == {0, 1}
        assert echoed.object_file == compiler.plain().object_file == (tmp_path / 'o').read_bytes()
        assert compiler.run(Always(1)).object_file != echoed.object_file


def test_each_decision_has_its_site_and_each_byte_its_function(clang, small_corpus):
    episode = compilers(clang, small_corpus)[0].run(Always(0), edges=True)
    assert len(episode.edges) == len(episode.advisor.actions) > 10
    assert all('entry' in caller and caller != callee for caller, callee in episode.edges)
    assert {callee for _, callee in episode.edges} <= episode.costs.units.keys()
    assert episode.costs.total == elf.Elf(episode.object_file).stored_bytes
    assert 0 <= episode.costs.units[sizes.REST] < 100
    assert any('mix' in name for name in episode.costs.shared)


@pytest.mark.parametrize('action', [0, 1])
def test_the_link_model_predicts_the_real_link(clang, corpus, tmp_path, action):
    pairs = {c.module: (c.plain(), c.run(Always(action))) for c in compilers(clang, corpus)[:8]}
    linked = []
    for side in (0, 1):
        paths = [tmp_path / module.name for module in pairs]
        for path, pair in zip(paths, pairs.values(), strict=True):
            path.write_bytes(pair[side].object_file)
        linked.append(
            sizes.Program.read(
                sizes.stand_in(toolchain.find().linker(), [each.read_bytes() for each in paths])
            ).stored
        )
    costs = {module: (old.costs, new.costs) for module, (old, new) in pairs.items()}
    model = LinkModel({module: pair[0] for module, pair in costs.items()})
    predicted = sum(sum(units.values()) for units in model.savings(costs).values())
    assert predicted == pytest.approx(linked[0] - linked[1], abs=0.01 * linked[0])
    assert abs(predicted) > 0.02 * linked[0]


def test_credit_is_what_changing_that_decision_alone_does(clang, tmp_path):
    body = 'for (int i = 0; i < a; i++) { sink(i * 3); sink(i + a); sink(a ^ i); }'
    (tmp_path / 'a.cc').write_text(
        f'void sink(int);\ninline void goes(int a) {{ {body} }}\n'
        f'void stays(int a) {{ {body} sink(1); }}\n'
        'void f(int a) { goes(a); sink(0); }\nvoid g(int a) { stays(a); sink(0); }\n'
    )
    (tmp_path / 'db.json').write_text('[{"file": "a.cc", "command": "c++ -Oz -c a.cc"}]')
    driving.call(
        'extract', '--input', tmp_path / 'db.json', '--output_dir', tmp_path / 'c'
    ).succeeded()
    (compiler,) = compilers(clang, tmp_path / 'c')
    shipped = files.load(folders.locate('pretrained'))
    never = dataclasses.replace(shipped, weights=tuple(0 * weight for weight in shipped.weights))
    rollout = credit.FunctionCredit(1).explore(compiler, never, np.random.default_rng(0))
    link = LinkModel({compiler.module: rollout.costs})
    loss, gain = sorted(link.gain(compiler.module, changes) for changes in rollout.changes)
    assert loss < 0 < gain and compiler.compiles == 2
    assert loss + gain == rollout.costs.total - compiler.run(Always(1)).costs.total


OPEN = "base = line.split('channel-base=')[1].split()[0]; out = open(base + '.out', 'wb', 0); "


@pytest.mark.parametrize(
    ('fault', 'timeout', 'words'),
    [
        ('time.sleep(999)', 1, 'timed out after 1 s'),
        ('os.kill(os.getpid(), 11)', 300, 'crashed (Segmentation fault)'),
        (
            'sys.stderr.write("error: flood\\n" * 2000000); sys.exit(3)',
            300,
            'status 3: error: flood',
        ),
        ('sys.exit(0)', 300, 'writes no object'),
        (OPEN + "out.write(b'{\"featu'); time.sleep(0.3); sys.exit(0)", 300, 'middle of a record'),
        (OPEN + "out.write(b'junk\\n'); time.sleep(999)", 300, 'junk'),
    ],
    ids=['hangs', 'crashes', 'floods', 'silent', 'cut off', 'junk'],
)
def test_a_broken_compiler_is_one_failed_job(
    clang, small_corpus, tmp_path, monkeypatch, fault, timeout, words
):
    monkeypatch.setenv('TEST_MARK', str(tmp_path))
    broken = driving.faulty_clang(tmp_path, clang, 'True', fault)
    task = functools.partial(Compiler.run, decider=Heuristic(INLINING))
    with contextlib.closing(local.LocalExecutor(str(broken), timeout, 1)) as executor:
        (result,) = executor.map([Job(INLINING, corpora.load(small_corpus).modules[0], task)])
    assert words in result.error and len(result.error) < 400
    driving.wait_until(lambda: not driving.processes_marked(tmp_path))


def test_a_worker_that_dies_is_replaced(clang, small_corpus, tmp_path):
    mark = str(tmp_path / 'killed')
    fault = f'open({mark!r}, "w"); os.kill(os.getppid(), {signal.SIGKILL}); time.sleep(999)'
    killer = driving.faulty_clang(tmp_path, clang, f'not os.path.exists({mark!r})', fault)
    jobs = [Job(INLINING, m, evaluation.baseline) for m in corpora.load(small_corpus).modules]
    with contextlib.closing(local.LocalExecutor(str(killer), 300, 1)) as executor:
        results = executor.map(jobs)
    assert os.path.exists(mark)
    assert [r.value for r in results] == [c.plain().costs for c in compilers(clang, small_corpus)]


@pytest.mark.parametrize('action', [0, 1])
def test_a_call_that_must_be_inlined_has_a_remark_and_no_question(clang, tmp_path, action):
    (tmp_path / 'a.cc').write_text(
        'void sink(int); struct Base { virtual int get(int) = 0; };\n'
        'struct Leaf : Base { [[gnu::always_inline]] int get(int x) { sink(x); return x; } };\n'
        'static int ask(Base &base, int x) { return base.get(x); }\n'
        'static int early(int x) { Leaf leaf; Base *base = &leaf; return base->get(x); }\n'
        'int f(int x) { Leaf leaf; return ask(leaf, x) + ask(leaf, early(x)); }\n'
    )
    (tmp_path / 'compile_commands.json').write_text(
        '[{"file": "a.cc", "command": "c++ -Oz -c a.cc"}]'
    )
    driving.call('extract', '--input', tmp_path, '--output_dir', tmp_path / 'c').succeeded()
    episode = compilers(clang, tmp_path / 'c')[0].run(Always(action), edges=True)
    callees = [callee for _, callee in episode.edges]
    assert len(callees) == len(episode.advisor.actions) and '_ZN4Leaf3getEi' not in callees
    assert callees.count('_ZL3askR4Basei') == 2
