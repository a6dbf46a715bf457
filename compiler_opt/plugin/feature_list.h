// What a policy is told of a decision. A feature that has no bearing on one is 0.
//
// X(name, meaning). llvm/features.py makes docs/features.md from these lists and their titles.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

// clang-format off
// The decision, its module and its call.
#define OTHERS(X) \
  X(llvm_choice, "the action that LLVM's heuristic would take") \
  X(at_link, "the decision is made in an LTO link") \
  X(min_size, "the function is compiled as at -Oz") \
  X(is_x86, "the target is x86") \
  X(is_arm, "the target is 32-bit Arm") \
  X(is_riscv, "the target is RISC-V") \
  X(caller_first_size, "the function's instructions before any pass") \
  X(is_pass, "the decision is about a pass, a hint or an option, and not a call") \
  X(earlier_runs, "how often this pass was asked about before in this function") \
  X(cost_estimate, "LLVM's estimate of the cost of inlining the call") \
  X(callee_code_size, "the callee's instructions that are not free on this target") \
  X(is_invoke, "the call has a handler for exceptions") \
  X(is_tail, "a return follows the call") \
  X(result_unused, "the call's result is not used") \
  X(stack_arguments, "arguments that point to the caller's variables") \
  X(calls_from_caller, "this caller's calls to the callee") \
  X(leads_to_unreachable, "the call's block never returns") \
  X(thin_lto, "the program has ThinLTO") \
  X(full_lto, "the program has full LTO") \
  X(callee_is_held, "another call to the callee was kept, so the callee stays") \
  X(is_last_call, "inlining this call removes the callee") \
  X(caller_twins, "under LTO, other functions that are like the caller and may be folded with it") \
  X(callee_twins, "the same for the callee") \
  X(names_own_symbol, "for an import, the function names a function or a local variable of its module") \
  X(is_wrapper, "for an import, the function is one block with at most one call") \
  X(is_mode, "the decision is about a mode of the code generator") \
  X(callee_first_size, "the callee's instructions before any pass") \
  X(callee_first_calls, "calls to the callee in its module before any pass") \
  X(is_thumb1, "the target has Thumb-1 instructions only, as Cortex-M0 does") \
  X(is_aarch64, "the target is AArch64")

// A function's body. The caller is the function in which the decision is made.
#define COUNTS(X) \
  X(instructions, "its instructions, without debug information") \
  X(blocks, "its basic blocks") \
  X(calls, "its calls, without intrinsics") \
  X(call_arguments, "the arguments of those calls") \
  X(invokes, "its calls that have a handler for exceptions") \
  X(landing_pads, "its handlers for exceptions") \
  X(allocas, "its variables on the stack") \
  X(loads, "its loads") \
  X(stores, "its stores") \
  X(phis, "its phi nodes") \
  X(selects, "its selects") \
  X(conditions, "its comparisons") \
  X(switch_cases, "the cases of its switches") \
  X(addresses, "its address computations") \
  X(back_edges, "its branches to an earlier block") \
  X(float_operations, "its instructions with a floating-point result") \
  X(global_operands, "globals that it loads, stores or passes") \
  X(unreachables, "its blocks that never return") \
  X(frame_bytes, "the bytes of its variables, each counted up to 4,096")

// How a function is declared and used.
#define TRAITS(X) \
  X(arguments, "its parameters") \
  X(direct_calls, "calls to it, among its first 48 uses") \
  X(other_uses, "other uses of its address, among the same") \
  X(is_local, "it is local to its module") \
  X(is_link_once, "each module may have a copy, as of a template or an inline function") \
  X(is_imported, "its body is only on loan from another module") \
  X(goes_away, "it is removed with its last call") \
  X(no_unwind, "it throws no exception") \
  X(no_return, "it never returns") \
  X(inline_hint, "it is declared inline") \
  X(is_cxx, "it has a C++ name") \
  X(in_std, "it is part of the C++ standard library") \
  X(is_weak, "a link may replace it") \
  X(is_promoted, "it was local until ThinLTO's link")

// Terms of LLVM's inline cost model, for a call.
#define COSTS(X) \
  X(sroa_savings, "the cost saved where a variable can then stay in registers") \
  X(sroa_losses, "the cost of the variables that cannot") \
  X(load_elimination, "the cost of loads that inlining makes redundant") \
  X(call_penalty, "the cost of the callee's own calls") \
  X(call_argument_setup, "the cost of their arguments") \
  X(switch_penalty, "the cost of the callee's switches") \
  X(unsimplified_common_instructions, "the cost of the instructions that do not fold") \
  X(num_loops, "the cost of the callee's loops") \
  X(dead_blocks, "blocks that the arguments make dead") \
  X(simplified_instructions, "instructions that the arguments fold") \
  X(constant_args, "constant arguments") \
  X(constant_offset_ptr_args, "arguments at a constant offset from a known pointer") \
  X(callsite_cost, "the cost that removing the call saves")

// What a mode of the code generator would change.
#define MODE_COUNTS(X) \
  X(small_constants, "nonzero 8-bit constants that are passed, selected or returned") \
  X(constant_divisions, "divisions by a constant") \
  X(uniform_stores, "stores of all zeros or all ones") \
  X(switch_span, "the entries that jump tables would have") \
  X(switch_ranges, "the ranges of values that comparisons would test")

// What passes look for in a function of 16 or more instructions.
#define PATTERNS(X) \
  X(values_across_calls, "values that live across a call") \
  X(most_across_a_call, "the most that live across any one call") \
  X(far_fields, "addresses at a constant offset that another block uses") \
  X(far_elements, "other addresses that another block uses") \
  X(far_conditions, "comparisons that another block uses") \
  X(far_casts, "casts that another block uses") \
  X(far_values, "arithmetic that another block uses") \
  X(casts, "casts") \
  X(operations, "arithmetic and logic") \
  X(narrow_values, "operations on 8 or 16 bits") \
  X(repeated_loads, "loads of an address that was used since the last call") \
  X(loads_repeated_across_calls, "loads of an address that was used before it") \
  X(repeated_stores, "stores to an address that was used before") \
  X(repeated_addresses, "addresses that were computed before") \
  X(repeated_values, "values that were computed since the last call") \
  X(values_repeated_across_calls, "values that were computed before it") \
  X(repeated_conditions, "comparisons that were made before") \
  X(repeated_tests, "branches on a value that was tested before") \
  X(repeated_constants, "integers that need a register again") \
  X(repeated_globals, "globals and floating-point constants that are used again") \
  X(repeated_callees, "calls to a function that was called before") \
  X(loop_instructions, "instructions in loops") \
  X(loop_calls, "calls in loops") \
  X(loop_loads, "loads in loops") \
  X(loop_constants, "integers that need a register in loops") \
  X(loop_globals, "globals and floating-point constants in loops") \
  X(loop_counters, "32-bit phi nodes in loops") \
  X(phi_constants, "constants that reach a phi node from a block with one successor") \
  X(critical_phi_constants, "those that reach it from a branch") \
  X(phi_values, "other values that reach a phi node from a block with one successor") \
  X(critical_phi_values, "those that reach it from a branch") \
  X(branches, "conditional branches") \
  X(switches, "switches") \
  X(branches_on_phis, "branches on a phi node of their own block") \
  X(jumps, "blocks that cannot fall through to the next") \
  X(empty_blocks, "blocks that only jump") \
  X(calls_before_return, "calls that jump to a return") \
  X(adjacent_stores, "stores to the same object as the store before") \
  X(adjacent_constant_stores, "those that store a constant") \
  X(adjacent_copies, "those that store a loaded value") \
  X(block_copies, "uses of memcpy, memmove and memset")

#define FEATURES \
  OTHERS(PLAIN) COSTS(PLAIN) PATTERNS(PLAIN) MODE_COUNTS(PLAIN) \
  COUNTS(CALLER) TRAITS(CALLER) COUNTS(CALLEE) TRAITS(CALLEE)
// clang-format on

namespace compiler_opt {

#define PLAIN(name, ...) FEATURE(name)
#define CALLER(name, ...) FEATURE(caller_##name)
#define CALLEE(name, ...) FEATURE(callee_##name)
#define PASS(name, ...) FEATURE(pass_##name)
#define EXTRA(name, ...) FEATURE(pass_add_##name)
#define OPTION EXTRA

#define FEATURE(name) name,
enum Feature : uint8_t {
  FEATURES
#include "passes.def"

#include "extras.def"

#include "options.def"
      FeatureCount
};
#undef FEATURE

#define FEATURE(name) #name,
inline constexpr const char *FeatureNames[] = {FEATURES
#include "passes.def"

#include "extras.def"

#include "options.def"
};
#undef FEATURE
#undef PASS
#undef EXTRA
#undef OPTION

#define FEATURE(name) name,
inline constexpr size_t FirstPass = std::initializer_list<Feature>{FEATURES}.size();
#undef FEATURE

using Features = std::array<int32_t, FeatureCount>;

} // namespace compiler_opt
