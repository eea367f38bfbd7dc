// Runs anyone's kernel from its PTX, on the CPU, and more strictly than a GPU does. Device memory
// is the host's, and a launch has ended when it returns. Nothing here says how fast a kernel is.
#pragma once

#include <memory>

#include "emulator/machine/grid.h"
#include "emulator/runtime/environment.h"

namespace kernvet::cuda::ptx {

class Module {
 public:
  explicit Module(std::string text);  // throws InvalidInput
  ~Module();

  std::vector<std::string> kernel_names() const;
  // Decodes it, the first time. Throws InvalidInput.
  const Kernel& kernel(const std::string& name);
  // Its __device__ and __constant__ variables, which last from one launch to the next.
  const std::vector<Buffer>& variables() const;

 private:
  struct Contents;
  std::unique_ptr<Contents> contents_;
};

std::string read_ptx(const std::string& path);  // throws InvalidInput

class Executor : public Watchdog {
 public:
  // The seed decides the errors of approximate instructions, and what memory starts as. With the
  // number of launches that came before this executor's, it also orders blocks and warps.
  explicit Executor(const Gpu& gpu, std::uint64_t seed = 1, std::uint64_t earlier_launches = 0)
      : gpu_(gpu), seed_(seed), launches_(earlier_launches) {}

  const Gpu& gpu() const { return gpu_; }
  // Throws Fault, naming the kernel, block, thread and line; or Lacking.
  void launch(Module& module, const std::string& name, const KernelLaunch& launch);

  Counts counts;
  std::vector<SourceLine> suppressed = suppressed_lines();

 private:
  Gpu gpu_;
  std::uint64_t seed_, launches_;
};

}  // namespace kernvet::cuda::ptx
