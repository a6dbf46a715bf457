"""Imports go down the layers only."""

import ast
import sys

import pytest

from tests import driving

PACKAGE = driving.REPOSITORY / 'compiler_opt'
LAYERS = """
    __main__ api train_locally cli commands sample_projects session config reporting agents
    training algorithms moves reward constraints deploy execution run_dir policy corpus problems
    llvm system settings progress errors __version__
""".split()
DEPTH = {name: depth for depth, name in enumerate(LAYERS)} | {'__init__': 0}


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


def test_every_class_says_what_it_is():
    trees = (ast.parse(path.read_text()) for path in PACKAGE.rglob('*.py'))
    classes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    assert classes and [each.name for each in classes if not ast.get_docstring(each)] == []


def test_importing_the_package_installs_no_import_hook():
    code = (
        'import sys; old = sys.meta_path[:]; import compiler_opt.cli; assert sys.meta_path == old'
    )
    driving.execute(sys.executable, '-c', code).succeeded()
