"""Keeps the user's edits of `saved_policy/pins.txt` when a run writes that file again.

The run keeps a copy of the pins that it last wrote. Whatever differs from that copy is an edit.
"""

from pathlib import Path

from compiler_opt.policy import files, folders, pins
from compiler_opt.policy.network import Policy
from compiler_opt.system import storage

_LAST_WRITTEN = '.written_pins'


def pending(root: Path, best: Policy) -> pins.Edits | None:
    """The file's edits, unless they are those that the best policy already has."""
    path, copy = root / folders.BEST / pins.FILE, root / _LAST_WRITTEN
    if not (best.problem.names_sites and path.is_file()):
        return None
    # A kill may have come between writing the file and its copy, so neither text counts as an edit.
    ours = [pins.text(best.pins, best.edits)]
    ours += [storage.read_text(copy, pins.MAX_BYTES)] if copy.is_file() else []
    if (text := storage.read_text(path, pins.MAX_BYTES)) in ours:
        return None
    edits = pins.Edits.between(ours, text)
    return None if edits == best.edits else edits


def save_best(root: Path, best: Policy) -> None:
    edits = pending(root, best)
    files.save(best if edits is None else best.edited(edits), root / folders.BEST)
    if best.problem.names_sites:
        storage.write(root / _LAST_WRITTEN, pins.text(best.pins, best.edits))
