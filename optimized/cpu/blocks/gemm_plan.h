// How one matrix product is cut into tasks. The method follows from shapes and strides alone, and
// fixes the order of each element's sum. Block sizes change no bit, so they follow the machine.
#pragma once

#include "optimized/cpu/blocks/gemm.h"
#include "optimized/cpu/blocks/thin_product.h"

namespace kernvet::cpu {

enum class GemmMethod {
  thin,    // a few rows of A, each against the columns of B where they lie
  pack_a,  // A is the smaller: it is packed, B streams past it, and the sums are transposed
  pack_b,  // B is packed, and A streams past it
};

// A task finishes this many streamed rows at a time, while their sums are in cache.
inline constexpr Index kGemmGroup = 48;

struct GemmPlan {
  GemmMethod method = GemmMethod::pack_b;
  Index rows = 0, columns = 0;  // of C, in one task
  Index depth = 0;              // that is packed at a time
  Index row_blocks = 0, column_blocks = 0;

  GemmPlan(const GemmPart& part, Index threads);
  Index tasks() const { return row_blocks * column_blocks; }
};

// In multiply-adds. Reading an element of B takes about as long as four.
inline double work_of(Index m, Index n, Index k) {
  return static_cast<double>(m + 4) * static_cast<double>(n) * static_cast<double>(k + 1);
}

}  // namespace kernvet::cpu
