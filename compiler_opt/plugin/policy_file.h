// Reads STEM.policy. policy/packed.py writes it, and describes it.
#pragma once

#include "constraints.h"
#include "network.h"

#include "llvm/ADT/bit.h"
#include "llvm/Support/DataExtractor.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/xxhash.h"

#include <bitset>
#include <memory>
#include <optional>
#include <string>

namespace compiler_opt {

// A damaged file gives a `Fault`, which the first pass reports as a compile error.
class PolicyFile {
public:
  std::string Stem;  // The path of the policy, without its suffix.
  std::string Fault; // Empty if it was read.
  bool Records = false;
  bool Advises = false;            // See advice.h.
  bool OmitsSkips = false;         // From the record, unless they are pinned.
  bool TakesNotes = false;         // See record.h.
  bool SavesSnapshot = false;      // See snapshot.h.
  uint64_t Seed = 0;               // Not 0 if actions are sampled.
  std::optional<Network> Net;      // With none, LLVM's choice stands.
  std::bitset<FeatureCount> Known; // The features that the network reads.
  Constraints Given;
  bool FollowsRules = false; // Those of imports.h and rust.h, which are not learned.
  std::vector<llvm::StringRef> GivenOptions; // See options.h.
  llvm::StringSet<>
      Generated; // In a trial from a snapshot: the places of the functions to generate.
  llvm::StringRef Pins;

  explicit PolicyFile(const std::string &Stem);

private:
  bool read();

  void readConstraints();

  bool readInput(Input &Each);

  // Never more than the rest of the file could hold.
  size_t count();

  float number() { return llvm::bit_cast<float>(Data.getU32(At)); }

  std::vector<float> floats();

  std::unique_ptr<llvm::MemoryBuffer> Buffer;
  llvm::DataExtractor Data{llvm::StringRef(), true, 8};
  llvm::DataExtractor::Cursor At{0};
};

} // namespace compiler_opt
