#pragma once

#include <optional>

#include "reference/spec/layout.h"

namespace kernvet {

struct RopeOptions {
  Layout layout = Layout::bhsd;
  Index pos_offset = 0;
  bool interleaved = false;
  double theta = 10000;             // without tables
  std::optional<Index> rotary_dim;  // D, or what the tables cover, if absent
  double mscale = 1;                // multiplies cos and sin; without tables
};

struct RopeArgs {
  TensorView x;          // laid out as attention's q
  TensorView cos, sin;   // [P,R/2]; optional
  TensorView positions;  // broadcasts to [B,S]; thd: [T]; optional
  TensorView d_out;

  TensorView out;
  TensorView d_x;

  RopeOptions options;

  TensorView inv_freq;  // [R/2], in place of theta's powers; optional, and without tables
};

struct RopeProblem {
  const RopeArgs& args;
  Index batch = 0, heads = 0, tokens = 0, head_dim = 0;  // thd is one sequence of T tokens
  Index pairs = 0;                                       // R/2
  TensorView positions;                                  // [batch,tokens]

  Index position(Index b, Index t) const;
};

// Throws InvalidInput. The result refers to `args`.
RopeProblem validate(const RopeArgs& args, Memory memory = Memory::host);
RopeProblem validate(RopeArgs&&, Memory = Memory::host) = delete;

}  // namespace kernvet
