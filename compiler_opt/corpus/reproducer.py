"""Turns the archive that lld writes under `LLD_REPRODUCE` into a corpus's `link.tar`.

lld has already moved every input below the archive's root. What that changed is put back here.
"""

import os
import re
from pathlib import Path

from compiler_opt.corpus import link_archive, link_capture
from compiler_opt.errors import InputError
from compiler_opt.llvm import driver, linker_command, linker_script

# lld spells these with a space, and our patterns know them with an equals sign.
_SPLIT = re.compile(r'^(--load-pass-plugin|--mllvm|-rpath|--rpath) ', re.MULTILINE)
_LOST_SLASH = re.compile(r'^(--?rpath=)(?![/$])')


def adopt(source: Path, path: Path) -> tuple[link_archive.Description, list[str]]:
    """Writes `path`, and returns its description and the linker's words."""
    try:
        inputs = dict(link_archive.files(source))
        response = os.fsdecode(inputs.pop(link_archive.RESPONSE))
        given = driver.split(_SPLIT.sub(r'\1=', response))
        program = given[given.index('-o') + 1] if '-o' in given[:-1] else 'a.out'
    except (InputError, KeyError, ValueError, OSError):
        fault = "is not a whole archive of lld's" if source.exists() else 'does not exist'
        raise InputError(
            f'{source} {fault}; link again with lld, with LLD_REPRODUCE set to its absolute path'
        ) from None
    words = [
        _LOST_SLASH.sub(r'\1/', word)
        for word in linker_command.without_outputs(given)
        if not link_capture.OUR_PLUGIN.fullmatch(word)
    ]
    for _, _, name in list(linker_command.scripts(words)):
        if name in inputs:
            inputs[name] = os.fsencode(linker_script.in_any_folder(os.fsdecode(inputs[name])))
            words.append(f'-L{os.path.dirname(name)}')  # For the files that it includes.
    link_capture.write_archive(path, ((f'/{n}', each) for n, each in inputs.items()), {}, words)
    return link_archive.Description(os.path.basename(program), None, {}), words
