// The policy's network. It mirrors policy/encoder.py and policy/network.py.
#pragma once

#include "arithmetic.h"
#include "feature_list.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

namespace compiler_opt {

// A weighted sum of features, clipped, compressed and standardised.
struct Input {
  llvm::SmallVector<std::pair<Feature, float>, 1> Terms;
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

  // Each sum is made in the order of the rows, so vectors do not change the result.
  void apply(const std::vector<float> &Values, std::vector<float> &Sums) {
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

private:
  // Sums `Width` columns at a time, in registers. Returns the first column that is left.
  template <size_t Width> size_t addColumns(size_t First, std::vector<float> &Sums) const {
    for (; First + Width <= Sums.size(); First += Width) {
      float Totals[Width];
      std::copy_n(&Sums[First], Width, Totals);
      for (const auto &[Weights, Value] : Rows)
#pragma unroll
        for (size_t Column = 0; Column < Width; ++Column)
          Totals[Column] += Value * Weights[First + Column];
      std::copy_n(Totals, Width, &Sums[First]);
    }
    return First;
  }

  llvm::SmallVector<std::pair<const float *, float>, 0> Rows;
};

// Some of the inputs, with their rows of the first layer. One decision is much like the last, so
// it works out only what has changed.
class InputGroup {
public:
  Layer First;

  void take(Input Each, const float *Weights) {
    const double AtZero = Each.encode(0);
    for (size_t Column = 0; Column < First.Bias.size(); ++Column)
      First.Bias[Column] += static_cast<float>(AtZero) * Weights[Column];
    First.Kernel.insert(First.Kernel.end(), Weights, Weights + First.Bias.size());
    Inputs.push_back({std::move(Each), AtZero});
    Values.push_back(0);
  }

  const std::vector<float> &sums(const Features &Row) {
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

private:
  // Most features of a decision are 0, so what they then add is put into the bias.
  struct Remembered {
    Input Each;
    double AtZero, LastSum = 0;
  };

  std::vector<Remembered> Inputs;
  std::vector<float> Values, Sums;
};

class Network {
public:
  Network(std::vector<Input> Inputs, std::vector<Layer> Layers, bool Tanh)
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

  // Of action 1 against action 0.
  float logOdds(const Features &Row) {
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
    return Sums[1] - Sums[0];
  }

private:
  static bool namesPass(Feature Which) { return Which == earlier_runs || Which >= FirstPass; }

  InputGroup OfFunction, OfPass; // Many passes in a row are asked about one unchanged function.
  std::vector<Layer> Later;
  bool Tanh;
  std::vector<float> Values, Sums;
};

} // namespace compiler_opt
