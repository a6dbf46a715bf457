"""Options, sweeps, the object cache and workers, on a program with full LTO."""

import dataclasses
import shutil

import pytest
from distributed import LocalCluster

from benchmarks.workspace import Workspace
from compiler_opt.errors import InputError
from compiler_opt.llvm import elf
from compiler_opt.llvm.options import Choice
from compiler_opt.llvm.sites import Phase, Site
from compiler_opt.policy import files
from compiler_opt.policy.pins import Pin
from compiler_opt.reward import parts
from compiler_opt.reward.parts import Detail
from tests import driving, programs
from tests.plugin import policies

SOURCES = ['main.cc', 'unit0.cc']


@pytest.fixture(scope='module')
def project(once, clang):
    def make(folder):
        programs.write_project(folder, 1)
        programs.write_main(folder)
        driving.linked_corpus(folder, clang, SOURCES, '-flto')

    return once('with-lto', make)


def tune(root, project, *bindings, flags=()):
    short = ('Trainer.num_iterations=1', 'Tuning.trials=4', 'Tuning.sweeps=2')
    words = driving.train_flags(root, project / 'c', *bindings, quick=short)
    return driving.call('tune', *words, *flags).succeeded()


@pytest.fixture(scope='module')
def tuned(once, project):
    return once('tuned-widely', lambda root: tune(root, project))


def test_the_bundle_passes_the_options_on(tuned, project, clang, tmp_path):
    assert driving.rows(tuned)[1]['saved_by']['program-wide options'] > 0
    driving.call('bundle', '--policy', tuned, '--output_dir', tmp_path).succeeded()
    lines = (tmp_path / 'options.txt').read_text().splitlines()
    assert lines and all('# It is safe, as ' in line for line in lines)
    flags = ['-Oz', '-fwrapv', '-ffunction-sections', '-fdata-sections', '-flto']
    flags += [f'@{tmp_path}/compile.rsp', f'@{tmp_path}/link.rsp', '-Wl,--gc-sections,--icf=all']
    answer = driving.execute(clang, *flags, *SOURCES, '-o', tmp_path / 'app', cwd=project)
    assert answer == driving.Answer(0, '', '')
    built = elf.Elf((tmp_path / 'app').read_bytes()).stored_bytes
    assert built == driving.rows(tuned)[-1]['program_bytes']
    assert driving.execute(tmp_path / 'app') == driving.execute(project / 'app')


def test_a_cluster_of_one_thread_finds_the_same(tuned, project, tmp_path):
    settings = {'n_workers': 1, 'threads_per_worker': 1, 'dashboard_address': None}
    with LocalCluster(host='127.0.0.1', **settings) as cluster:
        tune(tmp_path, project, flags=[f'--scheduler={cluster.scheduler_address}'])
    assert driving.timeless(tmp_path) == driving.timeless(tuned)
    assert driving.contents(tmp_path / 'saved_policy') == driving.contents(tuned / 'saved_policy')


def test_plan_counts_at_least_the_builds_that_were_made(tuned, project):
    short = ('Trainer.num_iterations=1', 'Tuning.trials=4', 'Tuning.sweeps=2')
    flags = [f'--data_path={project / "c"}', *(f'--gin_bindings={each}' for each in short)]
    plan = driving.call('plan', '--gin_files=tune.gin', *flags, '--json').json
    assert plan['iterations'] == 1 and plan['seconds'] > 0
    assert plan['compiles'] == pytest.approx(driving.rows(tuned)[-1]['compiles'], rel=0.3)


def test_a_trial_compiles_only_the_modules_that_its_pins_reach(project, monkeypatch):
    policy, compiled = policies.echo(), []
    with Workspace(project).builds(project / 'c', policy.problem) as (builds, corpus):
        sites = [site for _, each in builds.under('c', policy).choices() for site in each.sites]
        builds.build(corpus, policy, Detail.TRIAL)
        run = builds._runner.map

        def spy(jobs, *rest):
            compiled.extend(job.module.name for job in jobs if job.task.func is parts.compile_)
            return run(jobs, *rest)

        monkeypatch.setattr(builds._runner, 'map', spy)
        late = next(site for site in sites if site.phase is Phase.LINK)
        option = Choice(Phase.LINK, '-disable-lsr=true')
        trial = dataclasses.replace(policy.pinned({late: Pin(1)}), options=(option,))
        builds.build(corpus, trial, Detail.TRIAL)
        assert compiled == []
        early = Site.parse('_Z9crowded_0Pii - compile skip gvn 1')
        builds.build(corpus, policy.pinned({early: Pin(1)}), Detail.TRIAL)
        assert compiled == ['unit0.cc.o.lto']


@pytest.mark.parametrize(
    ('text', 'fault'),
    [
        ('link -enable-ipra=true', 'line 1 .* not one of the safe options'),
        ('link inline_odds=1\r\n\r\nlink  inline_odds=-1.5 # mine', 'line 3 .* contradicts'),
    ],
)
def test_a_wrong_option_is_refused_by_its_line(text, fault, tmp_path):
    shutil.copy(policies.SHIPPED / 'policy.npz', tmp_path)
    (tmp_path / 'options.txt').write_text(text)
    with pytest.raises(InputError, match=fault):
        files.load(tmp_path)
