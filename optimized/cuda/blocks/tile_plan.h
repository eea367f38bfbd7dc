// From a problem and a GPU to the sizes that an attention kernel runs with, after Modular's
// MHAConfig. Every size has a default and an override.
#pragma once

#include <optional>
#include <string>

#include "optimized/cuda/blocks/tiles.h"

namespace kernvet::cuda {

// The type of the operands where they lie, of their tiles, and of the sums.
struct TilePrecision {
  DType global = DType::none;
  DType shared = DType::none;
  DType accumulator = DType::f32;

  // FP8 is widened to bf16, which holds it exactly; mixed types meet in f32.
  static TilePrecision of(std::initializer_list<DType> operands);
};

enum class Algorithm { flash2, warp_specialized };

struct TileOverrides {
  Algorithm algorithm = Algorithm::flash2;
  std::optional<int> queries, keys, k_step, warp_queries, warp_keys, stages;
};

struct TileRequest {
  Pass pass = Pass::forward;
  TilePrecision precision;
  Index head_dim = 0, value_dim = 0;
  std::optional<Index> rows;  // the longest sequence's queries, times the GQA group
  bool bias = false;          // or a mask
  bool dropout = false;
  TileOverrides overrides;
  bool lean = false;  // the problem allows Loop::lean
};

struct TilePlan {
  TileRequest request;
  Gpu gpu;
  TileShape shape;
  int k_step = 0;  // BK: the depth that a warp loads and multiplies at a time
  int stages = 0;
  int consumer_threads = 0, producer_threads = 0;
  SharedLayout shared;
  std::optional<int> kernel;  // its index in kBuiltTiles

  int threads() const { return consumer_threads + producer_threads; }
  int blocks_per_multiprocessor() const;  // as shared memory allows
};

// Throws InvalidInput for sizes that make no plan, and Unsupported, with the numbers, for a plan
// that does not fit the GPU.
TilePlan plan_tiles(const TileRequest& request, const Gpu& gpu);

std::string describe(const TilePlan& plan);

}  // namespace kernvet::cuda
