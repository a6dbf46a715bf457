#include "network.h"

namespace compiler_opt {
using namespace llvm;

double Input::encode(double Sum) const {
  const double Value = std::min<double>(std::max<double>(Sum, Low), High);
  const auto Below = std::lower_bound(Quantiles.begin(), Quantiles.end(), Value);
  const double Compressed = Quantiles.empty() ? exact::asinh(Value)
                                              : static_cast<double>(Below - Quantiles.begin()) /
                                                    static_cast<double>(Quantiles.size());
  return (Compressed - Mean) / Scale;
}

void Layer::apply(const std::vector<float> &Values, std::vector<float> &Sums) {
  assert(Kernel.size() == Values.size() * Bias.size() && "the layers do not fit together");
  Sums = Bias;
  Rows.resize_for_overwrite(Values.size());
  size_t Count = 0;
  for (size_t Index = 0; Index < Values.size(); ++Index) { // A branch would be mispredicted.
    Rows[Count] = {&Kernel[Index * Bias.size()], Values[Index]};
    Count += Values[Index] != 0;
  }
  Rows.truncate(Count);
  addColumns<1>(addColumns<2>(addColumns<8>(addColumns<40>(0, Sums), Sums), Sums), Sums);
}

void InputGroup::take(Input Each, const float *Weights) {
  const double AtZero = Each.encode(0);
  for (size_t Column = 0; Column < First.Bias.size(); ++Column)
    First.Bias[Column] += static_cast<float>(AtZero) * Weights[Column];
  First.Kernel.insert(First.Kernel.end(), Weights, Weights + First.Bias.size());
  Inputs.push_back({std::move(Each), AtZero});
  Values.push_back(0);
}

const std::vector<float> &InputGroup::sums(const Features &Row) {
  bool Changed = Sums.empty();
  for (size_t Index = 0; Index < Inputs.size(); ++Index) {
    auto &[Each, AtZero, LastSum] = Inputs[Index];
    double Sum = 0;
    for (const auto &[Which, Weight] : Each.Terms)
      Sum += static_cast<double>(Row[Which]) * Weight;
    if (std::exchange(LastSum, Sum) != Sum) {
      Values[Index] = static_cast<float>(Each.encode(Sum) - AtZero);
      Changed = true;
    }
  }
  if (Changed)
    First.apply(Values, Sums);
  return Sums;
}

Network::Network(std::vector<Input> Inputs, std::vector<Layer> Layers, bool Tanh)
    : Later(Layers.begin() + 1, Layers.end()), Tanh(Tanh) {
  const size_t Width = Layers[0].Bias.size();
  OfFunction.First.Bias = Layers[0].Bias;
  OfPass.First.Bias.resize(Width);
  for (size_t Index = 0; Index < Inputs.size(); ++Index) {
    const bool NamesPass = llvm::any_of(llvm::make_first_range(Inputs[Index].Terms), namesPass);
    (NamesPass ? OfPass : OfFunction)
        .take(std::move(Inputs[Index]), &Layers[0].Kernel[Index * Width]);
  }
}

float Network::logOdds(const Features &Row) {
  Sums = OfFunction.sums(Row);
  const std::vector<float> &More = OfPass.sums(Row);
  std::transform(Sums.begin(), Sums.end(), More.begin(), Sums.begin(), std::plus<>());
  for (Layer &Each : Later) {
    Values.swap(Sums);
    if (Tanh)
      for (float &Value : Values)
        Value = static_cast<float>(exact::tanh(Value));
    else
      for (float &Value : Values)
        Value = Value > 0 ? Value : 0;
    Each.apply(Values, Sums);
  }
  assert(Sums.size() == 2 && "the network has an output for each of two actions");
  return Sums[1] - Sums[0];
}

} // namespace compiler_opt
