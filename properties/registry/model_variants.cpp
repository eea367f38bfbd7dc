#include "properties/registry/model_variants.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "fixtures/io/json.h"
#include "properties/registry/model_sizes.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace variants {
namespace {

using Words = std::vector<std::pair<std::string, std::string>>;  // a setting, and its value

void take(const Words& words, const std::string& source, Model::Settings& settings,
          ModelVariants& found) {
  constexpr std::size_t kMostShown = 32;  // LongRoPE's lists have dozens of numbers
  std::string line;
  for (const auto& [name, value] : words) {
    if (std::ranges::count(settings[name], value) == 0) settings[name].push_back(value);
    line += fmt::format("{}={}{} ", name, value.substr(0, kMostShown),
                        value.size() > kMostShown ? "..." : "");
  }
  found.account.push_back(line + "from " + source);
}

// By Transformers' names.
std::string activation_named(const nlohmann::json& name) {
  const std::string text = name.is_string() ? name.get<std::string>() : "";
  if (contains({"silu", "swish", "swiglu", "swigluoai", "quick_gelu"}, text)) return "silu";
  if (contains({"gelu", "gelu_python"}, text)) return "gelu";
  if (contains({"gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"},
               text))
    return "gelu_tanh";
  return text == "relu2" ? text : "";
}

void add_activation(const ModelConfig& config, ModelVariants& found) {
  const Names keys{"hidden_activation", "hidden_act", "activation_function", "mlp_hidden_act"};
  const auto key =
      std::ranges::find_if(keys, [&](std::string_view each) { return !config[each].is_null(); });
  const bool is_gpt_oss = config.type() == "gpt_oss";  // whose code ignores hidden_act
  const bool is_named = key != keys.end() && !is_gpt_oss;
  if (!is_named && !is_gpt_oss && !config.type().starts_with("gemma")) return;
  const nlohmann::json name =
      is_named ? config[*key] : nlohmann::json(is_gpt_oss ? "quick_gelu" : "gelu_new");
  const std::string source =
      is_named ? config.path_of(*key) : "Transformers' code for " + config.type();
  if (activation_named(name).empty()) {
    return found.account.push_back(fmt::format("{} ({}) is ignored: swiglu has no such activation",
                                               source, io::excerpt(name)));
  }
  const ModelValue limit = config.all(ModelConfig::Kind::real, {"swiglu_limit"});
  const bool is_oai = is_gpt_oss || name == "swigluoai";
  const ModelValue alpha = config.all(ModelConfig::Kind::real, {"swiglu_alpha"});
  const double usual_alpha = is_oai || name == "quick_gelu" ? 1.702 : 1;
  take({{"activation", activation_named(name)},
        {"alpha", fmt::format("{}", alpha && is_oai ? alpha.values[0] : usual_alpha)},
        {"limit", fmt::format("{}", limit    ? limit.values[0]
                                    : is_oai ? 7
                                             : 0)},
        {"up_offset", is_oai ? "1" : "0"}},
       limit ? source + " and " + limit.source : source, found.activation, found);
}

// One set of RoPE parameters, read as Transformers reads it.
class Scaling {
 public:
  Scaling(const ModelConfig& config, std::string group)
      : config_(config), group_(std::move(group)) {}

  // Null if it scales nothing.
  nlohmann::json type() const {
    const nlohmann::json& type =
        config_[group_ + (config_.mentions(group_ + ".rope_type") ? ".rope_type" : ".type")];
    if (type.is_null() && config_.mentions(group_ + ".factor")) return "unnamed";
    return type == "default" ? nlohmann::json() : type;
  }

  // Empty for a type that no case follows. A setting that comes twice takes both values.
  Words words() const {
    const nlohmann::json kind = type();
    if (kind == "dynamic") return ntk_words();
    // Phi-3's older files call LongRoPE "su" or "yarn".
    const bool is_longrope = kind == "longrope" || kind == "su" ||
                             (kind == "yarn" && config_.mentions(group_ + ".long_factor"));
    if (!is_longrope && kind != "linear" && kind != "llama3" && kind != "yarn") return {};
    const ModelValue original = config_.first(
        ModelConfig::Kind::size,
        {"original_max_position_embeddings", group_ + ".original_max_position_embeddings"});
    const double longest = number_at("max_position_embeddings", 0);
    const double length = original ? original.values[0] : longest;
    const double factor = number("factor", length > 0 ? longest / length : 0);
    if (factor == 0 || (length == 0 && kind != "linear")) return {};
    if (is_longrope) return longrope_words(factor, length);
    Words words{{"inv_freq", kind.get<std::string>()}, {"factor", text(factor)}};
    if (kind != "linear") {
      const bool is_yarn = kind == "yarn";
      words.insert(words.end(),
                   {{"original_length", text(length)},
                    {"slow_turns", text(number(is_yarn ? "beta_slow" : "low_freq_factor", 1))},
                    {"fast_turns",
                     text(is_yarn ? number("beta_fast", 32) : number("high_freq_factor", 4))}});
    }
    if (kind == "yarn")
      words.emplace_back("truncate", config_[group_ + ".truncate"] == false ? "false" : "true");
    words.emplace_back("mscale", text(kind == "yarn" ? yarn_mscale(factor) : 1));
    return words;
  }

 private:
  static std::string text(double value) { return fmt::format("{}", value); }

  // Dynamic NTK scales nothing within the trained length, and by factor · (n - 1) + 1 at n times
  // that length. This takes n = factor, or at least 2. Hunyuan's `alpha` fixes the scaling instead.
  Words ntk_words() const {
    const double alpha = number("alpha", 0), factor = number("factor", 0);
    if (alpha > 0) return {{"inv_freq", "ntk"}, {"factor", text(alpha)}, {"mscale", "1"}};
    if (factor == 0) return {};
    return {{"inv_freq", "ntk"},
            {"factor", "1"},
            {"factor", text(factor * (std::max(factor, 2.0) - 1) + 1)},
            {"mscale", "1"}};
  }

  // One list of factors serves up to the original length, and the other beyond it.
  Words longrope_words(double factor, double length) const {
    const double mscale =
        number("attention_factor",
               std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(std::max(length, 2.0))));
    Words words{{"inv_freq", "longrope"}};
    for (const std::string reach : {"short", "long"}) {
      const std::vector<double> given = config_.list(group_ + "." + reach + "_factor");
      if (given.empty()) return {};
      const std::vector<float> factors(given.begin(), given.end());  // as Transformers holds them
      words.emplace_back("pair_factors", fmt::format("{}", fmt::join(factors, ",")));
    }
    const double of_short = number("short_mscale", mscale), of_long = number("long_mscale", mscale);
    words.emplace_back("mscale", text(of_short));
    if (of_long != of_short) words.emplace_back("mscale", text(of_long));
    return words;
  }

  // Transformers takes 0 for absent too.
  double number_at(const std::string& key, double otherwise) const {
    const ModelValue value = config_.all(ModelConfig::Kind::real, {key});
    return value ? value.values[0] : otherwise;
  }
  double number(const char* key, double otherwise) const {
    return number_at(group_ + "." + key, otherwise);
  }

  double yarn_mscale(double factor) const {
    const auto gain = [&](double weight) {
      return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
    };
    const double own = number("mscale", 0), of_all = number("mscale_all_dim", 0);
    return number("attention_factor", own > 0 && of_all > 0 ? gain(own) / gain(of_all) : gain(1));
  }

  const ModelConfig& config_;
  std::string group_;
};

void add_scaling(const ModelConfig& config, ModelVariants& found) {
  std::vector<std::string> groups = rope_groups_in(config);
  // Gemma 3's older files scale the global layers alone.
  bool some_are_plain = groups.size() == 1 && config.mentions("rope_local_base_freq");
  const bool layers_differ = groups.size() > 1;
  groups.emplace_back("rope_scaling");
  for (const std::string& group : groups) {
    const Scaling scaling(config, group);
    if (scaling.type().is_null()) {
      some_are_plain = some_are_plain || (layers_differ && group != "rope_scaling");
    } else if (const Words words = scaling.words(); !words.empty()) {
      take(words, config.path_of(group), found.scaling, found);
    } else {
      found.account.push_back(
          fmt::format("the scaling in {} ({}) is ignored: only linear, llama3, yarn, dynamic and "
                      "longrope, with their factors and lengths, are followed",
                      config.path_of(group), io::excerpt(scaling.type())));
    }
  }
  if (some_are_plain && !found.scaling.empty())
    take({{"inv_freq", "none"}, {"mscale", "1"}}, "the layers that are not scaled", found.scaling,
         found);
}

}  // namespace
}  // namespace variants

ModelVariants variants_in(const ModelConfig& config) {
  ModelVariants found;
  variants::add_activation(config, found);
  variants::add_scaling(config, found);
  return found;
}

}  // namespace kernvet
