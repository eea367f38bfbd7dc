// A warp's state, and how its lanes diverge and reconverge. Lanes that are at one step form a path.
// The path at the earliest step runs first, so paths join again where their code does. As on a GPU
// since sm_70, only an instruction that waits for other lanes guarantees that they are there.
#pragma once

#include <cstring>

#include "emulator/machine/overflows.h"
#include "emulator/machine/undefined.h"
#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

struct Warp {
  struct Path {
    Site site;
    Word lanes;
    enum class State : std::uint8_t { ready, waiting, spinning } state = State::ready;
  };
  // A wait that only another warp of the cluster can end.
  struct Wait {
    enum class For : std::uint8_t {
      nothing,
      mbarrier,
      warpgroup,
      registers,
      cluster,
      columns,
      peer
    };
    For what = For::nothing;
    Word detail = 0;  // the mbarrier's address, the warp that is behind, or how many it wants
    int lane = 0;
    Site site = 0;
  };

  Warp(Block& its_block, int its_index);
  void start();
  // Runs until it has ended, waits at a barrier, has polled memory, or has had a long turn.
  void run();
  bool can_run() const { return live != 0 && !is_at_barrier; }

  // The kernel will loop and try again.
  void note_failed_wait(const Wait& wait);
  // The running step has done nothing, and is run again in a later turn.
  void retry(const Wait& wait);

  const Kernel& kernel() const { return *kernel_; }
  int thread(int lane) const { return index * kWarp + lane; }

  template <class T = Word>
  const T* in(const Operand& operand) const {
    return reinterpret_cast<const T*>(banks_[operand.is_constant ? 1 : 0] + operand.row);
  }
  template <class T = Word>
  T* out(const Operand& operand) {
    return reinterpret_cast<T*>(&registers_[operand.row]);
  }
  Wide get(const Operand& operand, int lane) const {
    return operand.is_wide ? in<Wide>(operand)[lane] : in(operand)[lane];
  }
  void set(const Operand& operand, int lane, Wide value) {
    if (operand.is_wide) {
      out<Wide>(operand)[lane] = value;
    } else {
      out(operand)[lane] = static_cast<Word>(value);
    }
  }
  // `values` has one for every lane, of the operand's width.
  template <class T>
  void set_lanes(const Operand& operand, const T (&values)[kWarp], Word lanes) {
    T* to = out<T>(operand);
    if (lanes == kAllLanes) {
#pragma omp simd
      for (int lane = 0; lane < kWarp; ++lane) to[lane] = values[lane];
      return;
    }
#pragma omp simd
    for (int lane = 0; lane < kWarp; ++lane) {
      const T taken = -T{(lanes & kLaneBits<T>[lane]) != 0};
      to[lane] = (values[lane] & taken) | (to[lane] & ~taken);
    }
  }
  // Sets all bits, which is NaN in every type.
  void spoil(const Operand& operand, Word lanes);
  void note_access(Word lanes);
  // These lanes now run together, and apart from the others.
  void bring_together(Word lanes);
  Word true_lanes(const Operand& predicate) const;
  // The full mask if these are all the live lanes, since lanes that have ended count as present.
  Word as_whole(Word lanes) const { return lanes == live ? kAllLanes : lanes; }

  Block& block;
  int index, id;  // in its block, and in its cluster; see ordering.h
  Word live = 0;
  std::vector<Path> paths;
  Site site = 0;  // of the step that is running
  bool is_at_barrier = false;
  bool has_polled = false;        // made a strong read, since it last branched back
  bool has_seen_refusal = false;  // of a clusterlaunchcontrol.try_cancel

  std::vector<std::byte> local_memory;  // [lane][byte]
  // Each lane's last access to memory since the last barrier, or 0. Global stores do not count,
  // since compilers merge the store of an early return with one that comes after the barrier.
  Site last_access[kWarp] = {};
  // The lanes that a GPU promises to run with each lane: no branch has parted them since they last
  // waited for one another. This is kept only if the kernel reads its active mask.
  Word companions[kWarp] = {};
  Undefined undefined;
  Overflows overflows;  // in a skimmed launch

  Wait failed_wait;  // the last of this turn

 private:
  void run_path(Path path, Site until);
  void run_past_faults(const Step& step, Word lanes);
  void add_path(Path path);
  void take_branch(const Step& step, Word lanes);
  bool can_meet(const Step& step, Word lanes) const;
  bool release_waiting();
  void note_exit(Word lanes);

  const Kernel* kernel_;
  std::vector<Kernel::Row> registers_;
  const Kernel::Row* banks_[2];  // registers and constants
  Index turn_left_ = 0;
  bool must_yield_ = false, must_retry_ = false;
};

}  // namespace kernvet::cuda::ptx
