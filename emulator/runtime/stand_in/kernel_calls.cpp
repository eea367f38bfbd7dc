// The calls that describe a kernel, or set what it may use.
#include <algorithm>

#include "emulator/runtime/stand_in/device.h"

namespace kernvet::cuda::ptx {
namespace {

// These come in the order of the driver's CUfunction_attribute, and the runtime's cudaFuncAttribute
// has the same number for the ones that can be set.
enum KernelAttribute {
  kMostThreadsOfKernel,
  kStaticSharedBytes,
  kConstantBytes,
  kLocalBytes,
  kRegisters,
  kPtxVersion,
  kBinaryVersion,
  kCachesGlobalLoads,
  kMostDynamicSharedBytes,
  kPreferredCarveout,
  kClusterWidth = 11,  // and then its height and depth
  kAllowsLargeClusters = 14,
  kKernelAttributes = 16
};

Error with_kernel(const void* handle, const std::function<void(ProgramSymbol&)>& use) {
  ProgramSymbol* symbol = device().programs.find(handle);
  return symbol == nullptr ? Error::invalid_handle : guarded([&] { use(*symbol); });
}

std::array<int, kKernelAttributes> attributes_of(const ProgramSymbol& symbol) {
  const Kernel& kernel = symbol.kernel();
  std::array<int, kKernelAttributes> all{};
  const Index bound = std::max(kernel.most_threads, kernel.required_threads);
  all[kMostThreadsOfKernel] = std::min(bound > 0 ? static_cast<int>(bound) : kMostThreads,
                                       most_threads_with(symbol.registers()));
  all[kStaticSharedBytes] = static_cast<int>(kernel.static_shared_bytes);
  all[kLocalBytes] = static_cast<int>(kernel.local_bytes);
  all[kRegisters] = symbol.registers();
  all[kPtxVersion] = kernel.target.arch;
  all[kBinaryVersion] = device().gpu.arch;
  all[kMostDynamicSharedBytes] = static_cast<int>(symbol.most_dynamic_shared());
  all[kPreferredCarveout] = -1;
  return all;
}

}  // namespace

extern "C" {

Error cuFuncGetAttribute(int* value, int attribute, const void* handle) {
  if (attribute < 0 || attribute >= kKernelAttributes) return Error::invalid_value;
  return with_kernel(handle,
                     [&](ProgramSymbol& symbol) { *value = attributes_of(symbol)[attribute]; });
}
Error cuKernelGetAttribute(int* value, int attribute, const void* handle, int) {
  return cuFuncGetAttribute(value, attribute, handle);
}

struct RuntimeKernelAttributes {
  std::size_t static_shared_bytes, constant_bytes, local_bytes;
  int most_threads;
  int from_registers_on[kKernelAttributes - kRegisters];
};

Error cudaFuncGetAttributes(RuntimeKernelAttributes* to, const void* stub) {
  return remembered(with_kernel(stub, [&](ProgramSymbol& symbol) {
    const auto all = attributes_of(symbol);
    to->static_shared_bytes = all[kStaticSharedBytes];
    to->constant_bytes = all[kConstantBytes];
    to->local_bytes = all[kLocalBytes];
    to->most_threads = all[kMostThreadsOfKernel];
    std::copy(all.begin() + kRegisters, all.end(), to->from_registers_on);
  }));
}

// The other attributes change only speed.
Error cuFuncSetAttribute(const void* handle, int attribute, int value) {
  // Triton tries a newer attribute first, and relies on this refusal.
  if (attribute < kMostDynamicSharedBytes || attribute >= kKernelAttributes)
    return Error::invalid_value;
  return with_kernel(handle, [&](ProgramSymbol& symbol) {
    if (attribute == kAllowsLargeClusters) symbol.allows_large_clusters = value != 0;
    if (attribute >= kClusterWidth && attribute < kAllowsLargeClusters && value > 1)
      throw Lacking("the emulator lacks cluster sizes that cudaFuncSetAttribute sets");
    if (attribute != kMostDynamicSharedBytes) return;
    if (value < 0 || value + symbol.kernel().static_shared_bytes > device().gpu.shared_per_block)
      throw Error::invalid_value;
    symbol.opted_in = value;
  });
}
Error cuKernelSetAttribute(int attribute, int value, const void* handle, int) {
  return cuFuncSetAttribute(handle, attribute, value);
}
Error cudaFuncSetAttribute(const void* stub, int attribute, int value) {
  return remembered(cuFuncSetAttribute(stub, attribute, value));
}
Error cudaKernelSetAttributeForDevice(const void* handle, int attribute, int value, int) {
  return cudaFuncSetAttribute(handle, attribute, value);
}
Error cuFuncSetCacheConfig() { return Error::none; }
Error cudaFuncSetCacheConfig() { return Error::none; }

Error cuFuncGetParamInfo(const void* handle, std::size_t index, Index* offset, Index* bytes) {
  return with_kernel(handle, [&](ProgramSymbol& symbol) {
    if (index >= symbol.kernel().parameters.size()) throw Error::invalid_value;
    give(offset, symbol.kernel().parameters[index].offset);
    give(bytes, symbol.kernel().parameters[index].bytes);
  });
}
Error cuKernelGetParamInfo(const void* handle, std::size_t index, Index* offset, Index* bytes) {
  return cuFuncGetParamInfo(handle, index, offset, bytes);
}

Error cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* handle, int threads,
                                                  Index shared_bytes) {
  if (threads < 1) return Error::invalid_value;
  return with_kernel(handle, [&](ProgramSymbol& symbol) {
    const Index shared = symbol.kernel().static_shared_bytes + shared_bytes;
    *blocks = static_cast<int>(
        blocks_per_multiprocessor(device().gpu, threads, shared, symbol.registers()));
  });
}
Error cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* handle,
                                                           int threads, Index shared_bytes) {
  return cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, handle, threads, shared_bytes);
}
Error cuOccupancyAvailableDynamicSMemPerBlock(Index* bytes, const void* handle, int blocks) {
  if (blocks < 1) return Error::invalid_value;
  return with_kernel(handle, [&](ProgramSymbol& symbol) {
    const Index share = device().gpu.shared_per_multiprocessor / blocks - kReservedShared;
    *bytes = std::clamp<Index>(share - symbol.kernel().static_shared_bytes, 0,
                               symbol.most_dynamic_shared());
  });
}
Error cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* stub, int threads,
                                                    Index shared_bytes) {
  return remembered(
      cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, stub, threads, shared_bytes));
}
Error cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* stub,
                                                             int threads, Index shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, stub, threads, shared_bytes);
}

}  // extern "C"

}  // namespace kernvet::cuda::ptx
