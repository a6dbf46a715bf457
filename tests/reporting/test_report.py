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
    assert first[0] == 'callee_users' and first[1] > second[1] == 0


def test_what_is_not_a_run(tmp_path):
    for command in ('report', 'status'):
        driving.call(command, tmp_path).refuses('is not a run')
