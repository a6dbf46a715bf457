"""The commands of docs/rust.md, as they stand there."""

import os
import re
import tarfile

import pytest

from compiler_opt.llvm import elf, image, symbols, toolchain
from tests import boards, driving
from tests.test_guides import follow

UNTUNED, TUNED = re.findall(
    r'```sh\n(.*?)```', (driving.REPOSITORY / 'docs' / 'rust.md').read_text(), re.DOTALL
)
MANIFEST = '[package]\nname = "{}"\nversion = "{}"\nedition = "2021"\n'
FILES = {
    'Cargo.toml': MANIFEST.format('app', '1.0.0') + '[dependencies]\ntally = { path = "tally" }\n',
    'build.rs': 'fn main() { println!("cargo:rustc-env=GREETING=hello"); }',
    'src/main.rs': """
struct Guard;
impl Drop for Guard { fn drop(&mut self) { println!("dropped"); } }
fn main() {
    let counts = tally::count(std::env::args().skip(1).chain([env!("GREETING").to_string()]));
    println!("{counts:?} {}", tally::mean(&counts));
    let caught = std::panic::catch_unwind(|| { let _guard = Guard; counts["absent"] });
    println!("caught: {}", caught.is_err());
}""",
    'tally/Cargo.toml': MANIFEST.format('tally', '0.1.0'),
    'tally/src/lib.rs': """
use std::collections::BTreeMap;
pub fn count(words: impl Iterator<Item = String>) -> BTreeMap<String, u32> {
    let mut counts = BTreeMap::new();
    for word in words { *counts.entry(word.to_lowercase()).or_insert(0) += 1; }
    counts
}
pub fn mean(counts: &BTreeMap<String, u32>) -> f64 {
    counts.values().sum::<u32>() as f64 / counts.len() as f64
}""",
}


def test_a_symbol_is_named_by_its_path():
    legacy = '_ZN60_$LT$alloc..string..String$u20$as$u20$core..fmt..Display$GT$3fmt17h%016xE.llvm.7'
    path = '<alloc::string::String as core::fmt::Display>::fmt'
    assert symbols.demangle([legacy % 1]) == {legacy % 1: path}
    assert image.base_name(legacy % 1) == image.base_name(legacy % 2) == path.replace(' ', '_')
    assert symbols.matches('_RNvNtCsjrHSEGnQ3l9_3std5alloc4hook', 'std::alloc::*')
    assert image.base_name('_ZN3foo3barEv.1') == '_ZN3foo3barEv'


@pytest.fixture
def cargo(tmp_path, monkeypatch):
    """Writes a project's files, with none of the machine's settings for Cargo."""
    theirs = re.search(r'LLVM version: (\d+)', driving.execute('rustc', '-vV').out)
    if int(theirs[1]) > toolchain.find().major:
        pytest.skip("this lld cannot read rustc's bitcode")
    for name in [each for each in os.environ if re.match('RUSTFLAGS|RUSTC_|CARGO_(?!HOME)', each)]:
        monkeypatch.delenv(name)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


# It needs no core library, so no target has to be installed.
BARE = """#![feature(no_core, lang_items)] #![allow(internal_features)] #![no_core] #![no_main]
#[lang = "pointee_sized"] pub trait A {} #[lang = "meta_sized"] pub trait B: A {}
#[lang = "sized"] pub trait C: B {} #[lang = "copy"] pub trait D {}
#[no_mangle] pub extern "C" fn reset() -> ! { loop {} }"""
OWN_SETTINGS = {
    'thumbv7em-none-eabihf': 'rustflags = ["-Lruntime", "-Clink-arg=-Tlink.x"]',
    'aarch64-unknown-linux-gnu': 'linker = "./cross"\nrustflags = ["-Clink-arg=-Wl,-e,reset"]',
}


@driving.needs('cargo', 'rustc')
@pytest.mark.parametrize('target', OWN_SETTINGS)
def test_a_project_keeps_its_flags_and_its_linker(tmp_path, cargo, clang, monkeypatch, target):
    monkeypatch.setenv('RUSTC_BOOTSTRAP', '1')
    cargo(
        {
            'Cargo.toml': MANIFEST.format('app', '1.0.0') + '[profile.release]\npanic = "abort"',
            '.cargo/config.toml': f'build.target = "{target}"\n[target.{target}]\n'
            + OWN_SETTINGS[target],
            'src/main.rs': BARE,
            'memory.x': boards.MEMORY,
            'runtime/link.x': 'INCLUDE memory.x\nENTRY(reset)\n' + boards.layout(),
            'cross': f'#!/bin/sh\nexec {clang} --target=aarch64-linux-gnu -nostdlib "$@"',
        }
    )
    (tmp_path / 'cross').chmod(0o755)
    monkeypatch.setenv('LLD_REPRODUCE', str(tmp_path / 'link.tar'))
    follow(UNTUNED, tmp_path)
    with tarfile.open(tmp_path / 'link.tar') as archive:
        assert b'load-pass-plugin' in archive.extractfile('link/response.txt').read()
    program = elf.Elf((tmp_path / 'target' / target / 'release/app').read_bytes())
    assert [program.entry] == [each.value for each in program.symbols() if each.name == 'reset']


@driving.needs('cargo', 'rustc')
def test_the_build_says_why_no_policy_applies(tmp_path, cargo):
    kinds = '[lib]\ncrate-type = ["cdylib", "rlib"]'
    cargo({'Cargo.toml': MANIFEST.format('app', '1.0.0') + kinds, 'src/lib.rs': ''})
    assert (
        'warning: no policy applies to app, since Cargo runs no LTO'
        in follow(UNTUNED, tmp_path).err
    )


@driving.needs('cargo', 'rustc')
@pytest.mark.parametrize('way', ['untuned', 'tuned'])
def test_a_cargo_project_gets_smaller_than_by_any_profile(tmp_path, cargo, way):
    cargo(FILES)
    app = tmp_path / 'target/release/app'

    def result():
        answer = driving.execute(app, 'b', 'A', 'a', env={'RUST_BACKTRACE': '1'}).succeeded()
        assert 'core::option::expect_failed' in answer.err
        return elf.Elf(app.read_bytes()).stored_bytes, answer.out

    profiles = []
    for level in 'zs':
        settings = {'OPT_LEVEL': level, 'LTO': 'fat', 'CODEGEN_UNITS': '1'}
        settings = {f'CARGO_PROFILE_RELEASE_{key}': value for key, value in settings.items()}
        driving.execute('cargo', 'build', '--release', cwd=tmp_path, env=settings).succeeded()
        profiles.append(result())
    best, printed = min(profiles)
    assert 'dropped\ncaught: true' in printed
    follow(UNTUNED, tmp_path)
    untuned = result()
    assert untuned[0] < 0.95 * best and untuned[1] == printed
    if way == 'untuned':
        return
    short = ('Trainer.num_iterations=1', *driving.SHORT_TUNE, 'Tuning.trials=2')
    bindings = ' '.join(f'--gin_bindings={each}' for each in short)
    follow(TUNED.replace('compiler-opt tune', f'compiler-opt tune {bindings}'), tmp_path)
    tuned = result()
    assert tuned[0] < 0.95 * best and tuned[1] == printed
    # The run starts a little above the untuned size, since it first repairs the stack's growth.
    first, last = driving.rows(tmp_path / 'run')
    assert tuned[0] == last['program_bytes'] < first['program_bytes']
    assert last['baseline_bytes'] == pytest.approx(best, abs=256) and last['built_by'] == 'Cargo'

    pins = (tmp_path / 'policy/pins.txt').read_text()
    assert 'core::' in pins and not re.search('_ZN|_RN', pins)
    # Another version of a crate changes the hash in the symbols of its users too.
    (tmp_path / 'tally/Cargo.toml').write_text(MANIFEST.format('tally', '0.2.0'))
    names = {each.name for each in elf.Elf(app.read_bytes()).symbols()}
    follow(UNTUNED.splitlines()[-1], tmp_path)
    assert names != {each.name for each in elf.Elf(app.read_bytes()).symbols()}
    assert result()[0] == pytest.approx(tuned[0], abs=64)
