// cuBLASLt's matrices are column-major, so it computes cᵀ = b aᵀ: its A is our b, and its B our a.
#include "optimized/cuda/native/cublaslt.h"

#include <cublasLt.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include "optimized/cuda/blocks/gemm_params.h"
#include "support/integers.h"

namespace kernvet::cuda {
namespace {

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw DeviceError(fmt::format("cuBLASLt failed with status {}", static_cast<int>(status)));
}

cudaDataType type_of(DType dtype) {
  switch (dtype) {
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    case DType::e4m3: return CUDA_R_8F_E4M3;
    case DType::e5m2: return CUDA_R_8F_E5M2;
    default: return CUDA_R_32F;
  }
}

// A lone row has no stride of its own, so it gets one that BLAS accepts for any type.
Index leading_dimension(const Matrix& matrix) {
  return matrix.rows.size == 1 ? round_up(matrix.columns.size, kChunkBytes)
                               : matrix.rows.strides[0];
}

// A broadcast row has a stride below its length, which BLAS cannot describe.
bool has_blas_rows(const Matrix& matrix) {
  return matrix.is_plain() && leading_dimension(matrix) >= matrix.columns.size;
}

bool is_aligned(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer) % kChunkBytes == 0;
}

bool is_within_limits(const GemmParams& p) {
  const Matrix &a = p.a.matrix, &b = p.b.matrix, &c = p.c;
  const auto like_c = [&](const Matrix& other) { return other.dtype == c.dtype && other.chunked; };
  if (a.columns.size == 0 || !has_blas_rows(c) || (p.bias && !like_c(p.bias)) ||
      (p.addend && !(like_c(p.addend) && has_blas_rows(p.addend)))) {
    return false;
  }
  if (!is_fp8(a.dtype) && !is_fp8(b.dtype)) {
    const auto either_way = [](const Matrix& m) {
      return has_blas_rows(m) || has_blas_rows(m.transposed());
    };
    return a.dtype == b.dtype && (c.dtype == a.dtype || (c.dtype == DType::f32 && !p.bias)) &&
           either_way(a) && either_way(b);
  }
  const auto is_ocp = [](DType type) { return type == DType::e4m3 || type == DType::e5m2; };
  const auto [a_scale, b_scale] = p.uniform_scales;
  return is_ocp(a.dtype) && is_ocp(b.dtype) && (a.dtype == DType::e4m3 || b.dtype == DType::e4m3) &&
         a_scale != nullptr && b_scale != nullptr && is_aligned(a_scale) && is_aligned(b_scale) &&
         has_blas_rows(a) && has_blas_rows(b) && a.columns.size % 16 == 0 &&
         b.rows.size % 16 == 0 && !(p.bias && c.dtype == DType::f32);
}

}  // namespace

// A call is looked up as the loader would, so that a library that is preloaded can stand in for it.
struct CublasLt::Api {
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator
#define KERNVET_LOAD(name)         \
  decltype(&cublasLt##name) name = \
      reinterpret_cast<decltype(&cublasLt##name)>(dlsym(RTLD_DEFAULT, "cublasLt" #name))
  // NOLINTEND(bugprone-macro-parentheses)
  KERNVET_LOAD(Create);
  KERNVET_LOAD(Destroy);
  KERNVET_LOAD(MatmulDescInit_internal);
  KERNVET_LOAD(MatmulDescSetAttribute);
  KERNVET_LOAD(MatrixLayoutInit_internal);
  KERNVET_LOAD(MatmulPreferenceInit_internal);
  KERNVET_LOAD(MatmulPreferenceSetAttribute);
  KERNVET_LOAD(MatmulAlgoGetHeuristic);
  KERNVET_LOAD(Matmul);
#undef KERNVET_LOAD
  cublasLtHandle_t handle = nullptr;

  // Our rows are its columns.
  cublasLtMatrixLayoutOpaque_t layout_of(const Matrix& given) const {
    const Matrix matrix = has_blas_rows(given) ? given : given.transposed();
    cublasLtMatrixLayoutOpaque_t layout{};
    check(MatrixLayoutInit_internal(&layout, sizeof layout, type_of(matrix.dtype),
                                    matrix.columns.size, matrix.rows.size,
                                    leading_dimension(matrix)));
    return layout;
  }

  cublasLtMatmulDescOpaque_t operation_of(const GemmParams& p) const {
    cublasLtMatmulDescOpaque_t operation{};
    check(MatmulDescInit_internal(&operation, sizeof operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      check(MatmulDescSetAttribute(&operation, attribute, static_cast<const void*>(&value),
                                   sizeof value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, has_blas_rows(p.b.matrix) ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, has_blas_rows(p.a.matrix) ? CUBLAS_OP_N : CUBLAS_OP_T);
    if (p.bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, p.bias.data);
    }
    if (is_fp8(p.a.matrix.dtype)) {
      set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, p.uniform_scales[1]);
      set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, p.uniform_scales[0]);
    }
    return operation;
  }

  cublasLtMatmulPreferenceOpaque_t preference_for(Scratch scratch) const {
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(MatmulPreferenceInit_internal(&preference, sizeof preference));
    const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check(MatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<std::uint64_t>(scratch.bytes));
    // The other schemes add the parts of a split K in the output's type.
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto matrix :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      set(matrix, std::uint32_t{kChunkBytes});
    }
    return preference;
  }
};

std::unique_ptr<CublasLt> CublasLt::load() {
  void* library =
      dlopen(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR).c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) return nullptr;
  auto loaded = std::make_unique<CublasLt>();
  loaded->api_ = std::make_unique<Api>();
  check(loaded->api_->Create(&loaded->api_->handle));
  return loaded;
}

CublasLt::~CublasLt() {
  if (api_ && api_->handle != nullptr) api_->Destroy(api_->handle);
}

bool CublasLt::multiply(const GemmParams& params, Scratch scratch, void* stream) const {
  if (!is_within_limits(params)) return false;
  const Matrix& addend = params.addend ? params.addend : params.c;
  auto operation = api_->operation_of(params);
  auto a = api_->layout_of(params.b.matrix), b = api_->layout_of(params.a.matrix);
  auto c = api_->layout_of(addend), d = api_->layout_of(params.c);
  auto preference = api_->preference_for(scratch);
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status = api_->MatmulAlgoGetHeuristic(api_->handle, &operation, &a, &b, &c,
                                                             &d, &preference, 1, &best, &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH) return false;
  check(status);
  if (found == 0) return false;
  const auto alpha = static_cast<float>(params.alpha);
  const float beta = params.addend ? 1 : 0;
  check(api_->Matmul(api_->handle, &operation, &alpha, params.b.matrix.data, &a,
                     params.a.matrix.data, &b, &beta, addend.data, &c, params.c.data, &d,
                     &best.algo, scratch.data, scratch.bytes, static_cast<cudaStream_t>(stream)));
  return true;
}

}  // namespace kernvet::cuda
