"""Write one self-contained HTML page on a run. Given several, it compares them."""

from collections.abc import Sequence
from pathlib import Path

from compiler_opt.commands import arguments
from compiler_opt.errors import InputError
from compiler_opt.system import storage, terminal


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser('report', __doc__, 'run other-run --output report.html')
    parser.add_argument('runs', nargs='+', metavar='RUN', help='the --root_dir of a run')
    parser.add_argument('--output', metavar='FILE', help='default: report.html in the first run')
    flags = parser.parse_args(argv)

    from compiler_opt.reporting import page
    from compiler_opt.run_dir import checkpoints, run_files

    roots = list(dict.fromkeys(Path(run).expanduser() for run in flags.runs))
    names = [root.resolve().name for root in roots]
    subjects = []
    for root, name in zip(roots, names, strict=True):
        summary, _ = run_files.read(root)
        if (state := checkpoints.load_latest(root)) is None:
            raise InputError(f'{root} has no checkpoint yet; wait for its first iteration')
        subjects.append(
            page.Subject(str(root) if names.count(name) > 1 else name, root, summary, state)
        )
    output = Path(flags.output).expanduser() if flags.output else roots[0] / 'report.html'
    if output.is_dir():
        output /= 'report.html'
    storage.write(output, page.render(subjects).encode(errors='replace'))
    terminal.say(f'Wrote {output}')
    return 0
