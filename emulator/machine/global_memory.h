// The memory that a launch may touch, shared by all of its blocks. It keeps who has written and
// read each part (see region.h), so that a race is found whichever access ran first.
//
// Most memory is only read, and that must cost nothing. So a region is watched only from its first
// write, and if it was read before that, the launch starts again. A racing read is a fault only if
// its value is used, which is not known of a read that ran first. So the launch is then run once
// more, and those reads give undefined values.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "emulator/machine/grid_shape.h"
#include "emulator/machine/lane_access.h"
#include "emulator/machine/proxies.h"
#include "emulator/machine/region.h"
#include "emulator/machine/signals.h"
#include "emulator/machine/suppressions.h"

namespace kernvet::cuda::ptx {

class GlobalMemory {
 public:
  struct Restart {};  // thrown by a write, for `run`

  // One block's accesses.
  class Writer {
   public:
    // `has_whole_warps` is true if no lanes run apart, so that a warp's reads precede its writes.
    Writer(GlobalMemory& memory, Ordering& ordering, Signals::Station& station,
           Suppressions& suppressions, bool has_whole_warps)
        : memory_(memory),
          ordering_(ordering),
          suppressions_(suppressions),
          station_(station),
          has_whole_warps_(has_whole_warps) {}

    void start_block(Word cluster, int rank);
    // Comes before each step that writes; see signals.h.
    void signal(int warp, bool is_strong) { station_.send(warp, is_strong); }

    // These two take the lanes of one plain instruction that are first to touch their granules, and
    // so cannot race. They return the other lanes. `values` has each lane's bytes in turn.
    Word write_untouched(Region& region, const LaneAccess& access, const Accessor& who,
                         const std::byte* values);
    Word read_untouched(Region& region, const LaneAccess& access, const Accessor& who);
    // The same for one thread's run of bytes within a page. Returns false if it has only taken
    // `hold`.
    bool write_untouched(Region& region, Address address, int bytes, const Accessor& who,
                         const std::byte* value);

    // The same for a run of lanes that accumulate into a word each, where nothing else has touched
    // those words. The caller holds the address, and `values` has the lanes' new words.
    Word accumulate(Region& region, Address address, const Accessor& who, const Word* values);

    // Keeps other blocks from writing near the address, until the next `hold` or `let_go`.
    void hold(Address address) {
      std::mutex& wanted = memory_.stripe_of(address).lock;
      if (lock_.mutex() != &wanted) take_lock(wanted);
    }
    void let_go() { lock_ = {}; }
    // For these three, the caller must `hold` the address. The first two throw Fault.
    void write(Region& region, Address address, int bytes, const Accessor& who, const void* value);
    // The read's race, if any. This and the next two take only a watched region.
    std::optional<Fault> read(Region& region, Address address, int bytes, const Accessor& who);
    // The same for an atomic's read of data, which races with fewer writes.
    std::optional<Fault> read_atomically(Region& region, Address address,
                                         const Accessor& who) const;
    // The warp has made a strong read, and so comes after the signals up to the last write.
    void hear(Region& region, Address address, int bytes, const Accessor& who, bool is_flag);

    // A copy's read, whose value always counts as used. Throws Fault.
    void read_to_copy(Region& region, Address address, int bytes, const Accessor& who);
    // A step of this launch that wrote one of the bytes, or kNoSite.
    Site writer_of(const Region& region, Address address, int bytes) const;

    // These two are for proxies.h.
    void pass_proxy_fence(int warp);
    void land_stores(int thread, Word until) { memory_.proxies_.settle(block_, thread, until); }

   private:
    // What two racing accesses lack. With the last two, a flag does lie between them.
    enum class Missing { order, release, acquire };

    Missing missing_after(Accessor who, const LastWrite& last) const {
      who.is_strong = false;
      return follows(who, last, Signals::Stage::done) ? Missing::release : Missing::order;
    }
    bool is_in_cluster(Word block) const { return block - first_of_cluster_ < memory_.ranks_; }
    Word cluster_of(Word block) const { return (block - 1) / memory_.ranks_; }
    Accessor accessor_at(Word block, Word thread) const;
    void link(Word from, Word to, Word time) {
      station_.link(cluster_of(from), cluster_of(to), time);
    }
    bool follows(const Accessor& who, const LastWrite& last, Signals::Stage stage) const;
    bool follows(const Accessor& who, const EarlierRead& read) const;
    bool write_run(Region& region, Address address, int bytes, int lane_shift, const Accessor& who,
                   const std::byte* values, Region::Mark& mark);
    void take_lock(std::mutex& wanted);
    LastWrite record_of(const Accessor& who) const;
    bool has_only_own_reads(const Region& region, const Region::Mark* marks, int first_thread,
                            int granules, int lane_shift) const;
    bool are_in_scope(const Accessor& who, const LastWrite& last) const;
    bool may_be_stale(const Accessor& who, const LastWrite& last) const;
    bool may_read(const Accessor& who, const LastWrite& last) const;
    bool lacks_order(Accessor who, const LastWrite& last) const;
    bool may_write(Accessor who, const LastWrite& last) const;
    const LastWrite* rival_at(Region& region, Index place) const;
    std::optional<Fault> race_of_read(const Region& region, Address address, const Accessor& who,
                                      const LastWrite& last) const;
    void remember(Region& region, Index place, const Accessor& who);
    void check_reads(const Region& region, Address address, const Accessor& who,
                     const LastWrite& own);
    const LastWrite* later_write(Address address, const Accessor& who, const LastWrite& last) const;
    std::optional<Fault> race_of_proxies(const Region& region, Address address, const Accessor& who,
                                         const LastWrite& last, bool writes) const;
    std::string name_of_other(Word block, Word thread) const;
    Fault race(const Region& region, Address address, const Accessor& who, const LastWrite& last,
               bool writes, Missing missing) const;

    GlobalMemory& memory_;
    Ordering& ordering_;
    Suppressions& suppressions_;
    Signals::Station& station_;
    bool has_whole_warps_;
    std::unique_lock<std::mutex> lock_;
    Word block_ = 0, first_of_cluster_ = 0;  // counted from 1, cluster by cluster
    Word heard_at_proxy_fence_ = 0;
  };

  // `shape` names blocks in messages. The `threads` that will run hint at how much they touch.
  // `may_synchronize` is true if the kernel has a strong read.
  GlobalMemory(std::vector<Buffer> buffers, int granule, const GridShape& shape, Index threads,
               bool may_synchronize);

  Signals& signals() { return signals_; }
  // The region that holds all of [first, last), or null.
  Region* region_of(Address first, Address last);
  // Throws Fault for an access that is misaligned, or in no region.
  Region& check(Address address, int bytes, const Accessor& who, const char* verb);

  // Calls `launch` as often as it takes to find every race, each time on the memory as it was.
  void run(const std::function<void()>& launch);
  std::vector<Footprint::Span> touched() const;

 private:
  struct Written {
    const Region* region;
    Address begin, end;
  };
  struct alignas(64) Stripe {  // every 64th page
    std::mutex lock;
    std::vector<Written> written;
  };
  // A read that a write came after in time, but not in order.
  struct Overtaken {
    EarlierRead read;
    LastWrite write;
  };

  Stripe& stripe_of(Address address) { return stripes_[address / kPage % stripes_.size()]; }
  // Comes before the launch's first write to these bytes, so that the launch can be run again.
  void keep_earlier(const Region& region, Address address, int bytes);
  void note_overtaken(Address address, const EarlierRead& read, const LastWrite& write);
  void rewind(bool watches_all);

  std::deque<Region> regions_;  // sorted and apart
  int shift_;
  GridShape shape_;
  Word ranks_;
  Signals signals_;
  Proxies proxies_;
  std::array<Stripe, 64> stripes_;
  std::mutex mutex_;                                              // for what follows
  std::unordered_multimap<Address, Overtaken> overtaken_;         // by granule
  std::map<std::tuple<Site, Site, bool>, int> overtaken_counts_;  // by sites, and if in one block
  bool is_last_run_ = false;
};

}  // namespace kernvet::cuda::ptx
