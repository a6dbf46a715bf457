"""Runs benchmarks and writes each one's figures to benchmarks/results/NAME.json.

Corpora and runs are kept in the work directory, so a benchmark that was cut short goes on from
where it was. Give a new directory to measure afresh. Run nothing else beside those that take times.
"""

import argparse
import importlib
import json
from pathlib import Path

from benchmarks.workspace import RESULTS, Workspace
from compiler_opt.system import storage

NAMES = (
    'pretrained',
    'option_scan',
    'size',
    'configs',
    'echo',
    'bundles',
    'headline',
    'gcc_firmware',
    'rust',
    'large',
    'pins',
    'tuned_programs',
    'csmith',
    'forced_moves',
    'overhead',
    'plot',
    'speed',
    'allocation_speed',
    'cluster',
    'scale',
)


def main() -> None:
    parser = argparse.ArgumentParser('python -m benchmarks', description=__doc__)
    parser.add_argument(
        'names',
        nargs='*',
        metavar='NAME',
        help=f'of {", ".join(NAMES)} (default: all); or orders or ship, which change the package',
    )
    parser.add_argument('--work_dir', type=Path, default=storage.cache() / 'benchmarks')
    flags = parser.parse_args()
    if unknown := set(flags.names) - {*NAMES, 'orders', 'ship'}:
        parser.error(f'there is no benchmark {", ".join(sorted(unknown))}')
    workspace = Workspace(flags.work_dir.resolve())
    for name in flags.names or NAMES:
        if figures := importlib.import_module(f'benchmarks.{name}').run(workspace):
            rounded = json.loads(json.dumps(figures), parse_float=lambda n: round(float(n), 3))
            storage.write(RESULTS / f'{name}.json', json.dumps(rounded, indent=1) + '\n')
            print(name, json.dumps(rounded), flush=True)


if __name__ == '__main__':
    main()
