// What a policy is told of a decision. A feature that has no bearing on one is 0.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

// clang-format off
#define COUNTS(X) \
  X(instructions) X(blocks) X(calls) X(call_arguments) X(invokes) X(landing_pads) X(allocas) \
  X(loads) X(stores) X(phis) X(selects) X(conditions) X(switch_cases) X(addresses) X(back_edges) \
  X(float_operations) X(global_operands) X(unreachables) X(frame_bytes)

#define TRAITS(X) \
  X(arguments) X(direct_calls) X(other_uses) X(is_local) X(is_link_once) X(is_imported) \
  X(goes_away) X(no_unwind) X(no_return) X(inline_hint) X(is_cxx) X(in_std) X(is_weak) \
  X(is_promoted)

// Those of LLVM's InlineCostFeatureIndex that every supported release has.
#define COSTS(X) \
  X(sroa_savings) X(sroa_losses) X(load_elimination) X(call_penalty) X(call_argument_setup) \
  X(switch_penalty) X(unsimplified_common_instructions) X(num_loops) X(dead_blocks) \
  X(simplified_instructions) X(constant_args) X(constant_offset_ptr_args) X(callsite_cost)

#define OTHERS(X) \
  X(llvm_choice) X(at_link) X(min_size) X(is_x86) X(is_arm) X(is_riscv) X(caller_first_size) \
  X(is_pass) X(earlier_runs) X(cost_estimate) X(callee_code_size) X(is_invoke) X(is_tail) \
  X(result_unused) X(stack_arguments) X(calls_from_caller) X(leads_to_unreachable) X(thin_lto) \
  X(full_lto) X(callee_is_held) X(is_last_call) X(caller_twins) X(callee_twins) \
  X(names_own_symbol) X(is_wrapper) X(is_mode) X(callee_first_size) X(callee_first_calls) \
  X(is_thumb1) X(is_aarch64)

// A uniform store writes all zeros or all ones.
#define MODE_COUNTS(X) \
  X(small_constants) X(constant_divisions) X(uniform_stores) X(switch_span) X(switch_ranges)

// A value is far if another block uses it, and an edge is critical if it leaves a branch.
#define PATTERNS(X) \
  X(values_across_calls) X(most_across_a_call) X(far_fields) X(far_elements) X(far_conditions) \
  X(far_casts) X(far_values) X(casts) X(operations) X(narrow_values) X(repeated_loads) \
  X(loads_repeated_across_calls) X(repeated_stores) X(repeated_addresses) X(repeated_values) \
  X(values_repeated_across_calls) X(repeated_conditions) X(repeated_tests) X(repeated_constants) \
  X(repeated_globals) X(repeated_callees) X(loop_instructions) X(loop_calls) X(loop_loads) \
  X(loop_constants) X(loop_globals) X(loop_counters) X(phi_constants) X(critical_phi_constants) \
  X(phi_values) X(critical_phi_values) X(branches) X(switches) X(branches_on_phis) X(jumps) \
  X(empty_blocks) X(calls_before_return) X(adjacent_stores) X(adjacent_constant_stores) \
  X(adjacent_copies) X(block_copies)

#define FEATURES \
  OTHERS(PLAIN) COSTS(PLAIN) PATTERNS(PLAIN) MODE_COUNTS(PLAIN) \
  COUNTS(CALLER) TRAITS(CALLER) COUNTS(CALLEE) TRAITS(CALLEE)
// clang-format on

namespace compiler_opt {

#define PLAIN(name) FEATURE(name)
#define CALLER(name) FEATURE(caller_##name)
#define CALLEE(name) FEATURE(callee_##name)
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
