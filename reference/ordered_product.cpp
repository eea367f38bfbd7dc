#include "reference/ordered_product.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace kernvet::reference {
namespace {

// A tile of c, kHeight rows by two vectors, stays in registers.
template <int kLanes>
[[gnu::always_inline]] inline void multiply(const double* a, const double* b, double* c, Index m,
                                            Index k, Index n) {
  typedef double Vector __attribute__((vector_size(8 * kLanes)));
  constexpr Index kHeight = 5, kWidth = 2 * kLanes;
  std::vector<double> strip(k * kWidth);
  for (Index j = 0; j < n; j += kWidth) {
    const Index width = std::min(kWidth, n - j);
    for (Index t = 0; t < k; ++t) std::copy_n(b + t * n + j, width, &strip[t * kWidth]);
    for (Index i = 0; i < m; i += kHeight) {
      Vector sums[kHeight][2] = {};
      for (Index t = 0; t < k; ++t) {
        Vector left, right;
        std::memcpy(&left, &strip[t * kWidth], sizeof left);
        std::memcpy(&right, &strip[t * kWidth + kLanes], sizeof right);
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
[[gnu::target("avx512f")]] void multiply_avx512(const double* a, const double* b, double* c,
                                                Index m, Index k, Index n) {
  multiply<8>(a, b, c, m, k, n);
}
[[gnu::target("avx2")]] void multiply_avx2(const double* a, const double* b, double* c, Index m,
                                           Index k, Index n) {
  multiply<4>(a, b, c, m, k, n);
}
#endif

}  // namespace

void multiply_in_order(const double* a, const double* b, double* c, Index m, Index k, Index n) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return multiply_avx512(a, b, c, m, k, n);
  if (__builtin_cpu_supports("avx2")) return multiply_avx2(a, b, c, m, k, n);
#endif
  multiply<2>(a, b, c, m, k, n);
}

}  // namespace kernvet::reference
