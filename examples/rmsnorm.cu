// A complete CUDA plug-in. From the repository's root, with nvcc and no GPU:
//
//   ./run check --backend examples/rmsnorm.cu --device emulated
#include <kernvet/plugin.h>

constexpr int kThreads = 128;

// A block normalizes one row.
__global__ void normalize_rows(const float* x, const float* gamma, float* out, int width,
                               float eps) {
  __shared__ float of_warp[kThreads / 32];
  x += int64_t{blockIdx.x} * width;
  out += int64_t{blockIdx.x} * width;

  float squares = 0;
  for (int c = threadIdx.x; c < width; c += kThreads) squares += x[c] * x[c];
  for (int step = 16; step > 0; step /= 2) squares += __shfl_xor_sync(~0U, squares, step);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = squares;
  __syncthreads();

  float total = 0;
  for (const float part : of_warp) total += part;
  const float rstd = rsqrtf(total / width + eps);
  for (int c = threadIdx.x; c < width; c += kThreads) out[c] = x[c] * rstd * gamma[c];
}

static int rmsnorm(const kernvet_call* call) {
  const auto floats = [&](const char* name) {
    return static_cast<float*>(call->tensor(call, name)->data);
  };
  const kernvet_tensor* x = call->tensor(call, "x");
  int rows = 1;
  for (int axis = 0; axis < x->rank - 1; ++axis) rows *= x->shape[axis];
  if (rows == 0) return KERNVET_OK;
  normalize_rows<<<rows, kThreads>>>(floats("x"), floats("gamma"), floats("out"),
                                     x->shape[x->rank - 1], call->real(call, "eps"));
  return cudaGetLastError() == cudaSuccess ? KERNVET_OK : -1;
}

const kernvet_plugin* kernvet_plugin_v1() {
  static const kernvet_kernel kernel = {
      .op = "rmsnorm", .accepts = "x gamma eps", .outputs = "out", .dtypes = "f32", .run = rmsnorm};
  static const kernvet_plugin plugin = {
      .name = "example", .flags = KERNVET_CUDA_POINTERS, .kernel_count = 1, .kernels = &kernel};
  return &plugin;
}
