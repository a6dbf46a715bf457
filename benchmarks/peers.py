"""What a user has without this project: GCC, and a greedy search over clang's own flags."""

import shutil
import subprocess
from pathlib import Path

from benchmarks import executables
from benchmarks.workspace import Workspace, cpu_seconds, recorded
from compiler_opt.llvm import elf, memory, options, toolchain
from compiler_opt.sample_projects import projects

# Each needs the sources compiled again.
_COMPILE_FLAGS = """-fno-jump-tables -fno-slp-vectorize -fno-unroll-loops -fomit-frame-pointer
-fno-optimize-sibling-calls -fno-builtin -msave-restore -mllvm=-inline-threshold=-15
-mllvm=-inline-threshold=25 -mllvm=-instcombine-code-sinking=false -mllvm=-replexitval=never
-mllvm=-simplifycfg-branch-fold-threshold=0 -mllvm=-enable-gvn-hoist -mllvm=-enable-gvn-sink
-mllvm=-disable-licm-promotion -mllvm=-enable-load-pre=false
-mllvm=-enable-gvn-memdep=false""".split()
_LLD_FLAGS = '-O2 --lto-O1 --lto-O3 --sort-section=alignment'.split()
# LLVM's options in the link. `_link_flags` adds ours, and the finds of `option_scan`.
_LLVM_FLAGS = """-inline-threshold=-15 -inline-threshold=5 -inline-threshold=25
-disable-machine-licm -disable-block-placement -machine-outliner-reruns=2 -tail-merge-size=1
-enable-shrink-wrap=false -instcombine-code-sinking=false -disable-lsr -replexitval=never
-lsr-preferred-addressing-mode=none -simplifycfg-branch-fold-threshold=0
-phi-node-folding-threshold=0 -two-entry-phi-node-folding-threshold=1 -split-spill-mode=size
-greedy-reverse-local-assignment -greedy-regclass-priority-trumps-globalness -join-splitedges
-regalloc-csr-first-time-cost=5 -join-globalcopies=false -jump-threading-threshold=0
-enable-pre=false -enable-load-pre=false -disable-licm-promotion -min-jump-table-entries=8
-arm-global-merge=false -global-merge-on-const -machine-sink-split=false -pre-RA-sched=list-burr
-enable-misched=false -sink-insts-to-avoid-spills -disable-cgp-branch-opts -disable-machine-cse
-disable-machine-sink -disable-complex-addr-modes -tail-dup-size=0 -disable-ifcvt-diamond
-twoaddr-reschedule=false -disable-post-ra -disable-cgp -enable-machine-outliner=always
-enable-merge-functions -enable-ipra -outliner-benefit-threshold=4 -huge-size-for-split=0
-arm-prera-ldst-opt-reorder-limit=0""".split()
# A constant that needs no search: the options that did best in a scan for Cortex-M4.
_SIX_OPTIONS = """-grow-region-complexity-budget=0 -apply-ext-tsp-for-size -disable-machine-licm
-enable-load-pre=false -arm-prera-ldst-opt-reorder-limit=0 -aggressive-machine-cse""".split()


def _link_flags(target: str | None) -> list[str]:
    """They include every setting that paid in the scan, also those that can make wrong code."""
    scanned = recorded('option_scan')[target or 'x86-64']['best']
    paying = sorted(
        (s for s in scanned if scanned[s]['everywhere'] > 0),
        key=lambda s: -scanned[s]['everywhere'],
    )
    every = (*paying, *(each.text for each in options.OF_LLVM), *_LLVM_FLAGS)
    distinct = dict.fromkeys(each.removesuffix('=true') for each in every)
    return [*(f'--mllvm={each}' for each in distinct), *_LLD_FLAGS]


def size(program: Path, is_firmware: bool) -> int:
    """As `evaluate` measures it."""
    file = elf.Elf(program.read_bytes())
    return memory.flash_bytes(file, []) if is_firmware else file.stored_bytes


def gcc(workspace: Workspace, project: projects.Project, target: str | None) -> Path:
    """With -Os -flto and GNU ld, from the same sources, script and libraries."""
    ours = (*projects.TARGETS.get(target or '', '').split(), '-flto=full')
    flags = [word for word in project.flags.split() if word not in ours]
    linking = (project.link_flags or '').replace(',--icf=all', '').split()
    # The first word is the object of the program's `reset` or `main`.
    linking[0] = str(next((workspace.root / 'mains').glob(f'{project.name.split("-")[0]}.c*')))
    linking += ['-Wl,-u,_sbrk'] * (target in ('m4', 'm0'))  # LTO does not see that malloc needs it.
    made = workspace.root / f'{project.name}-gcc'
    command = [*executables.GCC.get(target or '', 'g++').split(), '-Os', '-flto', '-DNDEBUG', '-w']
    command += ['-ffunction-sections', *flags, *project.sources(), *linking, '-o', str(made)]
    subprocess.run(command, check=True, cwd=project.fetch(), stderr=subprocess.DEVNULL)
    return made


def six_options(workspace: Workspace, project: projects.Project, target: str | None) -> int:
    own, linking = ([f'{way}={each}' for each in _SIX_OPTIONS] for way in ('-mllvm', '-Wl,--mllvm'))
    project.build(folder := workspace.root / 'flags', toolchain.find(), own, linking)
    return size(folder / 'program', bool(target))


def flag_search(
    workspace: Workspace, project: projects.Project, target: str | None
) -> list[tuple[float, int]]:
    """One greedy pass, which keeps each flag that pays. Returns the CPU seconds and each size."""
    tools, folder, began = toolchain.find(), workspace.root / 'flags', cpu_seconds()
    is_firmware = bool(target)
    shutil.rmtree(folder, ignore_errors=True)
    link, own, linking = project.build(folder, tools), list[str](), list[str]()
    curve = [(cpu_seconds() - began, size(folder / 'program', is_firmware))]

    def pays(has_built: bool) -> bool:
        best, now = curve[-1][1], size(folder / 'program', is_firmware) if has_built else 1 << 62
        curve.append((cpu_seconds() - began, min(best, now)))
        return now < best

    for flag in _COMPILE_FLAGS:
        if flag != '-msave-restore' or 'riscv' in project.name:
            own += [flag] * pays(bool(project.build(folder, tools, [*own, flag])))
    project.build(folder, tools, own)
    for flag in _link_flags(target):
        done = subprocess.run([*link, *linking, f'-Wl,{flag}'], capture_output=True)
        linking += [f'-Wl,{flag}'] * pays(not done.returncode)
    return curve
