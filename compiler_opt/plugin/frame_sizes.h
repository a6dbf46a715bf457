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

class FrameSizes : public llvm::DiagnosticHandler {
public:
  FrameSizes(Record &Log, std::unique_ptr<llvm::DiagnosticHandler> Next);

  static void listen(llvm::LLVMContext &Context, Record &Log);

  static void request(llvm::Function &F) { F.addFnAttr("warn-stack-size", "0"); }

  bool handleDiagnostics(const llvm::DiagnosticInfo &Info) override;

private:
  Record &Log;
  std::unique_ptr<llvm::DiagnosticHandler> Next;
};

} // namespace compiler_opt
