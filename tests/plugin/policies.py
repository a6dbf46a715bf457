"""Policies for the plugin whose choices are known."""

import dataclasses

import numpy as np

from compiler_opt.llvm.sites import Site
from compiler_opt.policy import files, folders

SHIPPED = folders.locate('pretrained-size')


def linear(bias=0.0, knee=1000, **weights):
    """Its log-odds of action 1 are the bias, plus each weight times asinh of its feature."""
    shipped = files.load(SHIPPED)
    encoder = shipped.encoder
    encoder = dataclasses.replace(encoder, mean=0 * encoder.mean, scale=0 * encoder.scale + 1)
    layers = [np.zeros_like(each) for each in shipped.weights]
    for name, weight in weights.items():
        layers[0][[each.terms for each in encoder.inputs].index({name: 1}), 0] = weight
    layers[1][0] = knee  # Keeps the one path through the network above the ReLU's knee.
    for kernel in layers[2:-2:2]:
        kernel[0, 0] = 1
    layers[-2][0, 1], layers[-1][1] = 1, bias - knee
    return dataclasses.replace(
        shipped, encoder=encoder, weights=tuple(layers), limits_imports=False
    )


def echo():
    return linear(-1, llvm_choice=4)


def inlining_all():
    return linear(1, is_pass=-4)


def saved(policy, folder):
    files.save(policy, folder)
    return folder


def by_site(pins):
    """Takes each site as text."""
    return {Site.parse(text): pin for text, pin in pins.items()}
