"""The inliner as a TF-Agents environment."""

import numpy as np
import pytest

from compiler_opt import api
from compiler_opt.agents.runtime import tf_agents
from compiler_opt.execution.compiler import Compiler
from compiler_opt.policy import files
from tests import driving


@pytest.fixture
def environment(small_corpus):
    with api.environment(small_corpus) as made:
        yield made


def test_tf_agents_accepts_it(environment):
    tf_agents.environments.utils.validate_py_environment(environment, episodes=2)


def test_an_episodes_rewards_add_up_to_the_bytes_that_it_saved(environment, clang, tmp_path):
    environment.reset()
    environment.step(1)  # The next reset abandons this compile.
    policy = files.load(driving.constant_policy(tmp_path / 'always', 1))
    time_step, total = environment.reset(), 0
    while not time_step.is_last():
        logits = policy.logits(time_step.observation[None], np.ones((1, 2), bool))
        time_step = environment.step(logits.argmax())
        total += time_step.reward
    compiler = Compiler(clang, policy.problem, environment.module, 60)
    assert total == compiler.plain().costs.total - compiler.run(policy).costs.total != 0
    environment.save_policy(policy.weights, tmp_path / 'same')
    assert files.are_same(files.load(tmp_path / 'same'), policy)


def test_bad_use(environment, tmp_path):
    environment.reset()
    with pytest.raises(api.Error, match='give 0'):
        environment.step(2)
    with pytest.raises(api.Error, match='dense layers'):
        environment.save_policy([np.zeros((3, 2)), np.zeros(2)], tmp_path)
    environment.close()
    with pytest.raises(api.Error, match='closed'):
        environment.reset()
