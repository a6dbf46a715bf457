// Finds functions that are alike, as many instances of a template are. A linker may fold them into
// one, so inlining one of them need not remove any code.
#pragma once

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/xxhash.h"

#include <map>

namespace compiler_opt {
using namespace llvm;

class Twins {
public:
  void find(const Module &M) {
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

  // How many others were like it, before any pass.
  int32_t of(const Function &F) const { return Counts.lookup(F.getName()); }

private:
  static constexpr int Depth = 5; // Of the calls that are followed.

  struct Shape {
    uint64_t Hash = 0, Next = 0;
    SmallVector<const Function *, 4> Callees;
  };

  static void mix(uint64_t &Hash, uint64_t More) {
    Hash = (Hash ^ (Hash >> 29) ^ More) * 0x9e3779b97f4a7c15 + 1;
  }

  // Types count by their size alone, as they do in machine code.
  static Shape shapeOf(const Function &F) {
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

  StringMap<int32_t> Counts;
};

} // namespace compiler_opt
