// Attention on CUDA, for head sizes up to 256. f16, bf16 and FP8 operands run on tensor cores, and
// f32 or mixed ones by FMA.
//
// As for every op here, tensors are in device memory, so only their shapes and types are checked:
// lengths, pages, positions and scales must be valid. InvalidInput and Unsupported come before any
// launch.
#pragma once

#include "optimized/cuda/blocks/tile_plan.h"
#include "optimized/cuda/runtime/device.h"
#include "reference/spec/attention.h"

namespace kernvet::cuda {

struct AttentionSettings {
  // With thd, the longest sequence. The default, all the rows, launches many idle blocks; and a
  // bias, mask or keep needs the exact longest_keys.
  std::optional<Index> longest_queries, longest_keys;
  // Device memory, read when the kernel runs and added to the options of the same name.
  const std::uint64_t* seed = nullptr;
  const std::uint64_t* offset = nullptr;
  bool deterministic = false;  // of backward; forward always is
  std::optional<int> splits;   // blocks that share a sequence's keys
  TileOverrides tiles;         // Algorithm::warp_specialized chooses the forward kernel for Hopper
};

// Writes `out`, and `lse` and `keep_out` if they are given.
void attention_forward(const AttentionArgs& args, Queue queue,
                       const AttentionSettings& settings = {});

// Reads `out`, `lse` and `d_out`, and overwrites each gradient that is given.
void attention_backward(const AttentionArgs& args, Queue queue,
                        const AttentionSettings& settings = {});

}  // namespace kernvet::cuda
