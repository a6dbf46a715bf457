"""A Cortex-M4 project for GCC and newlib, laid out as a vendor's tool would generate it."""

import random

UNITS = 3
SCRIPT = """
ENTRY(Reset_Handler)
_estack = ORIGIN(RAM) + LENGTH(RAM); /* The stack starts at the end of RAM. */
_Min_Heap_Size = 0x200;
MEMORY
{
  RAM (xrw) : ORIGIN = 0x20000000, LENGTH = 32K
  FLASH (rx) : ORIGIN = 0x0, LENGTH = @FLASH@
}
SECTIONS
{
  .isr_vector : { . = ALIGN(4); KEEP(*(.isr_vector)) } >FLASH
  .text : { *(.text) *(.text*) KEEP (*(.init)) KEEP (*(.fini)) *(.rodata*) . = ALIGN(4); } >FLASH
  .ARM (READONLY) : { __exidx_start = .; *(.ARM.exidx*) __exidx_end = .; } >FLASH
  .init_array (READONLY) : /* GCC 11 and later take this keyword. */
  {
    PROVIDE_HIDDEN (__init_array_start = .);
    KEEP (*(.init_array*))
    PROVIDE_HIDDEN (__init_array_end = .);
  } >FLASH
  .fini_array (READONLY) : { KEEP (*(.fini_array*)) } >FLASH
  _sidata = LOADADDR(.data);
  .data : { . = ALIGN(4); _sdata = .; *(.data*) . = ALIGN(4); _edata = .; } >RAM AT> FLASH
  .bss : { __bss_start__ = .; *(.bss*) *(COMMON) __bss_end__ = .; } >RAM
  ._user_heap_stack :
  {
    . = ALIGN(8);
    PROVIDE ( end = . );
    . = . + _Min_Heap_Size;
  } >RAM
  /DISCARD/ : { libc.a ( * ) libm.a ( * ) libgcc.a ( * ) }
  .ARM.attributes 0 : { *(.ARM.attributes) }
}
"""
_STARTUP = """
  .syntax unified
  .thumb
  .section .isr_vector, "a"
  .word _estack, Reset_Handler
  .text
  .global Reset_Handler
  .type Reset_Handler, %function
Reset_Handler:
  ldr r0, =_sdata
  ldr r1, =_sidata
  ldr r2, =_edata
  subs r2, r2, r0
  bl memcpy
  bl __libc_init_array
  bl main
  .size Reset_Handler, . - Reset_Handler
"""
_MAIN = """
#include <stdlib.h>
#include <string.h>
enum colour { RED, GREEN };
_Static_assert(sizeof(enum colour) == 1, "GCC makes enums short here");
static unsigned total = 7;
static char text[16];
int outer(int);
void sink(int x) { total = total * 31 + x; }
static void host(int call, const void *argument) {
  register int r0 __asm__("r0") = call; register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}
@DECLARED@
int main(void) {
  @CALLED@
  sink(outer(strlen(text)));
  host(4, utoa(total, text, 16));
  host(0x18, (void *)0x20026);
}
"""
# It sets CC, appends to CFLAGS, and puts its own level last.
_MAKEFILE = """
PREFIX = arm-none-eabi-
CC = $(PREFIX)gcc
MCU = -mcpu=cortex-m4 -mthumb
CFLAGS += $(MCU) -Wall -Werror -fwrapv -fdata-sections -ffunction-sections
CFLAGS += -fno-tree-loop-distribute-patterns
CFLAGS += -MMD -MP -MF"$(@:%.o=%.d)" -Os
LDFLAGS = $(MCU) -specs=nano.specs -specs=nosys.specs -Tflash.ld -lc -lm
LDFLAGS += -Wl,-Map=app.map,--cref -Wl,--gc-sections
OBJECTS = $(patsubst %.c,%.o,$(wildcard *.c)) startup.o
app.elf: $(OBJECTS)
\t@echo "Linking the board's image"
\t$(CC) $(OBJECTS) $(LDFLAGS) -o $@
%.o: %.c
\t$(CC) -c $(CFLAGS) -Wa,-a,-ad,-alms=$(<:.c=.lst) $< -o $@
%.o: %.s
\t$(CC) -c $(MCU) $< -o $@
"""
_TOOLCHAIN = """
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(CMAKE_C_COMPILER_FORCED TRUE)
set(CMAKE_C_COMPILER_ID GNU)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_ASM_COMPILER ${CMAKE_C_COMPILER})
set(CMAKE_EXECUTABLE_SUFFIX_C ".elf")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_C_FLAGS "-mcpu=cortex-m4 -Wall -fwrapv -fdata-sections -ffunction-sections -Os")
set(CMAKE_ASM_FLAGS "${CMAKE_C_FLAGS} -x assembler-with-cpp")
set(CMAKE_C_LINK_FLAGS "-T \\"${CMAKE_SOURCE_DIR}/flash.ld\\" --specs=nano.specs -Wl,--gc-sections")
set(CMAKE_C_LINK_FLAGS "${CMAKE_C_LINK_FLAGS} -Wl,--start-group -lc -lm -Wl,--end-group")
"""
_CMAKE = """
cmake_minimum_required(VERSION 3.22)
include("cmake/gcc-arm-none-eabi.cmake")
enable_language(C ASM)
project(lamp)
file(GLOB units unit*.c)
add_library(drivers OBJECT ${units})
add_executable(lamp main.c nested.c startup.s)
target_link_libraries(lamp drivers)
"""


def _driver(unit):
    """Functions that set up made-up peripherals, in the repetitive style of a vendor's library."""
    chance = random.Random(unit)
    lines = [
        'void sink(int); static volatile unsigned reg[32];',
        'static void modify(int r, unsigned off, unsigned on) { reg[r] = (reg[r] & ~off) | on; }',
        'static int ready(int r, int tries) { while (tries-- && !(reg[r] & 1)); return tries; }',
    ]
    for n in range(3):
        steps = []
        for _ in range(12):
            r, mask = chance.randrange(4), 1 << chance.randrange(3)
            steps += chance.choice(
                [
                    [f'modify({r}, {mask}, y);'],
                    [f'if (ready({r}, y) < 0) sink(x ^ reg[{r}]);'],
                    [f'if (x & {mask}) {{ reg[{r}] |= 16; reg[{r + 8}] = x; sink(reg[9]); }}'],
                    [f'for (int i = 0; i < y; i++) x += reg[i] * {mask + 4};'],
                ]
            )
        lines.append(f'int entry_{unit}_{n}(int x, int y) {{ {" ".join(steps)} return x; }}')
    return '\n'.join(lines) + '\n'


def write(folder, flash_bytes):
    (folder / 'cmake').mkdir(exist_ok=True)
    entries = [f'entry_{unit}_{n}' for unit in range(UNITS) for n in range(3)]
    main = _MAIN.replace('@DECLARED@', ''.join(f'int {each}(int, int);' for each in entries))
    files = {
        'main.c': main.replace(
            '@CALLED@', ''.join(f'sink({each}(total, 11));' for each in entries)
        ),
        'nested.c': 'int outer(int x) { int inner(void) { return x + 2; } return inner(); }\n',
        'startup.s': _STARTUP,
        'flash.ld': SCRIPT.replace('@FLASH@', str(flash_bytes)),
        'Makefile': _MAKEFILE,
        'CMakeLists.txt': _CMAKE,
        'cmake/gcc-arm-none-eabi.cmake': _TOOLCHAIN,
    }
    for unit in range(UNITS):
        files[f'unit{unit}.c'] = _driver(unit)
    for name, text in files.items():
        (folder / name).write_text(text)
