#include "arithmetic.h"

namespace compiler_opt::exact {

double log(double X) {
  int Exponent = 0;
  const double Fraction = std::frexp(X, &Exponent) * M_SQRT2;
  const double Z = (Fraction - 1) / (Fraction + 1), Q = Z * Z;
  return (Exponent - 0.5) * M_LN2 + 2 * Z * (1 + Q * (1. / 3 + Q * (.2 + Q * (1. / 7 + Q / 9))));
}

double asinh(double X) { return std::copysign(log(std::fabs(X) + std::sqrt(X * X + 1)), X); }

double tanh(double X) {
  const double Y = std::fmin(std::fabs(X), 16.) / -128;
  double Decay = 1 + Y * (1 + Y * (.5 + Y * (1. / 6 + Y / 24)));
  for (int Squarings = 0; Squarings < 8; ++Squarings)
    Decay *= Decay;
  return std::copysign((1 - Decay) / (1 + Decay), X);
}

} // namespace compiler_opt::exact
