// Each element is a[i][0]·b[0][j] + a[i][1]·b[1][j] + ..., rounded in that order with no FMA, so
// the bits are the same on every machine. Eigen's product is blocked by the cache's size, and
// without -march=native it is less than half as fast.
#pragma once

#include "reference/spec/dtype.h"

namespace kernvet::reference {

// The right-hand side of a product, [rows,columns]. It is read in place, since a copy of a long
// cache that is transposed or squared would double the reference's memory.
struct Operand {
  enum class As { values, magnitudes, squares };

  const double* data;
  Index rows, columns, row_stride, column_stride;
  As as = As::values;

  Operand magnitudes() const;
  Operand squares() const;
  // Columns [first, first + count), as rows of `width` numbers.
  void copy_strip(Index first, Index count, Index width, double* strip) const;
};

// c[m,n] = a[m,k] b[k,n], with a and c dense and row-major.
void multiply_in_order(const double* a, Index m, const Operand& b, double* c);

}  // namespace kernvet::reference
