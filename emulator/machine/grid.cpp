#include "emulator/machine/grid.h"

#include <fmt/format.h>
#include <omp.h>

#include <algorithm>
#include <cfenv>
#include <numeric>
#include <thread>
#include <utility>

#include "emulator/machine/block.h"
#include "support/clock.h"
#include "support/gpu_ledger.h"
#include "support/machine.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr Index kMostBlocks = (Index{1} << 31) - 2;
constexpr Index kMostParameterBytes = 32764;
// A block that has polled so often is taken to be waiting for another.
constexpr Index kPollsBeforeParking = 64;
constexpr Index kBlocksStartedTogether = 8;
// A turn of over 64 instructions is real work, not polling. For the limit on a hang, an instruction
// of polling counts as 16, since it takes that much longer to emulate.
constexpr Index kMostInPollingTurn = 64, kCostOfPolling = 16;
// A Cluster object is reused, and records keep 30 bits of its clock, so it is replaced in good
// time.
constexpr Word kLastStartTime = Word{1} << 28;

// Each quarter of a multiprocessor has its own registers, and gives them to a warp 256 at a time.
Index threads_that_registers_allow(int registers) {
  constexpr Index kQuarters = 4, kRegistersInQuarter = 16384, kGranule = 256;
  return kRegistersInQuarter / round_up(registers * kWarp, kGranule) * kQuarters * kWarp;
}

// Deals a launch's clusters to the CPU's threads. Unless the launch says otherwise, each is a
// block.
class Dispatch {
 public:
  Dispatch(const Grid& grid, const Watchdog& watchdog, std::uint64_t seed)
      : grid_(grid),
        watchdog_(watchdog),
        seed_(seed),
        count_(volume_of(grid.shape.clusters())),
        resident_(resident_blocks(grid.gpu, grid.kernel, grid.launch) / grid.shape.ranks()) {
    if (grid.launch.is_skimmed) {
      chosen_ = skimmed_blocks(grid.shape.clusters());
      counts_.unfinished_blocks = count_ - std::ssize(chosen_);
      count_ = std::ssize(chosen_);
      return;
    }
    // A kernel that waits for other blocks may rely on the order in which GPUs start them. But
    // neighbours start together, so those still run in any order.
    if (grid.kernel.has_strong_reads) {
      flipped_bits_ = static_cast<Index>((seed >> 32) % kBlocksStartedTogether);
      return;
    }
    first_ = static_cast<Index>(seed % count_);
    stride_ = static_cast<Index>((seed >> 32) % count_);
    while (std::gcd(stride_, count_) != 1) ++stride_;
  }

  Counts run() {
    const int threads = static_cast<int>(std::min<Index>(thread_count(), count_));
#pragma omp parallel num_threads(threads)
    {
      // The caller may have set the CPU to flush subnormals.
      std::fenv_t callers;
      std::fegetenv(&callers);
      std::fesetenv(FE_DFL_ENV);
      try {
        work(omp_get_thread_num() == 0);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        if (!has_failed_.exchange(true)) failure_ = std::current_exception();
      }
      std::fesetenv(&callers);
    }
    if (failure_) std::rethrow_exception(failure_);
    return counts_;
  }

 private:
  Word cluster_in_turn(Index turn) const {
    if (!chosen_.empty()) return chosen_[turn];
    if ((turn ^ flipped_bits_) < count_) turn ^= flipped_bits_;
    return static_cast<Word>((first_ + turn * stride_) % count_);
  }

  // For a running cluster that offers to do another's work.
  std::optional<Word> take_next() {
    const Index next = grid_.launch.is_skimmed || started_ >= count_ ? count_ : started_++;
    return next < count_ ? std::optional(cluster_in_turn(next)) : std::nullopt;
  }

  void work(bool is_caller) {
    std::deque<std::unique_ptr<Cluster>> parked;
    std::unique_ptr<Cluster> spare;
    // Blocks mostly wait for earlier ones, so the earliest gets a try whenever one starts or ends.
    for (bool tries_earliest = false; !has_failed_;) {
      const bool may_start = parked.empty() || (!tries_earliest && running_ < resident_);
      const Index next = may_start && started_ < count_ ? started_++ : count_;
      std::unique_ptr<Cluster> cluster;
      if (next < count_) {
        ++running_;
        const bool reuses = spare && spare->ordering.now() <= kLastStartTime;
        cluster = reuses ? std::exchange(spare, nullptr)
                         : std::make_unique<Cluster>(grid_, [this] { return take_next(); });
        cluster->start(cluster_in_turn(next), seed_);
      } else if (!parked.empty()) {
        const auto chosen =
            tries_earliest ? std::ranges::min_element(parked, {}, &Cluster::index) : parked.begin();
        cluster = std::move(*chosen);
        parked.erase(chosen);
      } else {
        break;
      }
      const bool has_ended = finish(*cluster, is_caller);
      tries_earliest = has_ended || next < count_;
      if (!has_ended) {
        parked.push_back(std::move(cluster));
      } else if (cluster->counts.unfinished_blocks == 0) {  // else it is in no fit state
        spare = std::move(cluster);
      }
    }
    for (; is_caller && running_ > 0 && !has_failed_; std::this_thread::yield()) look_up();
  }

  // Returns false if the block keeps polling memory, and should be set aside for another.
  bool finish(Cluster& cluster, bool is_caller) {
    const Index most = watchdog_.most_instructions, before = cluster.counts.instructions;
    cluster.polls = 0;
    for (Index counted = before; !has_failed_ && cluster.advance();) {
      if (is_caller) look_up();
      // A skimmed block that polls may be waiting for one that never runs.
      if (grid_.launch.is_skimmed && (cluster.counts.instructions > kSkimmedInstructions / count_ ||
                                      cluster.polls >= kPollsBeforeParking)) {
        cluster.counts.unfinished_blocks = 1;
        break;
      }
      if (cluster.counts.instructions > most)
        cluster.give_up(fmt::format("is still running after {} instructions of its block", most));
      const Index turn =
          cluster.counts.instructions - std::exchange(counted, cluster.counts.instructions);
      if (turn > kMostInPollingTurn && idle_ > 0) idle_ = 0;
      if (cluster.polls < kPollsBeforeParking) continue;
      const Index idle = idle_ += cluster.counts.instructions - before;
      if (idle > most / kCostOfPolling * omp_get_num_threads()) cluster.give_up(endless_wait());
      return false;
    }
    idle_ = 0;
    const std::lock_guard lock(mutex_);
    cluster.counts.is_cut_short = cluster.counts.unfinished_blocks > 0;
    counts_ += cluster.counts;
    --running_;
    return true;
  }

  std::string endless_wait() const {
    if (started_ >= count_) return "is still waiting for a value that no block writes";
    return fmt::format(
        "is still waiting for a value that no running block writes; "
        "the GPU holds only {} of the {} blocks at once",
        resident_ * grid_.shape.ranks(), count_ * grid_.shape.ranks());
  }

  void look_up() {
    if (!watchdog_.while_running || ++turns_ % 16 != 0 || Clock::now() < next_look_) return;
    watchdog_.while_running();
    next_look_ = after(Seconds(0.05));
  }

  const Grid& grid_;
  const Watchdog& watchdog_;
  std::uint64_t seed_;
  Index count_, resident_, first_ = 0, stride_ = 1, flipped_bits_ = 0;
  std::vector<Word> chosen_;  // of a skimmed launch
  std::atomic<Index> started_ = 0, running_ = 0;
  std::atomic<Index> idle_ = 0;  // instructions of polling since a block last worked or ended
  std::atomic<bool> has_failed_ = false;
  std::mutex mutex_;
  std::exception_ptr failure_;
  Counts counts_;
  Index turns_ = 0;
  Clock::time_point next_look_ = after(Seconds(0.05));
};

}  // namespace

int most_ranks(const Gpu& gpu, bool allows_large_clusters) {
  return std::min(gpu.blocks_per_cluster(), allows_large_clusters ? kMostRanks : 8);
}

GridShape shape_of(const Kernel& kernel, const KernelLaunch& launch) {
  return {launch.blocks, launch.cluster.value_or(kernel.cluster.value_or(Extent{1, 1, 1}))};
}

int most_threads_with(int registers) {
  return static_cast<int>(std::min<Index>(threads_that_registers_allow(registers), kMostThreads));
}

Index blocks_per_multiprocessor(const Gpu& gpu, int threads, Index shared_bytes, int registers) {
  return std::min<Index>({gpu.blocks_per_multiprocessor(),
                          threads_that_registers_allow(registers) / round_up(threads, kWarp),
                          gpu.threads_per_multiprocessor() / round_up(threads, kWarp),
                          gpu.shared_per_multiprocessor / (shared_bytes + kReservedShared)});
}

Index resident_blocks(const Gpu& gpu, const Kernel& kernel, const KernelLaunch& launch) {
  return gpu.multiprocessors *
         blocks_per_multiprocessor(gpu, static_cast<int>(volume_of(launch.threads)),
                                   kernel.static_shared_bytes + launch.shared_bytes,
                                   launch.registers);
}

void check_limits(const Gpu& gpu, const Kernel& kernel, const KernelLaunch& launch) {
  const auto require = [&](bool condition, const std::string& problem) {
    if (condition) return;
    throw Fault(Fault::Kind::error, fmt::format("an sm_{} cannot launch {}: {}", gpu.arch,
                                                short_name(kernel.name), problem));
  };
  const double threads = volume_of(launch.threads);
  const Index shared = kernel.static_shared_bytes + launch.shared_bytes;
  require(kernel.target.runs_on(gpu.arch), "it was compiled for " + kernel.target.name());
  require(threads >= 1 && threads <= kMostThreads && launch.threads[2] <= 64,
          fmt::format("a block of {} threads is over the limit of 1024, and 64 along z",
                      fmt::join(launch.threads, " x ")));
  require(launch.blocks[0] >> 31 == 0 && launch.blocks[1] <= 65535 && launch.blocks[2] <= 65535,
          fmt::format("a grid of {} blocks is over the limit of 2147483647 x 65535 x 65535",
                      fmt::join(launch.blocks, " x ")));
  require(kernel.most_threads == 0 || threads <= kernel.most_threads,
          fmt::format("{} threads are over its launch bound of {}", threads, kernel.most_threads));
  require(kernel.required_threads == 0 || threads == kernel.required_threads,
          fmt::format("it requires {} threads, and got {}", kernel.required_threads, threads));
  require(
      threads <= most_threads_with(launch.registers),
      fmt::format("ptxas gave each thread {} registers, so a block can have {} threads, and not "
                  "{}; __launch_bounds__({}) makes it use fewer",
                  launch.registers, most_threads_with(launch.registers), threads, threads));
  require(launch.shared_bytes >= 0 && shared <= gpu.shared_per_block &&
              kernel.static_shared_bytes <= kSharedWithoutOptIn,
          fmt::format("{} bytes of shared memory are over the limit of {}, of which {} static",
                      shared, gpu.shared_per_block, kSharedWithoutOptIn));
  require(kernel.parameter_bytes <= kMostParameterBytes,
          fmt::format("its parameters have over {} bytes", kMostParameterBytes));
  require(launch.arguments.size() == kernel.parameters.size(),
          fmt::format("it has {} parameters, and got {} arguments", kernel.parameters.size(),
                      launch.arguments.size()));
  const Extent cluster = shape_of(kernel, launch).cluster;
  const int most = most_ranks(gpu, launch.allows_large_clusters);
  const std::string shown = fmt::format("{}", fmt::join(cluster, " x "));
  require(kernel.cluster.value_or(cluster) == cluster,
          fmt::format("it requires other clusters than those of {} blocks", shown));
  require(volume_of(cluster) >= 1 && volume_of(cluster) <= most,
          fmt::format("a cluster of {} blocks is over the limit of {}", shown, most));
  for (int axis = 0; axis < 3; ++axis) {
    require(launch.blocks[axis] % cluster[axis] == 0,
            fmt::format("a grid of {} blocks is not made of whole clusters of {}",
                        fmt::join(launch.blocks, " x "), shown));
  }
  if (launch.is_cooperative) {
    require(
        volume_of(launch.blocks) <= resident_blocks(gpu, kernel, launch),
        fmt::format("the {} blocks of a cooperative launch are more than the {} that run at once",
                    volume_of(launch.blocks), resident_blocks(gpu, kernel, launch)));
  }
  if (kernel.counts_grid_in_clusters)
    throw Lacking(fmt::format("the emulator lacks .blocksareclusters, which {} has",
                              short_name(kernel.name)));
  if (volume_of(launch.blocks) > kMostBlocks)
    throw Lacking(fmt::format("the emulator runs at most {} blocks in a launch", kMostBlocks));
}

Counts& Counts::operator+=(const Counts& other) {
  launches += other.launches;
  instructions += other.instructions;
  tensor_core_steps += other.tensor_core_steps;
  bank_conflicts += other.bank_conflicts;
  global_sectors += other.global_sectors;
  unfinished_blocks += other.unfinished_blocks;
  is_cut_short = is_cut_short || other.is_cut_short;
  suppressed += other.suppressed;
  return *this;
}

std::map<std::string, Index> Counts::by_name() const {
  std::map<std::string, Index> all{{"launches", launches},
                                   {"instructions", instructions},
                                   {"tensor_core_steps", tensor_core_steps},
                                   {"bank_conflicts", bank_conflicts},
                                   {"global_sectors", global_sectors}};
  if (unfinished_blocks > 0) all[kUnfinishedBlocks] = unfinished_blocks;
  if (suppressed > 0) all["suppressed"] = suppressed;
  return all;
}

Counts run_blocks(const Grid& grid, const Watchdog& watchdog, std::uint64_t seed) {
  return Dispatch(grid, watchdog, seed).run();
}

}  // namespace kernvet::cuda::ptx
