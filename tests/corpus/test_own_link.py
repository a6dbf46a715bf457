"""GCC's firmware keeps its own link, and a source goes to clang only if clang can take it whole."""

import json
import shutil

import pytest

from compiler_opt.constraints import layout
from compiler_opt.corpus import compilers
from compiler_opt.corpus import corpus as corpora
from compiler_opt.llvm import elf, toolchain
from compiler_opt.llvm.image import Image
from tests import boards, driving
from tests.boards import MEMORY
from tests.plugin import policies

pytestmark = driving.needs('arm-none-eabi-gcc')
GCC = 'arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -Os'
DIALECT = """.init_array (READONLY) : { KEEP(*(.init_array*)) } > FLASH
  .header : { LONG(1) . = 0x20; LONG(stack_top) } > FLASH
  .reserve : { . = ALIGN(8); . = . + 0x600; } > RAM"""


def leaf(name, larger_with='gcc'):
    """A function that one compiler makes 200 bytes larger than the other."""
    test = 'ndef' if larger_with == 'gcc' else 'def'
    return f"""void {name}(void) {{\n#if{test} __clang__\n__asm__(".space 200");\n#endif\n}}"""


@pytest.fixture
def board(tmp_path, clang):
    board = boards.Board(tmp_path, clang)
    board.compiler = f'{GCC} -ffunction-sections'
    board.driver = f'{GCC} -nostdlib -Wl,-e,reset,--fatal-warnings,--no-warn-rwx-segments'
    return board


def calling(*names):
    declared, calls = (
        ''.join(form.format(n) for n in names) for form in ('void {}(void);', '{}();')
    )
    return boards.START.replace('void reset(void) {', f'{declared} void reset(void) {{ {calls}')


def compile_all(board, flags):
    board.compile(flags)
    if (board.folder / 'stored.o').exists():
        board.run('arm-none-eabi-gcc-ar rcs libstored.a stored.o').succeeded()


def rebuilt(board, policy, inputs, flags=''):
    """The image of the user's own build with the corpus's compiler and a bundle."""
    bundle = board.folder.parent / 'policy'
    driving.call(
        'bundle', '--policy', policy, '--output_dir', bundle, '--data_path', board.corpus
    ).succeeded()
    ours = f'{board.corpus}/clang/cc @{bundle}/compile.rsp @{bundle}/link.rsp'
    for name in ('compiler', 'driver'):
        setattr(board, name, getattr(board, name).replace('arm-none-eabi-gcc', ours))
    compile_all(board, flags)
    assert board.link(inputs).succeeded().err == ''
    return boards.image(board.folder / 'app.elf')


@pytest.mark.parametrize(('flags', 'more'), [('', ()), ('-flto', ()), ('', ('--lto',))])
def test_each_source_gets_the_better_compiler_and_the_build_repeats_it(
    board, tmp_path, flags, more
):
    script = 'stack_top = ORIGIN(RAM) + LENGTH(RAM);\n' + MEMORY + boards.layout(DIALECT)
    board.write({'board.ld': script.replace('/DISCARD/ : { *(.ARM.exidx*) }', '')})
    board.write({'start.c': calling('thin', 'fat', 'stored'), 'thin.c': leaf('thin')})
    board.write({'fat.c': leaf('fat', 'clang'), 'stored.c': leaf('stored')})
    compile_all(board, flags)
    board.link(inputs := f'{flags} start.o work.o thin.o fat.o -L. -lstored').succeeded()
    built, before = boards.image(board.folder / 'app.elf'), driving.contents(board.folder)
    assert board.extract(*more).succeeded().err == '' and driving.contents(board.folder) == before
    assert corpora.load(board.corpus).is_lto == bool(flags or more)
    shutil.move(board.folder, tmp_path / 'away')
    figures = board.evaluate('pretrained-size', f'--output_file={tmp_path}/ours', '--json').json
    shutil.move(tmp_path / 'away', board.folder)
    assert figures['baseline_linked_bytes'] == figures['built_bytes'] == len(built)
    assert len(measured := boards.image(tmp_path / 'ours')) < len(built) - 350
    assert (
        min(each.load_address for each in elf.Elf((tmp_path / 'ours').read_bytes()).segments)
        == 0x8000000
    )
    assert rebuilt(board, 'pretrained-size', inputs, flags) == measured
    assert 'fat' not in (tmp_path / 'policy/clang-sources.txt').read_text()

    board.write({'thin.c': leaf('thin') + '\n'})
    assert 'has changed' in board.run(f'{board.compiler} {flags} -c thin.c').err
    board.link(inputs).succeeded()
    assert len(boards.image(board.folder / 'app.elf')) > len(measured) + 150


STAYING = {
    'attribute': ('__attribute__((optimize("O0"))) void attribute(void) {}', 'attribute optimize'),
    'hidden': (
        '#pragma GCC diagnostic ignored "-Wattributes"\n#ifndef __clang__\n'
        '__attribute__((noipa))\n#endif\nvoid hidden(void) {}',
        'attribute noipa',
    ),
    'pragma': ('#pragma GCC optimize("O0")\nvoid pragma(void) {}', '#pragma GCC optimize'),
    'flag': ('volatile float f; void flag(void) { f = f * 1.1; }', '-fsingle-precision-constant'),
    'nested': ('void nested(void) { void inner(void) {} inner(); }', 'cannot compile'),
    'renamed': (
        '#ifdef __clang__\n#define renamed other\n#endif\nvoid renamed(void) {}',
        'another name',
    ),
    'helper': (
        'void gone(void); void helper(void) {\n#ifdef __clang__\ngone();\n#endif\n}',
        'gone',
    ),
    'marked': ('__attribute__((interrupt)) void marked(void) {}', 'marked interrupt'),
    'timed': ('static void spin(void) {} void timed(void) { spin(); }', '--protect'),
    'orphan': (
        'void orphan(void) {}\n#ifdef __clang__\n'
        'int __attribute__((section(".odd"))) x = 1;\n#endif',
        '.odd',
    ),
    'deep': (
        'void deep(void) {\n#ifdef __clang__\nvolatile char a[99]; a[a[0]] = 1;\n#endif\n}',
        'stack',
    ),
}
# GCC's types and its calls to memset, and an attribute that only warns.
GOING = """#include <stdint.h>
_Static_assert(_Generic((uint32_t)0, unsigned long: sizeof(int_fast8_t) == 4), "");
struct frame { int word[40]; } last;
__attribute__((access(read_only, 1))) void look(const int *);
void going(void) { last = (struct frame){0}; }
void *memset(void *to, int v, unsigned n) {
  for (volatile char *p = to; n--;) *p++ = v;
  return to;
}
"""


def test_a_source_stays_with_gcc_unless_clang_can_take_it_whole(board):
    board.write({f'{name}.c': text for name, (text, _) in STAYING.items()})
    board.write({'start.c': calling(*STAYING, 'going'), 'going.c': GOING})
    board.compile('-w -mapcs-frame -fsingle-precision-constant -ffreestanding')
    board.link(
        ' '.join(f'{n}.o' for n in ('start', 'work', 'going', *STAYING)) + ' -lgcc'
    ).succeeded()
    lines = board.extract('--protect=spin').succeeded().out.splitlines()
    reasons = {line.split('.c: ')[0].rpartition('/')[2]: line for line in lines if '.c: ' in line}
    assert reasons.keys() - {'work'} == {'start', *STAYING} and 'start-up code' in reasons['start']
    assert [name for name, (_, words) in STAYING.items() if words not in reasons[name]] == []
    assert 'deep.c.o' in corpora.load(board.corpus).clang_sources(may_grow_stack=True)


def test_tune_starts_from_gccs_image_and_reports_against_it(board, tmp_path):
    board.write(
        {'start.c': calling('thin', 'fat'), 'thin.c': leaf('thin'), 'fat.c': leaf('fat', 'clang')}
    )
    board.compile()
    board.link(inputs := 'start.o work.o thin.o fat.o').succeeded()
    size = len(boards.image(board.folder / 'app.elf'))
    board.extract().succeeded()
    start = f'Trainer.warmstart_policy_dir={policies.saved(policies.echo(), tmp_path / "echo")}'
    short = [start, 'Trainer.num_iterations=0']
    said = driving.call('tune', *driving.train_flags(tmp_path / 'run', board.corpus, quick=short))
    assert f'against the {size:,} that gcc built' in said.succeeded().out
    (row,) = driving.rows(tmp_path / 'run')
    assert size - 190 > row['program_bytes'] == len(rebuilt(board, tmp_path / 'run', inputs))


def test_a_missing_linker_and_a_stale_file_are_named(board):
    board.compile()
    board.link().succeeded()
    board.extract().succeeded()
    stored = json.loads((path := board.corpus / corpora.DESCRIPTION).read_text())
    stored['link']['own']['version'] = 'GNU ld 1.0'
    path.write_text(json.dumps(stored))
    board.evaluate().refuses('GNU ld 1.0', 'install that toolchain')
    board.write({'board.ld': MEMORY.replace('0x8000000', '0x8004000') + boards.layout()})
    board.extract().refuses('entry point', 'build it again')


@pytest.mark.parametrize(
    ('old', 'new', 'words'),
    [
        ('-e,reset', '-e,work', 'entry point'),
        ('0x20002000, reset, tick', '0x20002000, reset, work', 'work in place of tick'),
        ('> RAM AT > FLASH', '> RAM', '.data moves'),
    ],
)
def test_a_difference_from_the_users_image_is_named(board, old, new, words):
    start = boards.START.replace('reset}', 'reset, tick}').replace(
        'void reset', 'void tick(void) {} void reset'
    )
    images, flags = [], '-Wl,--emit-relocs,--defsym=__compiler_opt_origin_0=0x20000000'
    for text in (old, new):
        board.driver = board.driver.replace(old, text)
        board.write(
            {
                'start.c': start.replace(old, text),
                'board.ld': (MEMORY + boards.layout()).replace(old, text),
            }
        )
        board.compile()
        board.link(f'start.o work.o {flags}').succeeded()
        images.append(Image([toolchain.find().objdump()], (board.folder / 'app.elf').read_bytes()))
    assert list(layout.differences(images[0], images[0])) == []
    assert any(words in each for each in layout.differences(*images))


@driving.needs('riscv64-unknown-elf-gcc')
def test_clang_gets_gccs_instruction_set_and_not_its_save_routines(tmp_path, clang):
    gcc = driving.script(
        tmp_path / 'riscv-none-embed-gcc',
        "os.execvp('riscv64-unknown-elf-gcc', ['riscv64-unknown-elf-gcc', "
        "*(each.replace('ecxw', 'ec') for each in sys.argv[1:])])",
    )
    flags = ['-march=rv32ecxw', '-mabi=ilp32e', '-msave-restore']
    first, last = compilers.for_clang(str(gcc), flags, str(tmp_path), False, clang)
    said = driving.execute(
        clang, *first, *flags, *last, '-###', '-c', '-xc', '/dev/null'
    ).succeeded()
    assert '"+e"' in said.err and '"+m"' not in said.err and '"+save-restore"' not in said.err


def test_clang_uses_no_fpu_that_gcc_leaves_off(clang):
    flags = GCC.split()[1:]
    first, last = compilers.for_clang('arm-none-eabi-gcc', flags, '.', False, clang)
    said = driving.execute(clang, *first, *flags, *last, '-E', '-dM', '-xc', '/dev/null')
    assert '__ARM_FP' not in compilers.macros(said.succeeded().out)
