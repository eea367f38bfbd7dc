// One block of a matrix product, on one thread.
#pragma once

#include "optimized/cpu/blocks/gemm_plan.h"
#include "optimized/cpu/runtime/parallel.h"

namespace kernvet::cpu {

class GemmTask {
 public:
  GemmTask(const GemmPlan& plan, Carver& scratch);

  // The plan's block number `block`.
  void run(const GemmPart& part, Index block);

 private:
  void run_thin(const GemmPart& part, Range rows, Range columns);
  void run_packed(const GemmPart& part, Range rows, Range columns);
  void pack(const MatrixView& matrix, Range depth, Range columns);
  // Applies alpha, the bias and the addend, and stores the result.
  void finish(const Gemm& product, Range rows, Range columns, float* sums, Index stride);

  const GemmPlan& plan_;
  Index strip_;
  Index streamed_stride_;  // not a power of two, or rows would share cache sets
  Index sums_stride_;
  float* packed_;    // a panel; or a thin product's A
  float* streamed_;  // some rows of the other operand, if they cannot be read in place
  float* sums_;      // [streamed][packed]; or a thin product's [row][column]
  float* staging_;
  float* loading_;
};

}  // namespace kernvet::cpu
