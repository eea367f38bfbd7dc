#include "emulator/runtime/stand_in/wraps.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "emulator/machine/fault.h"

namespace kernvet::cuda::ptx {
namespace {

// The bytes in 2^32 elements of each size.
constexpr std::array kWraps{Address{1} << 32, Address{2} << 32, Address{4} << 32, Address{8} << 32};
// The blocks that ran need not include the very last of a strided loop.
constexpr Address kSlackShare = 50;

std::optional<DeviceMemory::Range> range_at(const DeviceMemory& memory, Address address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return memory.range_of(reinterpret_cast<const void*>(address));
}

}  // namespace

void Wraps::note_launch(const std::string& kernel,
                        std::span<const std::pair<int, Address>> pointers) {
  const std::lock_guard lock(mutex_);
  for (int i = 0; const auto& [parameter, pointer] : pointers) {
    Walk& walk = walks_[{kernel, i++}];
    const auto range = range_at(memory_, pointer);
    const Address due = walk.pointer + walk.step;
    if (range && due - range->begin < static_cast<Address>(range->bytes) &&
        std::ranges::count(kWraps, due - pointer) > 0) {
      throw Fault(Fault::Kind::memory,
                  fmt::format("the launcher's offset overflows 32 bits: parameter {} of {} was to "
                              "move on to byte {} of its tensor, and fell back to byte {}",
                              parameter + 1, kernel, due - range->begin, pointer - range->begin));
    }
    walk = {pointer, pointer - walk.pointer};
  }
}

void Wraps::note_work(const std::string& name, std::span<const Footprint::Span> spans,
                      bool is_cut_short) {
  const std::lock_guard lock(mutex_);
  for (const Footprint::Span& span : spans) {
    const auto range = range_at(memory_, span.begin);
    if (!range || range->bytes <= static_cast<Index>(kWraps[0])) continue;
    Reach& reach = reaches_[{range->begin, range->bytes}];
    reach.is_cut_short = reach.is_cut_short || is_cut_short;
    if (span.end - range->begin <= reach.bytes) continue;
    reach.bytes = span.end - range->begin;
    reach.work = name;
  }
}

void Wraps::end_case() {
  const std::lock_guard lock(mutex_);
  walks_.clear();
  for (const auto& [allocation, reach] : std::exchange(reaches_, {})) {
    const auto size = static_cast<Address>(allocation.second);
    for (const Address wrap : kWraps) {
      const Address left = size % wrap, slack = left / kSlackShare;
      if (size < wrap || reach.is_cut_short || reach.bytes - (left - slack) > 2 * slack) continue;
      throw Fault(Fault::Kind::memory,
                  fmt::format("the launcher's count overflows 32 bits: {} stops at byte {} of a "
                              "tensor of {}, which is what a 32-bit count leaves of that",
                              reach.work, reach.bytes, size));
    }
  }
}

}  // namespace kernvet::cuda::ptx
