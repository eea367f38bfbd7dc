// Each element is a[i][0]·b[0][j] + a[i][1]·b[1][j] + ..., rounded in that order with no FMA, so
// the bits are the same on every machine. Eigen's product is blocked by the cache's size, and
// without -march=native it is less than half as fast.
#pragma once

#include "reference/spec/dtype.h"

namespace kernvet::reference {

// c[m,n] = a[m,k] b[k,n], all dense and row-major.
void multiply_in_order(const double* a, const double* b, double* c, Index m, Index k, Index n);

}  // namespace kernvet::reference
