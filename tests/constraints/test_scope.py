"""A policy acts only where it was checked."""

import dataclasses
import json
import shlex

import pytest

from compiler_opt.llvm import elf, options, plugin, sizes, toolchain
from compiler_opt.llvm.image import Image
from compiler_opt.llvm.sites import Phase
from compiler_opt.policy import files, packed
from compiler_opt.policy.constraints import Constraints
from tests import boards, driving
from tests.plugin import policies

M4 = boards.M4.split()
CHAIN = """
static volatile int port;
__attribute__((noinline)) static void sink(int x) { port = x; }
inline int step(int a, int *p) { if (a & 4) sink(*p + 9); *p += a * 11; return port ^ a; }
extern "C" int NAME(int a, int *p) { return step(a, p) + 1; }
"""
DIGITS = """
extern unsigned count; void show(char *);
__attribute__((noinline)) void NAME(void) {
  static char b[12]; char *p = b + 11; unsigned n = count;
  do *--p = '0' + n % 10; while (n /= 10);
  show(p);
}
"""


def bundled(policy, folder, *flags):
    driving.call('bundle', f'--policy={policy}', f'--output_dir={folder}', *flags).succeeded()
    return f'@{folder}/compile.rsp @{folder}/link.rsp'


def write_chains(board, **names):
    board.write(
        {
            f'{file}.c': CHAIN.replace('NAME', name).replace('step', f'{name}_step')
            for file, name in names.items()
        }
    )
    board.write(
        {'start.c': f'extern "C" {{ {boards.START} }}'.replace('reset};', '(void *)reset};')}
    )
    board.compiler += ' -xc++ -fno-exceptions'


def test_firmware_is_changed_only_by_a_fitted_policy(board, eager, tmp_path):
    write_chains(board, work='work')
    board.compile()
    board.link().succeeded()
    board.extract().succeeded()
    plain = boards.image(board.folder / 'app.elf')
    answer = board.evaluate(eager, f'--output_file={tmp_path}/measured').succeeded()
    assert 'bundle --data_path' in answer.err and "lacks lld's -O2" in answer.out
    made, warnings = [], []
    for name, flags in (('unfitted', []), ('fitted', [f'--data_path={board.corpus}'])):
        command = f'{board.compiler} {bundled(eager, tmp_path / name, *flags)} -c'
        said = ''.join(
            board.run(f'{command} {each}').succeeded().err for each in ('start.c', 'work.c')
        )
        board.link().succeeded()
        made.append(boards.image(board.folder / 'app.elf'))
        warnings.append(said.count('bundle --data_path'))
    assert made == [plain, boards.image(tmp_path / 'measured')] and len(made[1]) < len(plain)
    assert warnings == [1, 0]
    board.evaluate(tmp_path / 'unfitted', '--min_saving=0').refuses('saves nothing', status=1)


@pytest.mark.parametrize('policy', ['pretrained', 'pretrained-size'])
def test_the_launcher_applies_no_unfitted_policy_to_firmware(board, policy):
    board.compile()
    plain = (board.folder / 'work.o').read_bytes()
    command = ['launch', f'--policy={policy}', *shlex.split(board.compiler), '-c', 'work.c']
    assert 'fitted to the link' in driving.spawn(*command, cwd=board.folder).succeeded().err
    assert (board.folder / 'work.o').read_bytes() == plain


@pytest.mark.parametrize('lto', ['', '-flto'])
def test_a_trained_policy_leaves_excluded_and_new_sources_to_llvm(board, eager, tmp_path, lto):
    write_chains(board, work='work', vendor='vendor')
    board.compile(lto)
    board.link('start.o work.o vendor.o -Wl,-u,vendor').succeeded()
    board.extract('--exclude=vendor.c').succeeded()
    start = (*driving.LIGHT, f'Trainer.warmstart_policy_dir={eager}', 'Trainer.num_iterations=0')
    driving.train(tmp_path / 'run', board.corpus, quick=start).succeeded()
    assert (
        lto or driving.status(tmp_path / 'run')['best_reward'] > 0
    )  # With LTO, LLVM does as well.
    # LLVM keeps these calls, and the policy would inline them.
    twice = 'step(a, p) + step(a + 1, p + 1)'
    board.write({'added.c': CHAIN.replace('step(a, p)', twice).replace('NAME', 'added')})
    flags = bundled(tmp_path / 'run', tmp_path / 'bundle')
    board.compile(f'{lto} {flags}')
    board.link(f'start.o work.o vendor.o -Wl,-u,vendor {flags}').succeeded()
    size = len(boards.image(board.folder / 'app.elf'))
    assert size == driving.rows(tmp_path / 'run')[0]['program_bytes']
    board.link(f'start.o work.o vendor.o added.o -Wl,-u,vendor,-u,added {flags}').succeeded()
    assert '_Z4stepiPi' in sizes.Program.read((board.folder / 'app.elf').read_bytes()).functions


def test_a_function_that_is_protected_after_fitting_has_plain_instructions(board, eager, tmp_path):
    write_chains(board, work='work')
    board.compile()
    board.link().succeeded()
    board.extract().succeeded()
    bundled(eager, tmp_path / 'fitted', f'--data_path={board.corpus}')
    board.write({'work.c': (board.folder / 'work.c').read_text() + DIGITS.replace('NAME', 'slow')})
    made = []
    for flags in ('', bundled(tmp_path / 'fitted', tmp_path / 'later', '--protect=slow')):
        said = board.run(f'{board.compiler} {flags} -c work.c').succeeded().err
        made.append((board.folder / 'work.o').read_bytes())
    assert made[0] == made[1] and 'newly protected' in said


@pytest.mark.parametrize('lto', ['-fno-lto', '-flto=full', '-flto=thin'])
def test_options_reach_only_the_steered_functions(clang, tmp_path, lto):
    target = 'thumbv6m-none-eabi'  # It has no machine outliner, so its functions are independent.
    crowded = driving.programs.source(0).splitlines()[-1]
    names = ['first', 'guarded', 'second', 'unsteered', 'third']
    sources = {'a.c': names, 'fast.c': ['fast']}
    for file, own in sources.items():
        bodies = (DIGITS.replace('NAME', n) + crowded.replace('crowded_0', f'{n}_2') for n in own)
        (tmp_path / file).write_text('void sink(int);' + ''.join(bodies))
    phase = Phase.COMPILE if lto == '-fno-lto' else Phase.LINK
    chosen = [each for each in options.offered(target, (phase,)) if each.text.startswith('-')]
    given = Constraints(frozenset(['guarded*']), unsteered=frozenset(['unsteered', 'unsteered_2']))
    policy = dataclasses.replace(policies.echo(), options=tuple(chosen), constraints=given)
    loaded, images = plugin.place(clang, tmp_path / 'p', packed.pack(policy)), []
    for own in ([], [f'-fpass-plugin={loaded}', f'-Wl,--load-pass-plugin={loaded}']):
        words = [clang, f'--target={target}', '-w', '-ffunction-sections', lto, *own]
        for file, level in (('a.c', '-Oz'), ('fast.c', '-O2')):
            driving.execute(*words, level, '-c', file, cwd=tmp_path).succeeded()
        kept = [f'-Wl,-u,{name}{end}' for name in (*names, 'fast') for end in ('', '_2')]
        words += [
            '-fuse-ld=lld',
            '-nostdlib',
            '-static',
            '-Wl,-q,--unresolved-symbols=ignore-all',
            *kept,
        ]
        driving.link_bitcode(*words, tmp_path / 'a.o', tmp_path / 'fast.o', '-o', tmp_path / 'app')
        images.append(Image([toolchain.find().objdump()], (tmp_path / 'app').read_bytes()))

    def is_changed(name):
        old, new = ([i.instructions(i.by_key[name + e]) for e in ('', '_2')] for i in images)
        return old != new

    assert list(filter(is_changed, [*names, 'fast'])) == ['first', 'second', 'third']


def test_options_that_threads_would_share_are_not_offered_or_applied(clang, tmp_path):
    every, safe = (options.offered('x86_64', (Phase.LINK,), threads) for threads in (False, True))
    shared = tuple(each for each in every if each not in safe)
    (tmp_path / 'a.c').write_text('void sink(int);' + driving.programs.source(0).splitlines()[-1])
    policy = packed.pack(dataclasses.replace(policies.echo(), options=shared))
    flag = f'-Wl,--load-pass-plugin={plugin.place(clang, tmp_path / "p", policy)}'

    def made(*flags):
        words = [clang, '-Oz', '-fuse-ld=lld', '-shared', '-fPIC', *flags, tmp_path / 'a.c']
        driving.link_bitcode(*words, '-o', tmp_path / 'out')
        return (tmp_path / 'out').read_bytes()

    assert made('-flto=thin', flag) == made('-flto=thin') and made('-flto', flag) != made('-flto')


PART = """
int part{n}(int x) {{ sink(x + {n}); for (int i = 0; i < x; i++) sink(i * x + {n}); return x * 3; }}
int whole{n}(int x) {{ sink(x); return part{n}(x) + {n}; }}
"""
MAIN = """volatile int t; void sink(int x) {{ t += x; }} int part1(), part2(), whole1(), whole2();
int main(int c, char **v) {{ return whole1({}) + whole2(c); }}"""


@driving.needs('cmake', 'ninja')
@pytest.mark.parametrize('lists_links', [True, False])
def test_another_program_that_shares_the_objects_does_not_grow(clang, tmp_path, eager, lists_links):
    project = {
        'lib.c': 'void sink(int);' + PART.format(n=1) + PART.format(n=2),
        'app.c': MAIN.format('c'),
        'tool.c': MAIN.format('part1(c) + part2(c)'),
        'CMakeLists.txt': 'cmake_minimum_required(VERSION 3.20)\nproject(p C)\n'
        'add_library(lib STATIC lib.c)\nlink_libraries(lib)\n'
        'add_executable(app app.c)\nadd_executable(tool tool.c)\n',
    }
    for name, text in project.items():
        (tmp_path / name).write_text(text)
    linking, build = '-fuse-ld=lld -Wl,--gc-sections', tmp_path / 'build'
    settings = {'CC': clang, 'CFLAGS': '-Oz -w -ffunction-sections', 'LDFLAGS': linking}

    def sizes_of(*flags):
        driving.execute(
            'cmake', '-GNinja', '-Bbuild', *flags, cwd=tmp_path, env=settings
        ).succeeded()
        driving.execute('ninja', '-Cbuild', cwd=tmp_path).succeeded()
        return [elf.Elf((build / each).read_bytes()).stored_bytes for each in ('app', 'tool')]

    plain, chosen = (
        sizes_of('-DCMAKE_EXPORT_COMPILE_COMMANDS=ON'),
        [f'--input={build}', '--target=app'],
    )
    if not lists_links:  # As a build with Make has it.
        (tmp_path / 'compile_commands.json').write_bytes(
            (build / 'compile_commands.json').read_bytes()
        )
        objects = f'{build}/CMakeFiles/app.dir/app.c.o {build}/liblib.a'
        chosen = [f'--input={tmp_path}', f'--link={clang} {linking} {objects} -o {build}/app']
    said = driving.call('extract', *chosen, f'--output_dir={tmp_path}/c').succeeded().out
    assert 'share its objects' in said
    # As it is, it inlines each part into its whole, which pays only where nothing else calls it.
    files.save(files.load(eager).constrained(Constraints(is_checked=True)), eager)
    given = [f'--data_path={tmp_path}/c', f'--policy={eager}', '--json']
    answer = driving.call('evaluate', *given)
    answer.refuses('shares its objects, grows', status=1)
    assert json.loads(answer.out)['linked_saving_percent'] > 0
    bundled(eager, tmp_path / 'policy', f'--data_path={tmp_path}/c')
    assert sizes_of(f'-DCMAKE_PROJECT_INCLUDE={tmp_path}/policy/policy.cmake')[1] <= plain[1]
