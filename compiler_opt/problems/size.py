"""The plugin's problem: what to inline, and which passes to skip, for the smallest program."""

import collections
from collections.abc import Iterable, Mapping, Sequence

from compiler_opt.llvm.channel import Header
from compiler_opt.llvm.sites import Site
from compiler_opt.problems import call_graph
from compiler_opt.problems.base import Array, Input, Probe, Problem, Trace
from compiler_opt.problems.objectives import LinkedSize

# In a function of this many bytes, each skip is probed as often as one call. Chosen by hand.
_BYTES_FOR_EQUAL_WEIGHT = 500
_SKIP_WEIGHT = 0.4  # For all skips alike, since most change nothing. Chosen by hand.

# Features that no network has an input for.
FOR_PINS = ('callee_first_size', 'callee_first_calls')
_OF_IMPORTS = ('pass_import', 'names_own_symbol', 'is_wrapper')  # A rule decides imports.
_SAVE_ROUTINES = 'save_restore'  # Only a link shows its gain, since the linker shortens its calls.
_GROWS_STACK = 'frame_pointer_omission'

# Whether inlining can remove the callee. The two features share an input, since probes start at a
# callee's first kept call, and so too few samples would teach what `callee_is_held` means.
_REMOVABLE = Input({'callee_goes_away': 1, 'callee_is_held': -1}, 0, 1)


def is_probed(site: Site, may_grow_stack: bool = False) -> bool:
    """Whether a pass is worth probing. An import is not, since no probe can read its bytes."""
    return (
        may_grow_stack
        if site.subject == _GROWS_STACK
        else site.subject not in ('import', _SAVE_ROUTINES)
    )


class Size(Problem, call_graph.CallGraphAttribution):
    """Action 1 inlines the call, or skips the pass for the function.

    A skip's bytes land where a call's do: in the function, and in whatever that was inlined into.
    So the call graph serves both, with each skip as a callee that no other site has.
    """

    name = 'size'
    decision = 'size_decision'
    shipped_policy = 'pretrained-size'
    default_objective = LinkedSize()
    actions_per_row = 2
    names_sites = True
    default_feature = 'llvm_choice'
    reads_default = True
    has_one_hot_inputs = True
    noisy = (('caller_first_size', 0.3),)

    def rule(self, features: Mapping[str, Array]) -> int:
        return int(features['llvm_choice'][0])

    def inputs(self, header: Header) -> list[Input]:
        # LLVM's choice is an input, so that a policy can follow LLVM by default.
        calls = [Input({'callee_direct_calls': 1}, count, count + 1) for count in (1, 2, 3)]
        calls.append(Input({'callee_direct_calls': 1, 'calls_from_caller': -1}, 0, 1))
        left_out = (*_REMOVABLE.terms, *FOR_PINS, f'pass_{_GROWS_STACK}', *_OF_IMPORTS)
        left_out += (f'pass_add_{_SAVE_ROUTINES}',)
        names = [name for name in header.names if name not in left_out]
        return [*(Input({name: 1}) for name in names), _REMOVABLE, *calls]

    def is_asked(self, decisions: Array, features: Sequence[str]) -> Array:
        """A pass that the network has no input for is run."""
        asked = super().is_asked(decisions, features)
        for name in set(decisions.dtype.names or ()).difference(features):
            if name.startswith('pass_'):
                asked &= decisions[name][:, 0] == 0
        return asked

    def edges(self, contexts: list[str], remarks: bytes) -> list[tuple[str, str]]:
        sites = zip(contexts, map(Site.parse, contexts), strict=True)
        return [(site.function, site.subject if site.is_call else text) for text, site in sites]

    def probes(self, trace: Trace) -> Iterable[Probe]:
        found = [(each, trace.edges[each.decisions[0]][1]) for each in call_graph.probes(trace)]
        counts = collections.Counter(subject for _, subject in found)
        skips = {each: Site.parse(each) for each in counts if ' ' in each}  # No symbol has a space.
        runs = collections.Counter(site.run for site in skips.values())
        for probe, subject in found:
            if site := skips.get(subject):
                size = sum(trace.costs.units.get(name, 0) for name in probe.region)
                share = min(1, (size + 1) / _BYTES_FOR_EQUAL_WEIGHT)
                # A pass that is rarely asked about, such as `jump_tables`, would get few samples.
                rarity = max(runs.values()) / runs[site.run]
                if is_probed(site):
                    yield probe._replace(weight=_SKIP_WEIGHT * share * rarity**0.5)
            else:  # The calls to one callee teach much the same, so they share one weight.
                yield probe._replace(weight=1 / counts[subject])
