"""Turns the archive that lld writes under `LLD_REPRODUCE` into a corpus's `link.tar`.

lld has moved every input below the archive's root, and has rewritten the command to match. Some of
those paths end up in the program, so their original spelling is recovered here.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.corpus import link_archive, link_capture
from compiler_opt.errors import InputError
from compiler_opt.llvm import elf, linker_command, linker_script

# lld spells these with a space, and our patterns know them with an equals sign.
_JOINED = ('--load-pass-plugin', '--mllvm', '-rpath', '--rpath')
_RPATH = re.compile(r'(--?rpath=)(.*)', re.DOTALL)


def _words(response: str, names: Sequence[str]) -> Iterator[str]:
    """lld writes one option on each line. It quotes a value with a space, and escapes nothing."""
    for start in {name[: name.rindex('\n') + 2] for name in names if '\n' in name}:
        response = response.replace(start, start.replace('\n', '\0'))
    for line in filter(None, response.split('\n')):
        quoted = re.fullmatch(r'(-[^\s"]*)?( ?)"(.* .*)"', line)
        option, space, value = quoted.groups('') if quoted else line.partition(' ')
        parts = [f'{option}={value}'] if space and option in _JOINED else [option + value]
        parts = [option, value] if space and option not in _JOINED else parts
        yield from (each.replace('\0', '\n') for each in parts)


def _built_file(source: Path, program: str, inputs: Mapping[str, bytes]) -> elf.Elf | None:
    """The program, if it still lies beside the archive or beside one of its inputs."""
    folders = dict.fromkeys([source.parent, *(Path('/', name).parent for name in inputs)])
    paths = (path for each in folders if (path := each / program).is_file())
    contents = (each.read_bytes() for each in paths)
    return next((elf.Elf(each) for each in contents if each.startswith(elf.MAGIC)), None)


def _restore_run_paths(words: list[str], built: elf.Elf | None) -> None:
    """lld makes a folder that exists absolute, and drops its first slash."""
    given = {at: found for at, word in enumerate(words) if (found := _RPATH.fullmatch(word))}
    known = ':'.join(built.dynamic_strings(elf.DT_RUNPATH, elf.DT_RPATH) if built else ()).split(
        ':'
    )
    for at, found in given.items():
        spellings = (
            each for each in known if f'/{found[2]}'.endswith(os.path.normpath(f'/{each}'))
        )
        fallback = f'/{found[2]}' if os.path.isdir(f'/{found[2]}') else found[2]
        by_place = known[list(given).index(at)] if len(known) == len(given) else ''
        words[at] = found[1] + (by_place or next(filter(None, spellings), fallback))


def _restore_embedded(words: list[str], inputs: dict[str, bytes]) -> None:
    """`-b binary` names symbols after the path as it was typed. The other inputs still show it."""
    for at in [at for at in linker_command.binary_inputs(words) if words[at] in inputs]:
        whole, last = (
            re.sub(rb'\W', b'_', os.fsencode(each))
            for each in (f'/{words[at]}', os.path.basename(words[at]))
        )
        pattern = rb'_binary_((?:(?!_binary_)\w)*?%s)_(?:start|end|size)' % last
        used = {name for content in inputs.values() for name in re.findall(pattern, content)}
        if fitting := [name for name in used if whole.endswith(name.lstrip(b'_'))]:
            name = max(fitting, key=len).decode()
            inputs[name], words[at] = inputs[words[at]], name


def _restore_libraries(
    words: list[str], inputs: dict[str, bytes], built: elf.Elf | None
) -> Iterator[str]:
    """A program names a library with no soname by its path. Yields those for `needed_by_path`."""
    needed = built.dynamic_strings(elf.DT_NEEDED) if built else []
    for at, word in enumerate(words):
        if link_capture.lacks_soname(word, inputs.get(word, b'')):
            same = (each for each in needed if os.path.basename(each) == os.path.basename(word))
            path = next((each for each in same if '..' not in each.split('/')), f'/{word}')
            words[at] = f'_{path[1:]}' if path.startswith('/') else path
            inputs[words[at]] = inputs[word]
            yield from [path] * path.startswith('/')


def _restore_scripts(words: list[str], inputs: dict[str, bytes]) -> None:
    """Finds each script by name.

    The archive holds only files that lld read, so a match in any folder is the right file.
    """

    def path_of(name: str) -> str | None:
        ending = re.sub(r'^(\.*/)*', '/', os.path.normpath(name))
        matches = [name] if name in inputs else [p for p in inputs if f'/{p}'.endswith(ending)]
        return matches[0] if matches else None

    def text_of(name: str) -> str | None:
        return os.fsdecode(inputs[path]) if (path := path_of(name)) else None

    for at, prefix, name in list(linker_command.scripts(words)):
        if (path := path_of(name)) and (text := linker_script.flattened(name, text_of)):
            inputs[path], words[at] = os.fsencode(linker_script.in_any_folder(text)), prefix + path
            named = (p for each in linker_script.file_patterns(text) if (p := path_of(each)))
            words += sorted({f'-L{os.path.dirname(each)}' for each in named})


def adopt(source: Path, path: Path) -> tuple[link_archive.Description, list[str]]:
    """Writes `path`, and returns its description and the linker's words."""
    try:
        inputs = dict(link_archive.files(source))
        given = list(_words(os.fsdecode(inputs.pop(link_archive.RESPONSE)), list(inputs)))
    except (InputError, KeyError, OSError):
        fault = "is not a whole archive of lld's" if source.exists() else 'does not exist'
        raise InputError(
            f'{source} {fault}; link again with lld, with LLD_REPRODUCE set to its absolute path'
        ) from None
    program = os.path.basename(given[given.index('-o') + 1] if '-o' in given[:-1] else 'a.out')
    words = linker_command.without_outputs(given)
    words = [word for word in words if not link_capture.OUR_PLUGIN.fullmatch(word)]
    built = _built_file(source, program, inputs)
    _restore_run_paths(words, built)
    _restore_embedded(words, inputs)
    needed = tuple(_restore_libraries(words, inputs, built))
    _restore_scripts(words, inputs)
    link_capture.write_archive(path, {f'/{name}': each for name, each in inputs.items()}, words)
    return link_archive.Description(program, None, {}, needed_by_path=needed), words
