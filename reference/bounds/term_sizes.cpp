#include "reference/bounds/term_sizes.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace kernvet::reference {
namespace {

constexpr Index kWidth = 16;        // columns walked side by side, which the compiler vectorizes
constexpr Index kMostClasses = 96;  // a multiple of every count of lanes
constexpr Index kLaneCounts[] = {2, 3, 4, 8, 16, 32};

// Term t belongs to class t mod this. Lanes are sums of classes; a short sum needs only a few.
Index classes_for(Index terms) { return terms >= 256 ? kMostClasses : terms >= 16 ? 24 : 1; }

template <int kLanes>
struct Walk {
  typedef double Vector __attribute__((vector_size(8 * kLanes), aligned(8)));
  typedef Index Bits __attribute__((vector_size(8 * kLanes), aligned(8)));
  static constexpr Index kVectors = kWidth / kLanes;
  static constexpr Index kMagnitudeBits = ~(Index{1} << 63);

  // One row of a, [k], against one strip of b, [k][kWidth].
  [[gnu::always_inline]] static void row(const double* a, const double* strip, Index k, double u,
                                         const TermSizes& sizes) {
    const Vector* b = reinterpret_cast<const Vector*>(strip);
    const Index classes = classes_for(k);
    Vector total[kVectors] = {}, path[kVectors] = {}, squares[kVectors] = {};
    Vector by_class[kMostClasses][kVectors];
    for (Index c = 0; c < classes; ++c) {
      for (Vector& sum : by_class[c]) sum = Vector{};
    }
    double terms = 0;  // a zero is added exactly
    for (Index t = 0, c = 0; t < k; ++t, c = c + 1 == classes ? 0 : c + 1) {
      if (a[t] == 0) continue;
      ++terms;
      for (Index v = 0; v < kVectors; ++v) {
        const Vector term = a[t] * b[t * kVectors + v];
        total[v] += term;
        path[v] += (Vector)((Bits)total[v] & kMagnitudeBits);
        squares[v] += term * term;
        by_class[c][v] += term;
      }
    }

    Vector in_lanes[kVectors] = {};  // the largest mean square of the lanes' totals
    for (const Index lanes : kLaneCounts) {
      for (Index v = 0; classes % lanes == 0 && v < kVectors; ++v) {
        Vector mean_square = {};
        for (Index lane = 0; lane < lanes; ++lane) {
          Vector sum = {};
          for (Index c = lane; c < classes; c += lanes) sum += by_class[c][v];
          mean_square += sum * sum;
        }
        mean_square *= 1 / static_cast<double>(lanes);
        in_lanes[v] = mean_square > in_lanes[v] ? mean_square : in_lanes[v];
      }
    }

    terms = std::max(terms, 1.0);
    Vector small[kVectors] = {}, rounding[kVectors] = {};
    for (Index j = 0; j < kWidth; ++j) {
      const Index v = j / kLanes, lane = j % kLanes;
      const double whole = std::abs(total[v][lane]);
      const double from_front = (2 * path[v][lane] - whole) / terms;  // by the trapezoid rule
      // Where the partial sums from the front are small, those from the back are near the total.
      sizes.magnitude[j] =
          std::max({from_front, 2 * whole - from_front, std::sqrt(in_lanes[v][lane])});
      sizes.squares[j] = squares[v][lane];
      if (sizes.swallowed == nullptr) continue;
      const double partial_sum = sizes.magnitude[j] + std::sqrt(sizes.squares[j]);
      small[v][lane] = kFarBelowAverage * partial_sum / terms;
      rounding[v][lane] = u * partial_sum;
    }
    if (sizes.swallowed == nullptr) return;

    Vector swallowed[kVectors] = {};
    for (Index t = 0; t < k; ++t) {
      for (Index v = 0; a[t] != 0 && v < kVectors; ++v) {
        const Vector term = (Vector)((Bits)(a[t] * b[t * kVectors + v]) & kMagnitudeBits);
        const Vector lost = term < rounding[v] ? term : rounding[v];
        swallowed[v] += term < small[v] ? lost : Vector{};
      }
    }
    for (Index j = 0; j < kWidth; ++j) sizes.swallowed[j] = swallowed[j / kLanes][j % kLanes];
  }

  [[gnu::always_inline]] static void all(const double* a, Index m, const Operand& b, double u,
                                         const TermSizes& sizes) {
    std::vector<double> strip(b.rows * kWidth);
    double squares[kWidth], magnitude[kWidth], swallowed[kWidth];
    for (Index j = 0; j < b.columns; j += kWidth) {
      const Index width = std::min(kWidth, b.columns - j);
      b.copy_strip(j, width, kWidth, strip.data());
      for (Index i = 0; i < m; ++i) {
        row(a + i * b.rows, strip.data(), b.rows, u,
            {squares, magnitude, sizes.swallowed == nullptr ? nullptr : swallowed});
        const Index first = i * b.columns + j;
        std::copy_n(squares, width, sizes.squares + first);
        std::copy_n(magnitude, width, sizes.magnitude + first);
        if (sizes.swallowed != nullptr) std::copy_n(swallowed, width, sizes.swallowed + first);
      }
    }
  }
};

#ifdef __x86_64__
[[gnu::target("avx512f")]] void measure_avx512(const double* a, Index m, const Operand& b, double u,
                                               const TermSizes& sizes) {
  Walk<8>::all(a, m, b, u, sizes);
}

[[gnu::target("avx2")]] void measure_avx2(const double* a, Index m, const Operand& b, double u,
                                          const TermSizes& sizes) {
  Walk<4>::all(a, m, b, u, sizes);
}
#endif

}  // namespace

void measure_terms(const double* a, Index m, const Operand& b, double u, const TermSizes& sizes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return measure_avx512(a, m, b, u, sizes);
  if (__builtin_cpu_supports("avx2")) return measure_avx2(a, m, b, u, sizes);
#endif
  Walk<2>::all(a, m, b, u, sizes);
}

}  // namespace kernvet::reference
