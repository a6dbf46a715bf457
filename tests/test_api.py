"""The examples of docs/python.md."""

import re
import shutil
import sys

import pytest

from compiler_opt import api
from compiler_opt.execution import capabilities
from compiler_opt.llvm import features
from tests import driving


def test_the_examples_run(small_corpus, tmp_path, monkeypatch, capsys, no_export):
    shutil.copytree(small_corpus, tmp_path / 'corpus')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, 'path', list(sys.path))
    monkeypatch.setitem(api.PROBLEMS, 'functions', None)  # So that it is removed again.
    page, names = (driving.REPOSITORY / 'docs' / 'python.md').read_text(), {'__name__': 'page'}
    for example in re.findall(r'```python\n(.*?)```', page, re.DOTALL):
        if file := re.match(r'# (\w+\.py)\n', example):
            (tmp_path / file[1]).write_text(example)
        else:
            exec(example, names)
    assert len(names['history'].rows) == 3 and 'size hidden_layers' in capsys.readouterr().out
    assert driving.status('run')['stop_reason'] == 'enough'
    assert 'slope' in driving.rows(tmp_path / 'search')[2]
    assert names['agent'].train_step_counter.numpy() == 5 and (tmp_path / 'dqn').exists()
    assert api.load_policy('own').problem.name == 'functions'


def test_the_page_of_features_is_current_and_has_them_all(clang):
    page = (driving.REPOSITORY / 'docs' / 'features.md').read_text()
    sent = capabilities.detect(clang, api.PROBLEMS['size']).header.names
    assert page == features.page() and [name for name in sent if f'`{name}`' not in page] == []


def test_bad_input_raises(tmp_path):
    with pytest.raises(api.Error, match='not a corpus'):
        api.train(tmp_path / 'run', tmp_path)
