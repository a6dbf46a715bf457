"""Small hand-made maps of programs."""

from compiler_opt.llvm.sites import Site
from compiler_opt.moves.program_moves import Call, Kind, PassFlip, pass_move
from compiler_opt.policy.pins import Pin


def skips(function, phase='link', size=500, **weights):
    sites = {Site.parse(f'{function} - {phase} skip {name} 1'): w for name, w in weights.items()}
    kinds = {s: Kind(s.verb, 1, s.run, s.phase) for s in sites}
    return {(s, 1): PassFlip(s, kinds[s], Pin(1, size), w) for s, w in sites.items()}


def call(caller, callee='g', action=0, phase='link', number=1):
    return {
        Site.parse(f'{caller} - {phase} inline {callee} {number}'): Call(callee, action, 100, 0.1)
    }


def names(move):
    return tuple(map(str, move.pins))


def moves(program):
    """The first pass of each function, and every call."""
    regions = program.pass_regions().items()
    passes = [pass_move(f, [*program.passes[f].values()][:1], *region) for f, region in regions]
    return [*passes, *program.call_moves()]
