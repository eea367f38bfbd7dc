#include "emulator/machine/global_memory.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace kernvet::cuda::ptx {

namespace {

using LastWrite = GlobalMemory::LastWrite;

constexpr Address kMostPlainOverrun = 1 << 20;

std::string name_of(const GlobalMemory::Region& region) {
  return region.name.empty() ? "an allocation" : region.name;
}

// These zeros take memory only where they are touched, since a strided tensor may span gigabytes.
std::shared_ptr<LastWrite> sparse_writes(std::size_t count) {
  const std::size_t bytes = count * sizeof(LastWrite);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<LastWrite*>(memory), [bytes](void* first) { munmap(first, bytes); }};
}

}  // namespace

GlobalMemory::GlobalMemory(std::vector<Buffer> buffers, int granule,
                           const std::array<Word, 3>& grid, bool may_synchronize)
    : shift_(std::countr_zero<Word>(granule)),
      grid_(grid),
      released_(may_synchronize ? std::size_t{grid[0]} * grid[1] * grid[2] : 0) {
  std::ranges::stable_sort(buffers, {}, &Buffer::begin);
  for (Buffer& buffer : buffers) {
    const Address end = buffer.begin + buffer.bytes;
    if (!regions_.empty() && buffer.begin < regions_.back().end) {
      regions_.back().end = std::max(regions_.back().end, end);
    } else {
      Region& region = regions_.emplace_back();
      region.name = std::move(buffer.name);
      region.begin = buffer.begin;
      region.end = end;
      region.is_unknown = buffer.is_unknown;
    }
  }
}

GlobalMemory::Region* GlobalMemory::region_of(Address first, Address last) {
  const auto after = std::ranges::upper_bound(regions_, first, {}, &Region::begin);
  return after != regions_.begin() && first < last && last <= after[-1].end ? &after[-1] : nullptr;
}

GlobalMemory::Region& GlobalMemory::check(Address address, int bytes, const Accessor& who,
                                          const char* verb) {
  Region* region = region_of(address, address + bytes);
  // Compilers make a 16-bit atomic from the whole word that it lies in.
  if (region == nullptr && who.is_strong && bytes == 4) {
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
                        name_of(*nearest), nearest->end - nearest->begin);
  throw Fault(Fault::Kind::memory,
              fmt::format("{} {} bytes of global memory {}: at {}", verb, bytes,
                          region == nullptr ? "out of bounds, outside every tensor"
                                            : "from a misaligned address",
                          place),
              who.first_thread());
}

void GlobalMemory::Writer::start_block(Word block) {
  block_ = block;
  acquired_ = 0;
}

void GlobalMemory::Writer::acquire() { acquired_ = ++memory_.now_; }

void GlobalMemory::Writer::release() {
  if (!memory_.released_.empty()) memory_.released_[block_] = ++memory_.now_;
}

void GlobalMemory::Writer::hold(Address address) {
  std::mutex& wanted = memory_.locks_[address / 4096 % memory_.locks_.size()];
  if (lock_.mutex() == &wanted) return;
  let_go();
  lock_ = std::unique_lock(wanted);
}

LastWrite* GlobalMemory::Writer::last_write(const Region& region, Address address) const {
  return region.writes.get() + (address >> memory_.shift_) -
         ((region.begin & -4) >> memory_.shift_);
}

bool GlobalMemory::Writer::follows(const Accessor& who, const LastWrite& last) const {
  if (last.block == 0 || (who.is_strong && last.is_strong != 0)) return true;
  if (last.block == block_ + 1) {
    const Accessor other = Accessor::of_thread(last.thread);
    return ordering_.follows(who, other.warp, other.lanes, last.block_time, false);
  }
  return last.launch_time < acquired_ && last.launch_time < memory_.released_[last.block - 1];
}

Fault GlobalMemory::Writer::race(const Region& region, Address address, const Accessor& who,
                                 const LastWrite& last, bool writes) const {
  const bool is_near = last.block == block_ + 1;
  const std::string other =
      is_near ? fmt::format("thread {} of the same block", Word{last.thread})
              : fmt::format("block {}", coordinates_of(last.block - 1, memory_.grid_));
  return {
      Fault::Kind::race,
      fmt::format("{} byte {} of {}, where {} wrote{}: a race, with no atomic or {} between them",
                  writes ? "writes" : "reads", address - region.begin, name_of(region), other,
                  writes ? " a different value" : "", is_near ? "barrier" : "lock"),
      who.first_thread(), last.site};
}

void GlobalMemory::Writer::write(Region& region, Address address, int bytes, const Accessor& who,
                                 const void* value) {
  const int granule = 1 << memory_.shift_;
  auto* to = reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
  LastWrite own{block_ + 1,      0,        memory_.now_.load(std::memory_order_relaxed),
                ordering_.now(), who.site, static_cast<Word>(who.first_thread()),
                who.is_strong};
  if (!region.is_written) {
    std::call_once(region.makes_writes, [&] {
      region.writes = sparse_writes(((region.end - region.begin) >> memory_.shift_) + 8);
      region.is_written = true;
    });
  }
  LastWrite* last = last_write(region, address);
  for (int first = 0; first < bytes; first += granule, ++last) {
    const auto is_same = [&] {
      return std::memcmp(to + first, static_cast<const char*>(value) + first, granule) == 0;
    };
    if (who.is_strong && is_same()) continue;  // a failed attempt at a lock writes nothing
    own.is_repeated = follows(who, *last) ? 0 : 1;
    if (own.is_repeated != 0 && !is_same()) throw race(region, address + first, who, *last, true);
    // An atomic keeps its block's plain write on record, so other blocks' atomics race with that.
    if (!who.is_strong || last->is_strong != 0 || last->block != own.block) *last = own;
  }
  std::memcpy(to, value, bytes);
}

std::optional<Fault> GlobalMemory::Writer::race_of_read(const Region& region, Address address,
                                                        int bytes, const Accessor& who) const {
  for (int first = 0; region.is_written && first < bytes; first += 1 << memory_.shift_) {
    const LastWrite& last = *last_write(region, address + first);
    if (last.is_strong == 0 && last.is_repeated == 0 && !follows(who, last))
      return race(region, address + first, who, last, false);
  }
  return std::nullopt;
}

std::string coordinates_of(Word index, const std::array<Word, 3>& extent) {
  if (extent[1] == 1 && extent[2] == 1) return std::to_string(index);
  return fmt::format("({}, {}, {})", index % extent[0], index / extent[0] % extent[1],
                     index / extent[0] / extent[1]);
}

int sectors_of(const Address (&addresses)[kWarp], Word lanes) {
  Address sectors[kWarp], highest = 0;
  int count = 0;
  for_each_bit(lanes, [&](int lane) {
    const Address sector = addresses[lane] / 32;
    if (count > 0 && sector <= highest &&
        (sector == highest || std::find(sectors, sectors + count, sector) != sectors + count))
      return;
    sectors[count++] = sector;
    highest = std::max(highest, sector);
  });
  return count;
}

}  // namespace kernvet::cuda::ptx
