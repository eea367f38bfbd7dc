#include "emulator/machine/global_memory.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace kernvet::cuda::ptx {

namespace {

using LastWrite = GlobalMemory::LastWrite;
using RegionState = GlobalMemory::Region::State;

constexpr Address kMostPlainOverrun = 1 << 20;
constexpr Address kSector = 32;  // the bytes that a cache fetches at once
constexpr const char* kReadOnlyLoad =
    "ld.global.nc (__ldg, or a const __restrict__ pointer), which is only for memory that the "
    "launch does not write";
constexpr int kMostOvertaken = 4096;  // of one load by one store
constexpr int kRestartsBeforeWatchingAll = 4;

std::string name_of(const GlobalMemory::Region& region) {
  return region.name.empty() ? "an allocation" : region.name;
}

// These zeros take memory only where they are touched, since a strided tensor may span gigabytes.
template <class T>
std::shared_ptr<T> sparse_table(std::size_t count) {
  const std::size_t bytes = count * sizeof(T);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<T*>(memory), [bytes](void* first) { munmap(first, bytes); }};
}

}  // namespace

GlobalMemory::GlobalMemory(std::vector<Buffer> buffers, int granule,
                           const std::array<Word, 3>& grid, bool may_synchronize)
    : shift_(std::countr_zero<Word>(granule)), grid_(grid), signals_(may_synchronize) {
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

bool GlobalMemory::was_sector_read(const Region& region, Address address) const {
  const Address first = address / kSector * kSector, last = first + kSector - 1;
  const Read* reads = region.reads[0].get();
  return std::any_of(reads + place_of(region, std::max(first, region.begin)),
                     reads + place_of(region, std::min(last, region.end - 1)) + 1,
                     [](const Read& read) { return read.block != 0 && read.is_strong == 0; });
}

void GlobalMemory::make_tables(Region& region) const {
  const std::size_t granules = ((region.end - region.begin) >> shift_) + 8;
  region.writes = sparse_table<LastWrite>(granules);
  region.rivals = sparse_table<LastWrite>(granules);
  region.has_rivals = false;
  for (auto& table : region.reads) table = sparse_table<Read>(granules);
  for (auto& is_filled : region.has_reads) is_filled = false;
}

void GlobalMemory::watch(Region& region) {
  const std::lock_guard lock(mutex_);
  if (!region.writes) make_tables(region);
  if (region.state.exchange(RegionState::watched) == RegionState::read) throw Restart();
}

void GlobalMemory::note_overtaken(Address address, const Read& read, const LastWrite& write) {
  const std::lock_guard lock(mutex_);
  int& count = overtaken_counts_[{Site{read.site}, Site{write.site}, read.block == write.block}];
  if (count == kMostOvertaken) return;
  ++count;
  overtaken_.emplace(address, Overtaken{read, write});
}

void GlobalMemory::rewind(bool watches_all) {
  for (Stripe& stripe : stripes_) stripe.undo.restore();
  signals_.clear();
  proxies_.clear();
  for (Region& region : regions_) {
    const bool is_watched = watches_all || region.is_watched();
    if (is_watched) make_tables(region);
    region.state = is_watched ? RegionState::watched : RegionState::untouched;
  }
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

void GlobalMemory::Writer::start_block(Word block) {
  block_ = block + 1;
  heard_at_proxy_fence_ = 0;
  station_.start_block(block_);
}

void GlobalMemory::Writer::pass_proxy_fence(int warp) {
  memory_.proxies_.settle(block_, Proxies::kFences, ordering_.now());
  heard_at_proxy_fence_ = std::max(heard_at_proxy_fence_, ordering_.known(warp).heard);
}

void GlobalMemory::Writer::hold(Address address) {
  std::mutex& wanted = memory_.stripe_of(address).lock;
  if (lock_.mutex() == &wanted) return;
  let_go();
  lock_ = std::unique_lock(wanted);
}

bool GlobalMemory::Writer::follows(const Accessor& who, const LastWrite& last,
                                   Signals::Stage stage) const {
  if (last.block == 0 || (who.is_strong && last.is_strong != 0 && are_in_scope(who, last)))
    return true;
  const Accessor other = Accessor::of_thread(last.thread);
  if (last.block == block_)
    return ordering_.follows(who, other.warp, other.lanes, last.block_time, false);
  // A strong write is done with its own signal, which came just before it.
  const Word time = last.block_time - (stage == Signals::Stage::done ? last.is_strong : 0);
  return station_.has_heard(who.warp, last.block, other.warp, time, stage);
}

bool GlobalMemory::Writer::follows(const Accessor& who, const Read& read) const {
  const Accessor other = Accessor::of_thread(read.thread);
  const bool is_same_warp = read.block == block_ && other.warp == who.warp;
  if (read.block == 0 || (is_same_warp && other.lanes == who.lanes)) return true;
  if (read.is_read_only != 0) return false;
  if (read.block != block_)
    return station_.has_heard(who.warp, read.block, other.warp, read.block_time,
                              Signals::Stage::done);
  return (is_same_warp && has_whole_warps_) ||
         ordering_.follows(who, other.warp, other.lanes, read.block_time, true);
}

bool GlobalMemory::Writer::are_in_scope(const Accessor& who, const LastWrite& last) const {
  return last.block == block_ || (!who.is_for_block && last.is_for_block == 0);
}

// A multiprocessor's cache does not see other multiprocessors' writes until an acquire empties it.
bool GlobalMemory::Writer::may_be_stale(const Accessor& who, const LastWrite& last) const {
  return who.is_cached && last.was_cached != 0 && last.block != block_ && last.excuses_reads == 0 &&
         last.is_observed == 0 && ordering_.known(who.warp).refreshed <= last.launch_time;
}

// A flag that has been polled may be read again plainly, with no fence.
bool GlobalMemory::Writer::may_read(const Accessor& who, const LastWrite& last) const {
  if (last.excuses_reads != 0) return true;
  if (last.is_strong == 0 || last.is_observed == 0)
    return follows(who, last, Signals::Stage::fenced);
  return last.block == block_ || follows(who, last, Signals::Stage::done);
}

// Strong accesses may come in any order, but a kernel that puts a flag between two relies on one.
bool GlobalMemory::Writer::lacks_fence(Accessor who, const LastWrite& last) const {
  who.is_strong = false;
  return (last.accumulates != 0 || last.overwrites != 0) && last.is_observed == 0 &&
         follows(who, last, Signals::Stage::done) && !follows(who, last, Signals::Stage::fenced);
}

bool GlobalMemory::Writer::may_write(Accessor who, const LastWrite& last) const {
  using enum Signals::Stage;
  if (who.commutes_with(last)) return follows(who, last, last.is_strong != 0 ? done : fenced);
  who.is_strong = false;
  return follows(who, last, last.is_observed != 0 ? done : fenced);
}

const LastWrite* GlobalMemory::Writer::rival_at(const Region& region, Index place) const {
  if (!region.has_rivals || region.writes.get()[place].is_observed != 0) return nullptr;
  const LastWrite* rival = region.rivals.get() + place;
  return rival->block != 0 ? rival : nullptr;
}

std::string GlobalMemory::Writer::name_of_other(Word block, Word thread) const {
  return block == block_ ? fmt::format("thread {} of the same block", thread)
                         : fmt::format("block {}", coordinates_of(block - 1, memory_.grid_));
}

Fault GlobalMemory::Writer::race(const Region& region, Address address, const Accessor& who,
                                 const LastWrite& last, bool writes, Missing missing) const {
  const char* lack = missing == Missing::order && !who.commutes_with(last)
                         ? "since nothing orders a reset and an atomic update"
                     : last.block == block_ ? "with no atomic or barrier between them"
                     : !are_in_scope(who, last)
                         ? "since an access with a block's scope is not atomic for others"
                     : missing == Missing::release
                         ? "since no __threadfence or release lies between that write and its flag"
                     : missing == Missing::acquire
                         ? "since no __threadfence or acquire lies between its flag and this read"
                         : "with no lock, or fenced flag, between them";
  return {
      Fault::Kind::race,
      fmt::format("{} byte {} of {}, where {} wrote{}: a race, {}", writes ? "writes" : "reads",
                  address - region.begin, name_of(region), name_of_other(last.block, last.thread),
                  writes ? " a different value" : "", lack),
      who.first_thread(), last.site};
}

// The fence may be the writer's, or the reader's once it has heard of the write.
std::optional<Fault> GlobalMemory::Writer::race_of_proxies(const Region& region, Address address,
                                                           const Accessor& who,
                                                           const LastWrite& last,
                                                           bool writes) const {
  const bool is_stored = last.is_bulk != 0;
  if (memory_.proxies_.is_settled(last.block,
                                  is_stored ? static_cast<int>(last.thread) : Proxies::kFences,
                                  last.block_time) ||
      (!is_stored && last.block != block_ && heard_at_proxy_fence_ > last.launch_time))
    return std::nullopt;
  return Fault(
      Fault::Kind::race,
      fmt::format("{} byte {} of {}, where {} {}", writes ? "writes" : "reads",
                  address - region.begin, name_of(region), name_of_other(last.block, last.thread),
                  is_stored ? "stored with TMA, and has not waited for that: "
                              "cp.async.bulk.wait_group.read frees only the source"
                            : "wrote, and TMA may not see that: no fence.proxy.async for "
                              "global memory lies between them"),
      who.first_thread(), last.site);
}

void GlobalMemory::Writer::check_reads(const Region& region, Address address, const Accessor& who,
                                       const LastWrite& own) {
  for (int i = 0; i < 2 && region.has_reads[i]; ++i) {
    const Read& read = region.reads[i].get()[memory_.place_of(region, address)];
    if (follows(who, read)) continue;
    if (read.is_read_only != 0) {
      suppressions_.refuse(
          who.site,
          {Fault::Kind::race,
           fmt::format("writes byte {} of {}, which {} read with {}", address - region.begin,
                       name_of(region), name_of_other(read.block, read.thread), kReadOnlyLoad),
           who.first_thread(), read.site});
    } else if (!who.is_swap && !(who.is_strong && read.is_strong != 0)) {
      memory_.note_overtaken(address, read, own);
    }
  }
}

void GlobalMemory::Writer::write(Region& region, Address address, int bytes, const Accessor& who,
                                 const void* value) {
  if (!region.is_watched()) memory_.watch(region);
  const int granule = 1 << memory_.shift_;
  auto* to = reinterpret_cast<char*>(host_pointer(address));
  const bool was_read = region.has_reads[0];
  LastWrite own{.block = block_,
                .launch_time = memory_.signals_.now(),
                .is_bulk = who.is_bulk,
                .is_for_block = who.is_for_block,
                .was_cached = was_read && memory_.signals_.are_kept() &&
                              memory_.was_sector_read(region, address),
                .block_time = ordering_.now(),
                .accumulates = who.accumulates,
                .overwrites = who.overwrites,
                .site = who.site,
                .thread = static_cast<Word>(who.first_thread()),
                .is_strong = who.is_strong};
  bool is_first = false;
  Index place = memory_.place_of(region, address);
  for (int first = 0; first < bytes; first += granule, ++place) {
    LastWrite* last = region.writes.get() + place;
    const auto is_same = [&] {
      return std::memcmp(to + first, static_cast<const char*>(value) + first, granule) == 0;
    };
    if (who.is_strong && is_same()) continue;  // a failed attempt at a lock writes nothing
    is_first = is_first || last->block == 0;
    const LastWrite* rival = rival_at(region, place);
    const LastWrite& other = rival != nullptr && !may_write(who, *rival) ? *rival : *last;
    const bool is_ordered = may_write(who, other);
    if (!is_ordered && !is_same()) {
      suppressions_.refuse(
          who.site, race(region, address + first, who, other, true, missing_after(who, other)));
    }
    if (last->is_bulk != 0 && !is_same()) {
      if (const auto early = race_of_proxies(region, address + first, who, *last, true))
        suppressions_.refuse(who.site, *early);
    }
    own.excuses_reads = !is_ordered || who.is_swap ? 1 : 0;
    if (was_read && !is_same()) check_reads(region, address + first, who, own);
    // An atomic keeps its block's plain write on record, so other blocks' atomics race with that.
    // A reset stays on record until a second block has accumulated.
    if (who.accumulates && last->overwrites != 0 && rival != nullptr && rival->block != block_) {
      station_.link(last->block, rival->block, last->launch_time);
      *last = *rival;
    }
    const bool is_rival =
        who.accumulates && last->is_strong != 0 && (last->block != block_ || last->overwrites != 0);
    const bool keeps = is_rival || (last->is_strong == 0 && who.is_strong && last->block == block_);
    if (is_rival && !region.has_rivals) region.has_rivals = true;
    if (is_rival || (region.has_rivals && !who.accumulates))
      region.rivals.get()[place] = is_rival ? own : LastWrite{};
    if (keeps) {
      station_.link(block_, last->block, own.launch_time);
      last->launch_time = own.launch_time;
    } else {
      if (who.is_strong && last->block != 0) station_.link(last->block, block_, last->launch_time);
      *last = own;
    }
  }
  if (is_first) memory_.stripe_of(address).undo.keep(to, bytes);
  std::memcpy(to, value, bytes);
}

// Of reads in no order, it keeps the first and the one furthest from that. So a write that races
// with any of them races with one of those two, unless only some threads have synchronized.
void GlobalMemory::Writer::remember(Region& region, Index place, const Accessor& who) {
  const Read own{block_,
                 who.is_strong,
                 who.is_bulk ? 0 : ordering_.now(),
                 who.site,
                 static_cast<Word>(who.first_thread()),
                 who.is_read_only};
  const auto keep = [&](int i) {
    if (!region.has_reads[i]) region.has_reads[i] = true;
    region.reads[i].get()[place] = own;
  };
  const auto replaces = [&](const Read& read) {
    return read.is_read_only <= own.is_read_only && follows(who, read);
  };
  const Read first = region.reads[0].get()[place];
  if (replaces(first)) return keep(0);
  const auto distance = [&](const Read& read) {
    return read.block == first.block && read.thread == first.thread ? 0
           : read.is_read_only != 0                                 ? 4
           : read.block != first.block                              ? 3
           : read.thread / kWarp != first.thread / kWarp            ? 2
                                                                    : 1;
  };
  const Read second = region.reads[1].get()[place];
  if (second.block == 0 || distance(own) >= distance(second)) keep(1);
}

// Only two reads are on record, so each also stands for those that the same step makes in other
// threads: in all but the writer's warp, and in every other block unless flags may order them.
const LastWrite* GlobalMemory::Writer::later_write(Address address, const Accessor& who,
                                                   const LastWrite& last) const {
  const Address granule = address >> memory_.shift_ << memory_.shift_;
  for (auto [each, end] = memory_.overtaken_.equal_range(granule); each != end; ++each) {
    const auto& [read, write] = each->second;
    if (read.site != who.site) continue;
    if (write.block != block_) {
      if (read.block == block_ || !memory_.signals_.are_kept()) return &write;
    } else if (read.block == block_ && (read.thread == who.first_thread() ||
                                        (last.block == 0 && write.thread / kWarp != who.warp))) {
      return &write;
    }
  }
  return nullptr;
}

std::optional<Fault> GlobalMemory::Writer::race_of_read(const Region& region, Address address,
                                                        const Accessor& who,
                                                        const LastWrite& last) const {
  if (!may_read(who, last) || (who.is_strong && lacks_fence(who, last)))
    return race(region, address, who, last, false, missing_after(who, last));
  if (may_be_stale(who, last)) return race(region, address, who, last, false, Missing::acquire);
  if (last.is_bulk == 0 && !who.is_bulk) return std::nullopt;
  return race_of_proxies(region, address, who, last, false);
}

std::optional<Fault> GlobalMemory::Writer::read_atomically(const Region& region, Address address,
                                                           const Accessor& who) const {
  const Index place = memory_.place_of(region, address);
  const LastWrite* own = region.writes.get() + place;
  for (const LastWrite* last : {own, rival_at(region, place)}) {
    if (last != nullptr && lacks_fence(who, *last) &&
        !suppressions_.passes_over(who.site, last->site))
      return race(region, address, who, *last, false, Missing::release);
  }
  return std::nullopt;
}

std::optional<Fault> GlobalMemory::Writer::read(Region& region, Address address, int bytes,
                                                const Accessor& who) {
  std::optional<Fault> found;
  Index place = memory_.place_of(region, address);
  for (Address at = address; at < address + bytes; at += 1 << memory_.shift_, ++place) {
    const LastWrite& last = region.writes.get()[place];
    if (last.block != 0 && who.is_read_only) {
      suppressions_.refuse(
          who.site,
          {Fault::Kind::race,
           fmt::format("reads byte {} of {}, where {} wrote, with {}", at - region.begin,
                       name_of(region), name_of_other(last.block, last.thread), kReadOnlyLoad),
           who.first_thread(), last.site});
    }
    for (const LastWrite* each : {&last, rival_at(region, place)}) {
      if (!found && each != nullptr && each->block != 0)
        found = race_of_read(region, at, who, *each);
    }
    if (!memory_.is_last_run_) {
      remember(region, place, who);
    } else if (const LastWrite* later = found ? nullptr : later_write(at, who, last)) {
      found = race(region, at, who, *later, false, Missing::order);
    }
  }
  if (found && suppressions_.passes_over(who.site, found->other)) found.reset();
  return found;
}

void GlobalMemory::Writer::hear(Region& region, Address address, int bytes, const Accessor& who,
                                bool is_flag) {
  LastWrite* last = region.writes.get() + memory_.place_of(region, address);
  for (int first = 0; first < bytes; first += 1 << memory_.shift_, ++last) {
    if (last->block == 0 || !are_in_scope(who, *last)) continue;
    ordering_.hear(who.warp, last->launch_time);
    station_.link(last->block, block_, last->launch_time);
    if (is_flag) last->is_observed = 1;
  }
}

void GlobalMemory::Writer::read_to_copy(Region& region, Address address, int bytes,
                                        const Accessor& who) {
  if (!region.note_read()) return;
  hold(address);
  const std::optional<Fault> found = read(region, address, bytes, who);
  let_go();
  if (found) throw Fault(*found);
}

Site GlobalMemory::Writer::writer_of(const Region& region, Address address, int bytes) const {
  for (Address at = address; region.is_watched() && at < address + bytes;
       at += 1 << memory_.shift_) {
    const LastWrite& last = region.writes.get()[memory_.place_of(region, at)];
    if (last.block != 0) return last.site;
  }
  return kNoSite;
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
    const Address sector = addresses[lane] / kSector;
    if (count > 0 && sector <= highest &&
        (sector == highest || std::find(sectors, sectors + count, sector) != sectors + count))
      return;
    sectors[count++] = sector;
    highest = std::max(highest, sector);
  });
  return count;
}

}  // namespace kernvet::cuda::ptx
