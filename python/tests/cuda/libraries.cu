// NVIDIA's own device code on the emulator, against the host. A mismatch prints its line and fails.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <kernvet/plugin.h>
#include <mma.h>

#include <cmath>
#include <cstdio>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <numeric>
#include <vector>

static int mismatches = 0;
#define EXPECT(condition) \
  if (!(condition) && mismatches++ < 5) std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition)

template <class T>
T* managed(int count) {
  T* memory;
  cudaMallocManaged(&memory, count * sizeof(T));
  return memory;
}

template <int kThreads, cub::BlockReduceAlgorithm kHow>
__global__ void reduce(const int* values, int valid, int* sums) {
  using Reduce = cub::BlockReduce<int, kThreads, kHow>;
  __shared__ typename Reduce::TempStorage storage;
  const int whole = Reduce(storage).Sum(values[threadIdx.x]);
  __syncthreads();
  const int part = Reduce(storage).Sum(values[threadIdx.x], valid);
  if (threadIdx.x == 0) sums[0] = whole, sums[1] = part;
}

template <int kThreads, cub::BlockScanAlgorithm kHow>
__global__ void scan(const int* values, int* sums) {
  using Scan = cub::BlockScan<int, kThreads, kHow>;
  __shared__ typename Scan::TempStorage storage;
  int own[2] = {values[2 * threadIdx.x], values[2 * threadIdx.x + 1]}, total;
  Scan(storage).ExclusiveSum(own, own, total);
  sums[2 * threadIdx.x] = own[0];
  sums[2 * threadIdx.x + 1] = own[1];
  sums[2 * kThreads] = total;
}

template <int kThreads>
void try_cub(const int* values, int* sums) {
  for (auto kernel : {reduce<kThreads, cub::BLOCK_REDUCE_RAKING>,
                      reduce<kThreads, cub::BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY>,
                      reduce<kThreads, cub::BLOCK_REDUCE_WARP_REDUCTIONS>}) {
    for (const int valid : {1, 37, kThreads - 1}) {
      kernel<<<1, kThreads>>>(values, valid, sums);
      cudaDeviceSynchronize();
      EXPECT(sums[0] == std::accumulate(values, values + kThreads, 0));
      EXPECT(sums[1] == std::accumulate(values, values + valid, 0));
    }
  }
  for (auto kernel :
       {scan<kThreads, cub::BLOCK_SCAN_RAKING>, scan<kThreads, cub::BLOCK_SCAN_RAKING_MEMOIZE>,
        scan<kThreads, cub::BLOCK_SCAN_WARP_SCANS>}) {
    kernel<<<1, kThreads>>>(values, sums);
    cudaDeviceSynchronize();
    for (int i = 0; i <= 2 * kThreads; ++i)
      EXPECT(sums[i] == std::accumulate(values, values + i, 0));
  }
}

__global__ void sum_tiles(const int* values, int* sums) {
  namespace cg = cooperative_groups;
  const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  const int sum = cg::reduce(tile, values[threadIdx.x], cg::plus<int>());
  if (tile.thread_rank() == 0) sums[threadIdx.x / 8] = sum;
}

namespace wmma = nvcuda::wmma;

// c[16, 16] += a[16, depth] b[depth, 16], in rows of 24.
template <class Factor, class Stored, class Sum, int kDepth, class ALayout, class BLayout>
__global__ void multiply(const Stored* a, const Stored* b, Sum* c, wmma::layout_t c_layout) {
  wmma::fragment<wmma::matrix_a, 16, 16, kDepth, Factor, ALayout> a_part;
  wmma::fragment<wmma::matrix_b, 16, 16, kDepth, Factor, BLayout> b_part;
  wmma::fragment<wmma::accumulator, 16, 16, kDepth, Sum> sums;
  wmma::load_matrix_sync(a_part, a, 24);
  wmma::load_matrix_sync(b_part, b, 24);
  wmma::load_matrix_sync(sums, c, 24, wmma::mem_row_major);
  wmma::mma_sync(sums, a_part, b_part, sums);
  wmma::store_matrix_sync(c, sums, 24, c_layout);
}

template <class Factor, class Stored, class Sum, int kDepth, bool kByRows>
void try_wmma() {
  using Layout = std::conditional_t<kByRows, wmma::row_major, wmma::col_major>;
  const auto at = [](int row, int column) {
    return kByRows ? row * 24 + column : column * 24 + row;
  };
  Stored *a = managed<Stored>(384), *b = managed<Stored>(384);
  Sum* c = managed<Sum>(384);
  for (int i = 0; i < 384; ++i) a[i] = float(i % 7 - 3), b[i] = float(i % 11 - 5), c[i] = float(i);
  multiply<Factor, Stored, Sum, kDepth, Layout, Layout>
      <<<1, 32>>>(a, b, c, kByRows ? wmma::mem_row_major : wmma::mem_col_major);
  cudaDeviceSynchronize();
  for (int m = 0; m < 16; ++m) {
    for (int n = 0; n < 16; ++n) {
      float sum = float(m * 24 + n);
      for (int k = 0; k < kDepth; ++k) sum += float(a[at(m, k)]) * float(b[at(k, n)]);
      EXPECT(float(c[at(m, n)]) == sum);
    }
  }
}

constexpr int kFunctions = 12;
template <class T>
__host__ __device__ void evaluate(T x, T* y) {
  const T all[] = {exp(x),   log(x),     sin(1000000 * x), cos(x),         tanh(x),
                   erf(x),   pow(x, x),  sqrt(x),          atan2(x, T(2)), fmod(100 * x, T(3)),
                   log1p(x), rint(9 * x)};
  for (int i = 0; i < kFunctions; ++i) y[i] = all[i];
}

__constant__ float scale;
__host__ __device__ float in_halves(float x) {
  const __half2 h = __floats2half2_rn(x, 1 / x);
  const __nv_bfloat16 b = __float2bfloat16_rz(x);
  return __high2float(__hmul2(h, h)) + __bfloat162float(__hadd(b, __hneg(__float2bfloat16(1 / x))));
}

__global__ void evaluate_all(float* singles, double* doubles, float* halves) {
  const int i = (blockIdx.z * gridDim.y + blockIdx.y) * 32 + threadIdx.y * 8 + threadIdx.x;
  const float x = (i + 1) * scale;
  evaluate<float>(x, singles + i * kFunctions);
  evaluate<double>(x, doubles + i * kFunctions);
  halves[i] = in_halves(x);
}

void try_math() {
  constexpr int kCount = 6 * 32;
  const float step = 0.03125F;
  float *singles = managed<float>(kCount * kFunctions), *halves = managed<float>(kCount);
  double* doubles = managed<double>(kCount * kFunctions);
  cudaMemcpyToSymbol(scale, &step, sizeof step);
  evaluate_all<<<dim3(1, 3, 2), dim3(8, 4)>>>(singles, doubles, halves);
  cudaDeviceSynchronize();
  for (int i = 0; i < kCount; ++i) {
    double exact[kFunctions];
    evaluate<double>((i + 1) * step, exact);
    for (int f = 0; f < kFunctions; ++f) {
      EXPECT(std::abs(singles[i * kFunctions + f] - exact[f]) <= 6e-7 * std::abs(exact[f]));
      EXPECT(std::abs(doubles[i * kFunctions + f] - exact[f]) <= 1e-15 * std::abs(exact[f]));
    }
    EXPECT(halves[i] == in_halves((i + 1) * step));
  }
}

// A plug-in must be an op, so this ends as a SwiGLU of one element, on the host.
static int run(const kernvet_call* call) {
  int *values = managed<int>(512), *sums = managed<int>(513);
  for (int i = 0; i < 512; ++i) values[i] = i * 7919 % 1000 - 300;
  try_cub<256>(values, sums);
  try_cub<100>(values, sums);
  sum_tiles<<<1, 64>>>(values, sums);
  cudaDeviceSynchronize();
  for (int i = 0; i < 8; ++i)
    EXPECT(sums[i] == std::accumulate(values + 8 * i, values + 8 * i + 8, 0));
  try_math();
  try_wmma<__half, __half, float, 16, true>();
  try_wmma<__half, __half, __half, 16, false>();
  try_wmma<__nv_bfloat16, __nv_bfloat16, float, 16, false>();
  try_wmma<wmma::precision::tf32, float, float, 8, true>();
  const auto first = [&](const char* name) -> float& {
    return *(float*)call->tensor(call, name)->data;
  };
  first("out") = first("gate") / (1 + std::exp(-first("gate"))) * first("up");
  return -mismatches;
}

const kernvet_plugin* kernvet_plugin_v1() {
  static const kernvet_kernel kernel = {
      .op = "swiglu", .accepts = "gate up", .outputs = "out", .run = run};
  static const kernvet_plugin plugin = {.name = "libraries", .kernel_count = 1, .kernels = &kernel};
  return &plugin;
}
