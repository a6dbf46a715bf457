import pytest

from compiler_opt.llvm import plugin
from compiler_opt.policy import packed
from compiler_opt.policy.constraints import Constraints
from tests import boards, driving
from tests.plugin import policies


@pytest.fixture
def asked(clang, tmp_path):
    """The sites at which a policy that says yes to everything is asked."""

    def run(source, *flags, constraints=Constraints(), name='a.c'):  # noqa: B008
        (tmp_path / name).write_text(source)
        for old in tmp_path.glob('p.*'):
            old.unlink()
        content = packed.pack(policies.linear(1).constrained(constraints), record=packed.Record.ALL)
        flag = f'-fpass-plugin={plugin.place(clang, tmp_path / "p", content)}'
        driving.execute(clang, '-Oz', '-w', flag, *flags, '-c', name, cwd=tmp_path).succeeded()
        return [site for _, sites, _ in plugin.records(tmp_path / 'p') for site in sites]

    return run


@pytest.fixture
def board(clang, tmp_path):
    return boards.Board(tmp_path, clang)


@pytest.fixture
def eager(tmp_path):
    """A policy that inlines every call that it is asked about."""
    return policies.saved(policies.inlining_all(), tmp_path / 'eager')
