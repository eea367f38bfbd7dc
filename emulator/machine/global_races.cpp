// What a block's accesses to global memory may and may not follow, granule by granule.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "emulator/machine/global_memory.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr const char* kReadOnlyLoad =
    "ld.global.nc (__ldg, or a const __restrict__ pointer), which is only for memory that the "
    "launch does not write";

bool was_sector_read(Region& region, Address address) {
  const Address first = address / kSector * kSector, last = first + kSector - 1;
  for (Index place = region.place_of(std::max(first, region.begin));
       place <= region.place_of(std::min(last, region.end - 1)); ++place) {
    region.last_write(place);
    if (region.reads[0][place].block != 0 && region.reads[0][place].is_strong == 0) return true;
  }
  return false;
}

}  // namespace

void GlobalMemory::Writer::start_block(Word cluster, int rank) {
  first_of_cluster_ = cluster * memory_.ranks_ + 1;
  block_ = first_of_cluster_ + rank;
  heard_at_proxy_fence_ = 0;
}

Accessor GlobalMemory::Writer::accessor_at(Word block, Word thread) const {
  const Word rank = is_in_cluster(block) ? block - first_of_cluster_ : (block - 1) % memory_.ranks_;
  return Accessor::of_thread(static_cast<int>(rank), static_cast<int>(thread));
}

void GlobalMemory::Writer::pass_proxy_fence(int warp) {
  memory_.proxies_.settle(block_, Proxies::kFences, ordering_.now());
  heard_at_proxy_fence_ = std::max(heard_at_proxy_fence_, ordering_.known(warp).heard);
}

void GlobalMemory::Writer::take_lock(std::mutex& wanted) {
  let_go();
  lock_ = std::unique_lock(wanted);
}

bool GlobalMemory::Writer::follows(const Accessor& who, const LastWrite& last,
                                   Signals::Stage stage) const {
  if (last.block == 0 || (who.is_strong && last.is_strong != 0 && are_in_scope(who, last)))
    return true;
  const Accessor other = accessor_at(last.block, last.thread);
  if (is_in_cluster(last.block) &&
      ordering_.follows(who, other.warp, other.lanes, last.block_time, false))
    return true;
  if (last.block == block_) return false;
  // A strong write is done with its own signal, which came just before it.
  const Word time = last.block_time - (stage == Signals::Stage::done ? last.is_strong : 0);
  return station_.has_heard(who.warp, cluster_of(last.block), other.warp, time, stage);
}

bool GlobalMemory::Writer::follows(const Accessor& who, const EarlierRead& read) const {
  if (read.block == 0) return true;
  const Accessor other = accessor_at(read.block, read.thread);
  const bool is_same_warp = read.block == block_ && other.warp == who.warp;
  if (is_same_warp && other.lanes == who.lanes) return true;
  if (read.is_read_only != 0) return false;
  if ((is_same_warp && has_whole_warps_) ||
      (is_in_cluster(read.block) &&
       ordering_.follows(who, other.warp, other.lanes, read.block_time, true)))
    return true;
  return read.block != block_ && station_.has_heard(who.warp, cluster_of(read.block), other.warp,
                                                    read.block_time, Signals::Stage::done);
}

bool GlobalMemory::Writer::are_in_scope(const Accessor& who, const LastWrite& last) const {
  return last.block == block_ || (!who.is_for_block && last.is_for_block == 0) ||
         (who.is_for_cluster && is_in_cluster(last.block));
}

// A multiprocessor's cache does not see other multiprocessors' writes until an acquire empties it.
bool GlobalMemory::Writer::may_be_stale(const Accessor& who, const LastWrite& last) const {
  return who.is_cached && last.was_cached != 0 && !is_in_cluster(last.block) &&
         last.excuses_reads == 0 && last.is_observed == 0 &&
         ordering_.known(who.warp).refreshed <= last.launch_time;
}

// A flag that has been polled may be read again plainly, with no fence.
bool GlobalMemory::Writer::may_read(const Accessor& who, const LastWrite& last) const {
  if (last.excuses_reads != 0) return true;
  if (last.is_strong == 0 || last.is_observed == 0)
    return follows(who, last, Signals::Stage::fenced);
  return last.block == block_ || follows(who, last, Signals::Stage::done);
}

// A sum is data only once it is whole. Tickets and other strong writes may come in any order, but a
// kernel that puts a flag between a write and its read relies on that order.
bool GlobalMemory::Writer::lacks_order(Accessor who, const LastWrite& last) const {
  if (last.is_observed != 0 || (last.accumulates == 0 && last.overwrites == 0)) return false;
  who.is_strong = false;
  return !follows(who, last, Signals::Stage::fenced) &&
         ((last.accumulates != 0 && !who.is_ticket) || follows(who, last, Signals::Stage::done));
}

bool GlobalMemory::Writer::may_write(Accessor who, const LastWrite& last) const {
  using enum Signals::Stage;
  if (who.commutes_with(last)) return follows(who, last, last.is_strong != 0 ? done : fenced);
  who.is_strong = false;
  return follows(who, last, last.is_observed != 0 ? done : fenced);
}

const LastWrite* GlobalMemory::Writer::rival_at(Region& region, Index place) const {
  if (!region.has_rivals || region.last_write(place).is_observed != 0) return nullptr;
  const LastWrite* rival = &region.rivals[place];
  return rival->block != 0 ? rival : nullptr;
}

std::string GlobalMemory::Writer::name_of_other(Word block, Word thread) const {
  return block == block_
             ? fmt::format("thread {} of the same block", thread)
             : fmt::format("block {}", memory_.shape_.name_of_block(cluster_of(block),
                                                                    (block - 1) % memory_.ranks_));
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
                  address - region.begin, region.shown_name(),
                  name_of_other(last.block, last.thread), writes ? " a different value" : "", lack),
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
      (!is_stored && is_in_cluster(last.block) &&
       memory_.proxies_.is_settled(block_, Proxies::kFences, last.block_time)) ||
      (!is_stored && last.block != block_ && heard_at_proxy_fence_ > last.launch_time))
    return std::nullopt;
  return Fault(Fault::Kind::race,
               fmt::format("{} byte {} of {}, where {} {}", writes ? "writes" : "reads",
                           address - region.begin, region.shown_name(),
                           name_of_other(last.block, last.thread),
                           is_stored ? "stored with TMA, and has not waited for that: "
                                       "cp.async.bulk.wait_group.read frees only the source"
                                     : "wrote, and TMA may not see that: no fence.proxy.async for "
                                       "global memory lies between them"),
               who.first_thread(), last.site);
}

void GlobalMemory::Writer::check_reads(const Region& region, Address address, const Accessor& who,
                                       const LastWrite& own) {
  for (int i = 0; i < 2 && region.has_reads[i]; ++i) {
    const EarlierRead& read = region.reads[i][region.place_of(address)];
    if (follows(who, read)) continue;
    if (read.is_read_only != 0) {
      suppressions_.refuse(
          who.site,
          {Fault::Kind::race,
           fmt::format("writes byte {} of {}, which {} read with {}", address - region.begin,
                       region.shown_name(), name_of_other(read.block, read.thread), kReadOnlyLoad),
           who.first_thread(), read.site});
    } else if (!who.is_swap && !(who.is_strong && read.is_strong != 0)) {
      memory_.note_overtaken(address, read, own);
    }
  }
}

LastWrite GlobalMemory::Writer::record_of(const Accessor& who) const {
  return {.block = block_,
          .launch_time = memory_.signals_.now(),
          .is_bulk = who.is_bulk,
          .is_for_block = who.is_for_block,
          .block_time = ordering_.now(),
          .accumulates = who.accumulates,
          .overwrites = who.overwrites,
          .site = who.site,
          .thread = static_cast<Word>(who.first_thread()),
          .is_strong = who.is_strong};
}

void GlobalMemory::Writer::write(Region& region, Address address, int bytes, const Accessor& who,
                                 const void* value) {
  if (!region.is_watched() && !region.watch()) throw Restart();
  const int granule = 1 << memory_.shift_;
  std::byte* to = host_pointer(address);
  const bool was_read = region.has_reads[0];
  LastWrite own = record_of(who);
  own.was_cached = was_read && memory_.signals_.are_kept() && was_sector_read(region, address);
  Index place = region.place_of(address);
  for (int first = 0; first < bytes; first += granule, ++place) {
    LastWrite* last = &region.last_write(place);
    const auto is_same = [&] {
      const std::byte* own_bytes = static_cast<const std::byte*>(value) + first;
      return granule == 4
                 ? std::memcmp(to + first, own_bytes, 4) == 0
                 : to[first] == own_bytes[0] && to[first + granule - 1] == own_bytes[granule - 1];
    };
    if (who.is_strong && is_same()) continue;  // a failed attempt at a lock writes nothing
    if (last->block == 0) memory_.keep_earlier(region, address + first, granule);
    const LastWrite* rival = rival_at(region, place);
    const LastWrite& other = rival != nullptr && !may_write(who, *rival) ? *rival : *last;
    const bool is_ordered = may_write(who, other);
    if (!is_ordered && !is_same()) {
      suppressions_.refuse(
          who.site, race(region, address + first, who, other, true, missing_after(who, other)));
    }
    if (last->is_bulk != 0 && !is_same() && !(who.accumulates && last->accumulates != 0)) {
      if (const auto early = race_of_proxies(region, address + first, who, *last, true))
        suppressions_.refuse(who.site, *early);
    }
    own.excuses_reads = !is_ordered || who.is_swap ? 1 : 0;
    if (was_read && !is_same()) check_reads(region, address + first, who, own);
    // An atomic keeps its block's plain write on record, so other blocks' atomics race with that.
    // A reset stays on record until a second block has accumulated.
    if (who.accumulates && last->overwrites != 0 && rival != nullptr && rival->block != block_) {
      link(last->block, rival->block, last->launch_time);
      *last = *rival;
    }
    const bool is_rival =
        who.accumulates && last->is_strong != 0 && (last->block != block_ || last->overwrites != 0);
    const bool keeps = is_rival || (last->is_strong == 0 && who.is_strong && last->block == block_);
    if (is_rival && !region.has_rivals) region.has_rivals = true;
    if (is_rival || (region.has_rivals && !who.accumulates))
      region.rivals[place] = is_rival ? own : LastWrite{};
    if (keeps) {
      link(block_, last->block, own.launch_time);
      last->launch_time = own.launch_time;
      last->is_observed = 0;
    } else {
      if (who.is_strong && last->block != 0) link(last->block, block_, last->launch_time);
      *last = own;
    }
  }
  copy_access(to, value, bytes);
}

// Of reads in no order, it keeps the first and the one furthest from that. So a write that races
// with any of them races with one of those two, unless only some threads have synchronized.
void GlobalMemory::Writer::remember(Region& region, Index place, const Accessor& who) {
  const EarlierRead own{block_,
                        who.is_strong,
                        who.is_bulk ? 0 : ordering_.now(),
                        who.site,
                        static_cast<Word>(who.first_thread()),
                        who.is_read_only};
  const auto keep = [&](int i) {
    if (!region.has_reads[i]) region.has_reads[i] = true;
    region.reads[i][place] = own;
  };
  const auto replaces = [&](const EarlierRead& read) {
    return read.is_read_only <= own.is_read_only && follows(who, read);
  };
  const EarlierRead first = region.reads[0][place];
  if (replaces(first)) return keep(0);
  const auto distance = [&](const EarlierRead& read) {
    return read.block == first.block && read.thread == first.thread ? 0
           : read.is_read_only != 0                                 ? 4
           : read.block != first.block                              ? 3
           : read.thread / kWarp != first.thread / kWarp            ? 2
                                                                    : 1;
  };
  const EarlierRead second = region.reads[1][place];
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
      if (read.block == block_ || (!memory_.signals_.are_kept() && !is_in_cluster(write.block)))
        return &write;
    } else if (read.block == block_ &&
               (read.thread == who.first_thread() ||
                (last.block == 0 && write.thread / kWarp != who.first_thread() / kWarp))) {
      return &write;
    }
  }
  return nullptr;
}

std::optional<Fault> GlobalMemory::Writer::race_of_read(const Region& region, Address address,
                                                        const Accessor& who,
                                                        const LastWrite& last) const {
  if (!may_read(who, last) || (who.is_strong && lacks_order(who, last)))
    return race(region, address, who, last, false, missing_after(who, last));
  if (may_be_stale(who, last)) return race(region, address, who, last, false, Missing::acquire);
  if (last.is_bulk == 0 && !who.is_bulk) return std::nullopt;
  return race_of_proxies(region, address, who, last, false);
}

std::optional<Fault> GlobalMemory::Writer::read_atomically(Region& region, Address address,
                                                           const Accessor& who) const {
  const Index place = region.place_of(address);
  const LastWrite* own = &region.last_write(place);
  for (const LastWrite* last : {own, rival_at(region, place)}) {
    if (last != nullptr && lacks_order(who, *last) &&
        !suppressions_.passes_over(who.site, last->site))
      return race(region, address, who, *last, false, missing_after(who, *last));
  }
  return std::nullopt;
}

std::optional<Fault> GlobalMemory::Writer::read(Region& region, Address address, int bytes,
                                                const Accessor& who) {
  std::optional<Fault> found;
  Index place = region.place_of(address);
  for (Address at = address; at < address + bytes; at += 1 << memory_.shift_, ++place) {
    const LastWrite& last = region.last_write(place);
    if (last.block != 0 && who.is_read_only) {
      suppressions_.refuse(
          who.site,
          {Fault::Kind::race,
           fmt::format("reads byte {} of {}, where {} wrote, with {}", at - region.begin,
                       region.shown_name(), name_of_other(last.block, last.thread), kReadOnlyLoad),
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
  for (int first = 0; first < bytes; first += 1 << memory_.shift_) {
    LastWrite* last = &region.last_write(region.place_of(address + first));
    if (last->block == 0 || !are_in_scope(who, *last)) continue;
    ordering_.hear(who.warp, last->launch_time);
    link(last->block, block_, last->launch_time);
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
    const LastWrite last = region.peek_at_write(region.place_of(at));
    if (last.block != 0) return last.site;
  }
  return kNoSite;
}

}  // namespace kernvet::cuda::ptx
