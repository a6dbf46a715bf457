#include "frame_sizes.h"

namespace compiler_opt {
using namespace llvm;

FrameSizes::FrameSizes(Record &Log, std::unique_ptr<DiagnosticHandler> Next)
    : Log(Log), Next(std::move(Next)) {}

void FrameSizes::listen(LLVMContext &Context, Record &Log) {
  Context.setDiagnosticHandler(std::make_unique<FrameSizes>(Log, Context.getDiagnosticHandler()),
                               /*RespectFilters=*/true);
}

bool FrameSizes::handleDiagnostics(const DiagnosticInfo &Info) {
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

} // namespace compiler_opt
