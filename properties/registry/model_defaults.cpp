// Transformers leaves out of a nested config the keys that equal its config class's defaults, so
// those defaults are part of the file's meaning. These are from Transformers 5.27.
#include "properties/registry/model_config.h"

namespace kernvet {
namespace {

// 0: the class has no fixed default.
struct ClassDefaults {
  std::string_view model_types;
  int hidden_size, heads, kv_heads, head_dim, intermediate_size;
  double eps, theta;
  std::string_view other_keys;
};

// clang-format off
constexpr ClassDefaults kClasses[] = {
    {"codegen", 0, 0, 0, 0, 0, 0, 10000,
     R"("n_embd": 4096, "n_head": 16, "n_inner": null, "rotary_dim": 64,
        "layer_norm_epsilon": 1e-5)"},
    {"deepseek_v3", 7168, 128, 128, 0, 18432, 1e-6, 10000,
     R"("moe_intermediate_size": 2048, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
        "v_head_dim": 128)"},
    {"deepseek_v4", 4096, 64, 1, 512, 0, 1e-6, 10000,
     R"("moe_intermediate_size": 2048, "compress_rope_theta": 160000.0,
        "partial_rotary_factor": 0.125)"},
    {"falcon", 4544, 71, 0, 0, 0, 0, 10000, R"("multi_query": true, "layer_norm_epsilon": 1e-5)"},
    {"gemma", 3072, 16, 16, 256, 24576, 1e-6, 10000},
    {"gemma2", 2304, 8, 4, 256, 9216, 1e-6, 10000},
    {"gemma3_text gemma3", 2304, 8, 4, 256, 9216, 1e-6, 1e6, R"("rope_local_base_freq": 10000.0)"},
    {"gemma3n_text gemma3n", 2048, 8, 2, 256, 16384, 1e-6, 1e6,
     R"("rope_local_base_freq": 10000.0)"},
    {"glm", 4096, 32, 2, 128, 13696, 1.5625e-7, 10000, R"("partial_rotary_factor": 0.5)"},
    {"glm4", 4096, 32, 2, 128, 13696, 1.5625e-7, 10000, R"("partial_rotary_factor": 0.5)"},
    {"gpt2", 0, 0, 0, 0, 0, 0, 0,
     R"("n_embd": 768, "n_head": 12, "n_inner": null, "layer_norm_epsilon": 1e-5)"},
    {"gpt_bigcode", 0, 0, 0, 0, 0, 0, 0,
     R"("n_embd": 768, "n_head": 12, "n_inner": null, "multi_query": true,
        "layer_norm_epsilon": 1e-5)"},
    {"gpt_neox", 6144, 64, 0, 0, 24576, 0, 10000,
     R"("layer_norm_eps": 1e-5, "partial_rotary_factor": 0.25)"},
    {"gpt_oss", 2880, 64, 8, 64, 2880, 1e-5, 150000},
    {"gptj", 0, 0, 0, 0, 0, 0, 10000,
     R"("n_embd": 4096, "n_head": 16, "n_inner": null, "rotary_dim": 64,
        "layer_norm_epsilon": 1e-5)"},
    {"llama", 4096, 32, 0, 0, 11008, 1e-6, 10000},
    {"llama4_text llama4", 5120, 40, 8, 128, 8192, 1e-5, 500000,
     R"("intermediate_size_mlp": 16384)"},
    {"mistral", 4096, 32, 8, 0, 14336, 1e-6, 10000},
    {"mixtral", 4096, 32, 8, 0, 14336, 1e-5, 1e6},
    {"olmo3", 4096, 32, 0, 0, 11008, 1e-5, 500000},
    {"phi", 2048, 32, 0, 0, 8192, 0, 10000,
     R"("layer_norm_eps": 1e-5, "partial_rotary_factor": 0.5)"},
    {"phi3", 3072, 32, 0, 0, 8192, 1e-5, 10000},
    {"qwen2", 4096, 32, 32, 0, 22016, 1e-6, 10000},
    {"qwen2_moe", 2048, 16, 16, 0, 5632, 1e-6, 10000,
     R"("moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632)"},
    {"qwen3", 4096, 32, 32, 128, 22016, 1e-6, 10000},
    {"qwen3_5_moe_text qwen3_5_moe", 2048, 16, 2, 256, 0, 1e-6, 10000,
     R"("moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
        "partial_rotary_factor": 0.25)"},
    {"qwen3_moe", 2048, 32, 4, 0, 6144, 1e-6, 10000, R"("moe_intermediate_size": 768)"},
    {"stablelm", 2560, 32, 32, 0, 6912, 0, 10000,
     R"("layer_norm_eps": 1e-5, "partial_rotary_factor": 0.25)"},
    {"starcoder2", 3072, 24, 2, 0, 12288, 0, 10000, R"("norm_epsilon": 1e-5)"},
};
// clang-format on

}  // namespace

nlohmann::json transformers_defaults(std::string_view model_type) {
  for (const ClassDefaults& row : kClasses) {
    if (!contains(split(row.model_types, " "), model_type)) continue;
    nlohmann::json keys = nlohmann::json::parse("{" + std::string(row.other_keys) + "}");
    const std::pair<const char*, double> common[] = {{"hidden_size", row.hidden_size},
                                                     {"num_attention_heads", row.heads},
                                                     {"num_key_value_heads", row.kv_heads},
                                                     {"head_dim", row.head_dim},
                                                     {"intermediate_size", row.intermediate_size},
                                                     {"rms_norm_eps", row.eps},
                                                     {"rope_theta", row.theta}};
    for (const auto& [key, value] : common) {
      if (value > 0) keys[key] = value;
    }
    return keys;
  }
  return nlohmann::json::object();
}

}  // namespace kernvet
