"""With PLUGIN_SANITIZERS set, the plugin's tests run under ASan and UBSan."""

import os
from pathlib import Path

import pytest

from compiler_opt.corpus import corpus as corpora
from compiler_opt.execution.compiler import Compiler
from compiler_opt.llvm import plugin, toolchain
from compiler_opt.problems import PROBLEMS
from tests import driving, programs


@pytest.fixture(autouse=True)
def _sanitizers(clang, once, monkeypatch):
    if not os.environ.get('PLUGIN_SANITIZERS'):
        return

    def make(folder):
        folder.mkdir()
        # LLVM's own code is not instrumented, and would trip over its allocator's poison.
        flags = ['-O0', '-fsanitize=address,undefined', '-fno-sanitize=vptr,function']
        flags += ['-fno-sanitize-recover=all', '-shared-libsan', f'-Wl,-rpath,{runtime.parent}']
        plugin.build(toolchain.find(clang), folder / 'plugin', flags)

    name = f'libclang_rt.asan-{os.uname().machine}.so'
    runtime = Path(driving.execute(clang, f'-print-file-name={name}').out.strip())
    stem = once('sanitized', make) / 'plugin'
    monkeypatch.setattr(plugin, 'built', lambda clang: stem)
    monkeypatch.setenv('LD_PRELOAD', str(runtime))
    options = 'detect_leaks=0 allow_user_poisoning=0 alloc_dealloc_mismatch=0 use_sigaltstack=0'
    monkeypatch.setenv('ASAN_OPTIONS', options)


@pytest.fixture
def compiler(clang, small_corpus):
    return Compiler(clang, PROBLEMS['size'], corpora.load(small_corpus).modules[0], 300)


@pytest.fixture
def build(clang, tmp_path):
    """Runs clang on a small program, with a plugin that has these bytes for its policy."""
    programs.write_project(tmp_path, 2)
    programs.write_main(tmp_path)

    def run(policy, *flags, compiler=clang):
        own = []
        if policy is not None:
            for old in tmp_path.glob('p.*'):
                old.unlink()
            loaded = plugin.place(clang, tmp_path / 'p', policy)
            own = [
                f'-fpass-plugin={loaded}',
                *[f'-Wl,--load-pass-plugin={loaded}'] * ('-c' not in flags),
            ]
        return driving.execute(compiler, '-Oz', '-fwrapv', *own, *flags, '-o', 'out', cwd=tmp_path)

    return run
