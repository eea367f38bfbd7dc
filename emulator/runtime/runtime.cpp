#include "emulator/runtime/runtime.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "emulator/machine/tensor_map.h"
#include "support/integers.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr Index kAllocationAlignment = 256, kMostAllocatedBytes = Index{16} << 30;
constexpr Index kSharedWithoutOptIn = 48 << 10;

Runtime* served = nullptr;

}  // namespace

void Runtime::serve(kernvet_host& host) {
  served = this;
  const Gpu& gpu = executor_.gpu();
  host = {gpu.arch, gpu.multiprocessors, gpu.shared_per_block, gpu.shared_per_multiprocessor};
  host.allocate = [](std::size_t bytes, const char* name) -> void* {
    if (bytes > kMostAllocatedBytes) return nullptr;
    // With room behind it, so that an overrun reaches no other allocation.
    const auto size = static_cast<Index>(bytes);
    void* memory = std::aligned_alloc(kAllocationAlignment,
                                      round_up(size, kAllocationAlignment) + kAllocationAlignment);
    if (memory == nullptr) return nullptr;
    std::memset(memory, 0xFF, bytes);
    served->allocations_.emplace(
        memory,
        Allocation{{memory, std::free}, {name, reinterpret_cast<std::uintptr_t>(memory), size}});
    return memory;
  };
  host.release = [](void* memory) { return served->allocations_.erase(memory) > 0; };
  host.check_range = [](const void* memory, std::size_t bytes, const char* call) {
    return served->attempt([&] { served->check_range(memory, static_cast<Index>(bytes), call); });
  };
  host.lack = [](const char* what) {
    served->attempt([&] { throw Lacking(fmt::format("the emulator lacks {}", what)); });
  };
  host.encode_tensor_map = [](void* to, auto... arguments) {
    const auto map = TensorMap::of_driver(arguments...);
    std::ranges::copy(map.bytes(), static_cast<std::byte*>(to));
    return map.objection().empty();
  };
  host.variable = [](const char* name) -> void* {
    const std::vector<Buffer>& variables = served->module_.variables();
    const auto found = std::ranges::find(variables, name, &Buffer::name);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return found == variables.end() ? nullptr : reinterpret_cast<void*>(found->begin);
  };
  host.static_shared_bytes = [](const char* kernel) {
    std::size_t bytes = 0;
    served->attempt([&] { bytes = served->module_.kernel(kernel).static_shared_bytes; });
    return bytes;
  };
  host.launch = [](const char* kernel, const unsigned* blocks, const unsigned* threads,
                   std::size_t shared_bytes, int opted_in, void** arguments) {
    const KernelLaunch shape{{blocks[0], blocks[1], blocks[2]},
                             {threads[0], threads[1], threads[2]},
                             static_cast<Index>(shared_bytes)};
    if (!served->fault_)
      served->attempt([&] { served->launch(kernel, shape, opted_in, arguments); });
  };
}

bool Runtime::attempt(const std::function<void()>& work) try {
  work();
  return true;
} catch (const std::exception&) {
  if (!fault_) fault_ = std::current_exception();
  return false;
}

std::vector<Buffer> Runtime::buffers() const {
  std::vector<Buffer> all = tensors_;
  for (const auto& [memory, allocation] : allocations_) all.push_back(allocation.buffer);
  return all;
}

void Runtime::check_range(const void* memory, Index bytes, const char* call) const {
  const auto first = reinterpret_cast<std::uintptr_t>(memory);
  const auto holds = [&](const Buffer& buffer) {
    return first >= buffer.begin && bytes >= 0 && bytes <= buffer.bytes &&
           first - buffer.begin <= static_cast<std::uintptr_t>(buffer.bytes - bytes);
  };
  if (bytes == 0 || std::ranges::any_of(buffers(), holds) ||
      std::ranges::any_of(module_.variables(), holds))
    return;
  throw Fault(
      Fault::Kind::memory,
      fmt::format("{} of {} bytes reaches outside every tensor and allocation", call, bytes));
}

void Runtime::launch(const std::string& name, KernelLaunch launch, Index opted_in,
                     void** arguments) {
  const Kernel& kernel = module_.kernel(name);
  const Index allowed = opted_in >= 0 ? opted_in : kSharedWithoutOptIn - kernel.static_shared_bytes;
  if (launch.shared_bytes > allowed && launch.shared_bytes <= executor_.gpu().shared_per_block) {
    throw Fault(
        Fault::Kind::error,
        fmt::format("cannot launch {}: {} bytes of dynamic shared memory are over its limit "
                    "of {}, which cudaFuncSetAttribute raises",
                    short_name(kernel), launch.shared_bytes, allowed));
  }
  launch.arguments.assign(arguments, arguments + kernel.parameters.size());
  launch.buffers = buffers();
  executor_.launch(module_, name, launch);
}

void Runtime::call(std::vector<Buffer> tensors, const std::function<void()>& host_code) {
  tensors_ = std::move(tensors);
  attempt(host_code);
  tensors_.clear();
  if (fault_) std::rethrow_exception(std::exchange(fault_, nullptr));
}

}  // namespace kernvet::cuda::ptx
