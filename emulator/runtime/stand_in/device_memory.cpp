#include "emulator/runtime/stand_in/device_memory.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "emulator/machine/fault.h"
#include "emulator/runtime/stand_in/calls.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr Index kPageBytes = 64 << 10, kHugePageBytes = 2 << 20;
constexpr std::size_t kMostOnRealGpu = std::size_t{80} << 30;
constexpr std::size_t kFreedBeforeReuse = 8;  // slots of one capacity
constexpr Index kMostKeptBytes = 1 << 20;     // a larger slot gives its pages back when it is freed

Index margin_of(Index capacity) { return std::max<Index>(capacity, 8 << 20); }

// Returns the address after the first margin. Only the pages that are touched take memory.
Address map_slot(Index capacity) {
  const Index bytes = capacity + 2 * margin_of(capacity);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  return reinterpret_cast<Address>(memory) + margin_of(capacity);
}

bool is_mapped(Address address) {
  return (address & kDeviceBit) == 0 &&
         msync(host_pointer(address & -sysconf(_SC_PAGESIZE)), 1, MS_ASYNC) == 0;
}

bool lies_in(const Buffer& buffer, Address first, Index bytes) {
  return first >= buffer.begin && bytes >= 0 && bytes <= buffer.bytes &&
         first - buffer.begin <= static_cast<Address>(buffer.bytes - bytes);
}

}  // namespace

void* DeviceMemory::allocate(std::size_t bytes, Kind kind, std::byte leftover, bool skims) {
  if (bytes == 0) return nullptr;
  if (bytes > kMostOnRealGpu) throw Error::out_of_memory;
  const auto size = static_cast<Index>(bytes);
  const Index capacity = std::max<Index>(kPageBytes, static_cast<Index>(std::bit_ceil(bytes)));
  const Index filled = skims && size > kMostTouchedWhileSkimming ? 0 : size;
  const std::lock_guard lock(mutex_);
  if (filled > kDeviceBytes - used_bytes_)
    throw Lacking(fmt::format("the emulator lacks more than {} GiB of memory", kDeviceBytes >> 30));
  std::deque<Address>& freed = freed_[{capacity, kind}];
  const bool reuses = freed.size() > kFreedBeforeReuse;
  const Address begin =
      reuses ? freed.front() : map_slot(capacity) | (kind == Kind::device ? kDeviceBit : 0);
  if (reuses) freed.pop_front();
  slots_[begin] = {{begin, size, kind}, capacity, filled, false};
  used_bytes_ += filled;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  if (capacity > kHugePageBytes)
    madvise(host_pointer(begin), capacity, filled > 0 ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  std::memset(host_pointer(begin), std::to_integer<int>(leftover), filled);
  return reinterpret_cast<void*>(begin);  // NOLINT(performance-no-int-to-ptr)
}

void DeviceMemory::release(void* memory) {
  if (memory == nullptr) return;
  const std::lock_guard lock(mutex_);
  const auto found = slots_.find(reinterpret_cast<Address>(memory));
  if (found == slots_.end() || found->second.is_free) throw Error::invalid_value;
  free(found->second);
}

void DeviceMemory::release_all() {
  const std::lock_guard lock(mutex_);
  for (auto& [begin, slot] : slots_) {
    if (!slot.is_free) free(slot);
  }
}

void DeviceMemory::free(Slot& slot) {
  slot.is_free = true;
  used_bytes_ -= slot.filled_bytes;
  freed_[{slot.capacity, slot.range.kind}].push_back(slot.range.begin);
  if (slot.capacity > kMostKeptBytes)
    madvise(host_pointer(slot.range.begin), slot.capacity, MADV_DONTNEED);
}

void DeviceMemory::lend(Buffer buffer, Kind kind) {
  const std::lock_guard lock(mutex_);
  lent_.emplace_back(std::move(buffer), kind);
}

void DeviceMemory::take_back(Address begin) {
  const std::lock_guard lock(mutex_);
  const auto latest = std::find_if(lent_.rbegin(), lent_.rend(),
                                   [&](const auto& each) { return each.first.begin == begin; });
  if (latest == lent_.rend()) throw Error::invalid_value;
  lent_.erase(std::next(latest).base());
}

Index DeviceMemory::free_bytes() const {
  const std::lock_guard lock(mutex_);
  return kDeviceBytes - used_bytes_;
}

Index DeviceMemory::peak_bytes(bool resets) {
  const std::lock_guard lock(mutex_);
  if (resets) peak_bytes_ = used_bytes_;
  return peak_bytes_;
}

const DeviceMemory::Slot* DeviceMemory::slot_of(Address address) const {
  const auto after = slots_.upper_bound(address);
  if (after == slots_.begin()) return nullptr;
  const auto& [begin, slot] = *std::prev(after);
  return address - begin <= static_cast<Address>(slot.capacity) ? &slot : nullptr;
}

std::optional<DeviceMemory::Range> DeviceMemory::range_of(const void* pointer) const {
  const auto address = reinterpret_cast<Address>(pointer);
  const std::lock_guard lock(mutex_);
  if (const Slot* slot = slot_of(address))
    return Range{slot->range.begin, slot->is_free ? 0 : slot->range.bytes, slot->range.kind};
  for (const auto& [buffer, kind] : lent_) {
    if (lies_in(buffer, address, 1))
      return Range{buffer.begin, buffer.bytes, kind, kind == Kind::managed};
  }
  return std::nullopt;
}

void DeviceMemory::check_range(const void* first, Index bytes, std::string_view what) const {
  const auto address = reinterpret_cast<Address>(first);
  const std::lock_guard lock(mutex_);
  const Slot* slot = slot_of(address);
  if (bytes == 0 ||
      (slot != nullptr && !slot->is_free &&
       lies_in({"", slot->range.begin, slot->range.bytes}, address, bytes)) ||
      std::ranges::any_of(lent_, [&](auto& each) { return lies_in(each.first, address, bytes); }))
    return;
  throw Fault(
      Fault::Kind::memory,
      fmt::format("{} of {} bytes reaches outside every tensor and allocation", what, bytes));
}

std::vector<Buffer> DeviceMemory::buffers_for(std::span<const std::pair<int, Address>> pointers,
                                              std::vector<Buffer> buffers) const {
  const std::lock_guard lock(mutex_);
  buffers.reserve(buffers.size() + lent_.size() + pointers.size() + slots_.size());
  // Of buffers that begin at one address, the first gives its name.
  for (const auto& [buffer, kind] : lent_) buffers.push_back(buffer);
  const std::span lent(buffers);
  for (const auto& [parameter, address] : pointers) {
    const auto name = [parameter = parameter](const char* what) {
      return fmt::format("the {} that parameter {} points to", what, parameter + 1);
    };
    const auto holds = [address = address](auto& each) { return lies_in(each, address, 0); };
    if (const Slot* slot = slot_of(address)) {
      buffers.push_back({name(slot->is_free ? "freed memory" : "allocation"), slot->range.begin,
                         slot->is_free ? 0 : slot->range.bytes});
    } else if (std::ranges::none_of(lent, holds) && is_mapped(address)) {
      buffers.push_back({name("host memory"), address, 0});
    }
  }
  for (const auto& [begin, slot] : slots_) {
    if (!slot.is_free) buffers.push_back({"", begin, slot.range.bytes});
  }
  return buffers;
}

}  // namespace kernvet::cuda::ptx
