#include "reference/numerics/ordered_product.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

namespace kernvet::reference {
namespace {

// A tile of c, kHeight rows by two vectors, stays in registers.
template <int kLanes>
[[gnu::always_inline]] inline void multiply(const double* a, Index m, const Operand& b, double* c) {
  const Index k = b.rows, n = b.columns;
  typedef double Vector __attribute__((vector_size(8 * kLanes)));
  constexpr Index kHeight = 5, kStrip = 2 * kLanes;
  std::vector<double> strip(k * kStrip);
  for (Index j = 0; j < n; j += kStrip) {
    const Index width = std::min(kStrip, n - j);
    b.copy_strip(j, width, kStrip, strip.data());
    for (Index i = 0; i < m; i += kHeight) {
      Vector sums[kHeight][2] = {};
      for (Index t = 0; t < k; ++t) {
        Vector left, right;
        std::memcpy(&left, &strip[t * kStrip], sizeof left);
        std::memcpy(&right, &strip[t * kStrip + kLanes], sizeof right);
        for (Index r = 0; r < kHeight; ++r) {
          const double factor = a[std::min(i + r, m - 1) * k + t];
          sums[r][0] += factor * left;
          sums[r][1] += factor * right;
        }
      }
      for (Index r = 0; r < kHeight; ++r) {
        const Vector row[2] = {sums[r][0], sums[r][1]};
        if (i + r < m) std::memcpy(c + (i + r) * n + j, row, width * sizeof(double));
      }
    }
  }
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] void multiply_avx512(const double* a, Index m, const Operand& b,
                                                double* c) {
  multiply<8>(a, m, b, c);
}
[[gnu::target("avx2")]] void multiply_avx2(const double* a, Index m, const Operand& b, double* c) {
  multiply<4>(a, m, b, c);
}
#endif

}  // namespace

Operand Operand::magnitudes() const {
  return {data, rows, columns, row_stride, column_stride, As::magnitudes};
}

Operand Operand::squares() const {
  return {data, rows, columns, row_stride, column_stride, As::squares};
}

void Operand::copy_strip(Index first, Index count, Index width, double* strip) const {
  const auto copy = [&](auto convert) {
    for (Index t = 0; t < rows; ++t) {
      const double* row = data + t * row_stride + first * column_stride;
      for (Index j = 0; j < count; ++j) strip[t * width + j] = convert(row[j * column_stride]);
    }
  };
  switch (as) {
    case As::values: return copy([](double x) { return x; });
    case As::magnitudes: return copy([](double x) { return std::abs(x); });
    case As::squares: return copy([](double x) { return x * x; });
  }
}

void multiply_in_order(const double* a, Index m, const Operand& b, double* c) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return multiply_avx512(a, m, b, c);
  if (__builtin_cpu_supports("avx2")) return multiply_avx2(a, m, b, c);
#endif
  multiply<2>(a, m, b, c);
}

}  // namespace kernvet::reference
