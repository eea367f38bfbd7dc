// From a product's sums to c = alpha · sums + bias + addend.
#pragma once

#include "optimized/cuda/blocks/gemm_params.h"
#include "optimized/cuda/kernels/global_memory.cuh"

namespace kernvet::cuda::kernels {

class GemmResult {
 public:
  explicit KERNVET_DEVICE GemmResult(const GemmParams& p) : p_(p), alpha_(p.alpha) {
#pragma unroll
    for (const float* scale : p.uniform_scales)
      alpha_ *= scale != nullptr ? load_global<float>(scale) : 1;
  }

  KERNVET_DEVICE void write(Values<4> run, int row, int column, int group) const {
    const Matrix& c = p_.c;
    const bool fits = fabs(alpha_) > 0x1p-120 && fabs(alpha_) < 0x1p120;
    const Values<4> bias = p_.bias ? load_bias(column) : Values<4>{};
    const Values<4> addend = p_.addend ? Values<4>::load(p_.addend, row, column) : Values<4>{};
    if (fits) {
#pragma unroll
      for (float& sum : run.at) sum *= static_cast<float>(alpha_);
    } else {
#pragma unroll
      for (float& sum : run.at) sum = static_cast<float>(alpha_ * sum);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) run.at[i] = run.at[i] + bias.at[i] + addend.at[i];
    Run part = Values<4>::run_of(c, row, column);
    part.row += group * p_.groups.stride;
    if (c.columns.splits == 0) return run.store(c, part);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (column + i < c.columns.size)
        store_real(c, part.row + c.columns.offset(column + i), run.at[i]);
    }
  }

 private:
  // Its axis may be in parts.
  KERNVET_DEVICE Values<4> load_bias(int column) const {
    const Matrix& from = p_.bias;
    if (from.columns.splits == 0) return Values<4>::load(from, 0, column);
    Values<4> run;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      run.at[i] = column + i < from.columns.size ? load_real(from, from.offset(0, column + i)) : 0;
    return run;
  }

  const GemmParams& p_;
  double alpha_;  // the folded scales need not fit f32 for the result to
};

}  // namespace kernvet::cuda::kernels
