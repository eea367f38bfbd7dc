// Runs the CUDA kernels' own source on the host, more strictly than a GPU does. Device pointers
// are host pointers, and a launch has ended when it returns. Nothing here says how fast a kernel
// is.
#pragma once

#include <random>

#include "optimized/cuda/runtime/device.h"

namespace kernvet::cuda {

class Emulator : public Device {
 public:
  struct Counts {
    Index launches = 0;
    Index tensor_core_steps = 0;
    Index bank_conflicts = 0;  // only while count_conflicts is set, which is slow
  };

  // The seed orders blocks and warps.
  explicit Emulator(const Gpu& gpu, std::uint64_t seed = 1) : gpu_(gpu), random_(seed) {}

  const Gpu& gpu() const override { return gpu_; }
  void launch(const Launch& launch, const void* params, void* stream) override;
  void clear(Scratch memory, void* stream) override;

  // Any code as a kernel. Throws DeviceError.
  void run(const Launch& launch, const std::function<void()>& kernel);

  bool count_conflicts = false;
  Counts counts;

 private:
  Gpu gpu_;
  std::mt19937_64 random_;
};

}  // namespace kernvet::cuda
