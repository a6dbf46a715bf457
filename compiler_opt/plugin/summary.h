// The features of one function.
#pragma once

#include "feature_list.h"

#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/IR/CFG.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/PassManager.h"
#include "llvm/IR/ValueMap.h"

#include <optional>

namespace compiler_opt {
using namespace llvm;

// What a function's body holds. Debug information does not count.
struct Summary {
#define FIELD(name) int32_t name = 0;
  COUNTS(FIELD)
  std::optional<int32_t> CodeSize; // Worked out when it is first a callee.

  Summary() = default;

  explicit Summary(const Function &F) {
    SmallPtrSet<const BasicBlock *, 32> Seen;
    for (const BasicBlock &Block : F) {
      ++blocks;
      Seen.insert(&Block);
      for (const Instruction &Each : Block)
        if (!Each.isDebugOrPseudoInst())
          count(Each);
      for (const BasicBlock *Next : successors(&Block))
        back_edges += Seen.contains(Next);
    }
  }

  // Counting a large caller again after each of its calls would take quadratic time.
  void inlineCall(const Summary &Callee) {
#define ADD(name) name += Callee.name;
    COUNTS(ADD)
    instructions -= 2; // The call and the return.
    --calls;
    --blocks;
    CodeSize.reset();
  }

private:
  static constexpr uint64_t LargestSlot = 4096; // Past it, every offset is a long one anyway.

  void count(const Instruction &Each) {
    ++instructions;
    if (const auto *Call = dyn_cast<CallBase>(&Each); Call && !isa<IntrinsicInst>(Call)) {
      ++calls;
      call_arguments += static_cast<int32_t>(Call->arg_size());
      for (const Value *Argument : Call->args())
        global_operands += isa<GlobalValue>(Argument);
    } else if (const Value *Address = getLoadStorePointerOperand(&Each)) {
      global_operands += isa<Constant>(Address);
    } else if (const auto *Switch = dyn_cast<SwitchInst>(&Each)) {
      switch_cases += static_cast<int32_t>(Switch->getNumCases());
    }
    if (const auto *Slot = dyn_cast<AllocaInst>(&Each))
      if (const auto Bytes = Slot->getAllocationSize(Each.getModule()->getDataLayout()))
        frame_bytes +=
            static_cast<int32_t>(std::min<uint64_t>(Bytes->getKnownMinValue(), LargestSlot));
    invokes += isa<InvokeInst>(Each);
    landing_pads += isa<LandingPadInst>(Each);
    allocas += isa<AllocaInst>(Each);
    loads += isa<LoadInst>(Each);
    stores += isa<StoreInst>(Each);
    phis += isa<PHINode>(Each);
    selects += isa<SelectInst>(Each);
    conditions += isa<CmpInst>(Each);
    addresses += isa<GetElementPtrInst>(Each);
    unreachables += isa<UnreachableInst>(Each);
    float_operations += Each.getType()->isFloatingPointTy();
  }
};

// Keeps a summary until a pass changes its function.
struct SummaryAnalysis : AnalysisInfoMixin<SummaryAnalysis> {
  using Result = Summary;
  static inline AnalysisKey Key;
  static Summary run(Function &F, FunctionAnalysisManager &) { return Summary(F); }
};

// The calls that were decided against, for as long as they exist.
struct UntilDeleted : ValueMapConfig<const CallBase *> {
  enum : uint8_t { FollowRAUW = false };
};
using KeptCalls = ValueMap<const CallBase *, bool, UntilDeleted>;

// Null unless this use of a function calls it.
inline const CallBase *directCall(const Use &Each) {
  const auto *Call = dyn_cast<CallBase>(Each.getUser());
  return Call && Call->isCallee(&Each) ? Call : nullptr;
}

// How a function is declared and used.
struct Traits {
  TRAITS(FIELD)

  explicit Traits(const Function &F, const CallBase *Asked = nullptr,
                  const KeptCalls *Kept = nullptr) {
    constexpr int32_t MostUses = 48; // So that a much-used callee takes constant time.
    for (const Use &Each : F.uses()) {
      const CallBase *Call = directCall(Each);
      ++(Call ? direct_calls : other_uses);
      if (Call && Asked) {
        CallsFromCaller += Call->getFunction() == Asked->getFunction();
        IsHeld |= Call != Asked && Kept->count(Call);
      }
      if (direct_calls + other_uses == MostUses)
        break;
    }
    StringRef Name = F.getName();
    arguments = static_cast<int32_t>(F.arg_size());
    is_local = F.hasLocalLinkage();
    is_link_once = F.hasLinkOnceLinkage();
    is_imported = F.hasAvailableExternallyLinkage();
    is_weak = F.hasWeakLinkage();
    is_promoted = Name.contains(".llvm."); // It was local until ThinLTO's link.
    goes_away = (is_local || is_link_once) && !other_uses;
    no_unwind = F.doesNotThrow();
    no_return = F.doesNotReturn();
    inline_hint = F.hasFnAttribute(Attribute::InlineHint);
    is_cxx = Name.consume_front("_Z");
    Name = Name.ltrim("NK");
    in_std = is_cxx && (Name.starts_with("S") || Name.starts_with("9__gnu_cxx"));
  }

  int32_t CallsFromCaller = 0;
  bool IsHeld = false; // By another call that was kept, so inlining this one cannot remove it.
};

inline void describeCaller(Features &Row, const Summary &Body, const Traits &Head) {
#define CALLER_COUNT(name) Row[caller_##name] = Body.name;
#define CALLER_TRAIT(name) Row[caller_##name] = Head.name;
  COUNTS(CALLER_COUNT)
  TRAITS(CALLER_TRAIT)
}

inline void describeCallee(Features &Row, const Summary &Body, const Traits &Head) {
#define CALLEE_COUNT(name) Row[callee_##name] = Body.name;
#define CALLEE_TRAIT(name) Row[callee_##name] = Head.name;
  COUNTS(CALLEE_COUNT)
  TRAITS(CALLEE_TRAIT)
}

} // namespace compiler_opt
