// Where kernels run: a GPU, or the emulator. The host code of every op is the same for both, so the
// emulator also tests its planning, its parameters and its use of the workspace.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "optimized/cuda/runtime/tensor_map.h"
#include "reference/spec/dtype.h"
#include "support/error.h"
#include "support/gpu.h"

namespace kernvet::cuda {

struct GemmParams;

// The name of a kernel's struct, and its template argument if it has one.
struct KernelId {
  std::string_view name;
  int variant = 0;

  bool operator==(const KernelId&) const = default;
};

struct Launch {
  KernelId kernel;
  Index blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
};

// `symbol` is the mangled name of a kernel's struct or of its entry point, and must outlive the
// result.
KernelId kernel_named_in(std::string_view symbol);

// The kernels that are built for a GPU.
struct KernelEntry {
  KernelId id;
  const void* function;
};
using KernelTable = std::vector<KernelEntry>;

struct Scratch {
  void* data = nullptr;
  Index bytes = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual const Gpu& gpu() const = 0;
  virtual void launch(const Launch& launch, const void* params, void* stream) = 0;
  virtual void clear(Scratch memory, void* stream) = 0;
  // The workspace that cuBLASLt wants; 0 if it is not there.
  virtual Index library_bytes() const { return 0; }
  // False, with nothing done, if cuBLASLt does not take this product.
  virtual bool library_gemm(const GemmParams&, Scratch, void* /*stream*/) { return false; }
  virtual Index library_products() const { return 0; }  // how many it has taken
  // Throws Unsupported if the device does not run the kernels for Hopper.
  virtual TensorMap tensor_map(const TensorMapRequest& request) const = 0;
};

// A stream of a device, and the caller's workspace. Ops take it by value, deal pieces out of their
// copy, and never synchronize or allocate device memory.
class Queue {
 public:
  static constexpr Index kAlignment = 256;

  // `stream` is a cudaStream_t. The workspace must be aligned, as cudaMalloc's results are.
  Queue(Device& device, void* stream, Scratch workspace);
  // Runs `ops` without launching anything, and returns the workspace that they need.
  static Index workspace_bytes(Device& device, const std::function<void(Queue)>& ops);

  Device& device() const { return *device_; }
  const Gpu& gpu() const { return device_->gpu(); }

  // Throws InvalidInput if the workspace is too small.
  Scratch take(Index bytes);
  float* take_floats(Index count) { return static_cast<float*>(take(4 * count).data); }
  // For an op that can do without. workspace_bytes always leaves it the room.
  bool has_room_for(Index bytes) const;
  // Throws whatever `ops` would, before any of them is launched.
  void rehearse(const std::function<void(Queue)>& ops) const;

  template <class Params>
  void launch(const Launch& launch, const Params& params) const {
    if (peak_ == nullptr && launch.blocks > 0) submit(launch, &params);
  }
  void clear(float* first, Index count) const;
  bool library_gemm(const GemmParams& params) const;

 private:
  void submit(const Launch& launch, const void* params) const;

  Device* device_;
  void* stream_;
  Scratch workspace_;
  Index used_ = 0;
  Index* peak_ = nullptr;  // only while measuring
};

}  // namespace kernvet::cuda
