// Our kernels, from the PTX that nvcc made of them, on the executor.
#pragma once

#include <deque>

#include "emulator/ptx/executor.h"

namespace kernvet::cuda {

class PtxDevice : public Device {
 public:
  // The PTX is in $KERNVET_PTX, or in ../share/kernvet/ptx from the program's folder. Throws
  // Unsupported if it is not there.
  explicit PtxDevice(ptx::Executor& executor);

  const Gpu& gpu() const override { return executor_.gpu(); }
  void launch(const Launch& launch, const void* params, void* stream) override;
  void clear(Scratch memory, void* stream) override;
  TensorMap tensor_map(const TensorMapRequest& request) const override;

  std::vector<ptx::Buffer> buffers;  // all that a launch may touch

 private:
  ptx::Executor& executor_;
  std::deque<ptx::Module> modules_;
  std::map<std::string, std::pair<ptx::Module*, std::string>> kernels_;  // by their struct's name
};

}  // namespace kernvet::cuda
