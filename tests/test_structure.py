"""Imports go down the layers only."""

import ast

import pytest

from tests import driving

PACKAGE = driving.REPOSITORY / 'compiler_opt'
LAYERS = [
    '__main__ train_locally ccache_prefix',
    'cli',
    'commands',
    'launcher reporting projects',
    'training agents',  # Neither imports the other: the trainer is handed its learner.
    'rollout',
    'policy',
    'problems',
    'llvm',
    'settings',
    'interrupts progress seeds storage terminal',
    '__init__ __version__ errors',
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split('.') for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split('.'), alias.name] for alias in node.names)


@pytest.mark.parametrize(
    'layer', sorted({p.relative_to(PACKAGE).parts[0] for p in PACKAGE.rglob('*.py')})
)
def test_imports(layer):
    own = layer.removesuffix('.py')
    for path in [PACKAGE / layer] if own != layer else (PACKAGE / layer).glob('*.py'):
        for top, *rest in imports(path):
            if top == 'compiler_opt' and rest and rest[0] != own:
                assert DEPTH[rest[0]] > DEPTH[own], f'{path} imports {rest[0]}'
            if top in ('tensorflow', 'tf_agents', 'tf_keras', 'tensorflow_probability'):
                assert path == PACKAGE / 'agents' / 'runtime.py'
