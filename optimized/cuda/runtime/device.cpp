#include "optimized/cuda/runtime/device.h"

#include <algorithm>
#include <limits>

#include "optimized/integers.h"
#include "reference/spec/checks.h"

namespace kernvet::cuda {

const KernelEntry& find_kernel(const KernelTable& table, const KernelId& id) {
  const auto found = std::ranges::find(table, id, &KernelEntry::id);
  if (found == table.end())
    throw DeviceError(fmt::format("this build has no kernel {} {}", id.name, id.variant));
  return *found;
}

TensorMap Device::tensor_map(const TensorMapRequest& /*request*/) const {
  throw Unsupported("the warp-specialized kernel runs only on a GPU, or from its PTX");
}

Queue::Queue(Device& device, void* stream, Scratch workspace)
    : device_(&device), stream_(stream), workspace_(workspace) {
  if (reinterpret_cast<std::uintptr_t>(workspace.data) % kAlignment != 0)
    reject("the CUDA workspace must be aligned to {} bytes", kAlignment);
}

Index Queue::workspace_bytes(Device& device, const std::function<void(Queue)>& ops) {
  alignas(kAlignment) static std::byte never_touched;
  Index peak = 0;
  Queue queue(device, nullptr, {&never_touched, std::numeric_limits<Index>::max()});
  queue.peak_ = &peak;
  ops(queue);
  return peak;
}

Scratch Queue::take(Index bytes) {
  const Scratch piece{static_cast<std::byte*>(workspace_.data) + used_, bytes};
  used_ += round_up(bytes, kAlignment);
  if (used_ > workspace_.bytes) {
    reject(
        "the CUDA workspace has {} bytes, and this call needs at least {}; see "
        "Queue::workspace_bytes",
        workspace_.bytes, used_);
  }
  if (peak_ != nullptr) *peak_ = std::max(*peak_, used_);
  return piece;
}

bool Queue::has_room_for(Index bytes) const {
  return round_up(bytes, kAlignment) <= workspace_.bytes - used_;
}

void Queue::rehearse(const std::function<void(Queue)>& ops) const {
  Index peak = 0;
  Queue dry = *this;
  if (peak_ == nullptr) dry.peak_ = &peak;
  ops(dry);
}

void Queue::submit(const Launch& launch, const void* params) const {
  if (launch.blocks > std::numeric_limits<int>::max()) {
    throw Unsupported(fmt::format("{} would need {} blocks; a grid holds under 2^31",
                                  launch.kernel.name, launch.blocks));
  }
  device_->launch(launch, params, stream_);
}

void Queue::clear(float* first, Index count) const {
  if (peak_ == nullptr && count > 0) device_->clear({first, 4 * count}, stream_);
}

bool Queue::library_gemm(const GemmParams& params) const {
  const Scratch scratch = Queue(*this).take(device_->library_bytes());
  return peak_ == nullptr && device_->library_gemm(params, scratch, stream_);
}

}  // namespace kernvet::cuda
