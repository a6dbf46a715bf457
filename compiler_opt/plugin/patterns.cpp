#include "patterns.h"

namespace compiler_opt {
using namespace llvm;

void Patterns::describe(Features &Row) const {
#define PATTERN_FEATURE(name, ...) Row[Feature::name] = name;
  PATTERNS(PATTERN_FEATURE)
}

PatternFinder::PatternFinder(const Function &F, const Summary &Body)
    : Layout(F.getParent()->getDataLayout()), Lives(Body.instructions), Seen(Body.instructions) {
  if (Body.back_edges) // Every cycle has one.
    for (auto Component = scc_begin(&F); !Component.isAtEnd(); ++Component)
      if (Component.hasCycle())
        InLoops.insert(Component->begin(), Component->end());
  for (const Argument &Each : F.args())
    Lives[&Each] = {};
  for (const BasicBlock &Block : F) {
    InLoop = InLoops.contains(&Block);
    Previous = nullptr;
    LastStored = nullptr;
    for (const Instruction &Each : Block)
      if (!Each.isDebugOrPseudoInst() && !Each.isLifetimeStartOrEnd())
        visit(Each);
  }
  weighLives();
}

void PatternFinder::visit(const Instruction &Each) {
  loop_instructions += InLoop;
  const bool IsCall = isa<CallBase>(Each) && !isa<IntrinsicInst>(Each);
  const bool NeedsRegisters = IsCall || isa<PHINode, SelectInst>(Each);
  for (const Value *Operand : Each.operands())
    if (isa<Instruction, Argument>(Operand)) {
      if (const auto Found = Lives.find(Operand); Found != Lives.end())
        Found->second.Last = Calls;
    } else if (isa<GlobalVariable, ConstantExpr, ConstantFP>(Operand) ||
               (NeedsRegisters && isa<ConstantInt, ConstantPointerNull>(Operand))) {
      visitConstant(Operand);
    }
  if (IsCall) {
    ++Calls;
    loop_calls += InLoop;
    repeated_callees += isRepeated({0, cast<CallBase>(Each).getCalledOperand(), nullptr, 1});
  } else if (isa<LoadInst, StoreInst>(Each)) {
    visitAccess(Each);
  } else if (isa<BinaryOperator, CmpInst, CastInst, GetElementPtrInst>(Each)) {
    visitExpression(Each);
  } else if (const auto *Phi = dyn_cast<PHINode>(&Each)) {
    visitPhi(*Phi);
  } else if (Each.isTerminator()) {
    visitTerminator(Each);
  }
  block_copies += isa<MemIntrinsic>(Each);
  if (!Each.use_empty() && !isa<AllocaInst>(Each))
    Lives[&Each] = {Calls, Calls};
  Previous = isa<PHINode>(Each) ? nullptr : &Each;
}

void PatternFinder::visitConstant(const Value *Constant) {
  const bool IsCheap = isa<ConstantInt, ConstantPointerNull>(Constant);
  (IsCheap ? loop_constants : loop_globals) += InLoop;
  (IsCheap ? repeated_constants : repeated_globals) += isRepeated({0, Constant, nullptr, 0});
}

void PatternFinder::visitAccess(const Instruction &Each) {
  const Value *Address = getLoadStorePointerOperand(&Each);
  APInt Offset(Layout.getIndexTypeSizeInBits(Address->getType()), 0);
  const Value *Base = Address->stripAndAccumulateConstantOffsets(Layout, Offset, true);
  const bool Repeated = isRepeated({Instruction::Load, Base, nullptr, Offset.getSExtValue()});
  if (const auto *Store = dyn_cast<StoreInst>(&Each)) {
    const bool IsAdjacent = std::exchange(LastStored, Base) == Base;
    const Value *Stored = Store->getValueOperand();
    adjacent_stores += IsAdjacent;
    adjacent_constant_stores += IsAdjacent && isa<Constant>(Stored);
    adjacent_copies += IsAdjacent && isa<LoadInst>(Stored);
    repeated_stores += Repeated;
  } else {
    (WasAcrossCall ? loads_repeated_across_calls : repeated_loads) += Repeated;
    loop_loads += InLoop;
  }
}

void PatternFinder::visitExpression(const Instruction &Each) {
  const Value *First = Each.getOperand(0), *Last = Each.getOperand(Each.getNumOperands() - 1);
  const bool Repeated = isRepeated({Each.getOpcode(), First, Last, 0});
  const bool IsFar = Each.isUsedOutsideOfBlock(Each.getParent());
  if (const auto *Address = dyn_cast<GetElementPtrInst>(&Each)) {
    repeated_addresses += Repeated;
    (Address->hasAllConstantIndices() ? far_fields : far_elements) += IsFar;
  } else if (isa<CmpInst>(Each)) {
    repeated_conditions += Repeated;
    far_conditions += IsFar;
  } else {
    (WasAcrossCall ? values_repeated_across_calls : repeated_values) += Repeated;
    (isa<CastInst>(Each) ? far_casts : far_values) += IsFar;
    ++(isa<CastInst>(Each) ? casts : operations);
  }
  narrow_values += First->getType()->isIntegerTy(8) || First->getType()->isIntegerTy(16);
}

void PatternFinder::visitPhi(const PHINode &Phi) {
  loop_counters += InLoop && Phi.getType()->isIntegerTy(32);
  for (const Use &Input : Phi.incoming_values()) {
    const bool IsCritical = Phi.getIncomingBlock(Input)->getTerminator()->getNumSuccessors() > 1;
    if (isa<Constant>(Input))
      ++(IsCritical ? critical_phi_constants : phi_constants);
    else
      ++(IsCritical ? critical_phi_values : phi_values);
  }
}

void PatternFinder::visitTerminator(const Instruction &End) {
  const BasicBlock *Block = End.getParent();
  const bool AfterCall = isa_and_nonnull<CallInst>(Previous) && !isa<IntrinsicInst>(Previous);
  if (End.getNumSuccessors() && !is_contained(successors(Block), Block->getNextNode()))
    ++jumps;
  if (const BasicBlock *Next = Block->getSingleSuccessor()) {
    empty_blocks += !Previous;
    calls_before_return += AfterCall && isa<ReturnInst>(*Next->getFirstNonPHIOrDbgOrLifetime());
  } else if (isa<BranchInst, SwitchInst>(End)) {
    ++(isa<SwitchInst>(End) ? switches : branches);
    const Value *Tested = End.getOperand(0);
    if (const auto *Comparison = dyn_cast<CmpInst>(Tested))
      Tested = Comparison->getOperand(0);
    branches_on_phis += isa<PHINode>(Tested) && cast<PHINode>(Tested)->getParent() == Block;
    repeated_tests += isRepeated({0, Tested, nullptr, 2});
  }
}

bool PatternFinder::isRepeated(const Key &What) {
  const auto [Entry, IsNew] = Seen.try_emplace(What, Calls);
  WasAcrossCall = std::exchange(Entry->second, Calls) != Calls;
  return !IsNew;
}

void PatternFinder::weighLives() {
  SmallVector<int32_t, 64> Changes(Calls + 1);
  for (const auto &Each : Lives) {
    ++Changes[Each.second.First];
    --Changes[Each.second.Last];
    values_across_calls += Each.second.First != Each.second.Last;
  }
  int32_t Live = 0;
  for (const int32_t Change : Changes)
    most_across_a_call = std::max(most_across_a_call, Live += Change);
}

} // namespace compiler_opt
