// What a config's keys mean: each model family has its own names for the same few sizes.
#pragma once

#include <map>

#include "properties/registry/model_config.h"

namespace kernvet {

struct ModelSizes {
  ModelValue hidden, heads, kv_heads, head, value_head, mlp_width;
  // Latent attention rotates a tensor of its own, narrower than the head.
  ModelValue rope_head;
  ModelValue rotary_dim;  // only if some channels are not rotated
  ModelValue eps, theta;
  ModelValue vocabulary, experts, expert_input, expert_width;
  std::vector<std::string> ignored;  // a sentence for each key that no case follows
};

// rope_parameters is one set of parameters, or holds a set for each type of layer.
std::vector<std::string> rope_groups_in(const ModelConfig& config);

// `given` holds the user's sizes by name (E, Hq, Hkv, D, F), for those that the config lacks.
ModelSizes sizes_in(const ModelConfig& config, const std::map<std::string, ModelValue>& given);

}  // namespace kernvet
