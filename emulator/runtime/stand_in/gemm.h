// The one matrix product behind cuBLAS's and cuBLASLt's calls. It runs on the host, since their own
// kernels have no PTX, and it is no launch: nothing of the user's is checked by it.
#pragma once

#include <array>
#include <functional>
#include <string_view>

#include "emulator/runtime/stand_in/streams.h"
#include "support/integers.h"

namespace kernvet::cuda::ptx {

// These three have the numbers of cublasStatus_t, cudaDataType and cublasComputeType_t.
enum class BlasStatus {
  success = 0,
  not_initialized = 1,
  invalid_value = 7,
  execution_failed = 13,
  not_supported = 15
};
enum class BlasType { f32 = 0, f64 = 1, f16 = 2, bf16 = 14, e4m3 = 28, e5m2 = 29 };
enum class BlasCompute {
  f16 = 64,
  f16_pedantic = 65,
  f32 = 68,
  f32_pedantic = 69,
  f64 = 70,
  f64_pedantic = 71,
  f32_from_f16 = 74,
  f32_from_bf16 = 75,
  f32_from_tf32 = 77
};

struct BlasMatrix {
  const void* data = nullptr;
  BlasType type = BlasType::f32;
  Index rows = 0, columns = 0;
  Index row_stride = 0, column_stride = 0, batch_stride = 0;  // in elements
  bool is_list = false;  // `data` is an array in device memory, with a pointer for each batch

  // Both throw Error::invalid_value as cuBLAS would. `operation` is a cublasOperation_t.
  static BlasMatrix by_columns(const void* data, BlasType type, Index rows, Index columns,
                               Index leading, Index batch_stride);
  BlasMatrix after(int operation) const;
};

// d = activation(alpha * a * b + beta * c + bias), for each batch.
struct Gemm {
  enum class Activation { none, relu, gelu };

  std::string_view call;  // for messages
  BlasCompute compute;
  BlasType scale_type;
  const void *alpha, *beta;
  bool has_scales_on_device;
  BlasMatrix a, b, c, d;
  Index batches = 1;
  BlasMatrix bias;  // one column, or none if its data is null
  Activation activation = Activation::none;
  std::array<const void*, 2> factor_scales{};  // of FP8 factors, on the device; null means 1
};

// Throws Error::invalid_value if the sizes disagree, and Lacking for other types than ours.
void check_gemm(const Gemm& gemm);
// Also throws Fault if an operand is not in device memory, or races with work on another stream.
void run_gemm(const Gemm& gemm, Stream stream);

// As `guarded`, with cuBLAS's statuses.
BlasStatus guarded_blas(const std::function<void()>& body);

}  // namespace kernvet::cuda::ptx
