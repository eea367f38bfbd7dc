// The blocks that run together, which is one block unless the launch asks for more. Their warps
// take turns in a random order, each until it has to wait. A cluster needs no stack of its own, so
// one that waits for another can be set aside.
#pragma once

#include <memory>
#include <random>

#include "emulator/machine/cluster_barrier.h"
#include "emulator/machine/grid.h"

namespace kernvet::cuda::ptx {

class Cluster {
 public:
  // Takes a cluster that has not started out of the launch, and gives its index.
  using TakeNext = std::function<std::optional<Word>()>;

  Cluster(const Grid& its_grid, TakeNext take_next);
  ~Cluster();

  void start(Word index, std::uint64_t seed);
  // Gives a warp a turn, and returns false once all have ended. Throws Fault or Lacking.
  bool advance();
  [[noreturn]] void give_up(const std::string& reason);  // throws a Fault of the kind hang

  Word index() const { return index_; }
  int ranks() const { return static_cast<int>(blocks_.size()); }
  Block& block(int rank) { return *blocks_[rank]; }
  // The block whose memory `who` is about to use. Throws Fault if it may not be there.
  Block& reach(Word rank, const Accessor& who);
  // For clusterlaunchcontrol: the cluster whose work this one may do next, if any.
  std::optional<Word> cancel_another();

  // Makes this the place that the next fault is reported at.
  void blame(Warp& warp, Site site);
  // Something has happened that a warp may be waiting for.
  void note_progress() { is_idle_ = false; }

  const Grid& grid;
  Ordering ordering;
  Signals::Station station;
  ClusterBarrier barrier;
  Ordering::Clock fenced;         // the accesses that fences have released to the other blocks
  Counts counts;                  // since its start
  Site last_multicast = kNoSite;  // a suspect, if the cluster comes to a deadlock
  Index polls = 0;                // loops that made a strong read

 private:
  [[noreturn]] void report(const Fault& fault) const;
  void report_late_writer();
  void take_turn(std::size_t place);
  void report_deadlock();

  TakeNext take_next_;
  std::vector<std::unique_ptr<Block>> blocks_;
  std::vector<Warp*> warps_;
  std::vector<int> idle_turns_;  // each warp's turns of fruitless waiting, if `is_idle_`
  bool is_idle_ = false;
  Warp* current_ = nullptr;
  Word index_ = 0;
  std::minstd_rand random_;
};

}  // namespace kernvet::cuda::ptx
