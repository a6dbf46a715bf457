// Functions that give the same bits on every machine. Those of the C library do not.
#pragma once

#include <cmath>

namespace compiler_opt::exact {

double log(double X);

double asinh(double X);

double tanh(double X);

} // namespace compiler_opt::exact
