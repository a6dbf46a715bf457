"""A wheel and an install from git each train, away from the checkout."""

import shutil
import sys

import pytest

from tests import driving

SHIPPED = ('compiler_opt', 'configs', 'setup.cfg', 'pyproject.toml', 'README.md', '.gitignore')


@pytest.mark.parametrize('way', ['wheel', pytest.param('git', marks=driving.needs('git'))])
def test_an_installed_copy_trains(small_corpus, tmp_path, way):
    source, site = tmp_path / 'source', tmp_path / 'site'
    source.mkdir()
    for name in SHIPPED:
        copy = shutil.copytree if (driving.REPOSITORY / name).is_dir() else shutil.copy
        copy(driving.REPOSITORY / name, source / name)
    if way == 'wheel':
        driving.execute(
            sys.executable, '-m', 'build', '--wheel', '--no-isolation', source
        ).succeeded()
        (wanted,) = source.glob('dist/*.whl')
    else:
        for step in (
            'init',
            'add .',
            '-c user.name=test -c user.email=test@localhost commit -m all',
        ):
            driving.execute('git', *step.split(), cwd=source).succeeded()
        wanted = f'git+{source.as_uri()}'
    pip = [
        sys.executable,
        '-m',
        'pip',
        'install',
        '--no-deps',
        '--no-build-isolation',
        '--no-index',
    ]
    driving.execute(*pip, '--target', site, wanted).succeeded()
    shutil.rmtree(source)
    modules = {p.relative_to(site) for p in site.glob('compiler_opt/**/*.py')}
    assert modules == {
        p.relative_to(driving.REPOSITORY) for p in driving.REPOSITORY.glob('compiler_opt/**/*.py')
    }

    # Only the installed copy of the config has this limit.
    with (site / 'compiler_opt/configs/examples/warmstart.gin').open('a') as example:
        example.write('Trainer.num_iterations = 1\n')
    flags = driving.train_flags('run', small_corpus, quick=driving.LIGHT * (way == 'git'))
    command = [site / 'bin' / 'compiler-opt', 'train', *flags, '--gin_files=examples/warmstart.gin']
    answer = driving.execute(*command, cwd=tmp_path, env={'PYTHONPATH': str(site)}).succeeded()
    assert f'{site}/compiler_opt/policy/pretrained' in answer.out
    assert driving.status(tmp_path / 'run')['iteration'] == 1
    assert (tmp_path / 'run' / 'saved_policy' / 'critics.npz').exists() == (way != 'git')

    # The plugin is cached by its source, so this also shows that all of that was installed.
    command[1:] = ['bundle', '--policy=pretrained-size', '--output_dir=theirs']
    driving.execute(*command, cwd=tmp_path, env={'PYTHONPATH': str(site)}).succeeded()
    driving.call(*command[1:-1], '--output_dir', tmp_path / 'ours').succeeded()
    assert (tmp_path / 'theirs/policy.cmake').read_text() == (
        tmp_path / 'ours/policy.cmake'
    ).read_text()
