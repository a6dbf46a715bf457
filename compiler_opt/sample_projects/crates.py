"""Small Rust programs around real crates, which come from Debian's `librust-*-dev` packages."""

import dataclasses
from pathlib import Path

from compiler_opt.errors import InputError
from compiler_opt.system import storage

REGISTRY = Path('/usr/share/cargo/registry')
_SOURCES = f"""[source.crates-io]
replace-with = "debian"
[source.debian]
directory = "{REGISTRY}"
"""
_MAIN = """fn main() {{
    let text = std::io::read_to_string(std::io::stdin()).unwrap();
    {}
}}
"""


@dataclasses.dataclass(frozen=True)
class Crate:
    """A crate at Debian 12's version, and the code that applies it to `text`."""

    name: str
    version: str
    features: str
    code: str

    def write(self, folder: Path) -> None:
        """Makes a Cargo project whose binary is `app`."""
        if not (REGISTRY / f'{self.name}-{self.version}').is_dir():
            package = f'librust-{self.name.replace("_", "-")}-dev'
            raise InputError(f'{self.name} {self.version} is missing; apt install {package}')
        wanted = (
            f'version = "={self.version}", default-features = false, features = [{self.features}]'
        )
        head = '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n'
        storage.write(
            folder / 'Cargo.toml', f'{head}[dependencies]\n{self.name} = {{ {wanted} }}\n'
        )
        storage.write(folder / '.cargo/config.toml', _SOURCES)
        storage.write(folder / 'src/main.rs', _MAIN.format(self.code))


ALL = (
    Crate(
        'pulldown-cmark',
        '0.9.2',
        '',
        'pulldown_cmark::html::write_html(std::io::stdout(), pulldown_cmark::Parser::new(&text))'
        '.unwrap();',
    ),
    Crate(
        'serde_json',
        '1.0.87',
        '"std"',
        'println!("{:#}", serde_json::from_str::<serde_json::Value>(&text).unwrap());',
    ),
    Crate(
        'regex',
        '1.7.1',
        '"std"',
        'println!("{:?}", regex::Regex::new(&text).map(|each| each.find(&text).is_some()));',
    ),
)
