// Calls NVIDIA's host libraries. The argument names what to do, and a mismatch prints its line.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cudnn.h>
#include <cufft.h>
#include <curand.h>

#include <cmath>
#include <cstdio>
#include <string>

static int mismatches = 0;
#define EXPECT(condition) \
  if (!(condition) && mismatches++ < 5) std::printf("line %d: %s\n", __LINE__, #condition)

constexpr int kM = 5, kN = 3, kK = 7, kLeading = 9, kStride = 100, kBatches = 2;
constexpr cublasOperation_t kAsIs = CUBLAS_OP_N, kTransposed = CUBLAS_OP_T;
static cublasHandle_t handle;

// Small integers, whose sums of products are exact in every type.
__host__ __device__ float pattern(int seed, int index) {
  return (index * seed + index / 7) % 5 - 2;
}

template <class T>
__global__ void fill(T* values, int seed) {
  values[threadIdx.x] = pattern(seed, threadIdx.x);
}

template <class T>
T* filled(int seed) {
  T* values;
  cudaMallocManaged(&values, kBatches * kStride * sizeof(T));
  fill<<<1, kBatches * kStride>>>(values, seed);
  cudaDeviceSynchronize();
  return values;
}

// Of A = filled(1) and B = filled(2).
float product(int batch, int i, int j, bool transposes_a, bool transposes_b) {
  float sum = 0;
  for (int k = 0; k < kK; ++k) {
    sum += pattern(1, batch * kStride + (transposes_a ? i * kLeading + k : k * kLeading + i)) *
           pattern(2, batch * kStride + (transposes_b ? k * kLeading + j : j * kLeading + k));
  }
  return sum;
}

// Whether C = filled(3) became 2AB - C, with its padding as it was.
template <class T>
bool is_updated(const T* c, int batches, bool transposes_a = false, bool transposes_b = false) {
  cudaDeviceSynchronize();
  for (int at = 0; at < kBatches * kStride; ++at) {
    const int batch = at / kStride, i = at % kStride % kLeading, j = at % kStride / kLeading;
    const float wanted = batch < batches && i < kM && j < kN
                             ? 2 * product(batch, i, j, transposes_a, transposes_b) - pattern(3, at)
                             : pattern(3, at);
    if (static_cast<float>(c[at]) != wanted) return false;
  }
  return true;
}

template <class T>
T** list_of(T* first) {
  T** list;
  cudaMallocManaged(&list, kBatches * sizeof(T*));
  for (int i = 0; i < kBatches; ++i) list[i] = first + i * kStride;
  return list;
}

template <class T, class Plain, class Listed, class Strided>
void check_one_type(Plain plain, Listed listed, Strided strided) {
  const T alpha = 2, beta = -1;
  T *a = filled<T>(1), *b = filled<T>(2), *c;
  for (const auto op_a : {kAsIs, kTransposed}) {
    for (const auto op_b : {kAsIs, kTransposed}) {
      c = filled<T>(3);
      plain(handle, op_a, op_b, kM, kN, kK, &alpha, a, kLeading, b, kLeading, &beta, c, kLeading);
      EXPECT(is_updated(c, 1, op_a != kAsIs, op_b != kAsIs));
    }
  }
  c = filled<T>(3);
  listed(handle, kAsIs, kAsIs, kM, kN, kK, &alpha, list_of(a), kLeading, list_of(b), kLeading,
         &beta, list_of(c), kLeading, kBatches);
  EXPECT(is_updated(c, kBatches));
  c = filled<T>(3);
  strided(handle, kAsIs, kAsIs, kM, kN, kK, &alpha, a, kLeading, kStride, b, kLeading, kStride,
          &beta, c, kLeading, kStride, kBatches);
  EXPECT(is_updated(c, kBatches));
  EXPECT(plain(handle, kAsIs, kAsIs, kM, kN, kK, &alpha, a, kM - 1, b, kLeading, &beta, c,
               kLeading) == CUBLAS_STATUS_INVALID_VALUE);
}

void check_mixed_types() {
  constexpr auto kIn = CUDA_R_16BF, kOut = CUDA_R_32F;
  const float alpha = 2, beta = -1;
  auto *a = filled<nv_bfloat16>(1), *b = filled<nv_bfloat16>(2), *narrow = filled<nv_bfloat16>(3);
  float* c[] = {filled<float>(3), filled<float>(3), filled<float>(3)};
  cublasSgemmEx(handle, kAsIs, kAsIs, kM, kN, kK, &alpha, a, kIn, kLeading, b, kIn, kLeading, &beta,
                narrow, kIn, kLeading);
  cublasGemmEx(handle, kAsIs, kAsIs, kM, kN, kK, &alpha, a, kIn, kLeading, b, kIn, kLeading, &beta,
               c[0], kOut, kLeading, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  cublasGemmBatchedEx(handle, kAsIs, kAsIs, kM, kN, kK, &alpha, (void**)list_of(a), kIn, kLeading,
                      (void**)list_of(b), kIn, kLeading, &beta, (void**)list_of(c[1]), kOut,
                      kLeading, kBatches, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  cublasGemmStridedBatchedEx(handle, kAsIs, kAsIs, kM, kN, kK, &alpha, a, kIn, kLeading, kStride, b,
                             kIn, kLeading, kStride, &beta, c[2], kOut, kLeading, kStride, kBatches,
                             CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  EXPECT(is_updated(narrow, 1) && is_updated(c[0], 1));
  EXPECT(is_updated(c[1], kBatches) && is_updated(c[2], kBatches));
}

void check_settings() {
  const float one = 1, zero = 0;
  float *x = filled<float>(1), *y = filled<float>(2), *scales = filled<float>(3);
  const auto square = [&](const float* alpha, const float* beta) {
    *y = NAN;  // beta is 0, so this is not read
    cublasSgemm(handle, kAsIs, kAsIs, 1, 1, 1, alpha, x, 1, x, 1, beta, y, 1);
    cudaDeviceSynchronize();
    return *y;
  };
  *x = 1 + 0x1p-12f;
  EXPECT(square(&one, &zero) == *x * *x);
  cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH);
  EXPECT(square(&one, &zero) == 1);
  cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE);
  scales[0] = 3, scales[1] = 0;
  EXPECT(square(scales, scales + 1) == 3);
  cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST);

  cublasSgemv(handle, kTransposed, kK, kM, &one, filled<float>(1), kLeading, filled<float>(2), 1,
              &zero, y, -2);
  cudaDeviceSynchronize();
  for (int i = 0; i < kM; ++i) EXPECT(y[2 * (kM - 1 - i)] == product(0, i, 0, true, false));
}

// A is stored by rows, which is its transpose by columns.
void check_lt(cublasLtEpilogue_t epilogue) {
  cublasLtHandle_t light;
  cublasLtMatmulDesc_t operation;
  cublasLtMatmulPreference_t preference;
  cublasLtMatrixLayoutOpaque_t a, b, c;
  cublasLtCreate(&light);
  cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  cublasLtMatmulPreferenceCreate(&preference);
  cublasLtMatrixLayoutInit(&a, CUDA_R_32F, kM, kK, kLeading);
  cublasLtMatrixLayoutInit(&b, CUDA_R_32F, kN, kK, kLeading);
  cublasLtMatrixLayoutInit(&c, CUDA_R_32F, kM, kN, kLeading);
  const cublasLtOrder_t order = CUBLASLT_ORDER_ROW;
  cublasLtMatrixLayoutSetAttribute(&a, CUBLASLT_MATRIX_LAYOUT_ORDER, &order, sizeof order);
  for (const auto layout : {&a, &b, &c}) {
    const long long stride = kStride;
    cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &kBatches, 4);
    cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride,
                                     8);
  }
  float alpha = 0.25, beta = -1, *bias = filled<float>(4), *d = filled<float>(0);
  cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSB, &kTransposed, 4);
  cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, 4);
  cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                 static_cast<void*>(&bias), 8);
  cublasLtMatmulHeuristicResult_t best;
  int count = 0;
  cublasLtMatmulAlgoGetHeuristic(light, operation, &a, &b, &c, &c, preference, 1, &best, &count);
  EXPECT(count == 1 && best.state == CUBLAS_STATUS_SUCCESS);
  cublasLtMatmul(light, operation, &alpha, filled<float>(1), &a, filled<float>(2), &b, &beta,
                 filled<float>(3), &c, d, &c, &best.algo, nullptr, 0, nullptr);
  cudaDeviceSynchronize();
  for (int each = 0; each < kBatches * kM * kN; ++each) {
    const int i = each % kM, j = each / kM % kN, batch = each / (kM * kN);
    const int at = batch * kStride + j * kLeading + i;
    double x = product(batch, i, j, true, true) / 4 - pattern(3, at);
    if (epilogue & CUBLASLT_EPILOGUE_BIAS) x += bias[i];
    if (epilogue & CUBLASLT_EPILOGUE_RELU) x = std::max(x, 0.0);
    if (epilogue & CUBLASLT_EPILOGUE_GELU)
      x /= 1 + std::exp(-1.5957691216 * x * (1 + 0.044715 * x * x));
    EXPECT(std::abs(d[at] - x) < 1e-6);
  }
}

// Each sum is 16 products of 1.5 in E4M3 and 3 in E5M2, with the scales 0.25 and 10.
void check_fp8() {
  constexpr int kSize = 16, kElements = kSize * kSize;
  cublasLtHandle_t light;
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a, b, c;
  cublasLtCreate(&light);
  cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  cublasLtMatrixLayoutInit(&a, CUDA_R_8F_E4M3, kSize, kSize, kSize);
  cublasLtMatrixLayoutInit(&b, CUDA_R_8F_E5M2, kSize, kSize, kSize);
  cublasLtMatrixLayoutInit(&c, CUDA_R_32F, kSize, kSize, kSize);
  char* codes;
  float one = 1, zero = 0, *d, *a_scale = filled<float>(0), *b_scale = filled<float>(0);
  cudaMalloc(&codes, 2 * kElements);
  cudaMallocManaged(&d, kElements * sizeof(float));
  cudaMemset(codes, 0x3C, kElements);
  cudaMemset(codes + kElements, 0x42, kElements);
  cudaDeviceSynchronize();
  *a_scale = 0.25;
  *b_scale = 10;
  cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_TRANSA, &kTransposed, 4);
  cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
                                 static_cast<void*>(&a_scale), 8);
  cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
                                 static_cast<void*>(&b_scale), 8);
  cublasLtMatmul(light, &operation, &one, codes, &a, codes + kElements, &b, &zero, d, &c, d, &c,
                 nullptr, nullptr, 0, nullptr);
  cudaDeviceSynchronize();
  EXPECT(d[0] == 180 && d[kElements - 1] == 180);
}

int main(int, char** words) {
  const std::string task = words[1];
  const float one = 1;
  float on_host[1] = {}, *x = filled<float>(1), *y = filled<float>(2), *on_device;
  cudaMalloc(&on_device, sizeof one);
  cublasCreate(&handle);
  const auto multiply = [&](const float* alpha, const float* a, float* c, int m) {
    cublasSgemm(handle, kAsIs, kAsIs, m, 1, 1, alpha, a, m, x, 1, &one, c, m);
  };
  if (task == "products") {
    check_one_type<float>(cublasSgemm, cublasSgemmBatched, cublasSgemmStridedBatched);
    check_one_type<double>(cublasDgemm, cublasDgemmBatched, cublasDgemmStridedBatched);
    check_one_type<half>(cublasHgemm, cublasHgemmBatched, cublasHgemmStridedBatched);
    check_mixed_types();
    check_settings();
    check_fp8();
    for (const auto epilogue : {CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS,
                                CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_GELU_BIAS})
      check_lt(epilogue);
  }
  if (task == "host_operand") multiply(&one, on_host, y, 1);
  if (task == "short_result") multiply(&one, x, on_device, 2);
  if (task == "device_alpha") multiply(on_device, x, y, 1);
  if (task == "in_place") multiply(&one, y, y, 1);
  if (cudaStream_t side; task == "other_stream") {
    cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cudaDeviceSynchronize();
    cudaMemsetAsync(x, 0, sizeof one, side);
    multiply(&one, x, y, 1);
  }
  if (task == "integers") {
    cublasGemmEx(handle, kAsIs, kAsIs, 4, 4, 4, &one, x, CUDA_R_8I, 4, x, CUDA_R_8I, 4, &one, y,
                 CUDA_R_32I, 4, CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT);
  }
  if (cublasLtMatmulDescOpaque_t operation; task == "scaled")
    cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_D_SCALE_POINTER,
                                   static_cast<void*>(&x), 8);
  if (task == "rotation") cublasSrot(handle, 1, x, 1, y, 1, &one, &one);
  if (cufftHandle plan; task == "cufft") cufftPlan1d(&plan, 8, CUFFT_C2C, 1);
  if (cudnnHandle_t cudnn; task == "cudnn") cudnnCreate(&cudnn);
  if (curandGenerator_t generator; task == "curand") {
    if (curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT) == CURAND_STATUS_SUCCESS)
      curandGenerateUniform(generator, x, 8);
  }
  return mismatches == 0 ? 0 : 7;
}
