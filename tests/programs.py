"""Small generated programs for real clang. They include no header, so they suit any target."""

import json
import random

# It gets a jump table, and needs small constants.
SWITCH = """
void note(int, int);
int pick(int x) {
  switch (x) {
  case 0: note(x + 9, 2); return x;
  case 2: note(3, x); break;
  case 4: note(x * x, 4); return -x;
  case 6: note(5, -x); break;
  case 8: case 9: note(x ^ 77, 6); return ~x;
  }
  return 0;
}
"""
SHARED = """
void sink(int);
template <int N> int mix(int a, int b) {
  for (int i = 0; i < a; i++) { b = b * N + (b >> 3); if (b & N) sink(b); }
  return b;
}
"""


def _helper(name, kind, chance):
    steps = ''.join(
        f'a = a * {chance.randrange(3, 99)} + b; '
        f'if (a & {1 << chance.randrange(8)}) sink(a + {i}); '
        for i in range(chance.choice([0, 1, 1, 2, 3, 5]))
    )
    return f'{kind} int {name}(int a, int b) {{ {steps}return a + b; }}'


def _crowded(name, chance):
    """More live values than registers, across calls and a loop."""
    count = chance.randrange(14, 22)
    values = ', '.join(f'v{i} = p[{i}]' for i in range(count))
    work = ''.join(
        f'v{i} += v{chance.randrange(count)} * v{chance.randrange(count)}; '
        + ('' if i % 6 else f'if (v{i} & 64) sink(v{i}); ')
        for i in range(count)
    )
    total = ' ^ '.join(f'v{i}' for i in range(count))
    return f'int {name}(int *p, int n) {{ int {values}; while (n--) {{ {work}}} return {total}; }}'


def source(index):
    """LLVM keeps an inline function with one call, though inlining it saves bytes."""
    chance, lines = random.Random(index), ['#include "shared.h"']
    for entry in range(3):
        calls = []
        for part in range(3):
            name = f'helper_{index}_{entry}_{part}'
            lines.append(_helper(name, chance.choice(['inline', 'inline', 'static', '']), chance))
            calls += [f'x = {name}(x, y + {n});' for n in range(chance.choice([1, 1, 1, 2, 4]))]
        calls.append(f'x += mix<{chance.randrange(3, 7)}>(x, y);')
        lines.append(f'int entry_{index}_{entry}(int x, int y) {{ {" ".join(calls)} return x; }}')
    return '\n'.join([*lines, _crowded(f'crowded_{index}', chance), ''])


def write_project(folder, count, flags=('-Oz', '-ffunction-sections'), first=0):
    """Returns the entries of the compile_commands.json that it writes."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / 'shared.h').write_text(SHARED)
    entries = []
    for index in range(first, first + count):
        name = f'unit{index}.cc'
        (folder / name).write_text(source(index))
        arguments = ['clang++', *flags, '-c', name, '-o', f'unit{index}.o']
        entries.append({'directory': str(folder), 'file': name, 'arguments': arguments})
    (folder / 'compile_commands.json').write_text(json.dumps(entries))
    return entries


def write_main(folder):
    """With unit0.cc, a program that prints a checksum."""
    (folder / 'main.cc').write_text(
        'extern "C" int printf(const char *, ...);\n'
        'static unsigned total;\n'
        'void sink(int x) { total = total * 31 + x; }\n'
        'int entry_0_0(int, int), crowded_0(int *, int);\n'
        'int main(int n, char **) { int p[32]; for (int i = 0; i < 32; i++) p[i] = i * n;\n'
        '  int a = entry_0_0(n, 11) & 255, b = crowded_0(p, 9);\n'
        '  printf("%d %d %u\\n", a, b, total); }\n'
    )


def write_whole(folder, count):
    """A program that uses every function of so many units. Returns its sources' names."""
    write_project(folder, count)
    entries = [f'entry_{unit}_{entry}' for unit in range(count) for entry in range(3)]
    loops = [f'crowded_{unit}' for unit in range(count)]
    lines = [
        'volatile int total;',
        '__attribute__((noinline)) void sink(int x) { total = total * 31 + x; }',
        *(f'int {name}(int, int);' for name in entries),
        *(f'int {name}(int *, int);' for name in loops),
        f'int (*volatile entries[])(int, int) = {{{", ".join(entries)}}};',
        f'int (*volatile loops[])(int *, int) = {{{", ".join(loops)}}};',
        'int main(int n, char **) { int p[32] = {}; return entries[0](n, 1) + loops[0](p, n); }',
    ]
    (folder / 'main.cc').write_text('\n'.join(lines))
    return ['main.cc', *(f'unit{unit}.cc' for unit in range(count))]
