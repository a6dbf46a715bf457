// The policy's network. It mirrors policy/encoder.py and policy/network.py.
#pragma once

#include "arithmetic.h"
#include "feature_list.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

namespace compiler_opt {

// A weighted sum of features, clipped, compressed and standardised.
struct Input {
  std::vector<std::pair<Feature, float>> Terms;
  float Low = 0, High = 0, Mean = 0, Scale = 1;
  std::vector<float> Quantiles;

  double encode(double Sum) const {
    const double Value = std::min<double>(std::max<double>(Sum, Low), High);
    const auto Below = std::lower_bound(Quantiles.begin(), Quantiles.end(), Value);
    const double Compressed = Quantiles.empty() ? exact::asinh(Value)
                                                : static_cast<double>(Below - Quantiles.begin()) /
                                                      static_cast<double>(Quantiles.size());
    return (Compressed - Mean) / Scale;
  }
};

struct Layer {
  std::vector<float> Kernel, Bias; // The kernel has a row for each input.

  // Each sum is made in one order, so the loop vectorises and the result does not change.
  void addRow(size_t Row, float Factor, float *__restrict Sums) const {
    const float *__restrict Weights = &Kernel[Row * Bias.size()];
    for (size_t Column = 0; Column < Bias.size(); ++Column)
      Sums[Column] += Factor * Weights[Column];
  }
};

class Network {
public:
  Network(std::vector<Input> AllInputs, std::vector<Layer> AllLayers, bool Tanh)
      : Inputs(std::move(AllInputs)), Layers(std::move(AllLayers)), Tanh(Tanh) {
    // Most features of a decision are 0, so what they then add is put into the bias.
    std::vector<float> Bias = Layers[0].Bias;
    for (size_t Index = 0; Index < Inputs.size(); ++Index) {
      AtZero.push_back(Inputs[Index].encode(0));
      Layers[0].addRow(Index, static_cast<float>(AtZero.back()), Bias.data());
    }
    Layers[0].Bias = Bias;
  }

  // Of action 1 against action 0.
  float logOdds(const Features &Row) {
    Sums = Layers[0].Bias;
    for (size_t Index = 0; Index < Inputs.size(); ++Index) {
      double Sum = 0;
      for (const auto &[Which, Weight] : Inputs[Index].Terms)
        Sum += static_cast<double>(Row[Which]) * Weight;
      if (Sum != 0)
        Layers[0].addRow(Index, static_cast<float>(Inputs[Index].encode(Sum) - AtZero[Index]),
                         Sums.data());
    }
    for (size_t Depth = 1; Depth < Layers.size(); ++Depth) {
      Values.swap(Sums);
      Sums = Layers[Depth].Bias;
      for (size_t Index = 0; Index < Values.size(); ++Index)
        if (const float Value = Values[Index]; Tanh || Value > 0)
          Layers[Depth].addRow(Index, Tanh ? static_cast<float>(exact::tanh(Value)) : Value,
                               Sums.data());
    }
    return Sums[1] - Sums[0];
  }

private:
  std::vector<Input> Inputs;
  std::vector<Layer> Layers;
  bool Tanh;
  std::vector<double> AtZero;
  std::vector<float> Values, Sums;
};

} // namespace compiler_opt
