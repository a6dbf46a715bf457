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

  double encode(double Sum) const;
};

struct Layer {
  std::vector<float> Kernel, Bias; // The kernel has a row for each input.

  // Each sum is made in the order of the rows, so vectors do not change the result.
  void apply(const std::vector<float> &Values, std::vector<float> &Sums);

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

  void take(Input Each, const float *Weights);

  const std::vector<float> &sums(const Features &Row);

private:
  // Most features of a decision are 0, so what they then add is put into the bias.
  struct Remembered {
    Input Each;
    double AtZero, LastSum = 0;
  };

  std::vector<Remembered> Inputs;
  std::vector<float> Values, Sums;
};

// A multilayer perceptron with one output for each of two actions.
class Network {
public:
  Network(std::vector<Input> Inputs, std::vector<Layer> Layers, bool Tanh);

  // Of action 1 against action 0.
  float logOdds(const Features &Row);

private:
  static bool namesPass(Feature Which) { return Which == earlier_runs || Which >= FirstPass; }

  InputGroup OfFunction, OfPass; // Many passes in a row are asked about one unchanged function.
  std::vector<Layer> Later;
  bool Tanh;
  std::vector<float> Values, Sums;
};

} // namespace compiler_opt
