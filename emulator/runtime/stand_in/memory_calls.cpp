// The calls that allocate, fill, copy and describe memory.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "emulator/machine/leftovers.h"
#include "emulator/runtime/stand_in/device.h"

namespace kernvet::cuda::ptx {
namespace {

using MemoryKind = DeviceMemory::Kind;
using Bytes = std::size_t;

enum class Direction { host_to_host, to_device, to_host, within_device, by_pointers };

Error allocate(void** to, Bytes bytes, MemoryKind kind) {
  if (to == nullptr) return Error::invalid_value;
  return guarded([&] {
    *to = device().memory.allocate(bytes, kind, leftover_byte(device().seed), device().skims);
  });
}

Footprint::Span span_of(const void* first, Bytes bytes, Footprint::Use use) {
  return {reinterpret_cast<Address>(first), reinterpret_cast<Address>(first) + bytes, use};
}

void discard(void* memory) {
  device().memory.release(memory);
  device().streams.forget(reinterpret_cast<Address>(memory));
}

Error release(void* memory) {
  return guarded([&] {
    discard(memory);
    device().streams.finish_all();
  });
}

// On a stream, freeing counts as a write.
Error release(void* memory, Stream stream) {
  return guarded([&] {
    if (const auto range = device().memory.range_of(memory)) {
      device().streams.submit(stream, "cudaFreeAsync",
                              {span_of(memory, range->bytes, Footprint::Use::write)});
    }
    discard(memory);
  });
}

template <class Element>
Error fill(void* to, Element value, Bytes count, const char* call,
           std::optional<Stream> stream = {}) {
  return guarded([&] {
    const Bytes bytes = count * sizeof value;
    device().memory.check_range(to, static_cast<Index>(bytes), call);
    const std::vector spans{span_of(to, bytes, Footprint::Use::write)};
    if (device().skims) device().wraps.note_work(call, spans, false);
    if (bytes == 0 || device().skips(static_cast<double>(bytes))) return;
    std::fill_n(reinterpret_cast<Element*>(host_pointer(to)), count, value);
    Streams& streams = device().streams;
    streams.submit(stream.value_or(nullptr), call, spans);
    // With no stream, the host waits for a fill of memory that it shares.
    if (!stream && device().memory.range_of(to)->kind != MemoryKind::device)
      streams.finish(streams.record(nullptr));
  });
}

// Empty for pageable memory. Throws Fault unless a side that `is_on_device` lies in an allocation.
std::optional<MemoryKind> kind_of_side(const void* side, Bytes bytes, bool is_on_device,
                                       const std::string& name) {
  const auto range = device().memory.range_of(side);
  if (is_on_device || range) device().memory.check_range(side, static_cast<Index>(bytes), name);
  return range ? std::optional(range->kind) : std::nullopt;
}

// A copy with no stream goes on the default one, and the host waits for it unless it stays within
// the device. The host also waits for any copy to memory that is not pinned. A copy from such
// memory to the device is only staged when its call returns, and may land later.
Error copy_bytes(void* to, const void* from, Bytes bytes, Direction direction, const char* call,
                 std::optional<Stream> stream = {}) {
  if (bytes == 0) return Error::none;
  return guarded([&] {
    const bool is_within = direction == Direction::within_device;
    const auto to_kind = kind_of_side(to, bytes, is_within || direction == Direction::to_device,
                                      fmt::format("{}'s destination", call));
    const auto from_kind = kind_of_side(from, bytes, is_within || direction == Direction::to_host,
                                        fmt::format("{}'s source", call));
    std::vector<Footprint::Span> spans;
    if (to_kind) spans.push_back(span_of(to, bytes, Footprint::Use::write));
    if (from_kind) spans.push_back(span_of(from, bytes, Footprint::Use::read));
    if (spans.size() == 2 && to != from && spans[0].begin < spans[1].end &&
        spans[1].begin < spans[0].end)
      throw Fault(Fault::Kind::memory, fmt::format("{}'s source and destination overlap", call));
    if (device().has_skipped && !to_kind) throw Error::not_supported;
    if (device().skims) device().wraps.note_work(call, spans, false);
    if (device().skips(static_cast<double>(bytes))) return;
    std::memmove(host_pointer(to), host_pointer(from), bytes);

    Streams& streams = device().streams;
    const Stream own = stream.value_or(nullptr);
    const bool is_staged = to_kind && !from_kind && to_kind != MemoryKind::pinned;
    if (is_staged && !stream) streams.finish(streams.record(own));
    streams.submit(own, call, spans);
    const bool is_host_copy = to_kind == MemoryKind::pinned && from_kind != MemoryKind::device;
    if (!to_kind || is_host_copy || (!is_staged && !stream && !is_within))
      streams.finish(streams.record(own));
  });
}

Error copy_rows(char* to, Bytes to_pitch, const char* from, Bytes from_pitch, Bytes width,
                Bytes height, Direction direction, std::optional<Stream> stream) {
  Error error = width > std::min(to_pitch, from_pitch) ? Error::invalid_pitch : Error::none;
  for (Bytes row = 0; row < height && error == Error::none; ++row) {
    error = copy_bytes(to + row * to_pitch, from + row * from_pitch, width, direction,
                       "cudaMemcpy2D", stream);
  }
  return remembered(error);
}

// Calls `use` with a registered variable's address and size.
Error with_variable(const void* shadow, const std::function<Error(char*, Bytes)>& use) {
  const ProgramSymbol* symbol = device().programs.find(shadow);
  if (symbol == nullptr) return remembered(Error::invalid_symbol);
  Buffer variable;
  const Error error = guarded([&] { variable = symbol->program->variable(symbol->name); });
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* first = reinterpret_cast<char*>(variable.begin);
  return remembered(error != Error::none ? error : use(first, variable.bytes));
}

}  // namespace

extern "C" {

Error cuMemAlloc_v2(void** to, Bytes bytes) {
  return bytes == 0 ? Error::invalid_value : allocate(to, bytes, MemoryKind::device);
}
// On a stream, allocating counts as a write.
Error cuMemAllocAsync(void** to, Bytes bytes, Stream stream) {
  const Error error = allocate(to, bytes, MemoryKind::device);
  if (error != Error::none || bytes == 0) return error;
  return guarded([&] {
    device().streams.submit(stream, "cudaMallocAsync",
                            {span_of(*to, bytes, Footprint::Use::write)});
  });
}
Error cuMemAllocManaged(void** to, Bytes bytes, unsigned) {
  return allocate(to, bytes, MemoryKind::managed);
}
Error cuMemAllocHost_v2(void** to, Bytes bytes) { return allocate(to, bytes, MemoryKind::pinned); }
Error cuMemHostAlloc(void** to, Bytes bytes, unsigned) { return cuMemAllocHost_v2(to, bytes); }
Error cuMemFree_v2(void* memory) { return release(memory); }
Error cuMemFreeAsync(void* memory, Stream stream) { return release(memory, stream); }
Error cuMemFreeHost(void* memory) { return release(memory); }

Error cudaMalloc(void** to, Bytes bytes) {
  return remembered(allocate(to, bytes, MemoryKind::device));
}
Error cudaMallocAsync(void** to, Bytes bytes, Stream stream) {
  return remembered(cuMemAllocAsync(to, bytes, stream));
}
Error cudaMallocPitch(void** to, Bytes* pitch, Bytes width, Bytes height) {
  *pitch = (width + 511) / 512 * 512;
  return cudaMalloc(to, *pitch * height);
}
Error cudaMallocManaged(void** to, Bytes bytes, unsigned flags) {
  return remembered(cuMemAllocManaged(to, bytes, flags));
}
Error cudaMallocHost(void** to, Bytes bytes) { return remembered(cuMemAllocHost_v2(to, bytes)); }
Error cudaHostAlloc(void** to, Bytes bytes, unsigned) { return cudaMallocHost(to, bytes); }
Error cudaFree(void* memory) { return remembered(release(memory)); }
Error cudaFreeAsync(void* memory, Stream stream) { return remembered(release(memory, stream)); }
Error cudaFreeHost(void* memory) { return remembered(release(memory)); }

// These three are PyTorch's allocator, so that each tensor is an allocation with exact bounds.
void* kernvet_make_tensor(Bytes bytes, Stream stream) {
  void* memory = nullptr;
  if (allocate(&memory, bytes, MemoryKind::device) == Error::none && bytes > 0)
    device().streams.make_tensor(reinterpret_cast<Address>(memory), Index(bytes), stream);
  return memory;
}
void kernvet_free_tensor(void* memory, Bytes bytes, int /*device*/, Stream stream) {
  device().streams.free_tensor(reinterpret_cast<Address>(memory), Index(bytes), stream);
  guarded([&] { discard(memory); });
}
void kernvet_record_stream(Address begin, Stream stream) {
  device().streams.record_stream(begin, stream);
}

Error cuMemHostRegister_v2(Address begin, Index bytes, unsigned) {
  device().memory.lend({"registered host memory", begin, bytes}, MemoryKind::pinned);
  return Error::none;
}
Error cuMemHostUnregister(Address begin) {
  return guarded([&] {
    device().memory.take_back(begin);
    device().streams.forget(begin);
  });
}
Error cuMemHostGetDevicePointer_v2(void** to, void* memory, unsigned) {
  return device().memory.range_of(memory) ? give(to, memory) : Error::invalid_value;
}
Error cudaHostRegister(Address begin, Index bytes, unsigned flags) {
  return cuMemHostRegister_v2(begin, bytes, flags);
}
Error cudaHostUnregister(Address begin) { return remembered(cuMemHostUnregister(begin)); }
Error cudaHostGetDevicePointer(void** to, void* memory, unsigned flags) {
  return remembered(cuMemHostGetDevicePointer_v2(to, memory, flags));
}

Error cuMemGetInfo_v2(Bytes* free, Bytes* total) {
  give(free, device().memory.free_bytes());
  give(total, kDeviceBytes);
  return Error::none;
}
Error cudaMemGetInfo(Bytes* free, Bytes* total) { return cuMemGetInfo_v2(free, total); }

Error cuMemsetD8_v2(void* to, std::uint8_t value, Bytes n) { return fill(to, value, n, __func__); }
Error cuMemsetD16_v2(void* to, std::uint16_t value, Bytes n) {
  return fill(to, value, n, __func__);
}
Error cuMemsetD32_v2(void* to, std::uint32_t value, Bytes n) {
  return fill(to, value, n, __func__);
}
Error cuMemsetD8Async(void* to, std::uint8_t value, Bytes n, Stream stream) {
  return fill(to, value, n, __func__, stream);
}
Error cuMemsetD16Async(void* to, std::uint16_t value, Bytes n, Stream stream) {
  return fill(to, value, n, __func__, stream);
}
Error cuMemsetD32Async(void* to, std::uint32_t value, Bytes n, Stream stream) {
  return fill(to, value, n, __func__, stream);
}
Error cudaMemsetAsync(void* to, int value, Bytes bytes, Stream stream) {
  return remembered(fill(to, static_cast<std::uint8_t>(value), bytes, "cudaMemset", stream));
}
Error cudaMemset(void* to, int value, Bytes bytes) {
  return remembered(fill(to, static_cast<std::uint8_t>(value), bytes, __func__));
}
Error cudaMemset2DAsync(char* to, Bytes pitch, int value, Bytes width, Bytes height,
                        Stream stream) {
  Error error = remembered(width > pitch ? Error::invalid_value : Error::none);
  for (Bytes row = 0; row < height && error == Error::none; ++row)
    error = cudaMemsetAsync(to + row * pitch, value, width, stream);
  return error;
}
Error cudaMemset2D(char* to, Bytes pitch, int value, Bytes width, Bytes height) {
  return cudaMemset2DAsync(to, pitch, value, width, height, nullptr);
}

Error cuMemcpy(void* to, const void* from, Bytes bytes) {
  return copy_bytes(to, from, bytes, Direction::by_pointers, "cuMemcpy");
}
Error cuMemcpyHtoD_v2(void* to, const void* from, Bytes bytes) {
  return copy_bytes(to, from, bytes, Direction::to_device, "cuMemcpyHtoD");
}
Error cuMemcpyDtoH_v2(void* to, const void* from, Bytes bytes) {
  return copy_bytes(to, from, bytes, Direction::to_host, "cuMemcpyDtoH");
}
Error cuMemcpyDtoD_v2(void* to, const void* from, Bytes bytes) {
  return copy_bytes(to, from, bytes, Direction::within_device, "cuMemcpyDtoD");
}
Error cuMemcpyAsync(void* to, const void* from, Bytes bytes, Stream stream) {
  return copy_bytes(to, from, bytes, Direction::by_pointers, "cuMemcpy", stream);
}
Error cuMemcpyHtoDAsync_v2(void* to, const void* from, Bytes bytes, Stream stream) {
  return copy_bytes(to, from, bytes, Direction::to_device, "cuMemcpyHtoD", stream);
}
Error cuMemcpyDtoHAsync_v2(void* to, const void* from, Bytes bytes, Stream stream) {
  return copy_bytes(to, from, bytes, Direction::to_host, "cuMemcpyDtoH", stream);
}
Error cuMemcpyDtoDAsync_v2(void* to, const void* from, Bytes bytes, Stream stream) {
  return copy_bytes(to, from, bytes, Direction::within_device, "cuMemcpyDtoD", stream);
}

Error cudaMemcpy(void* to, const void* from, Bytes bytes, Direction direction) {
  return remembered(copy_bytes(to, from, bytes, direction, __func__));
}
Error cudaMemcpyAsync(void* to, const void* from, Bytes bytes, Direction direction, Stream stream) {
  return remembered(copy_bytes(to, from, bytes, direction, __func__, stream));
}
Error cudaMemcpy2D(char* to, Bytes to_pitch, const char* from, Bytes from_pitch, Bytes width,
                   Bytes height, Direction direction) {
  return copy_rows(to, to_pitch, from, from_pitch, width, height, direction, std::nullopt);
}
Error cudaMemcpy2DAsync(char* to, Bytes to_pitch, const char* from, Bytes from_pitch, Bytes width,
                        Bytes height, Direction direction, Stream stream) {
  return copy_rows(to, to_pitch, from, from_pitch, width, height, direction, stream);
}

Error cudaGetSymbolAddress(void** to, const void* shadow) {
  return with_variable(shadow, [&](char* first, Bytes) { return give(to, first); });
}
Error cudaGetSymbolSize(Bytes* to, const void* shadow) {
  return with_variable(shadow, [&](char*, Bytes bytes) { return give(to, bytes); });
}
Error cudaMemcpyToSymbol(const void* shadow, const void* from, Bytes bytes, Bytes offset,
                         Direction) {
  return with_variable(shadow, [&](char* first, Bytes) {
    return copy_bytes(first + offset, from, bytes, Direction::to_device, "cudaMemcpyToSymbol");
  });
}
Error cudaMemcpyFromSymbol(void* to, const void* shadow, Bytes bytes, Bytes offset, Direction) {
  return with_variable(shadow, [&](char* first, Bytes) {
    return copy_bytes(to, first + offset, bytes, Direction::to_host, "cudaMemcpyFromSymbol");
  });
}
Error cudaMemcpyToSymbolAsync(const void* shadow, const void* from, Bytes bytes, Bytes offset,
                              Direction, Stream stream) {
  return with_variable(shadow, [&](char* first, Bytes) {
    return cudaMemcpyAsync(first + offset, from, bytes, Direction::to_device, stream);
  });
}
Error cudaMemcpyFromSymbolAsync(void* to, const void* shadow, Bytes bytes, Bytes offset, Direction,
                                Stream stream) {
  return with_variable(shadow, [&](char* first, Bytes) {
    return cudaMemcpyAsync(to, first + offset, bytes, Direction::to_host, stream);
  });
}

// These only move managed memory to where it is used.
Error cudaMemPrefetchAsync() { return Error::none; }
Error cudaMemPrefetchAsync_v2() { return Error::none; }
Error cudaMemAdvise() { return Error::none; }
Error cudaMemAdvise_v2() { return Error::none; }

struct PointerAttributes {
  int type, device;
  void *device_pointer, *host_pointer;
};

Error cudaPointerGetAttributes(PointerAttributes* to, void* pointer) {
  const auto range = device().memory.range_of(pointer);
  if (!range) return give(to, PointerAttributes{0, -2, nullptr, pointer});
  return give(to, PointerAttributes{static_cast<int>(range->kind), 0, pointer,
                                    range->kind == MemoryKind::device ? nullptr : pointer});
}

Error cuPointerGetAttribute(void* to, int attribute, void* pointer) {
  enum {
    context = 1,
    type,
    device_pointer,
    host_pointer,
    is_managed = 8,
    ordinal,
    start = 11,
    size
  };
  const auto range = device().memory.range_of(pointer);
  if (!range) return Error::invalid_value;
  const auto put = [&](auto value) { return give(static_cast<decltype(value)*>(to), value); };
  switch (attribute) {
    case context: return put(&device());
    case type: return put(range->kind == MemoryKind::pinned ? 1 : 2);
    case device_pointer: return put(pointer);
    case host_pointer:
      return range->kind == MemoryKind::device ? Error::invalid_value : put(pointer);
    case is_managed: return put(range->kind == MemoryKind::managed);
    case ordinal: return put(0);
    case start: return put(range->begin);
    case size: return put(range->bytes);
    default: return lack("cuPointerGetAttribute of the attribute " + std::to_string(attribute));
  }
}

// Unlike the call above, this gives zeros for a pointer that CUDA does not know.
Error cuPointerGetAttributes(unsigned count, const int* attributes, void** to, void* pointer) {
  for (unsigned i = 0; i < count; ++i) {
    const Error error = cuPointerGetAttribute(to[i], attributes[i], pointer);
    if (error == Error::not_supported) return error;
    const int attribute = attributes[i];
    if (error != Error::none)
      std::memset(to[i], 0, attribute == 8 ? 1 : attribute == 2 || attribute == 9 ? 4 : 8);
  }
  return Error::none;
}

}  // extern "C"

}  // namespace kernvet::cuda::ptx
