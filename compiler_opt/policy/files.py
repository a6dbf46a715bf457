"""A policy on disk: `policy.npz`, one file, so that it is replaced in one step."""

import contextlib
import io
import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from compiler_opt.errors import InputError
from compiler_opt.llvm.channel import Header
from compiler_opt.policy import first_bundles, option_file, pins, upgrades
from compiler_opt.policy.constraints import Constraints
from compiler_opt.policy.encoder import Encoder
from compiler_opt.policy.folders import (
    EXPORTED,
    FILE,
    PRETRAINED_SIZE,
    is_foreign,
    locate,
    network_file,
)
from compiler_opt.policy.network import ACTIVATIONS, Policy
from compiler_opt.problems import PROBLEMS
from compiler_opt.problems.base import Array, Input, Problem
from compiler_opt.system import process, storage

# Format 2 added the plugin's constraints, 3 the rules on inlining and `defers`, and 4 the sources
# that clang builds. Each policy is written in the oldest of 1, 3 and 4 that can hold it.
FORMAT_VERSION = 4
TEXT_FILES = (pins.FILE, option_file.FILE)
MAX_POLICY_BYTES = 64 * storage.MEGABYTE


def problem_of(folder: Path) -> Problem:
    if not is_foreign(folder):
        return load(folder).problem
    source = folder / 'output_spec.json'
    spec = storage.read_json(source, storage.MEGABYTE)
    for problem in PROBLEMS.values():
        with contextlib.suppress(LookupError, TypeError):
            if spec[0]['logging_name'] == problem.decision and not problem.tie_breaker:
                return problem
    raise InputError(
        f'{source} names no decision that we can run; give an inlining or eviction policy'
    )


def pack_arrays(arrays: Mapping[str, Array]) -> bytes:
    """An `.npz` file with no time stamps: equal arrays give equal bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, 'w') as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f'{name}.npy'), 'w', force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
    return buffer.getvalue()


def read_arrays(path: Path, limit: int) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(io.BytesIO(storage.read_bytes(path, limit))) as archive:
            if sum(member.file_size for member in archive.infolist()) > limit:
                raise ValueError(f'it unpacks to over {limit // storage.MEGABYTE} MB')
            return {
                name.removesuffix('.npy'): np.lib.format.read_array(
                    io.BytesIO(archive.read(name)), allow_pickle=False
                )
                for name in archive.namelist()
            }
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError, RuntimeError) as why:
        raise InputError(f'{path} is damaged or half copied ({why}); copy it again') from None


def serialise(policy: Policy) -> bytes:
    encoder = policy.encoder
    description: dict[str, Any] = {
        'format_version': 1,
        'problem': policy.problem.name,
        'header': policy.header.to_json(),
        'inputs': [each._asdict() for each in encoder.inputs],
        'activation': policy.activation,
    }
    if policy.problem.names_sites:
        constraints = policy.constraints.to_json()
        version = 4 if 'clang_sources' in constraints else 3
        description |= {'format_version': version, 'constraints': constraints}
        description['limits_imports'] = policy.limits_imports
    if (problem := policy.problem).name != problem.parent:
        description['own_problem'] = {
            'parent': problem.parent,
            'modules': list(problem.missing_modules or [type(problem).__module__]),
            'needs_modules': problem.needs_modules or problem.decides_by_own_code,
        }
    description |= {'is_fitted': True} if policy.is_fitted else {}
    if policy.defers:
        description |= {'format_version': max(3, description['format_version']), 'defers': True}
    arrays = {f'weight_{index}': weight for index, weight in enumerate(policy.weights)}
    arrays |= {'mean': encoder.mean, 'scale': encoder.scale}
    if encoder.quantiles is not None:
        arrays['quantiles'] = encoder.quantiles
    text = np.frombuffer(json.dumps(description).encode(), np.uint8)
    return pack_arrays({'description': text, **arrays})


def texts(policy: Policy) -> dict[str, str]:
    """The readable files that it needs beside `policy.npz`, by name."""
    found = {option_file.FILE: option_file.text(policy.options)} if policy.options else {}
    if policy.pins or policy.edits.lines:
        found[pins.FILE] = pins.text(policy.pins, policy.edits)
    return found


def save(policy: Policy, folder: Path) -> None:
    """Saves it, after removing the exports of any other policy that was there."""
    content = serialise(policy)
    readable = texts(policy)
    for name in TEXT_FILES:
        if text := readable.get(name):
            storage.write(folder / name, text)
        else:
            storage.remove(folder / name)
    if not (folder / FILE).is_file() or (folder / FILE).read_bytes() != content:
        remove_exports(folder)
        storage.write(folder / FILE, content)


def reloaded(policy: Policy) -> Policy:
    """The policy as a later command would read it."""
    with process.scratch() as folder:
        save(policy, Path(folder))
        return load(Path(folder))


def are_same(one: Policy, other: Policy) -> bool:
    return (serialise(one), texts(one)) == (serialise(other), texts(other))


def remove_exports(folder: Path) -> None:
    for name in EXPORTED:
        storage.remove(folder / name)


def _problem(description: Mapping[str, Any], path: Path) -> Problem:
    """It imports nothing. The parent stands in for a user's problem that is not registered."""
    name, own = description['problem'], description.get('own_problem', {})
    if name in PROBLEMS:
        return PROBLEMS[name]
    modules = list(map(str, own.get('modules', ['MODULE'])))
    if own.get('parent') not in PROBLEMS:
        raise InputError(f'{path} is for the problem {name!r}; give --import={modules[0]}')
    return PROBLEMS[own['parent']].standing_in(name, modules, bool(own['needs_modules']))


def load(folder: Path) -> Policy:
    if (path := network_file(folder)).name != FILE:
        return upgrades.upgraded(first_bundles.load(path, load(locate(PRETRAINED_SIZE))), 0)
    arrays = read_arrays(path, MAX_POLICY_BYTES)
    try:
        description = storage.parse_json(arrays.pop('description').tobytes(), path)
        storage.check_version(description['format_version'], FORMAT_VERSION, path)
        inputs = tuple(Input(**each) for each in description['inputs'])
        layers = sum(key.startswith('weight_') for key in arrays)
        problem = _problem(description, path)
        policy = Policy(
            problem,
            Header.from_json(description['header']),
            Encoder(inputs, arrays['mean'], arrays['scale'], arrays.get('quantiles')),
            tuple(arrays[f'weight_{index}'] for index in range(layers)),
            description['activation'],
            *(pins.read(folder) if problem.names_sites else ({}, pins.Edits())),
            Constraints.from_json(description.get('constraints', {})),
            bool(description.get('limits_imports')),
            option_file.read(folder) if problem.names_sites else (),
            bool(description.get('is_fitted')),
            bool(description.get('defers')),
        )
        policy = upgrades.upgraded(policy, description['format_version'])
        _check(policy, arrays)
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(f'{path} is not a whole policy ({error!r}); copy it again') from None
    return policy


def _check(policy: Policy, arrays: Mapping[str, Array]) -> None:
    encoder = policy.encoder
    if policy.activation not in ACTIVATIONS:
        raise ValueError(f'unknown activation {policy.activation}')
    numbers = [*arrays.values(), *encoder.bounds, encoder.matrix(encoder.features)]
    if not all(math.isfinite(array.sum()) for array in numbers) or not encoder.scale.all():
        raise ValueError('a weight is not finite')
    inputs = encoder.encode_table(np.zeros((1, len(encoder.features))))
    policy.logits(inputs, np.ones((1, policy.problem.actions_per_row), bool))
