#include "policy_file.h"

namespace compiler_opt {
using namespace llvm;

PolicyFile::PolicyFile(const std::string &Stem) : Stem(Stem) {
  auto File = MemoryBuffer::getFile(Stem + ".policy", false, false);
  if (!File) {
    Fault = "cannot be read (" + File.getError().message() + ")";
    return;
  }
  Buffer = std::move(*File);
  StringRef Content = Buffer->getBuffer();
  if (!Content.consume_front("compiler-opt policy 5\n")) {
    Fault = "is not a policy of this release";
    return;
  }
  Data = DataExtractor(Content, true, 8);
  const uint64_t Checksum = Data.getU64(At);
  if (Checksum != xxh3_64bits(Content.substr(sizeof Checksum)) || !read())
    Fault = Fault.empty() ? "is damaged" : Fault;
  consumeError(At.takeError());
}

bool PolicyFile::read() {
  const uint8_t Recorded = Data.getU8(At);
  Advises = Recorded == 4;
  Records = Recorded && !Advises;
  OmitsSkips = Recorded == 2;
  SavesSnapshot = Recorded == 5;
  TakesNotes = Recorded == 3 || SavesSnapshot;
  const bool Tanh = Data.getU8(At);
  Seed = Data.getU64(At);
  std::vector<Input> Inputs(count());
  for (Input &Each : Inputs)
    if (!readInput(Each))
      return false;
  std::vector<Layer> Layers(count());
  size_t Width = Inputs.size();
  for (Layer &Each : Layers) {
    Each.Kernel = floats();
    Each.Bias = floats();
    if (Each.Bias.empty() || Each.Kernel.size() != Width * Each.Bias.size())
      return false;
    Width = Each.Bias.size();
  }
  readConstraints();
  FollowsRules = Data.getU8(At);
  for (size_t Left = count(); Left; --Left)
    GivenOptions.push_back(Data.getBytes(At, Data.getU32(At)));
  for (size_t Left = count(); Left; --Left)
    Generated.insert(Data.getBytes(At, Data.getU32(At)));
  if (!At || (!Layers.empty() && Width != 2))
    return false;
  if (!Layers.empty())
    Net.emplace(std::move(Inputs), std::move(Layers), Tanh);
  Pins = Data.getData().substr(At.tell());
  return true;
}

void PolicyFile::readConstraints() {
  Given.IsChecked = Data.getU8(At);
  Given.MayGrowStack = Data.getU8(At);
  Given.NeedsFitting = Data.getU8(At);
  for (auto *Names : {&Given.Globs, &Given.Protected, &Given.CallsIn, &Given.CallsTo,
                      &Given.Unsteered, &Given.NotOutlined, &Given.Sources, &Given.Hosts})
    for (size_t Left = count(); Left; --Left)
      Names->insert(Data.getBytes(At, Data.getU32(At)));
}

bool PolicyFile::readInput(Input &Each) {
  Each.Terms.resize(count());
  for (auto &[Which, Weight] : Each.Terms) {
    const StringRef Name = Data.getCStrRef(At);
    const auto *Found = std::find(std::begin(FeatureNames), std::end(FeatureNames), Name);
    if (Found == std::end(FeatureNames)) {
      Fault = "needs the feature " + Name.str() + ", which this plugin does not have";
      return false;
    }
    Which = static_cast<Feature>(Found - FeatureNames);
    Known.set(Which);
    Weight = number();
  }
  for (float *Field : {&Each.Low, &Each.High, &Each.Mean, &Each.Scale})
    *Field = number();
  Each.Quantiles = floats();
  return true;
}

size_t PolicyFile::count() {
  const size_t Count = Data.getU32(At);
  if (Data.isValidOffsetForDataOfSize(At.tell(), 4 * Count))
    return Count;
  Data.skip(At, 4 * Count);
  return 0;
}

std::vector<float> PolicyFile::floats() {
  std::vector<float> Numbers(count());
  const char *Bytes = Data.getBytes(At, 4 * Numbers.size()).data();
  for (size_t Index = 0; Index < Numbers.size(); ++Index)
    Numbers[Index] = bit_cast<float>(support::endian::read32le(Bytes + 4 * Index));
  return Numbers;
}

} // namespace compiler_opt
