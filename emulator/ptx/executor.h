// Runs anyone's kernel from its PTX, on the CPU, and more strictly than a GPU does. Device pointers
// are host pointers, and a launch has ended when it returns. Nothing here says how fast a kernel
// is.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <random>
#include <span>

#include "emulator/machine/global_memory.h"
#include "support/error.h"

namespace kernvet::cuda::ptx {

using emulated::Buffer;
using Extent = std::array<Word, 3>;
struct Kernel;

// The kernel ran into PTX that the executor does not have. That is no fault of the kernel's.
class Lacking : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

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

// "rmsnorm<float>", without the parameters, and of bounded length.
std::string short_name(const Kernel& kernel);
std::vector<Index> parameter_sizes(const Kernel& kernel);
Index static_shared_bytes(const Kernel& kernel);
// A C++ name as it was written; any other name as it is.
std::string demangled(const std::string& name);

struct KernelLaunch {
  Extent blocks{1, 1, 1}, threads{1, 1, 1};
  Index shared_bytes = 0;  // dynamic
  std::vector<const void*> arguments;
  std::vector<Buffer> buffers;  // all that it may touch, beside the module's variables
  // Triton has all lanes store a reduction's result in one place of shared memory, though FMAs make
  // their copies differ in the last bits. Any of them will do, so that is no race.
  bool is_from_triton = false;
};

struct Counts {
  Index launches = 0;
  Index instructions = 0;  // of a warp, as are the next two
  Index tensor_core_steps = 0;
  Index bank_conflicts = 0;  // passes beyond the fewest
  Index global_sectors = 0;  // 32 bytes each, for each instruction that touches them

  Counts& operator+=(const Counts& other);
  std::map<std::string, Index> by_name() const;
};

class Executor {
 public:
  // The seed orders blocks and warps, and decides the errors of approximate instructions.
  explicit Executor(const Gpu& gpu, std::uint64_t seed = 1)
      : gpu_(gpu), seed_(seed), random_(seed) {}

  const Gpu& gpu() const { return gpu_; }
  // Throws emulated::Fault, naming the kernel, block, thread and line; or Lacking.
  void launch(Module& module, const std::string& name, const KernelLaunch& launch);

  Counts counts;
  // A block that runs more instructions than this has hung.
  Index most_instructions = Index{1} << 27;
  // Called on the launching thread, many times a second. What it throws ends the launch.
  std::function<void()> while_running;

 private:
  Gpu gpu_;
  std::uint64_t seed_;
  std::mt19937_64 random_;
};

}  // namespace kernvet::cuda::ptx
