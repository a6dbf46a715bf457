"""Reading and rewriting compiler commands."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.corpus import database
from compiler_opt.errors import InputError
from compiler_opt.llvm import cc1, driver

text = st.text(st.characters(codec='utf-8', exclude_characters='\0\n'), max_size=12)
awkward = st.text('ab \'"\\$%{}()#;&é', max_size=8)
defines = st.lists((text | awkward).map(lambda value: f'-DX={value}'), max_size=4)


@given(st.lists(text | awkward, max_size=6))
def test_split_undoes_shell_quoting(words):
    assert driver.split(shlex.join(words)) == words


@given(
    defines,
    st.sampled_from([[], ['ccache'], ['env', 'A=1', '/bin/sccache'], ['A=b', 'distcc']]),
    st.sampled_from([[], ['-o', 'a.o'], ['-MD', '-MF', 'a.d', '-MT', 'a.o'], ['-Wp,-MMD,a.d']]),
    st.booleans(),
)
def test_a_database_entry_keeps_its_flags_and_loses_its_outputs(
    tmp_path_factory, flags, wrapper, outputs, as_list
):
    words = [*wrapper, 'cc', *outputs, *flags, '-c', 'a.c']
    entry = {'arguments': words} if as_list else {'command': shlex.join(words)}
    path = tmp_path_factory.getbasetemp() / 'entry.json'
    path.write_text(json.dumps([entry | {'file': 'a.c', 'directory': '/src'}]))
    assert database.read(path)[0] == [database.Compile('/src', 'a.c', tuple(flags), False)]


kept = st.tuples(st.sampled_from(['-D', '-I', '-mllvm']), st.sampled_from(['-o', '-x', 'a b']))
dropped = st.sampled_from(
    [
        ('-o', 'a.o'),
        ('-dependency-file', '-D'),
        ('-split-dwarf-output', 'a.dwo'),
        ('-ftime-trace=a',),
    ]
)


@given(st.lists(st.tuples(st.just(True), kept) | st.tuples(st.just(False), dropped)))
def test_replay_drops_exactly_what_writes_files(options):
    replayed = cc1.for_replay([word for _, option in options for word in option])
    assert replayed == [word for keep, option in options if keep for word in option]
    assert cc1.for_replay(replayed) == replayed


def test_a_response_file_that_names_itself_is_refused(tmp_path):
    (tmp_path / 'loop').write_text('@loop @loop')
    with pytest.raises(InputError, match='nest deeper'):
        driver.expand_response_files(['@loop'], str(tmp_path))


@pytest.mark.parametrize('flags', ['--strict', '--strict --linger 0', '--log=f --strict --', '--'])
def test_the_compiler_is_found_behind_the_launchers_flags(flags):
    words = f'compiler-opt launch --policy p {flags} clang -c a.c'.split()
    assert driver.without_wrappers(words) == ['clang', '-c', 'a.c']
