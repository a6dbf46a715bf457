"""Whether to inline a call, for the smallest linked program."""

from collections.abc import Mapping

from compiler_opt.errors import CompileError
from compiler_opt.llvm import remarks as llvm_remarks
from compiler_opt.llvm.channel import Header
from compiler_opt.problems import call_graph
from compiler_opt.problems.base import Array, ChannelProblem, Input
from compiler_opt.problems.objectives import LinkedSize

_MOVED_BY_OTHER_DECISIONS = frozenset(
    'node_count edge_count callee_users caller_users caller_basic_block_count cost_estimate '
    'caller_conditionally_executed_blocks last_call_to_static_bonus inlining_default'.split()
)


class Inlining(ChannelProblem, call_graph.CallGraphAttribution):
    """Action 1 inlines the call, and action 0 keeps it."""

    name = 'inlining'
    shipped_policy = 'pretrained'
    decision = 'inlining_decision'
    remark_pass = 'inline-ml'
    default_objective = LinkedSize(shares_outlined=False)
    actions_per_row = 2
    default_feature = 'inlining_default'
    noisy: tuple[tuple[str, float], ...] = (
        ('node_count', 0.7),
        ('edge_count', 0.7),
        ('callsite_height', 0.3),
    )
    module_wide = ('node_count', 'edge_count')
    # The usual inliner of full LTO never asks the channel.
    full_lto_options: tuple[str, ...] = ('-enable-module-inliner',)

    def options(self, channel: str, with_default: bool) -> list[str]:
        options = ['-enable-ml-inliner=release', f'-inliner-interactive-channel-base={channel}']
        return options + ['-inliner-interactive-include-default'] * with_default

    def rule(self, features: Mapping[str, Array]) -> int:
        return int(features['cost_estimate'][0] < max(features['threshold'][0], 1))

    def inputs(self, header: Header) -> list[Input]:
        # A callee goes away with its last call, so the smallest counts get inputs of their own.
        users = [Input({'callee_users': 1}, count, count + 1) for count in (1, 2, 3)]
        users += [Input({'caller_users': 1}, count, count + 1) for count in (1, 2)]
        return [*super().inputs(header), Input({'cost_estimate': 1, 'threshold': -1}), *users]

    def landmarks(self, header: Header) -> list[str]:
        return [name for name in header.names if name not in _MOVED_BY_OTHER_DECISIONS]

    def edges(self, contexts: list[str], remarks: bytes) -> list[tuple[str, str]]:
        calls = llvm_remarks.asked_calls(remarks, len(contexts))
        if len(calls) != len(contexts):
            raise CompileError(
                f'{len(contexts)} decisions left {len(calls)} remarks; with this compiler, '
                'bind Collection.credit = @ModuleCredit()'
            )
        return calls
