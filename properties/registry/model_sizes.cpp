#include "properties/registry/model_sizes.h"

#include <algorithm>
#include <cmath>

#include "fixtures/io/json.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

constexpr ModelConfig::Kind kSize = ModelConfig::Kind::size, kReal = ModelConfig::Kind::real;

ModelValue kv_heads_in(const ModelConfig& config, const ModelValue& heads) {
  if (config["multi_query"] == true && config["new_decoder_architecture"] != true)
    return {{1}, "multi_query"};
  ModelValue own =
      config.first(kSize, {"num_key_value_heads", "num_kv_heads", "n_kv_heads", "kv_n_heads",
                           "attn_config.kv_n_heads", "multi_query_group_num"});
  if (own || !heads) return own;
  return {heads.values, "Hq, as the file has no num_key_value_heads"};
}

ModelValue head_in(const ModelConfig& config, const ModelValue& hidden, const ModelValue& heads) {
  if (ModelValue latent = config.first(kSize, {"qk_nope_head_dim"})) {
    if (const ModelValue rotated = config.all(kSize, {"qk_rope_head_dim"}))
      return {{latent.values[0] + rotated.values[0]}, latent.source + " + " + rotated.source};
    return latent;
  }
  ModelValue own = config.first(kSize, {"head_dim", "attention_head_dim", "d_kv", "kv_channels"});
  if (own || !hidden || !heads || std::fmod(hidden.values[0], heads.values[0]) != 0) return own;
  return {{hidden.values[0] / heads.values[0]}, "E / Hq, as the file has no head_dim"};
}

// The dense layers' and the experts'.
ModelValue mlp_width_in(const ModelConfig& config, const ModelValue& hidden) {
  ModelValue width = config.all(
      kSize, {"intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size",
              "moe_shared_expert_intermediate_size", "shared_intermediate_size",
              "dense_intermediate_size", "intermediate_size_mlp", "n_inner", "d_ff", "ffn_dim",
              "decoder_ffn_dim", "ffn_hidden_size", "ffn_config.ffn_hidden_size"});
  if (!width) width.add(config.all(kSize, {"hidden_dim"}));
  if (width) return width;
  // n_inner is GPT-2's key, and null means the same to every model that has it.
  const bool fourfold =
      config.mentions("n_inner") || contains({"bloom", "falcon", "gpt_neo", "mpt"}, config.type());
  if (fourfold && hidden)
    return {{4 * hidden.values[0]}, "4 * E, Transformers' default for this kind of model"};
  return {.source = "the file has no intermediate_size, moe_intermediate_size or the like"};
}

ModelValue theta_in(const ModelConfig& config) {
  ModelValue theta{.source = "the file has no rope_theta"};
  for (const std::string& group : rope_groups_in(config)) {
    ModelValue own = config.first(kReal, {group + ".rope_theta"});
    if (!own) {
      own = config.first(
          kReal, {"rope_theta", "attn_config.rope_theta", "rotary_emb_base", "global_rope_theta"});
      own.add(
          config.all(kReal, {"rope_local_base_freq", "local_rope_theta", "compress_rope_theta"}));
    }
    theta.add(own);
  }
  return theta;
}

ModelValue rotary_dim_in(const ModelConfig& config, double head) {
  ModelValue channels;
  for (const std::string& group : rope_groups_in(config)) {
    ModelValue own = config.first(kSize, {"rotary_dim", "qk_rope_head_dim"});
    const ModelValue share = config.first(
        kReal, {group + ".partial_rotary_factor", "partial_rotary_factor", "rotary_pct"});
    if (share && !own) {
      // Transformers truncates the product, and then rounds up to whole pairs.
      own = {{2 * std::ceil(std::floor(head * share.values[0]) / 2)}, "D * " + share.source};
    }
    if (own && own.values[0] > head)
      reject("{} rotates {} channels, but a head has {}", own.source, own.values[0], head);
    channels.add(own ? own : ModelValue{{head}, "D"});
  }
  return channels.values == std::vector{head} ? ModelValue() : channels;
}

// Such as kv_lora_rank or d_state, but not window_size.
bool names_a_width(std::string_view key) {
  const Names words = split(key, "_.");
  const auto has_any = [&](const Names& wanted) {
    return std::ranges::any_of(words,
                               [&](std::string_view word) { return contains(wanted, word); });
  };
  return has_any({"size", "sizes", "dim", "dims", "width", "rank", "channels", "d"}) &&
         !has_any(
             {"window", "chunk", "kernel", "conv", "patch", "image", "merge", "batch", "ep", "tp"});
}

// Call it once every size has been read.
std::vector<std::string> ignored_in(const ModelConfig& config) {
  std::vector<std::string> notes;
  for (const char* key : {"global_head_dim", "swa_head_dim"}) {
    if (const ModelValue head = config.all(kSize, {key}))
      notes.push_back(fmt::format("{} is ignored: check those layers with --option D={}",
                                  head.source, head.values[0]));
  }
  for (const std::string& key : config.unread_sizes()) {
    if (names_a_width(key))
      notes.push_back(fmt::format("{} ({}) is ignored: no case takes that width from the config",
                                  config.path_of(key), io::excerpt(config[key])));
  }
  return notes;
}

}  // namespace

std::vector<std::string> rope_groups_in(const ModelConfig& config) {
  std::vector<std::string> groups;
  for (const auto& item : config["rope_parameters"].items()) {
    if (item.value().is_object()) groups.push_back("rope_parameters." + item.key());
  }
  if (groups.empty()) groups.emplace_back("rope_parameters");
  return groups;
}

ModelSizes sizes_in(const ModelConfig& config, const std::map<std::string, ModelValue>& given) {
  const auto or_given = [&](const char* name, const ModelValue& found) {
    return found || !given.contains(name) ? found : given.at(name);
  };
  ModelSizes sizes;
  sizes.hidden = or_given("E", config.first(kSize, {"hidden_size", "n_embd", "d_model", "dim"}));
  sizes.heads = or_given("Hq", config.first(kSize, {"num_attention_heads", "n_head", "n_heads",
                                                    "num_heads", "decoder_attention_heads"}));
  if (!sizes.hidden && !sizes.heads)
    reject("it has no hidden_size, num_attention_heads or the like, so it is not a model's config");
  sizes.kv_heads = or_given("Hkv", kv_heads_in(config, sizes.heads));
  if (sizes.heads && std::fmod(sizes.heads.values[0], sizes.kv_heads.values[0]) != 0) {
    reject("its {} heads are not a multiple of its {} KV heads", sizes.heads.values[0],
           sizes.kv_heads.values[0]);
  }
  sizes.head = or_given("D", head_in(config, sizes.hidden, sizes.heads));
  sizes.value_head = config.first(kSize, {"v_head_dim"});
  if (!sizes.value_head && sizes.head) sizes.value_head = {sizes.head.values, "D"};
  sizes.mlp_width = or_given("F", mlp_width_in(config, sizes.hidden));
  if (!config["qk_nope_head_dim"].is_null()) {
    sizes.rope_head = config.all(kSize, {"qk_rope_head_dim"});
  } else if (sizes.head) {
    sizes.rotary_dim = rotary_dim_in(config, sizes.head.values[0]);
    // The user's own head size may be narrower than what the model rotates.
    if (sizes.rotary_dim && given.contains("D") &&
        std::ranges::min(given.at("D").values) < std::ranges::max(sizes.rotary_dim.values))
      sizes.rotary_dim = {};
  }
  sizes.eps = config.first(kReal, {"rms_norm_eps", "norm_eps", "norm_epsilon", "layer_norm_epsilon",
                                   "layer_norm_eps", "layernorm_epsilon"});
  if (!sizes.eps) sizes.eps.source = "the file has no rms_norm_eps or the like";
  sizes.theta = theta_in(config);
  sizes.vocabulary = config.first(kSize, {"vocab_size", "padded_vocab_size"});
  for (const char* key : {"num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts",
                          "ffn_config.moe_num_experts"}) {
    // A dense model of a family that can have experts may say 0.
    if (!sizes.experts && config[key].is_number_unsigned() && config[key] > 0)
      sizes.experts = config.first(kSize, {key});
  }
  if (sizes.experts)
    sizes.expert_width = config.first(
        kSize, {"moe_intermediate_size", "intermediate_size", "ffn_config.ffn_hidden_size"});
  if (sizes.experts)
    sizes.expert_input = config.first(kSize, {"moe_latent_size", "routed_expert_hidden_size"});
  if (!sizes.expert_input) sizes.expert_input = sizes.hidden;
  sizes.ignored = ignored_in(config);
  return sizes;
}

}  // namespace kernvet
