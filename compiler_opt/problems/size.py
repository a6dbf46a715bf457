"""The plugin's problem: what to inline, and which passes to skip, for the smallest program."""

import collections
from collections.abc import Iterable, Mapping, Sequence

from compiler_opt.llvm import sizes
from compiler_opt.llvm.channel import Header
from compiler_opt.problems import call_graph
from compiler_opt.problems.base import Array, Input, Probe, Trace
from compiler_opt.problems.inlining import Inlining

# A function of this many bytes has each of its skips tried as often as one of its calls.
_BYTES_FOR_EQUAL_WEIGHT = 500
_SKIP = ' skip '
FOR_PINS = ('callee_first_size', 'callee_first_calls')  # No network has an input for them.
_OF_IMPORTS = ('pass_import', 'names_own_symbol', 'is_wrapper')  # A rule decides imports.
_GROWS_STACK = 'frame_pointer_omission'  # So no network has an input for it.
# Probes start at a callee's first kept call, so few samples would teach what a held one means.
_REMOVABLE = Input({'callee_goes_away': 1, 'callee_is_held': -1}, 0, 1)
# Most runs of most passes change no function's size. These are the bytes that changing a policy's
# answer gained, as a share of the most that any did, on x86-64 or Cortex-M4, in libyaml, hiredis
# and Lua. A number is the pass's run, where they differ.
_PROMISES = {
    **dict.fromkeys(('codegenprepare', 'gvn'), 1.0),
    **dict.fromkeys(('early_cse 2', 'machine_cse', 'early_machinelicm'), 0.6),
    **dict.fromkeys('post_ra_scheduler machine_sink block_placement jump_threading'.split(), 0.4),
    **dict.fromkeys(('early_cse', 'late_simplifycfg', 'dse', 'slp_vectorizer'), 0.25),
    **dict.fromkeys(('simplifycfg 1', 'simplifycfg 2', 'simplifycfg 6'), 0.2),
    **dict.fromkeys(('licm', 'instcombine 1', 'branch_folder', 'sroa', 'indvars'), 0.12),
    **dict.fromkeys('arm_prera_ldst type_promotion x86_fixup_leas post_ra_sink'.split(), 0.06),
    **dict.fromkeys('correlated_propagation late_instcombine if_converter'.split(), 0.06),
    **dict.fromkeys(('minsize', 'jump_tables'), 0.25),
    'import': 0.0,  # Its bytes land in other modules, where no experiment can read them.
}
_LEAST_PROMISE = 0.02


def promise(run: str, may_grow_stack: bool = False) -> float:
    """How much a pass and a number are worth trying. It orders experiments; at 0, none is made."""
    if (name := run.partition(' ')[0]) == _GROWS_STACK:
        return float(may_grow_stack)
    return _PROMISES.get(run, _PROMISES.get(name, _LEAST_PROMISE))


class Size(Inlining):
    """Action 1 inlines the call, or skips the pass for the function.

    A skip's bytes land where a call's do: in the function, and in whatever that was inlined into.
    So the call graph serves both, with each skip as a callee that no other site has.
    """

    name = 'size'
    decision = 'size_decision'
    uses_plugin = True
    default_feature = 'llvm_choice'
    blurred = (('caller_first_size', 0.3),)
    full_lto_options = ()

    def options(self, channel: str, with_default: bool) -> list[str]:
        return []

    def rule(self, features: Mapping[str, Array]) -> int:
        return int(features['llvm_choice'][0])

    def costs(self, object_file: bytes, remarks: bytes) -> sizes.Costs:
        return sizes.without_outlined(object_file, sizes.object_costs(object_file))

    def inputs(self, header: Header) -> list[Input]:
        # LLVM's choice is among them, so that a policy can keep it where it knows no better.
        calls = [Input({'callee_direct_calls': 1}, count, count + 1) for count in (1, 2, 3)]
        calls.append(Input({'callee_direct_calls': 1, 'calls_from_caller': -1}, 0, 1))
        left_out = (*_REMOVABLE.terms, *FOR_PINS, f'pass_{_GROWS_STACK}', *_OF_IMPORTS)
        names = [name for name in header.names if name not in left_out]
        return [*(Input({name: 1}) for name in names), _REMOVABLE, *calls]

    def is_asked(self, decisions: Array, features: Sequence[str]) -> Array:
        """A pass that the network has no input for is run."""
        asked = super().is_asked(decisions, features)
        for name in set(decisions.dtype.names or ()).difference(features):
            if name.startswith('pass_'):
                asked &= decisions[name][:, 0] == 0
        return asked

    def sites(self, contexts: list[str], remarks: bytes) -> list[tuple[str, str]]:
        words = ((site, site.split(' ')) for site in contexts)
        return [(each[0], site if each[3] == 'skip' else each[4]) for site, each in words]

    def probes(self, trace: Trace) -> Iterable[Probe]:
        found = [(each, trace.sites[each.decisions[0]][1]) for each in call_graph.probes(trace)]
        counts = collections.Counter(subject for _, subject in found)
        runs = collections.Counter(each.split(' ', 4)[4] for each in counts if _SKIP in each)
        for probe, subject in found:
            if _SKIP in subject:
                size = sum(trace.costs.units.get(name, 0) for name in probe.region)
                share = min(1, (size + 1) / _BYTES_FOR_EQUAL_WEIGHT)
                run = subject.split(' ', 4)[4]
                # A kind that is rarely asked about, such as `jump_tables`, would get few samples.
                rarity = max(runs.values()) / runs[run]
                # With the square root, passes that rarely pay still give negative samples.
                if weight := share * (promise(run) * rarity) ** 0.5:
                    yield probe._replace(weight=weight)
            else:  # The calls to one callee teach much the same.
                yield probe._replace(weight=1 / counts[subject])
