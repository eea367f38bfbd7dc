#include "optimized/cuda/native/gpu_device.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <bit>

#include "lists/cuda_files.h"
#include "optimized/cuda/native/cublaslt.h"
#include "support/error.h"

namespace kernvet::cuda {

// Each file NAME.cu in kernels/ defines add_NAME.
namespace kernels {
#define KERNVET_DECLARE(name) void add_##name(KernelTable& table);
KERNVET_EACH_CUDA_FILE(KERNVET_DECLARE)
}  // namespace kernels

namespace {

KernelTable all_kernels() {
  KernelTable table;
#define KERNVET_ADD(name) kernels::add_##name(table);
  KERNVET_EACH_CUDA_FILE(KERNVET_ADD)
  return table;
}

void check(cudaError_t status, std::string_view what) {
  if (status != cudaSuccess)
    throw DeviceError(fmt::format("{}: {}", what, cudaGetErrorString(status)));
}

Gpu current_gpu() {
  int driver = 0, count = 0, device = 0;
  check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  if (driver == 0) throw Unsupported("there is no CUDA driver (libcuda.so.1)");
  if (const cudaError_t status = cudaGetDeviceCount(&count))
    throw Unsupported(fmt::format("no GPU can be used: {}", cudaGetErrorString(status)));
  check(cudaGetDevice(&device), "cudaGetDevice");
  check(cudaSetDevice(device), "cudaSetDevice");  // makes its context current
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device), "cudaDeviceGetAttribute");
    return value;
  };
  const Gpu gpu{10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                    attribute(cudaDevAttrComputeCapabilityMinor),
                attribute(cudaDevAttrMultiProcessorCount),
                attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
                attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor)};
  if (gpu.arch < 80)
    throw Unsupported(
        fmt::format("the GPU is sm_{}, and the kernels need sm_80 or later", gpu.arch));
  return gpu;
}

class GpuDevice : public Device {
 public:
  explicit GpuDevice(bool use_cublaslt) : library_(use_cublaslt ? CublasLt::load() : nullptr) {}

  const Gpu& gpu() const override { return gpu_; }

  void launch(const Launch& launch, const void* params, void* stream) override {
    constexpr int kWithoutOptIn = 48 << 10;
    const auto entry = std::ranges::find(kernels_, launch.kernel, &KernelEntry::id);
    if (entry == kernels_.end())
      throw DeviceError(fmt::format("this build has no kernel {}<{}>", launch.kernel.name,
                                    launch.kernel.variant));
    const void* function = entry->function;
    if (launch.shared_bytes > kWithoutOptIn) {
      // Always the most, so that calls from several threads cannot undo each other.
      check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 gpu_.shared_per_block),
            launch.kernel.name);
    }
    void* arguments[] = {const_cast<void*>(params)};
    check(cudaLaunchKernel(function, dim3(launch.blocks), dim3(launch.threads), arguments,
                           launch.shared_bytes, static_cast<cudaStream_t>(stream)),
          launch.kernel.name);
  }

  void clear(Scratch memory, void* stream) override {
    check(cudaMemsetAsync(memory.data, 0, memory.bytes, static_cast<cudaStream_t>(stream)),
          "cudaMemsetAsync");
  }

  TensorMap tensor_map(const TensorMapRequest& request) const override {
    if (gpu_.arch != 90) throw Unsupported("the warp-specialized kernel needs an sm_90");
    // The runtime has loaded the driver, and we do not link it.
    static const auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
        dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuTensorMapEncodeTiled"));
    if (encode == nullptr) throw Unsupported("the CUDA driver has no cuTensorMapEncodeTiled");
    static_assert(TensorMapRequest::kType == CU_TENSOR_MAP_DATA_TYPE_UINT16 &&
                  TensorMapRequest::kSwizzle == CU_TENSOR_MAP_SWIZZLE_128B);
    CUtensorMap map;
    const CUresult status =
        encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, request.data, request.sizes.data(),
               request.strides.data(), request.box().data(), request.kSteps.data(),
               CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (status != CUDA_SUCCESS)
      throw DeviceError(
          fmt::format("cuTensorMapEncodeTiled: CUDA error {}", static_cast<int>(status)));
    return std::bit_cast<TensorMap>(map);
  }

  Index library_bytes() const override { return library_ ? CublasLt::kWorkspaceBytes : 0; }
  bool library_gemm(const GemmParams& params, Scratch scratch, void* stream) override {
    const bool is_taken = library_ && library_->multiply(params, scratch, stream);
    library_products_ += is_taken ? 1 : 0;
    return is_taken;
  }
  Index library_products() const override { return library_products_; }

 private:
  Gpu gpu_ = current_gpu();
  KernelTable kernels_ = all_kernels();
  std::unique_ptr<CublasLt> library_;
  std::atomic<Index> library_products_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_gpu(bool use_cublaslt) {
  return std::make_unique<GpuDevice>(use_cublaslt);
}

}  // namespace kernvet::cuda
