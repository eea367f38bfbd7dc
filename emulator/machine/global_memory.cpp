#include "emulator/machine/global_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace kernvet::cuda::ptx {

namespace {

constexpr Address kMostPlainOverrun = 1 << 20;
constexpr Index kMostDenseBytesOfThread = 1024;
constexpr int kMostOvertaken = 4096;  // of one load by one store
constexpr int kRestartsBeforeWatchingAll = 4;

}  // namespace

GlobalMemory::GlobalMemory(std::vector<Buffer> buffers, int granule, const GridShape& shape,
                           Index threads, bool may_synchronize)
    : shift_(std::countr_zero<Word>(granule)),
      shape_(shape),
      ranks_(shape.ranks()),
      signals_(may_synchronize) {
  std::ranges::stable_sort(buffers, {}, &Buffer::begin);
  for (Buffer& buffer : buffers) {
    const Address end = buffer.begin + buffer.bytes;
    if (!regions_.empty() && buffer.begin < regions_.back().end) {
      regions_.back().end = std::max(regions_.back().end, end);
    } else {
      const bool is_dense = buffer.bytes / kMostDenseBytesOfThread <= threads;
      regions_.emplace_back(std::move(buffer), shift_, is_dense);
    }
  }
}

Region* GlobalMemory::region_of(Address first, Address last) {
  const auto after = std::ranges::upper_bound(regions_, first, {}, &Region::begin);
  return after != regions_.begin() && first < last && last <= after[-1].end ? &after[-1] : nullptr;
}

Region& GlobalMemory::check(Address address, int bytes, const Accessor& who, const char* verb) {
  Region* region = region_of(address, address + bytes);
  // Compilers make a 16-bit atomic from the whole word that it lies in.
  if (region == nullptr && (who.is_strong || who.is_swap) && bytes == 4) {
    region = region_of(address, address + 2);
    if (region == nullptr) region = region_of(address + 2, address + 4);
  }
  if (region != nullptr && address % bytes == 0) return *region;

  // A wild address is more likely to come from an argument than from whatever lies nearest.
  const auto distance = [&](const Region& other) {
    const Address apart =
        address < other.begin ? other.begin - address : address - std::min(address, other.end);
    return other.name.empty() && apart > kMostPlainOverrun ? ~Address{0} : apart;
  };
  const auto nearest = std::ranges::min_element(regions_, {}, distance);
  const std::string place =
      nearest == regions_.end() || distance(*nearest) >= Address{1} << 36
          ? fmt::format("address {:#x}, which is null, freed, or the host's", address)
          : fmt::format("byte {} of {}, which has {}", static_cast<Index>(address - nearest->begin),
                        nearest->shown_name(), nearest->end - nearest->begin);
  throw Fault(Fault::Kind::memory,
              fmt::format("{} {} bytes of global memory {}: at {}", verb, bytes,
                          region == nullptr ? "out of bounds, outside every tensor"
                                            : "from a misaligned address",
                          place),
              who.first_thread());
}

void GlobalMemory::keep_earlier(const Region& region, Address address, int bytes) {
  std::vector<Written>& written = stripe_of(address).written;
  if (written.empty() || written.back().end != address || written.back().region != &region)
    written.push_back({&region, address, address});
  written.back().end += bytes;
  copy_access(region.earlier_bytes(address), host_pointer(address), bytes);
}

void GlobalMemory::note_overtaken(Address address, const EarlierRead& read,
                                  const LastWrite& write) {
  const std::lock_guard lock(mutex_);
  int& count = overtaken_counts_[{Site{read.site}, Site{write.site}, read.block == write.block}];
  if (count == kMostOvertaken) return;
  ++count;
  overtaken_.emplace(address, Overtaken{read, write});
}

void GlobalMemory::rewind(bool watches_all) {
  for (Stripe& stripe : stripes_) {
    for (const auto [region, begin, end] : std::exchange(stripe.written, {}))
      std::memcpy(host_pointer(begin), region->earlier_bytes(begin), end - begin);
  }
  signals_.clear();
  proxies_.clear();
  for (Region& region : regions_) region.start_again(watches_all);
}

std::vector<Footprint::Span> GlobalMemory::touched() const {
  std::vector<Footprint::Span> spans;
  for (const Region& region : regions_) region.append_spans(spans);
  return spans;
}

void GlobalMemory::run(const std::function<void()>& launch) {
  for (int restarts = 0;; rewind(restarts >= kRestartsBeforeWatchingAll)) {
    try {
      launch();
      if (overtaken_.empty() || std::exchange(is_last_run_, true)) return;
    } catch (const Restart&) {
      ++restarts;
    }
  }
}

}  // namespace kernvet::cuda::ptx
