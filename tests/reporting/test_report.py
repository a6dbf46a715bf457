import base64
import dataclasses
import re
import shutil

from compiler_opt.reporting import behaviour
from compiler_opt.run_dir import checkpoints
from tests import driving


def report(tmp_path, *runs):
    driving.call('report', *runs, '--output', tmp_path / 'r.html').succeeded()
    page = (tmp_path / 'r.html').read_text()
    return page, base64.b64decode(re.search('base64,([^"]+)', page)[1]).decode()


def test_one_run(trained, tmp_path):
    page, picture = report(tmp_path, trained)
    assert f'best {driving.status(trained)["best_reward"]:.2f}%' in picture
    assert 'stop: num_iterations' in picture
    assert re.search(r'helper_\d+_\d_\d\(int, int\)', page) and '_Z' not in page.split('<h2>')[1]
    assert 'Only the policy inlines' in page and 'callee_users' in page
    assert re.findall(r'(?:src|href)="(\w+)', page) == ['data']


def test_several_runs_are_compared_and_their_names_stay_text(trained, allocators, tmp_path):
    odd = shutil.copytree(trained, tmp_path / '<img src=x> $\\frac$')
    page, picture = report(tmp_path, odd, allocators / 'regalloc_eviction')
    assert '<img src=x' not in page + picture and '&lt;img src=x&gt;' in page
    assert (
        picture.count('best ') == 2 and 'Trainer.problem' in page.split('Bindings that differ')[1]
    )


def test_only_a_feature_that_is_used_drives_the_policy(trained):
    state = checkpoints.load_latest(trained)
    policy = state.best_policy
    used = [list(each.terms) == ['callee_users'] for each in policy.encoder.inputs]
    weights = ((policy.weights[0].T * used).T * 50, *policy.weights[1:])
    first, second, *_ = behaviour.importance(
        dataclasses.replace(policy, weights=weights), state.evidence.decisions
    )
    groups = behaviour.agreement(policy, state.evidence.decisions, policy.encoder.features)
    columns = zip(*(each.medians.values() for each in groups), strict=True)
    assert groups[0].medians and all(len(set(each)) > 1 for each in columns)
    assert first[0] == 'callee_users' and first[1] > second[1] == 0


def test_runs_that_differ_only_by_seed_are_grouped(fake, tmp_path):
    for name, seed, reward, rate in (('a', 0, 2, 1), ('b', 1, 4, 1), ('c', 2, 9, 2)):
        fake.root, fake.rewards = tmp_path / f'run-{name}', [0, reward]
        fake.train('Trainer.num_iterations=2', f'Trainer.seed={seed}', f'LearningRate.peak={rate}')
    page, picture = report(tmp_path, *(runs := sorted(tmp_path.glob('run-*'))))
    cells = re.findall('<td[^>]*>(.*?)</td>', page.split('only by seed')[1])
    assert cells[:6] == ['run-a, run-b', '2', '3.00%', '1.41%', '2.00%', '4.00%']
    assert picture.count('standard deviation of 2 seeds') == picture.count('best ') == 1
    assert not re.search(r'(\d\.\d\d%) to \1', page)
    rows = driving.call('status', *runs).succeeded().out.splitlines()[1:]
    assert [re.search(r'[\d.]+%', row)[0] for row in rows] == ['2.00%', '4.00%', '9.00%']
    assert driving.call('status', *runs, '--json').json['runs'][str(runs[1])]['best_iteration'] == 1


def test_what_is_not_a_run(tmp_path):
    for command in ('report', 'status'):
        driving.call(command, tmp_path).refuses('is not a run')
