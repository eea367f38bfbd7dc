#include "emulator/source/scheduler.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <bit>
#include <boost/context/fiber.hpp>
#include <new>
#include <random>
#include <utility>

#include "emulator/machine/ordering.h"
#include "emulator/source/primitives.h"
#include "optimized/cuda/runtime/device.h"

namespace kernvet::cuda::emulated {
namespace {

using boost::context::fiber;
using boost::context::stack_context;

// Stacks outlive blocks and launches, since mapping one costs more than most threads do. Boost's
// allocators are not position-independent in Debian, so the Python module could not link them.
class Stacks {
 public:
  struct Lent {
    stack_context stack;
    stack_context allocate() const { return stack; }
    void deallocate(stack_context& /*kept*/) const {}
  };

  Stacks() = default;
  Stacks(const Stacks&) = delete;
  ~Stacks() {
    for (char* stack : stacks_) munmap(stack, kBytes);
  }

  Lent of(int thread) {
    while (std::ssize(stacks_) <= thread) {
      void* memory =
          mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (memory == MAP_FAILED || mprotect(memory, kGuardBytes, PROT_NONE) != 0)
        throw std::bad_alloc();
      stacks_.push_back(static_cast<char*>(memory));
    }
    // Staggered, or the same frame of every lane would fall in one cache set.
    stack_context stack;
    stack.size = kBytes - thread % 16 * 256;
    stack.sp = stacks_[thread] + stack.size;
    return {stack};
  }

 private:
  static constexpr std::size_t kBytes = 320 << 10, kGuardBytes = 64 << 10;
  std::vector<char*> stacks_;
};

}  // namespace

struct Warp {
  Word ready = kAllLanes;
  Word arrived = 0;  // at `step`
  Scheduler::WarpStep step = nullptr;
  Scheduler::Operands operands{};
};

struct Scheduler::State {
  std::minstd_rand random;
  std::function<void(int)> warp_met;
  std::function<void()> block_met;

  std::vector<Warp> warps;
  std::vector<fiber> fibers;  // the threads', then the launcher's
  int previous = 0;
  int at_barrier = 0, barrier_line = 0, ended = 0;
  std::exception_ptr error;

  int launcher() const { return std::ssize(fibers) - 1; }

  // A ready thread, from the warp `preferred` if it has one.
  int take_next(int preferred) {
    const int count = std::ssize(warps);
    int warp = preferred >= 0 && warps[preferred].ready != 0 ? preferred : random() % count;
    for (int tried = 0; warps[warp].ready == 0; warp = (warp + 1) % count) {
      if (++tried == count) return launcher();
    }
    const int lane = std::countr_zero(warps[warp].ready);
    warps[warp].ready &= warps[warp].ready - 1;
    return warp * kWarp + lane;
  }

  fiber&& hand_over(int next) {
    previous = std::exchange(place.thread, next);
    return std::move(fibers[next]);
  }
  void switch_to(int next) {
    if (next == place.thread) return;
    fiber left = hand_over(next).resume();
    fibers[previous] = std::move(left);
  }
};

Scheduler::Scheduler(std::uint64_t seed, std::function<void(int)> warp_met,
                     std::function<void()> block_met)
    : state_(new State{std::minstd_rand(seed), std::move(warp_met), std::move(block_met)}) {}

Scheduler::~Scheduler() = default;

void Scheduler::run_block(int threads, const std::function<void()>& kernel) {
  thread_local Stacks stacks;
  State& s = *state_;
  const auto body = [&](fiber&& left) -> fiber {
    s.fibers[s.previous] = std::move(left);
    try {
      kernel();
    } catch (const std::exception& error) {
      s.error = std::make_exception_ptr(
          DeviceError(fmt::format("thread {} {}", place.thread, error.what())));
    }
    ++s.ended;
    return s.hand_over(s.error ? s.launcher() : s.take_next(place.thread / kWarp));
  };
  s.warps.assign(threads / kWarp, {});
  s.fibers.clear();
  s.at_barrier = s.ended = 0;
  for (int thread = 0; thread < threads; ++thread)
    s.fibers.emplace_back(std::allocator_arg, stacks.of(thread), body);
  s.fibers.emplace_back();
  place.thread = s.launcher();
  s.switch_to(s.take_next(-1));
  s.fibers.clear();

  if (s.error) std::rethrow_exception(std::exchange(s.error, nullptr));
  if (s.at_barrier > 0) {
    throw DeviceError(fmt::format("divergent barrier: only {} of {} threads reach line {}",
                                  s.at_barrier, threads, s.barrier_line));
  }
  if (s.ended < threads) throw DeviceError("only some lanes reach a warp-wide instruction");
  for (int warp = 0; warp < threads / kWarp; ++warp) s.warp_met(warp);
}

void Scheduler::meet_warp(void* operands, WarpStep step) {
  State& s = *state_;
  const int index = place.thread / kWarp, lane = place.thread % kWarp;
  Warp& warp = s.warps[index];
  if (warp.arrived != 0 && warp.step != step)
    throw DeviceError("reaches another warp-wide instruction than the lanes before it");
  warp.step = step;
  warp.operands[lane] = operands;
  warp.arrived |= Word{1} << lane;
  if (warp.arrived != kAllLanes) return s.switch_to(s.take_next(index));
  step(warp.operands);
  s.warp_met(index);
  warp.ready = std::exchange(warp.arrived, 0);
  s.switch_to(s.take_next(s.random() % 32 == 0 ? -1 : index));
}

void Scheduler::meet_block(int line) {
  State& s = *state_;
  if (s.at_barrier > 0 && line != s.barrier_line) {
    throw DeviceError(fmt::format("reaches a divergent barrier: line {}, while others are at {}",
                                  line, s.barrier_line));
  }
  s.barrier_line = line;
  if (++s.at_barrier < s.launcher()) return s.switch_to(s.take_next(place.thread / kWarp));
  s.at_barrier = 0;
  for (int warp = 0; warp < std::ssize(s.warps); ++warp) {
    s.warp_met(warp);
    s.warps[warp].ready = kAllLanes;
  }
  s.block_met();
  s.switch_to(s.take_next(-1));
}

}  // namespace kernvet::cuda::emulated
