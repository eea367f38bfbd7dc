// A kernel, decoded for running. Calls are inlined. A PTX instruction becomes one Step, or a few
// simple ones (add.ftz.f16x2 is widening, flushing, adding and narrowing), so that each rule of the
// ISA is written once. A register holds all 32 lanes side by side, and a step handles them
// together.
#pragma once

#include <any>
#include <string>
#include <vector>

#include "emulator/ptx/lanes.h"
#include "emulator/ptx/syntax.h"

namespace kernvet::cuda::ptx {

// A lane has a Word, or a Wide in a 64-bit register. Narrower values leave the high bits
// unspecified, and a predicate is 0 or all ones.
struct Operand {
  static constexpr Word kRowBytes = kWarp * sizeof(Word);

  Word row = 0;  // in its bank; a wide operand takes two. While decoding, a register's number
  bool is_constant = false;
  bool is_wide = false;
};

class Block;
struct Warp;
struct Step;
using Run = void (*)(const Step& step, Warp& warp, Word lanes);
// A step whose result is a function of each lane's own values; see lanewise.h.
using Map = Run;

struct Step {
  enum class Flow : std::uint8_t {
    next,
    branch,
    exit,
    meeting,    // a warp-wide instruction, which waits for the lanes in its last operand's mask
    warp_sync,  // the same, but those lanes may be at any other warp_sync
    barrier,    // see barriers.h
  };
  // When a lane's result counts as undefined; see undefined.h.
  enum class Passes : std::uint8_t {
    by_lane,       // if any of that lane's sources is
    if_both,       // only if both sources are
    selected,      // if the predicate is, or the source that it selects
    unless_false,  // as by_lane, unless a defined source is false, as in `and`
    unless_true,   // the same for true, as in `or`
    by_warp,       // if any lane's source is
    itself         // `run` decides
  };

  // What it does, if it is integer arithmetic that an index may pass through; see overflows.h.
  enum class Indexing : std::uint8_t {
    none,
    copy,
    add,
    subtract,
    multiply,
    shift,
    bit_and,
    bit_or
  };

  template <class Payload>
  const Payload& as() const {
    return *std::any_cast<Payload>(&payload);
  }

  Run run = nullptr;
  Map map = nullptr;
  std::vector<Operand> operands;  // results first
  // What `run` needs beside the operands, in a type that its instruction's file defines.
  std::any payload;
  Operand guard;
  Site target = 0;  // of a branch
  Flow flow = Flow::next;
  Passes passes = Passes::by_lane;
  Indexing indexing = Indexing::none;
  bool is_signed = false;  // its instruction's last type is s32
  std::uint8_t results = 0;
  bool is_guarded = false, is_guard_negated = false;
  bool is_first = false;                   // of its instruction
  bool is_move = false, is_wgmma = false;  // see wgmmas.h
  bool is_query = false;                   // clusterlaunchcontrol.query_cancel
  bool touches_memory = false;
  bool is_local = false;       // that memory is the thread's own
  bool is_shared = false;      // it names the shared space
  bool names_cluster = false;  // its shared addresses may be those of other blocks
  bool reads_tensor_memory = false;
  bool is_reduced = false;  // see reductions.h
  bool is_strong = false;   // an atomic, volatile or relaxed access
  bool reads_flag = false;  // see flags.h
  bool is_swap = false;     // a compare-and-swap, or a load from the address register of one
  bool is_result_used = false;
  bool is_straight = false;  // it has no guard, and all lanes go on to the next step

  int ptx_line = 0;
  int origin = 0;  // in Kernel::origins
};

// Generic addresses reach these spaces through windows above all of the host's memory.
constexpr Wide window_of(Space space) {
  return space >= Space::shared ? static_cast<Wide>(space) << 56 : 0;
}

// As on a GPU, a shared address has its block's rank in the bits from this one up.
inline constexpr int kRankShift = 24;

// The place in the user's source that some steps came from.
struct Origin {
  SourcePlace place;
  int caller = 0;  // another origin; 0 is none
};

// Gives the value of a special register, such as %tid.x.
struct Special {
  Word (*value)(const Block& block, Word thread) = nullptr;
  bool is_of_block = false;  // it differs from block to block, and so not from thread to thread
};

struct Kernel {
  struct Place {
    Index offset, bytes;
  };
  struct alignas(Operand::kRowBytes) Row {
    Word lanes[kWarp];
  };

  std::string name;
  Target target;
  Index most_threads = 0, required_threads = 0;
  int registers_at_launch = 0;  // of a thread, for setmaxnreg; 0 if nothing bounds them
  std::optional<std::array<Word, 3>> cluster;  // the blocks that it requires
  bool counts_grid_in_clusters = false;
  std::vector<Place> parameters;
  Index parameter_bytes = 0;

  std::vector<Step> steps;
  std::vector<Row> constants;
  Word register_rows = 0;
  std::vector<std::pair<Special, Operand>> specials;
  std::vector<std::string> lacking;  // describes each instruction that we cannot run

  Index local_bytes = 0;
  std::vector<Place> local_arrays;  // see local_arrays.h
  Index static_shared_bytes = 0;    // without our gaps between variables
  int shared_bytes = 0;             // with the gaps between variables; dynamic memory follows
  std::vector<std::pair<Word, Word>> shared_gaps;  // [first, last) bytes
  int shared_granule = 4, global_granule = 4;      // the bytes that the race checks treat as one
  bool has_strong_reads = false, has_partial_barriers = false, reads_active_mask = false;
  bool may_signal_host = false;  // by a volatile access, or with the system's scope
  bool has_async_work = false;   // TMA, wgmma or an mbarrier
  bool has_tensor_memory = false;

  std::vector<Origin> origins{1};
  std::map<Index, std::string> files;
};

// "rmsnorm<float>", without the parameters, and of bounded length.
std::string short_name(std::string name);
std::vector<Index> parameter_sizes(const Kernel& kernel);
// A C++ name as it was written; any other name as it is.
std::string demangled(const std::string& name);

// "mine.cu:12: total += x[i];", with the calls that led there on further lines.
std::string describe_site(const Kernel& kernel, Site site);
// Whether some path leads from one step to the other.
bool leads_to(const Kernel& kernel, Site from, Site to);

}  // namespace kernvet::cuda::ptx
