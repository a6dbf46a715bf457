"""Flash and RAM are the linker's figures, and an image that overflows is measured too."""

import random
import re

import pytest

from compiler_opt.llvm import linker_script
from tests import boards, driving, programs
from tests.boards import MEMORY, layout
from tests.plugin import policies

_PLACED = """
__attribute__((section(".table"), used)) const int table[5] = {1};
__attribute__((section(".noinit"), used)) int spare[33];
__attribute__((section(".ramfunc"), used)) int fast(int x) { return x * 77; }
"""


@pytest.fixture
def board(tmp_path, clang):
    board = boards.Board(tmp_path, clang)
    board.write({'start.c': boards.START + _PLACED})
    board.compile()
    return board


def generated(seed):
    chance = random.Random(seed)

    def align():
        return f'ALIGN({1 << chance.randrange(2, 11)})'

    def ram():
        return chance.choice(['RAM', 'CCM'])

    sections = [
        f'.table : {align()} {{ KEEP(*(.table)) }} > FLASH',
        f'.fast : {align()} {{ KEEP(*(.ramfunc)) }} > {ram()} AT > FLASH',
        f'.data : {{ *(.data*) . = {align()}; }} > {ram()} AT > FLASH',
        f'.text : {align()} {{ *(.text*) *(.rodata*) }} > FLASH',
    ]
    chance.shuffle(sections)
    return f"""MEMORY {{ FLASH (rx) : org = {chance.choice(['0', '0x8000000'])}, len = 64K
      RAM (xrw) : ORIGIN = 0x20000000, LENGTH = 16K  CCM : ORIGIN = 0x10000000, LENGTH = 0x4000 }}
    SECTIONS {{ .vectors : {{ KEEP(*(.vectors)) }} > FLASH  {' '.join(sections)}
      .bss (NOLOAD) : {align()} {{ *(.bss*) }} > {ram()}
      .noinit (NOLOAD) : {{ KEEP(*(.noinit)) . += {chance.randrange(999)}; }} > {ram()}
      /DISCARD/ : {{ *(.ARM.exidx*) }} }}"""


@pytest.mark.parametrize('seed', range(8))
def test_generated_scripts_give_the_figures_of_lld_and_objcopy(board, seed):
    board.write({'board.ld': generated(seed)})
    printed = board.link('start.o work.o -Wl,--print-memory-usage').succeeded().out
    rows = re.findall(r'(\w+): +(\d+) (\w?)B', printed)
    used = {name: int(number) * (1024 if unit == 'K' else 1) for name, number, unit in rows}
    board.extract().succeeded()
    figures = board.evaluate('pretrained-size', '--json').json
    assert {each['name']: each['baseline_bytes'] for each in figures['regions']} == used
    assert figures['baseline_ram_bytes'] == used['RAM'] + used['CCM']
    size = len(boards.image(board.folder / 'app.elf'))
    assert figures['baseline_linked_bytes'] == figures['baseline_image_bytes'] == size


def test_free_space_before_a_page_of_settings_hides_no_change(board, tmp_path):
    regions = MEMORY.replace('64K', '1K  PAGE : ORIGIN = 0x8000400, LENGTH = 1K')
    board.write(
        {
            'board.ld': regions
            + layout('.table : { KEEP(*(.table)) } > PAGE .fast : { *(.ramfunc) } > FLASH')
        }
    )
    board.link().succeeded()
    board.extract().succeeded()
    figures = board.evaluate(policies.saved(policies.inlining_all(), tmp_path / 'p'), '--json').json
    assert figures['baseline_image_bytes'] == figures['policy_image_bytes'] == 0x400 + 20
    assert figures['baseline_linked_bytes'] != figures['policy_linked_bytes']


@pytest.mark.parametrize('limit', ['region', 'assertion'])
def test_an_image_that_cannot_fit_is_measured_and_not_written(board, tmp_path, limit):
    script = MEMORY + layout('.fast : { *(.ramfunc) } > FLASH')
    small = (
        script.replace('64K', '40')
        if limit == 'region'
        else f'{script} ASSERT(SIZEOF(.text) < 40, "full")'
    )
    board.write({'board.ld': small})
    assert board.link().status
    assert 'does not fit' in board.extract().succeeded().out
    flags = driving.train_flags(
        tmp_path / 'run', board.corpus, quick=['Trainer.num_iterations=1', *driving.SHORT_TUNE]
    )
    answer = driving.call('tune', *flags).succeeded()
    assert 'the program does not fit, as' in answer.out and ('to go' in answer.err) == (
        limit == 'region'
    )
    output = tmp_path / 'small.elf'
    board.evaluate(tmp_path / 'run', f'--output_file={output}').refuses('not written', status=1)
    assert not output.exists()


def test_tune_stops_as_soon_as_the_image_fits(tmp_path, clang):
    board = boards.Board(tmp_path, clang)
    source = '\n'.join(programs.source(0).splitlines()[1:]).replace('inline ', 'static ')
    board.write(
        {
            'unit.c': 'void sink(int);' + re.sub(r'x \+= mix<\d>\(x, y\);', '', source),
            'work.c': 'int entry_0_0(int, int), crowded_0(int *, int); volatile int seen;'
            'void sink(int x) { seen = x; }'
            'int work(int a, int *p) { return entry_0_0(a, *p) + crowded_0(p, a); }',
        }
    )
    board.compile('-fwrapv')
    board.link('start.o work.o unit.o').succeeded()
    flash = len(boards.image(board.folder / 'app.elf')) - 4
    board.write({'board.ld': MEMORY.replace('64K', str(flash)) + layout()})
    assert 'overflowed by 4 bytes' in board.link('start.o work.o unit.o').err
    board.extract().succeeded()
    start = f'Trainer.warmstart_policy_dir={policies.saved(policies.echo(), tmp_path / "echo")}'
    driving.call(
        'tune',
        *driving.train_flags(
            tmp_path / 'run',
            board.corpus,
            quick=[start, 'ImprovementPatience.patience=9', 'Critic.steps=50'],
        ),
    ).succeeded()
    *before, last = driving.rows(tmp_path / 'run')
    assert before[0]['overflow_bytes'] == 4 and all(row['misfit'] for row in before)
    assert last['program_bytes'] <= flash and driving.status(tmp_path / 'run')['verdict'] == 'fits'


def test_tune_stops_at_a_target(board, tmp_path):
    board.link().succeeded()
    board.extract().succeeded()
    flags = driving.train_flags(
        tmp_path / 'run', board.corpus, quick=['Trainer.num_iterations=1', *driving.SHORT_TUNE]
    )
    driving.call('tune', *flags, '--target_bytes=lots').refuses('64K')
    assert 'The target is' in driving.call('tune', *flags, '--target_bytes=0x10').succeeded().out
    driving.call('tune', *flags, '--target_bytes=1K').succeeded()
    status = driving.status(tmp_path / 'run')
    assert (status['stop_reason'], status['verdict']) == ('target_bytes', 'fits')


def test_room_changes_no_byte(board):
    script = f'{MEMORY} top = ORIGIN(RAM) + LENGTH(RAM);' + layout('.top : { LONG(top) } > FLASH')
    images = []
    for text in (script, linker_script.with_room(script)):
        board.write({'board.ld': text})
        board.link().succeeded()
        images.append(boards.image(board.folder / 'app.elf'))
    assert images[0] == images[1]


def test_a_script_that_includes_itself_is_refused(board):
    board.link().succeeded()
    board.write({'board.ld': 'INCLUDE board.ld'})
    board.extract().refuses('includes itself')
