#include "optimized/cuda/runtime/device.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "reference/spec/checks.h"
#include "support/integers.h"

namespace kernvet::cuda {

// Gemm<3> is mangled as "4GemmILi3EE", which comes after its namespace or "entry<".
KernelId kernel_named_in(std::string_view symbol) {
  for (const std::string_view before :
       {"N7kernvet4cuda7kernels", "_ZN7kernvet4cuda7kernels5entryINS1_"}) {
    if (!symbol.starts_with(before)) continue;
    std::size_t length = 0;
    const char* name = std::from_chars(symbol.begin() + before.size(), symbol.end(), length).ptr;
    const std::string_view rest(name, symbol.end());
    KernelId id{rest.substr(0, length)};
    if (rest.substr(id.name.size()).starts_with("ILi"))
      std::from_chars(name + length + 3, symbol.end(), id.variant);
    return id;
  }
  throw DeviceError(fmt::format("{} is not the name of one of our kernels", symbol));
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
