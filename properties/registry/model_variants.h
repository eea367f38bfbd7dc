// Which activation a model's config names, and how it scales RoPE, as settings of the ops that
// have them.
#pragma once

#include "properties/registry/model.h"
#include "properties/registry/model_config.h"

namespace kernvet {

struct ModelVariants {
  Model::Settings activation, scaling;
  std::vector<std::string> account;  // a sentence for each key that was taken or ignored
};

ModelVariants variants_in(const ModelConfig& config);  // throws InvalidInput

}  // namespace kernvet
