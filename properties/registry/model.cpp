#include "properties/registry/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "fixtures/io/json.h"
#include "properties/op/op.h"
#include "properties/op/pins.h"
#include "properties/registry/model_sizes.h"
#include "properties/registry/model_variants.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

// The layer's reference holds some dozens of float64 copies of its weights.
constexpr double kMostLayerWeights = 2e7;

using ByName = std::map<std::string, ModelValue>;

Names names_known_to(const Op& op) {
  Names names = Options(op.fields).names();
  for (const std::string_view name : Options(op.options).names()) names.push_back(name);
  return names;
}

Model::Settings parse_options(const std::vector<std::string>& assignments) {
  Names known;
  for (const Op* op : all_ops()) {
    for (const std::string_view name : names_known_to(*op)) {
      if (!contains(known, name)) known.push_back(name);
    }
  }
  Model::Settings options;
  for (const std::string& assignment : assignments) {
    const std::size_t equals = assignment.find('=');
    if (equals == std::string::npos)
      reject("--option is {}, expected KEY=VALUE, such as F=11008", in_quotes(assignment));
    const std::string name = assignment.substr(0, equals);
    if (!contains(known, name)) reject_unknown("size or option", name, known);
    options[name].push_back(assignment.substr(equals + 1));
  }
  return options;
}

// Those that are plain numbers. Other sizes can be derived from these.
ByName sizes_among(const Model::Settings& options) {
  ByName sizes;
  for (const auto& [name, texts] : options) {
    for (const std::string& text : texts) {
      const nlohmann::json size = nlohmann::json::parse(text, nullptr, false);
      if (size.is_number_unsigned() && size > 0)
        sizes[name].add({{size.get<double>()}, "--option"});
    }
  }
  return sizes;
}

std::vector<std::string> texts_of(const ModelValue& value) {
  std::vector<std::string> texts;
  texts.reserve(value.values.size());
  for (const double number : value.values) texts.push_back(fmt::format("{}", number));
  return texts;
}

std::vector<std::string> account_of(const ModelSizes& sizes) {
  std::vector<std::string> lines;
  const auto tell = [&](std::string_view name, const ModelValue& value,
                        std::string_view or_else = "") {
    lines.push_back(value
                        ? fmt::format("model: {}={} from {}", name, fmt::join(texts_of(value), ","),
                                      value.source)
                        : fmt::format("model: {} is not found{}: {}", name, or_else, value.source));
  };
  tell("E", sizes.hidden);
  tell("Hq", sizes.heads);
  tell("Hkv", sizes.kv_heads);
  tell("D", sizes.head);
  tell("Dv", sizes.value_head);
  tell("F", sizes.mlp_width);
  if (sizes.rope_head) tell("rope's D", sizes.rope_head);
  if (sizes.rotary_dim) tell("rotary_dim", sizes.rotary_dim);
  tell("eps", sizes.eps, ", so it is not pinned");
  tell("theta", sizes.theta, ", so it is not pinned");
  if (sizes.vocabulary) tell("V", sizes.vocabulary);
  if (sizes.experts) tell("G", sizes.experts);
  if (sizes.experts) tell("an expert's K", sizes.expert_input);
  if (sizes.expert_width) tell("an expert's N", sizes.expert_width);
  for (const std::string& note : sizes.ignored) lines.push_back("model: " + note);
  return lines;
}

ModelValue value_of(ModelSize size, const ModelSizes& sizes) {
  ModelValue derived;
  switch (size) {
    case ModelSize::hidden: return sizes.hidden;
    case ModelSize::heads: return sizes.heads;
    case ModelSize::kv_heads: return sizes.kv_heads;
    case ModelSize::head: return sizes.head;
    case ModelSize::value_head: return sizes.value_head;
    case ModelSize::mlp_width: return sizes.mlp_width;
    case ModelSize::rope_head: return sizes.rope_head ? sizes.rope_head : sizes.head;
    case ModelSize::rotary_dim: return sizes.rotary_dim;
    case ModelSize::eps: return sizes.eps;
    case ModelSize::theta: return sizes.theta;
    case ModelSize::vocabulary: return sizes.vocabulary;
    case ModelSize::experts: return sizes.experts;
    case ModelSize::expert_input: return sizes.expert_input;
    case ModelSize::expert_width: return sizes.expert_width;
    case ModelSize::kv_width:
      if (sizes.kv_heads && sizes.head)
        derived.values = {sizes.kv_heads.values[0] * sizes.head.values[0]};
      break;
    case ModelSize::rope_pairs:
      for (const double channels : sizes.rotary_dim.values)
        derived.values.push_back(std::floor(channels / 2));
      break;
  }
  return derived;
}

// By op. A size that is needed and not known is there with no value.
std::map<std::string, ByName> settings_of(const ModelSizes& sizes) {
  std::map<std::string, ByName> ops;
  for (const Op* op : all_ops()) {
    for (const auto& [name, size] : op->model_sizes) {
      const ModelValue value = value_of(size, sizes);
      if (value || size < ModelSize::rotary_dim || size >= ModelSize::vocabulary)
        ops[std::string(op->name)][name] = value;
    }
  }
  return ops;
}

double layer_weights(const ModelSizes& sizes) {
  const auto largest = [](const ModelValue& size) {
    return size ? std::ranges::max(size.values) : 0;
  };
  return largest(sizes.hidden) *
         (2 * (largest(sizes.heads) + largest(sizes.kv_heads)) * largest(sizes.head) +
          3 * largest(sizes.mlp_width));
}

std::pair<ModelSizes, ModelVariants> read_config(const std::filesystem::path& path,
                                                 const ByName& given) {
  std::error_code ignored;
  const std::filesystem::path file = is_directory(path, ignored) ? path / "config.json" : path;
  try {
    const ModelConfig config(io::read_python_json(file));
    return {sizes_in(config, given), variants_in(config)};
  } catch (const InvalidInput& error) {
    reject("--model {}: {}", file.string(), error.what());
  }
}

}  // namespace

Model Model::read(const std::filesystem::path& path, const std::vector<std::string>& options) {
  if (path.empty()) return {};
  const Settings pinned = parse_options(options);
  const auto [sizes, variants] = read_config(path, sizes_among(pinned));
  Model model{.account = account_of(sizes)};
  for (const std::string& line : variants.account) model.account.push_back("model: " + line);
  for (const auto& [name, values] : pinned)
    model.account.push_back(
        fmt::format("model: --option pins {}={}", name, fmt::join(values, ",")));
  for (const auto& [op, values] : settings_of(sizes)) {
    Settings& own = model.settings[op];
    for (const auto& [name, texts] : pinned) {
      if (contains(names_known_to(op_named(op)), name)) own[name] = texts;
    }
    if (setting_named(op_named(op), "activation") != nullptr)
      own.insert(variants.activation.begin(), variants.activation.end());
    // Tables take the place of the frequencies.
    const bool has_tables = own.contains("tables") && own["tables"] != Pin{"none"};
    if (setting_named(op_named(op), "inv_freq") != nullptr && !has_tables)
      own.insert(variants.scaling.begin(), variants.scaling.end());
    Names missing;
    for (const auto& [name, value] : values) {
      if (value) own.try_emplace(name, texts_of(value));
      if (!own.contains(name)) missing.push_back(name);
    }
    if (!missing.empty()) {
      model.incomplete[op] =
          fmt::format("the model's config does not give {}; supply --option {}=N", join(missing),
                      join(missing, "=N --option "));
      const auto is_rare = [](const auto& each) { return each.second >= ModelSize::vocabulary; };
      if (std::ranges::any_of(op_named(op).model_sizes, is_rare))
        model.too_large[op] = model.incomplete[op];
    }
  }
  if (const double weights = layer_weights(sizes); weights > kMostLayerWeights) {
    model.too_large["layer"] = fmt::format(
        "its {:.0f} million weights need many gigabytes in float64; name it to run it anyway",
        weights / 1e6);
  }
  return model;
}

std::vector<Descriptor> Model::sized(const Descriptor& descriptor) const {
  std::vector<Descriptor> all{descriptor};
  const auto own = settings.find(descriptor.op->name);
  if (own == settings.end()) return all;
  for (const auto& [name, values] : own->second) {
    std::vector<Descriptor> longer;
    for (const Descriptor& each : all) {
      for (const std::string& value : values) longer.emplace_back(each).set_text(name, value);
    }
    all = std::move(longer);
  }
  return all;
}

}  // namespace kernvet
