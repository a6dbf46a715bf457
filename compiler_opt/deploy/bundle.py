"""A folder with which a build applies a policy and needs clang alone. It is a policy too."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compiler_opt import __version__
from compiler_opt.corpus import own_kit
from compiler_opt.deploy import bundle_texts
from compiler_opt.errors import InputError
from compiler_opt.execution.flags import PolicyFlags
from compiler_opt.llvm import plugin
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.policy import files, folders, packed, pins
from compiler_opt.policy.network import Policy
from compiler_opt.system import interrupts, process, storage

NOTE = 'bundle.json'
FORMAT_VERSION = 3  # Format 2 added the policy's own files, and 3 deleted some moves.
_HASHED = re.compile(r'policy-[0-9a-f]{16}\.(so|plugin|policy|advised)')
_RELOCATE, _GITIGNORE = 'relocate.sh', '.gitignore'
_MAX_NOTE_BYTES = 64 * storage.MEGABYTE


def _text_digest(policy: Policy) -> str:
    """A digest of the files that people may edit. It ignores comments, order and line ends."""
    lines = [pins.text(policy.pins, pins.Edits()), *map(str, policy.options)]
    return storage.digest_of(os.fsencode('\n'.join(lines)))


def _contents(policy: Policy, tools: Toolchain, origin: Mapping[str, object]) -> dict[str, bytes]:
    """The bundle's files, ordered so that each is written before the files that name it."""
    built = plugin.built(tools.clang)
    parts = {each: Path(f'{built}{each}').read_bytes() for each in (plugin.LOADER, plugin.PLUGIN)}
    parts[plugin.POLICY] = packed.pack(policy, packed.Record.ADVICE)
    chosen = policy.constraints.clang_sources if policy.is_fitted else None
    sources = os.fsencode(''.join(f'{name}\n' for name in sorted(chosen or ())))
    digest = storage.digest_of(b''.join(parts.values()) + sources)[:16]
    stem = f'policy-{digest}'

    def filled(text: str, folder: str) -> bytes:
        flags = PolicyFlags(plugin=f'{folder}/{stem}{plugin.LOADER}')
        (compile_,), (link,) = flags.for_compile(), flags.for_linker()
        text = text.replace('@COMPILE@', compile_).replace(
            '@SEED@', f'--mllvm=-rng-seed={int(digest, 16)}'
        )
        text = text.replace('@CLANG@', os.path.basename(tools.clang))
        return text.replace('@LINK@', link).replace('@MAJOR@', str(tools.major)).encode()

    note = {
        'format_version': FORMAT_VERSION,
        'made_by': f'compiler-opt {__version__}',
        'compiler': tools.version,
        'llvm_major': tools.major,
        'host': os.uname().machine,
        **origin,
        'pins': len(policy.pins),
        'protect': sorted(policy.constraints.globs),
        'text_digest': _text_digest(policy),
    }
    return {
        **{stem + suffix: content for suffix, content in parts.items()},
        **{name: os.fsencode(text) for name, text in files.texts(policy).items()},
        **({own_kit.SOURCES: sources} if sources else {}),
        folders.FILE: files.serialise(policy),
        'policy.cmake': filled(bundle_texts.CMAKE, '${compiler_opt_folder}'),
        bundle_texts.WRAPPER: filled(bundle_texts.RUSTC_WRAPPER, '$here'),
        _RELOCATE: filled(bundle_texts.RELOCATE, '$here'),
        NOTE: (json.dumps(note, indent=1) + '\n').encode(),
    }


def _gitignore(folder: Path) -> bytes:
    """The text of `.gitignore`, which keeps the user's own lines."""
    path = folder / _GITIGNORE
    lines = storage.read_text(path, storage.MEGABYTE).splitlines() if path.is_file() else []
    lines += [each for each in bundle_texts.GITIGNORE if each not in lines]
    return os.fsencode(''.join(f'{line}\n' for line in lines))


def _differs(path: Path, other: Path) -> bool:
    return not path.is_file() or path.read_bytes() != other.read_bytes()


def write(folder: Path, policy: Policy, tools: Toolchain, origin: Mapping[str, object]) -> None:
    """Replaces an earlier bundle, and leaves other files alone. Unchanged ones keep their time.

    One writer at a time first writes every file aside, so a full disk changes nothing.
    """
    if '\n' in (place := str(folder.resolve())):
        raise InputError('the path of a bundle cannot hold a line break; give another --output_dir')
    contents = _contents(policy, tools, origin)
    with storage.scratch_beside(folder / 'bundle') as aside:
        aside.mkdir()
        for name, content in (contents | {_GITIGNORE: _gitignore(folder)}).items():
            (aside / name).write_bytes(content)
        for name in (_RELOCATE, bundle_texts.WRAPPER):
            (aside / name).chmod(0o755)
        if (outcome := process.run(['sh', str(aside.resolve() / _RELOCATE), place], 60)).status:
            raise InputError(f'cannot write to {folder} ({outcome.problem()}); free some space')
        storage.sync(aside)
        *first, last = contents
        names = [_GITIGNORE, *first, *bundle_texts.LOCAL_FILES, last]
        changed = [name for name in names if _differs(folder / name, aside / name)]
        stale = [name for name in (*files.TEXT_FILES, own_kit.SOURCES) if name not in names]
        taken = [n for n in (*changed, *stale) if n != _GITIGNORE and (folder / n).exists()]
        if taken and note_of(folder) is None:
            raise InputError(f'{folder} has a {taken[0]} and is no bundle; give a new --output_dir')
        stale += [name for name in os.listdir(folder) if _HASHED.fullmatch(name)]
        with interrupts.deferred():
            for name in changed:
                (aside / name).replace(folder / name)
            for name in set(stale).difference(names):
                storage.remove(folder / name)


def note_of(folder: Path) -> dict[str, Any] | None:
    """What `bundle.json` says, if the folder is a bundle. It is empty if that file is damaged."""
    path = folder / NOTE
    content = storage.read_bytes(path, _MAX_NOTE_BYTES) if path.is_file() else b''
    if b'"made_by": "compiler-opt' not in content:
        return None
    try:
        return dict(storage.parse_json(content, path))
    # For example, the file holds git's conflict markers.
    except (InputError, TypeError, ValueError):
        return {}


def require_packed(folder: Path, policy: Policy) -> None:
    """A build reads the packed policy, so edits to a bundle's text count only once it is packed."""
    if (note := note_of(folder)) is None or note.get('format_version') in (1, 2):
        return
    if note.get('text_digest') != _text_digest(policy):
        where = shlex.quote(str(folder))
        raise InputError(
            f'the pins or options in {folder} were edited, and builds do not have the edits yet; '
            f'run `compiler-opt bundle --policy {where} --output_dir {where}`'
        )
