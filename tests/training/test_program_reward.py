"""What `Validation.reward = 'program'` is measured on, and what is held out beside it."""

import random

import pytest

from compiler_opt.corpus.corpus import Module
from compiler_opt.problems import PROBLEMS
from compiler_opt.training import dataset, validation
from compiler_opt.training.sampling import Sampling
from tests import driving, fakes


def divided(folder, *counts, **settings):
    paths = [fakes.write_corpus(folder / f'c{at}', count) for at, count in enumerate(counts)]
    chosen = validation.Validation(reward='program', **settings)
    return dataset.divide(paths, Sampling(), chosen, PROBLEMS['size'])


def held_out(found):
    return [module for modules in found.held_out.values() for module in modules]


@pytest.mark.parametrize('counts', [(40,), (40, 50)])
def test_a_small_program_is_trained_on_and_validated_whole(tmp_path, counts):
    found = divided(tmp_path, *counts)
    assert len(found.training_modules) == len(found.validation_modules) == sum(counts)
    assert len(found.programs) == len(counts) and not found.held_out


def test_of_several_corpora_a_whole_one_is_held_out(tmp_path):
    found = divided(tmp_path, 20, 90, 20)
    (name,) = found.held_out
    assert name != 'c1' and len(held_out(found)) == 20
    assert name not in {*found.training, *(each.name for each in found.programs)}


def test_modules_are_held_out_only_where_there_are_enough(tmp_path):
    found = divided(tmp_path, 250)
    assert len(held_out(found)) == 32 and set(held_out(found)).isdisjoint(found.training_modules)
    assert len(found.validation_modules) == 250


def test_a_sample_follows_the_bytes_and_estimates_their_sum():
    chance, errors = random.Random(0), []
    for root in range(20):
        modules = [
            Module('', f'{root}/{n}', int(chance.lognormvariate(10, 1.5))) for n in range(2000)
        ]
        chosen = validation.sample(modules, 64)
        assert len(chosen) == 64 and max(modules, key=lambda each: each.size).size < 50 * max(
            m.size for m in chosen
        )
        errors.append(sum(m.size * w for m, w in chosen.items()) / sum(m.size for m in modules) - 1)
    assert abs(sum(errors) / len(errors)) < 0.06 and max(map(abs, errors)) < 0.4


def test_a_large_program_has_an_interval_and_generalisation_a_curve(corpus, small_corpus, tmp_path):
    third = driving.make_corpus(tmp_path / 'third', 2, first=200)
    bindings = [
        'Trainer.num_iterations=0',
        'Validation.max_modules=10',
        'Validation.sample_size=12',
    ]
    root = tmp_path / 'run'
    answer = driving.train(root, [corpus, small_corpus, third], *driving.LIGHT, quick=bindings)
    (row,) = driving.rows(root)
    assert (
        row['validation_modules'] == 12
        and row['validation_low'] < row['validation_reward'] < row['validation_high']
    )
    assert 'Generalisation: it saves' in answer.succeeded().out
    assert driving.curve(root, 'reward/held_out') == [0]
