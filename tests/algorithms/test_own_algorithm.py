from tests import driving

TOY = ('import tests.algorithms.toy', 'Trainer.algorithm=@Drift()')


def test_it_gets_stop_rules_resume_and_tensorboard(fake):
    fake.rewards = [0, 1, 3, 2]
    assert fake.train(*TOY, 'Trainer.num_iterations=2')['stop_reason'] == 'num_iterations'
    status = fake.train(*TOY, 'ImprovementPatience.patience=2')
    assert (status['stop_reason'], status['iteration'], fake.best_age) == ('patience', 4, 8)
    assert [row['drift'] for row in fake.rows[1:]] == [4, 8, 12, 16] and not fake.steps
    status = fake.train(*TOY, 'LossThreshold.loss_threshold=-17', 'LossThreshold.window=1')
    assert (status['stop_reason'], status['iteration']) == ('loss_threshold', 6)
    for tag in ('algorithm/drift', 'Losses/total_loss'):
        assert driving.curve(fake.root, tag) == [1, 2, 3, 4, 5, 6]
