// Runs one block, with a fiber for each thread. A thread runs until it must meet its warp or its
// block; which warp goes on is drawn at random.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>

#include "optimized/cuda/runtime/gpu.h"

namespace kernvet::cuda::emulated {

class Scheduler {
 public:
  using Operands = std::array<void*, kWarp>;
  using WarpStep = void (*)(const Operands&);

  // `warp_met` is told of each warp whose threads have all met or ended; `block_met`, of barriers.
  Scheduler(std::uint64_t seed, std::function<void(int)> warp_met, std::function<void()> block_met);
  ~Scheduler();

  // Rethrows what a thread throws. Throws DeviceError if threads can never meet.
  void run_block(int threads, const std::function<void()>& kernel);

  // The last lane to arrive runs `step` on every lane's operands.
  void meet_warp(void* operands, WarpStep step);
  void meet_block(int line);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kernvet::cuda::emulated
