// A pre-norm decoder layer: RMSNorm, causal GQA attention with RoPE, RMSNorm, SwiGLU.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "reference/spec/tensor.h"

namespace kernvet {

struct LayerOptions {
  Index num_heads = 0;
  std::optional<Index> num_kv_heads;  // num_heads if absent
  double eps = 1e-6;
  Index pos_offset = 0;
};

// The parameters, or their gradients. The second shape of a weight lets strides pad each head and
// each half to an aligned width; padding is never read. Biases are optional.
struct LayerWeights {
  TensorView ln1_gamma;  // [E]
  TensorView wq, bq;     // [H·D,E] or [H,D,E]; [H·D] or [H,D]
  TensorView wk, bk;     // the same with Hkv
  TensorView wv, bv;
  TensorView wo, bo;  // [E,H·D] or [E,H,D]; [E]
  TensorView ln2_gamma;
  TensorView w1, b1;  // [2F,E] or [2,F,E], gate first; [2F] or [2,F]
  TensorView w2, b2;  // [E,F]; [E]
};

// What lies between input and out, or its gradients. Each is [...,T,width].
struct LayerStages {
  TensorView ln1_out;
  TensorView q, k, v;  // after rope
  TensorView attn_out;
  TensorView residual1;
  TensorView ln2_out;
  TensorView fc1_out;
  TensorView swiglu_out;
};

template <class Group>
struct NamedMember {
  std::string_view name;
  std::string_view gradient_name;
  TensorView Group::*member;
};

extern const std::array<NamedMember<LayerWeights>, 14> kLayerWeights;
extern const std::array<NamedMember<LayerStages>, 9> kLayerStages;

struct LayerArgs {
  TensorView input;  // [T,E] or [B,T,E]
  LayerWeights weights;
  TensorView rope_cos, rope_sin;  // [P,R/2]; optional
  TensorView d_out;

  TensorView out;
  TensorView d_input;
  LayerWeights gradients;
  // Optional outputs.
  LayerStages stages, stage_gradients;
  TensorView ln1_rstd, ln2_rstd;  // [...,T]

  LayerOptions options;
};

struct LayerProblem {
  Index batch = 0, tokens = 0, embedding = 0;
  Index heads = 0, kv_heads = 0, head_dim = 0;
  Index intermediate = 0;  // F

  bool operator==(const LayerProblem&) const = default;
  Index width_of(TensorView LayerStages::*stage) const;
};

LayerProblem validate(const LayerArgs& args);  // throws InvalidInput

}  // namespace kernvet
