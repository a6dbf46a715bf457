// Records the frame that LLVM gives each function, and what it knows of the function's calls
// through a register. constraints/call_graph.py checks its reading of the linked instructions
// against these.
//
// LLVM reports a frame that is over a function's "warn-stack-size" as a diagnostic, so the limit is
// set to 0. A `.stack_sizes` section would serve too, but a linker script's `*(.stack*)` takes it.
#pragma once

#include "marks.h"
#include "names.h"
#include "record.h"

#include "llvm/IR/DiagnosticHandler.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"

#include <memory>

namespace compiler_opt {

class FrameSizes : public DiagnosticHandler {
public:
  FrameSizes(Record &Log, std::unique_ptr<DiagnosticHandler> Next)
      : Log(Log), Next(std::move(Next)) {}

  static void listen(LLVMContext &Context, Record &Log) {
    Context.setDiagnosticHandler(std::make_unique<FrameSizes>(Log, Context.getDiagnosticHandler()),
                                 /*RespectFilters=*/true);
  }

  static void request(Function &F) { F.addFnAttr("warn-stack-size", "0"); }

  bool handleDiagnostics(const DiagnosticInfo &Info) override {
    const auto *Frame = dyn_cast<DiagnosticInfoStackSize>(&Info);
    if (!Frame)
      return Next && Next->handleDiagnostics(Info);
    Function &F = const_cast<Function &>(Frame->getFunction());
    std::string Taken;
    bool CallsIndirectly = false;
    SeenConstants Seen;
    for (Instruction &Each : instructions(F)) {
      const auto *Call = dyn_cast<CallBase>(&Each);
      CallsIndirectly |= Call && !isa<GlobalValue>(Call->getCalledOperand());
      forEachFunction(Each, Seen, [&](Function &Used) {
        if (!Call || Call->getCalledOperand()->stripPointerCastsAndAliases() != &Used ||
            Call->hasArgument(&Used))
          Taken += " " + baseName(Used);
      });
    }
    Log.noteAlways("frame", F.getName().ltrim('\1') + " " + Twine(Frame->getStackSize()) +
                                (CallsIndirectly ? " indirect" : " direct") + Taken);
    Log.flush(); // lld exits without running destructors.
    return true;
  }

private:
  Record &Log;
  std::unique_ptr<DiagnosticHandler> Next;
};

} // namespace compiler_opt
