// Joins our CUDA kernels to the PTX executor, so that they run on a machine with no GPU. It runs
// the PTX that nvcc made of them, which is also what a GPU's code is assembled from. Device
// pointers are host pointers, and a launch has ended when it returns.
#pragma once

#include <memory>

#include "emulator/runtime/executor.h"
#include "optimized/cuda/runtime/device.h"

namespace kernvet::cuda {

class KernelPtx;

class Emulator : public Device {
 public:
  // The seed orders blocks and warps. Throws Unsupported if it cannot find the kernels' PTX.
  explicit Emulator(const Gpu& gpu, std::uint64_t seed = 1);
  ~Emulator() override;

  const Gpu& gpu() const override { return executor.gpu(); }
  void launch(const Launch& launch, const void* params, void* stream) override;
  void clear(Scratch memory, void* stream) override;
  TensorMap tensor_map(const TensorMapRequest& request) const override;

  ptx::Executor executor;
  // List your tensors and workspace here, and any access outside them is reported. While this is
  // empty, an access is reported only if it leaves the memory that the process has mapped there.
  std::vector<ptx::Buffer> buffers;

 private:
  std::unique_ptr<KernelPtx> kernels_;
};

}  // namespace kernvet::cuda
