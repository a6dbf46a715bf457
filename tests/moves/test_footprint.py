"""What a change to some functions saves in the linked program."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from compiler_opt.llvm import sizes
from compiler_opt.moves.footprint import Footprint
from compiler_opt.problems import PROBLEMS
from compiler_opt.reward import evaluation, parts
from tests import driving

IMPORTS = {'puts': 90, 'abort': 80}


def footprint(**uses):
    return Footprint(dict.fromkeys(uses, 100), uses=uses, imports=dict(IMPORTS))


@pytest.mark.parametrize(
    ('after', 'regions', 'savings'),
    [
        pytest.param({'f': set(), 'g': {'puts'}}, ['f'], [0], id='another still imports it'),
        pytest.param({'f': set(), 'g': set()}, ['f', 'g'], [0, 0], id='neither is rid of it alone'),
        pytest.param({'f': set(), 'g': set()}, ['fg'], [90], id='its last users'),
        pytest.param({'f': {'abort'}, 'g': {'abort'}}, ['f', 'g'], [-80, -80], id='each pays'),
        pytest.param(
            {'f': {'h'}, 'g': {'puts'}, 'h': {'i'}, 'i': {'abort'}},
            ['f', 'g'],
            [-280, 0],
            id='new functions that no decision names',
        ),
    ],
)
def test_a_change_pays_for_what_it_alone_makes_the_linker_add(after, regions, savings):
    changes = footprint(f={'puts'}, g={'puts'}).changes(footprint(**after), list(map(set, regions)))
    assert [saving for _, saving in changes] == savings


def linked(folder, clang, body):
    source = f"""#include <stdlib.h>
    __attribute__((noinline)) static int helper(int x) {{ return mblen(0, x) * rand() * x; }}
    int main(int count, char **words) {{ return atoi(*words) + {body}; }}"""
    Path(folder, 'a.c').write_text(source)
    flags = ['-Oz', '-ffunction-sections', '-fdata-sections']
    driving.execute(clang, *flags, '-c', 'a.c', cwd=folder).succeeded()
    driving.execute(clang, '-fuse-ld=lld', 'a.o', '-o', 'app', cwd=folder).succeeded()
    program, made = Path(folder, 'app').read_bytes(), Path(folder, 'a.o').read_bytes()
    judged = evaluation.Judged(PROBLEMS['size'].costs(made, b''), 0, 0, {})
    lto_parts = [parts.Part(judged, references=sizes.uses_by_unit(made))]
    link = SimpleNamespace(program=program)
    build = parts.Build(link, sizes.Program.read(program), {}, lto_parts=lto_parts)
    return build.program.stored, Footprint.of(build, frozenset())


def test_it_predicts_a_real_link(clang, tmp_path):
    old, before = linked(tmp_path, clang, 'helper(count)')
    new, after = linked(tmp_path, clang, 'count')
    [(changed, saving)] = before.changes(after, [{'main'}])
    assert changed == {'main', 'helper'}
    assert before.imports.keys() - after.imports == {'mblen', 'rand'}
    assert saving == pytest.approx(old - new, rel=0.1)
