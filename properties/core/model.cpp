#include "properties/core/model.h"

#include <algorithm>

#include "fixtures/io/files.h"
#include "fixtures/io/json.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

using nlohmann::json;

// The layer's reference holds some dozens of float64 copies of its weights.
constexpr double kMostLayerWeights = 2e7;
constexpr Index kLargestSize = Index{1} << 20;

class Config {
 public:
  explicit Config(json root) : fields_(std::move(root)) {
    if (!fields_.is_object()) reject("it holds {}, expected an object", io::excerpt(fields_));
    // A model of several parts keeps its language model's sizes one level down.
    for (const char* part : {"text_config", "llm_config", "language_config"}) {
      if (fields_.contains(part) && fields_[part].is_object()) fields_ = json(fields_[part]);
    }
    for (const char* group : {"rope_parameters", "attn_config", "ffn_config"}) {
      if (fields_.contains(group) && fields_[group].is_object())
        fields_.update(json(fields_[group]));
    }
  }

  // Under the first of these names that is there and not null.
  std::optional<double> number(const Names& names) const {
    for (const std::string_view name : names) {
      const auto found = fields_.find(name);
      if (found == fields_.end() || found->is_null()) continue;
      if (!found->is_number() || !(*found > 0))
        reject("{} is {}, expected a positive number", name, io::excerpt(*found));
      return found->get<double>();
    }
    return std::nullopt;
  }

  Index size(const Names& names, std::optional<Index> otherwise = {}) const {
    const std::optional<double> value = number(names);
    if (!value && !otherwise) reject("it has none of {}", join(names));
    if (value && (*value > kLargestSize || *value != std::floor(*value)))
      reject("{} is {}, expected a whole number up to {}", names[0], *value, kLargestSize);
    return value ? static_cast<Index>(*value) : *otherwise;
  }

  bool flag(const char* name) const { return fields_.contains(name) && fields_[name] == true; }

 private:
  json fields_;
};

Model model_of(const Config& config) {
  const Index hidden = config.size({"hidden_size", "n_embd", "d_model", "dim"});
  const Index heads = config.size({"num_attention_heads", "n_head", "n_heads", "num_heads"});
  const Index kv_heads = config.flag("multi_query") && !config.flag("new_decoder_architecture")
                             ? 1
                             : config.size({"num_key_value_heads", "num_kv_heads", "n_kv_heads",
                                            "kv_n_heads", "multi_query_group_num"},
                                           heads);
  if (heads % kv_heads != 0)
    reject("its {} heads are not a multiple of its {} KV heads", heads, kv_heads);
  const Index latent = config.size({"qk_nope_head_dim"}, 0) + config.size({"qk_rope_head_dim"}, 0);
  const Index head =
      latent > 0 ? latent
                 : config.size({"head_dim", "d_kv", "kv_channels"},
                               hidden % heads == 0 ? std::optional(hidden / heads) : std::nullopt);
  const Index wide = config.size(
      {"intermediate_size", "n_inner", "d_ff", "ffn_dim", "ffn_hidden_size", "hidden_dim"},
      4 * hidden);

  Model model;
  const auto set = [&](const char* op, const std::map<std::string, Index>& sizes) {
    for (const auto& [name, size] : sizes) model.settings[op][name] = std::to_string(size);
  };
  set("attention",
      {{"Hq", heads}, {"Hkv", kv_heads}, {"D", head}, {"Dv", config.size({"v_head_dim"}, head)}});
  set("rmsnorm", {{"E", hidden}});
  set("rope", {{"H", heads}, {"D", config.size({"qk_rope_head_dim"}, head)}});
  set("swiglu", {{"F", wide}});
  set("linear", {{"K", hidden}, {"N", kv_heads * head}});
  set("quantize", {{"C", hidden}});
  set("scaled_matmul", {{"K", hidden}, {"N", kv_heads * head}});
  set("layer",
      {{"E", hidden}, {"D", head}, {"F", wide}, {"num_heads", heads}, {"num_kv_heads", kv_heads}});
  if (const auto eps =
          config.number({"rms_norm_eps", "norm_eps", "layer_norm_epsilon", "layer_norm_eps"}))
    model.settings["rmsnorm"]["eps"] = model.settings["layer"]["eps"] = fmt::format("{}", *eps);
  if (const auto theta = config.number({"rope_theta"}))
    model.settings["rope"]["theta"] = fmt::format("{}", *theta);
  const double weights =
      static_cast<double>(hidden) * static_cast<double>(2 * (heads + kv_heads) * head + 3 * wide);
  if (weights > kMostLayerWeights) {
    model.too_large["layer"] = fmt::format(
        "its {:.0f} million weights need many gigabytes in float64; name it to run it anyway",
        weights / 1e6);
  }
  return model;
}

}  // namespace

Model Model::read(const std::filesystem::path& path) {
  if (path.empty()) return {};
  std::error_code ignored;
  const std::filesystem::path file = is_directory(path, ignored) ? path / "config.json" : path;
  try {
    return model_of(Config(io::read_json(file)));
  } catch (const InvalidInput& error) {
    reject("--model {}: {}", file.string(), error.what());
  }
}

void Model::apply(Descriptor& descriptor) const {
  const auto own = settings.find(descriptor.op->name);
  if (own == settings.end()) return;
  for (const auto& [name, value] : own->second) descriptor.set_text(name, value);
}

}  // namespace kernvet
