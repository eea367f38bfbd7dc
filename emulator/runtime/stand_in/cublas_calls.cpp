// cuBLAS's handles, and its products of matrices and vectors.
#include <cstdint>

#include "emulator/runtime/stand_in/calls.h"
#include "emulator/runtime/stand_in/gemm.h"

namespace kernvet::cuda::ptx {

extern "C" Error cudaRuntimeGetVersion(int* to);

namespace {

struct BlasHandle {
  Stream stream = nullptr;
  int math_mode = 0, pointer_mode = 0, atomics_mode = 0, multiprocessors = 0;
};

// An operand as cuBLAS's calls give it.
struct BlasOperand {
  const void* data;
  BlasType type;
  Index leading, batch_stride = 0;
};

struct BlasShape {
  int operation_a, operation_b;
  Index m, n, k;
  Index batches = 1;
  bool has_lists = false;  // of pointers, in the place of strides
};

BlasHandle& valid_handle(BlasHandle* handle) {
  if (handle == nullptr) throw Error::invalid_handle;
  return *handle;
}

BlasType scale_type_of(BlasCompute compute) {
  using enum BlasCompute;
  if (compute == f16 || compute == f16_pedantic) return BlasType::f16;
  return compute == f64 || compute == f64_pedantic ? BlasType::f64 : BlasType::f32;
}

// The handle's math mode may let tensor cores narrow f32 factors.
BlasCompute compute_under(const BlasHandle& handle, BlasCompute compute) {
  constexpr int kModeBits = 0xF, kTensorOpMath = 1, kTf32Math = 3;
  const int mode = compute == BlasCompute::f32 ? handle.math_mode & kModeBits : 0;
  return mode == kTf32Math       ? BlasCompute::f32_from_tf32
         : mode == kTensorOpMath ? BlasCompute::f32_from_f16
                                 : compute;
}

BlasStatus multiply_matrices(const char* call, BlasHandle* handle, const BlasShape& shape,
                             BlasCompute compute, const void* alpha, const BlasOperand& a,
                             const BlasOperand& b, const void* beta, const BlasOperand& c) {
  const auto matrix = [&](const BlasOperand& given, int operation, Index rows, Index columns) {
    if (operation != 0) std::swap(rows, columns);
    BlasMatrix stored = BlasMatrix::by_columns(given.data, given.type, rows, columns, given.leading,
                                               given.batch_stride);
    stored.is_list = shape.has_lists;
    return stored.after(operation);
  };
  return guarded_blas([&] {
    const BlasHandle& settings = valid_handle(handle);
    const BlasMatrix result = matrix(c, 0, shape.m, shape.n);
    run_gemm({call, compute_under(settings, compute), scale_type_of(compute), alpha, beta,
              settings.pointer_mode != 0, matrix(a, shape.operation_a, shape.m, shape.k),
              matrix(b, shape.operation_b, shape.k, shape.n), result, result, shape.batches},
             settings.stream);
  });
}

// A vector with a negative step starts at the far end of its memory.
template <class T>
BlasMatrix blas_vector(const T* data, BlasType type, Index size, Index step) {
  if (step == 0) throw Error::invalid_value;
  return {data + (step < 0 ? (1 - size) * step : 0), type, size, 1, step};
}

template <class T>
BlasStatus multiply_vector(const char* call, BlasHandle* handle, int operation, Index m, Index n,
                           const T* alpha, const T* a, Index leading, const T* x, Index x_step,
                           const T* beta, T* y, Index y_step) {
  constexpr BlasCompute kCompute = sizeof(T) == 8 ? BlasCompute::f64 : BlasCompute::f32;
  return guarded_blas([&] {
    const BlasType type = scale_type_of(kCompute);
    const BlasMatrix matrix = BlasMatrix::by_columns(a, type, m, n, leading, 0).after(operation);
    const BlasMatrix result = blas_vector(y, type, matrix.rows, y_step);
    const BlasHandle& settings = valid_handle(handle);
    // Unlike GEMM, an empty sum leaves y unscaled.
    run_gemm(
        {call, kCompute, type, alpha, beta, settings.pointer_mode != 0, matrix,
         blas_vector(x, type, matrix.columns, x_step), result, result, matrix.columns > 0 ? 1 : 0},
        settings.stream);
  });
}

std::pair<const char*, const char*> words_of_status(BlasStatus status) {
  using enum BlasStatus;
  switch (status) {
    case success: return {"CUBLAS_STATUS_SUCCESS", "success"};
    case not_initialized: return {"CUBLAS_STATUS_NOT_INITIALIZED", "there is no handle"};
    case invalid_value: return {"CUBLAS_STATUS_INVALID_VALUE", "an argument is invalid"};
    case execution_failed: return {"CUBLAS_STATUS_EXECUTION_FAILED", "kernvet has a finding"};
    case not_supported: return {"CUBLAS_STATUS_NOT_SUPPORTED", "kernvet's emulator lacks this"};
  }
  return {"CUBLAS_STATUS_INTERNAL_ERROR", "unknown error"};
}

template <class T>
BlasStatus give_blas(T* to, T value) {
  return give(to, value) == Error::none ? BlasStatus::success : BlasStatus::invalid_value;
}

}  // namespace

extern "C" {

BlasStatus cublasCreate_v2(BlasHandle** to) {
  return to == nullptr ? BlasStatus::invalid_value : give_blas(to, new BlasHandle);
}
BlasStatus cublasDestroy_v2(BlasHandle* handle) {
  return guarded_blas([&] { delete &valid_handle(handle); });
}
BlasStatus cublasSetWorkspace_v2(BlasHandle* handle) {
  return guarded_blas([&] { valid_handle(handle); });
}
// A handle of cuBLAS's may also be used as one of cuBLASLt's.
BlasStatus cublasLtCreate(BlasHandle** to) { return cublasCreate_v2(to); }
BlasStatus cublasLtDestroy(BlasHandle* handle) { return cublasDestroy_v2(handle); }

// NOLINTBEGIN(bugprone-macro-parentheses): some arguments are types
#define KERNVET_BLAS_SETTING(name, member)                                                  \
  BlasStatus cublasSet##name(BlasHandle* handle, decltype(handle->member) value) {          \
    return guarded_blas([&] { valid_handle(handle).member = value; });                      \
  }                                                                                         \
  BlasStatus cublasGet##name(BlasHandle* handle, decltype(handle->member)* to) {            \
    return handle == nullptr ? BlasStatus::not_initialized : give_blas(to, handle->member); \
  }
KERNVET_BLAS_SETTING(Stream_v2, stream)
KERNVET_BLAS_SETTING(MathMode, math_mode)
KERNVET_BLAS_SETTING(PointerMode_v2, pointer_mode)
KERNVET_BLAS_SETTING(AtomicsMode, atomics_mode)
KERNVET_BLAS_SETTING(SmCountTarget, multiprocessors)

std::size_t cublasGetCudartVersion() {
  int version = 0;
  cudaRuntimeGetVersion(&version);
  return version;
}
std::size_t cublasLtGetCudartVersion() { return cublasGetCudartVersion(); }
// The runtime writes 12.9 as 12090, and cuBLAS as 120900.
std::size_t cublasLtGetVersion() { return 10 * cublasGetCudartVersion(); }
BlasStatus cublasGetVersion_v2(BlasHandle*, int* to) {
  return give_blas(to, static_cast<int>(cublasLtGetVersion()));
}
BlasStatus cublasGetProperty(unsigned part, int* to) {
  const auto version = static_cast<int>(cublasLtGetVersion());
  const int parts[] = {version / 10000, version / 100 % 100, version % 100};
  return part < std::size(parts) ? give_blas(to, parts[part]) : BlasStatus::invalid_value;
}
BlasStatus cublasLtGetProperty(unsigned part, int* to) { return cublasGetProperty(part, to); }

const char* cublasGetStatusName(BlasStatus status) { return words_of_status(status).first; }
const char* cublasGetStatusString(BlasStatus status) { return words_of_status(status).second; }
const char* cublasLtGetStatusName(BlasStatus status) { return cublasGetStatusName(status); }
const char* cublasLtGetStatusString(BlasStatus status) { return cublasGetStatusString(status); }

// The arguments that every GEMM call starts with.
#define KERNVET_GEMM_START \
  BlasHandle *handle, int operation_a, int operation_b, int m, int n, int k, const void *alpha

// The three calls whose operands have one type.
#define KERNVET_GEMMS(name, version, type)                                                         \
  BlasStatus name##version(KERNVET_GEMM_START, const void* a, int lda, const void* b, int ldb,     \
                           const void* beta, void* c, int ldc) {                                   \
    return multiply_matrices(#name, handle, {operation_a, operation_b, m, n, k},                   \
                             BlasCompute::type, alpha, {a, BlasType::type, lda},                   \
                             {b, BlasType::type, ldb}, beta, {c, BlasType::type, ldc});            \
  }                                                                                                \
  BlasStatus name##Batched(KERNVET_GEMM_START, const void* a, int lda, const void* b, int ldb,     \
                           const void* beta, void* c, int ldc, int batches) {                      \
    return multiply_matrices(__func__, handle, {operation_a, operation_b, m, n, k, batches, true}, \
                             BlasCompute::type, alpha, {a, BlasType::type, lda},                   \
                             {b, BlasType::type, ldb}, beta, {c, BlasType::type, ldc});            \
  }                                                                                                \
  BlasStatus name##StridedBatched(KERNVET_GEMM_START, const void* a, int lda, Index stride_a,      \
                                  const void* b, int ldb, Index stride_b, const void* beta,        \
                                  void* c, int ldc, Index stride_c, int batches) {                 \
    return multiply_matrices(__func__, handle, {operation_a, operation_b, m, n, k, batches},       \
                             BlasCompute::type, alpha, {a, BlasType::type, lda, stride_a},         \
                             {b, BlasType::type, ldb, stride_b}, beta,                             \
                             {c, BlasType::type, ldc, stride_c});                                  \
  }
KERNVET_GEMMS(cublasSgemm, _v2, f32)
KERNVET_GEMMS(cublasDgemm, _v2, f64)
KERNVET_GEMMS(cublasHgemm, , f16)
// NOLINTEND(bugprone-macro-parentheses)

BlasStatus cublasSgemmEx(KERNVET_GEMM_START, const void* a, BlasType a_type, int lda, const void* b,
                         BlasType b_type, int ldb, const void* beta, void* c, BlasType c_type,
                         int ldc) {
  return multiply_matrices(__func__, handle, {operation_a, operation_b, m, n, k}, BlasCompute::f32,
                           alpha, {a, a_type, lda}, {b, b_type, ldb}, beta, {c, c_type, ldc});
}
// These three also take an algorithm, which changes only the speed.
BlasStatus cublasGemmEx(KERNVET_GEMM_START, const void* a, BlasType a_type, int lda, const void* b,
                        BlasType b_type, int ldb, const void* beta, void* c, BlasType c_type,
                        int ldc, BlasCompute compute) {
  return multiply_matrices(__func__, handle, {operation_a, operation_b, m, n, k}, compute, alpha,
                           {a, a_type, lda}, {b, b_type, ldb}, beta, {c, c_type, ldc});
}
BlasStatus cublasGemmBatchedEx(KERNVET_GEMM_START, const void* a, BlasType a_type, int lda,
                               const void* b, BlasType b_type, int ldb, const void* beta, void* c,
                               BlasType c_type, int ldc, int batches, BlasCompute compute) {
  return multiply_matrices(__func__, handle, {operation_a, operation_b, m, n, k, batches, true},
                           compute, alpha, {a, a_type, lda}, {b, b_type, ldb}, beta,
                           {c, c_type, ldc});
}
BlasStatus cublasGemmStridedBatchedEx(KERNVET_GEMM_START, const void* a, BlasType a_type, int lda,
                                      Index stride_a, const void* b, BlasType b_type, int ldb,
                                      Index stride_b, const void* beta, void* c, BlasType c_type,
                                      int ldc, Index stride_c, int batches, BlasCompute compute) {
  return multiply_matrices(__func__, handle, {operation_a, operation_b, m, n, k, batches}, compute,
                           alpha, {a, a_type, lda, stride_a}, {b, b_type, ldb, stride_b}, beta,
                           {c, c_type, ldc, stride_c});
}

BlasStatus cublasSgemv_v2(BlasHandle* handle, int operation, int m, int n, const float* alpha,
                          const float* a, int lda, const float* x, int x_step, const float* beta,
                          float* y, int y_step) {
  return multiply_vector("cublasSgemv", handle, operation, m, n, alpha, a, lda, x, x_step, beta, y,
                         y_step);
}
BlasStatus cublasDgemv_v2(BlasHandle* handle, int operation, int m, int n, const double* alpha,
                          const double* a, int lda, const double* x, int x_step, const double* beta,
                          double* y, int y_step) {
  return multiply_vector("cublasDgemv", handle, operation, m, n, alpha, a, lda, x, x_step, beta, y,
                         y_step);
}

}  // extern "C"

}  // namespace kernvet::cuda::ptx
