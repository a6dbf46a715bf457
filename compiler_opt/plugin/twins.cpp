#include "twins.h"

namespace compiler_opt {
using namespace llvm;

void Twins::find(const Module &M) {
  DenseMap<const Function *, Shape> Shapes;
  for (const Function &F : M)
    Shapes[&F] = shapeOf(F);
  for (int Round = 0; Round < Depth; ++Round) {
    for (auto &[F, Each] : Shapes) {
      Each.Next = Each.Hash;
      for (const Function *Callee : Each.Callees)
        mix(Each.Next, Shapes.find(Callee)->second.Hash);
    }
    for (auto &[F, Each] : Shapes)
      Each.Hash = Each.Next;
  }
  std::map<uint64_t, int32_t> Alike;
  for (const auto &[F, Each] : Shapes)
    ++Alike[Each.Hash];
  for (const auto &[F, Each] : Shapes)
    if (const int32_t Others = Alike[Each.Hash] - 1; Others && F->hasName())
      Counts[F->getName()] = Others;
}

void Twins::mix(uint64_t &Hash, uint64_t More) {
  Hash = (Hash ^ (Hash >> 29) ^ More) * 0x9e3779b97f4a7c15 + 1;
}

Twins::Shape Twins::shapeOf(const Function &F) {
  Shape Found{F.isDeclaration() ? xxh3_64bits(F.getName()) : 0};
  const DataLayout &Layout = F.getParent()->getDataLayout();
  for (const Instruction &Each : llvm::instructions(F)) {
    if (Each.isDebugOrPseudoInst())
      continue;
    const auto *Address = dyn_cast<GetElementPtrInst>(&Each);
    Type *Kind = Address ? Address->getSourceElementType() : Each.getType();
    mix(Found.Hash, Each.getOpcode());
    mix(Found.Hash, Kind->isSized() ? Layout.getTypeSizeInBits(Kind).getKnownMinValue() : 0);
    for (const Value *Operand : Each.operand_values()) {
      if (const auto *Callee = dyn_cast<Function>(Operand))
        Found.Callees.push_back(Callee);
      else if (const auto *Number = dyn_cast<ConstantInt>(Operand))
        mix(Found.Hash, Number->getLimitedValue());
      else if (isa<GlobalValue>(Operand))
        mix(Found.Hash, xxh3_64bits(Operand->getName()));
    }
  }
  return Found;
}

} // namespace compiler_opt
