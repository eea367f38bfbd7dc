#include "emulator/source/emulator.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numbers>
#include <numeric>
#include <utility>

#include "emulator/machine/shared_memory.h"
#include "emulator/machine/tensor_core.h"
#include "emulator/source/primitives.h"
#include "emulator/source/scheduler.h"

namespace kernvet::cuda::emulated {
namespace {

struct Copy {
  SharedAddress to;
  const void* from;
  int bytes;
  int group;
};

struct Accesses {
  SharedAddress addresses[kWarp];
  Word lanes;
};

struct ThreadState {
  std::vector<Copy> copies;  // in flight, oldest first
  int committed = 0;
  // Shared accesses since the warp last met, by kind and size.
  std::map<std::pair<char, int>, std::vector<SharedAddress>> accesses;
};

struct Running {
  Emulator& emulator;
  Ordering ordering;
  SharedMemory shared;
  std::vector<ThreadState> threads;
  Scheduler scheduler;

  Running(Emulator& owner, const Launch& launch, std::uint64_t seed)
      : emulator(owner),
        ordering(launch.threads / kWarp),
        shared({launch.shared_bytes}, ordering),
        threads(launch.threads),
        scheduler(
            seed, [this](int warp) { count_conflicts(warp); },
            [this] { ordering.pass_barrier(); }) {}

  void note(char kind, SharedAddress address, int bytes) {
    if (emulator.count_conflicts) threads[place.thread].accesses[{kind, bytes}].push_back(address);
  }

  // The lanes' n-th accesses of one kind are one instruction.
  void count_conflicts(int warp) {
    if (!emulator.count_conflicts) return;
    std::map<std::tuple<char, int, std::size_t>, Accesses> instructions;
    for (int lane = 0; lane < kWarp; ++lane) {
      for (const auto& [kind, addresses] :
           std::exchange(threads[warp * kWarp + lane].accesses, {})) {
        for (std::size_t n = 0; n < addresses.size(); ++n) {
          Accesses& instruction = instructions[{kind.first, kind.second, n}];
          instruction.addresses[lane] = addresses[n];
          instruction.lanes |= Word{1} << lane;
        }
      }
    }
    for (const auto& [key, accesses] : instructions)
      emulator.counts.bank_conflicts +=
          bank_conflicts(accesses.addresses, accesses.lanes, std::get<1>(key));
  }
};

thread_local constinit Running* running = nullptr;

struct ShuffleOperands {
  Word value, result;
  int from_lane;
};

struct MatrixOperands {
  Word* fragments;
  SharedAddress row;
};

template <bool kTransposed>
void deal_matrices(const Scheduler::Operands& lanes) {
  std::uint16_t rows[kWarp][8];
  for (int lane = 0; lane < kWarp; ++lane) {
    const SharedAddress row = static_cast<MatrixOperands*>(lanes[lane])->row;
    running->shared.read(row, 16, {place.thread / kWarp, kAllLanes});
    std::memcpy(rows[lane], running->shared.at(row), 16);
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    const auto element = [&](int i) -> Word {
      const Cell cell = loaded_cell(lane, i, kTransposed);
      return rows[cell.row][cell.column];
    };
    Word* fragments = static_cast<MatrixOperands*>(lanes[lane])->fragments;
    for (int i = 0; i < 8; i += 2) fragments[i / 2] = element(i) | element(i + 1) << 16;
  }
}

struct MmaOperands {
  DType a_type, b_type;
  float* c;
  const Word* a;
  Word b[2];
};

void multiply_lanes(const Scheduler::Operands& lanes) {
  const auto operands_of = [&](int lane) { return static_cast<MmaOperands*>(lanes[lane]); };
  Word a[4][kWarp], b[2][kWarp];
  Fragments fragments{
      operands_of(0)->a_type, operands_of(0)->b_type, 2, {a[0], a[1], a[2], a[3]}, {b[0], b[1]}};
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 4; ++i) {
      a[i][lane] = operands_of(lane)->a[i];
      b[i / 2][lane] = operands_of(lane)->b[i / 2];
      fragments.c[i][lane] = operands_of(lane)->c[i];
    }
  }
  multiply_fragments(running->emulator.gpu().arch, fragments);
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 4; ++i) operands_of(lane)->c[i] = fragments.c[i][lane];
  }
}

}  // namespace

thread_local constinit Place place{};

void sync_block(int line) { running->scheduler.meet_block(line); }

Word shuffle_bits(Word value, int from_lane) {
  ShuffleOperands own{value, 0, from_lane};
  running->scheduler.meet_warp(&own, [](const Scheduler::Operands& lanes) {
    for (void* lane : lanes) {
      auto& to = *static_cast<ShuffleOperands*>(lane);
      to.result = static_cast<ShuffleOperands*>(lanes[to.from_lane & (kWarp - 1)])->value;
    }
  });
  return own.result;
}

const void* read_shared(SharedAddress address, int bytes) {
  running->note('r', address, bytes);
  running->shared.read(address, bytes, Accessor::of_thread(place.thread));
  return running->shared.at(address);
}

void* write_shared(SharedAddress address, int bytes) {
  running->note('w', address, bytes);
  return running->shared.write(address, bytes, Accessor::of_thread(place.thread));
}

void check_global(const void* address, int alignment) {
  if ((reinterpret_cast<std::uintptr_t>(address) & (alignment - 1)) != 0)
    throw DeviceError(fmt::format("accesses global memory misaligned for {} bytes", alignment));
}

void copy_async(SharedAddress to, const void* from, int bytes) {
  check_global(from, 16);
  if (bytes < 0 || bytes > 16) throw DeviceError(fmt::format("copies {} bytes into 16", bytes));
  running->note('c', to, 16);
  running->shared.start_copy(to, 16, Accessor::of_thread(place.thread), nullptr);
  ThreadState& own = running->threads[place.thread];
  own.copies.push_back({to, from, bytes, own.committed});
}

void commit_copies() { ++running->threads[place.thread].committed; }

void wait_copies(int groups_left) {
  ThreadState& own = running->threads[place.thread];
  std::erase_if(own.copies, [&](const Copy& copy) {
    if (copy.group >= own.committed - groups_left) return false;
    running->shared.land_copy(copy.to, 16, Accessor::of_thread(place.thread));
    void* to = running->shared.write(copy.to, 16, Accessor::of_thread(place.thread));
    std::memset(to, 0, 16);
    if (copy.bytes > 0) std::memcpy(to, copy.from, copy.bytes);
    return true;
  });
}

void load_matrices(Word (&fragments)[4], SharedAddress row, bool transposed) {
  running->note('m', row, 16);
  MatrixOperands own{fragments, row};
  running->scheduler.meet_warp(&own, transposed ? deal_matrices<true> : deal_matrices<false>);
}

void mma(DType a_type, DType b_type, float (&c)[4], const Word (&a)[4], Word b0, Word b1) {
  if (place.thread % kWarp == 0) {
    if (is_fp8(a_type) && running->emulator.gpu().arch < 89)
      throw DeviceError("uses FP8 tensor cores, which need sm_89");
    ++running->emulator.counts.tensor_core_steps;
  }
  MmaOperands own{a_type, b_type, c, a, {b0, b1}};
  running->scheduler.meet_warp(&own, multiply_lanes);
}

void sin_cos_turns(double turns, double& sine, double& cosine) {
  const double angle = 2 * std::numbers::pi * (turns - std::rint(turns));
  sine = std::sin(angle);
  cosine = std::cos(angle);
}

}  // namespace kernvet::cuda::emulated

namespace kernvet::cuda {

void Emulator::clear(Scratch memory, void* /*stream*/) {
  std::memset(memory.data, 0, memory.bytes);
}

void Emulator::run(const Launch& launch, const std::function<void()>& kernel) {
  using emulated::place;
  if (launch.blocks < 1 || launch.threads < 1 || launch.threads > kMostThreads ||
      launch.threads % kWarp != 0 || launch.shared_bytes > gpu_.shared_per_block) {
    throw DeviceError(fmt::format(
        "{}: cannot launch {} blocks of {} threads and {} shared bytes; sm_{} takes whole warps, "
        "up to {} threads and {} bytes",
        launch.kernel.name, launch.blocks, launch.threads, launch.shared_bytes, gpu_.arch,
        kMostThreads, gpu_.shared_per_block));
  }
  ++counts.launches;
  std::vector<int> blocks(launch.blocks);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::shuffle(blocks, random_);
  emulated::Running state(*this, launch, random_());
  emulated::running = &state;
  const std::function<void()> thread = [&] {
    kernel();
    if (!state.threads[place.thread].copies.empty())
      throw DeviceError("ends with a copy that it has not waited for");
  };
  for (const int block : blocks) {
    place = {0, launch.threads, block};
    state.ordering.pass_barrier();
    state.shared.start_block();
    try {
      state.scheduler.run_block(launch.threads, thread);
    } catch (const DeviceError& error) {
      throw DeviceError(
          fmt::format("emulated {}, block {}: {}", launch.kernel.name, block, error.what()));
    }
  }
}

}  // namespace kernvet::cuda
