#include "properties/search/coverage.h"

#include <cctype>

#include "properties/search/schedule.h"

namespace kernvet {
namespace {

constexpr Index kSample = 1500;

// Details of another option, and what is not an option at all.
bool is_left_out(const OptionSpec& spec) {
  const bool is_size = std::isupper(spec.name[0]) != 0;
  return is_size || spec.name.ends_with("_format") ||
         contains({"data", "values", "relation", "seed", "offset", "lengths_q", "lengths_k", "hide",
                   "f32_bias", "bias_hides", "head_scales", "scales", "num_heads", "num_kv_heads",
                   "sample", "sample_rows"},
                  spec.name);
}

std::vector<std::string> features_of(const Descriptor& descriptor) {
  std::vector<std::string> features;
  for (const Options* group : {&descriptor.fields, &descriptor.options}) {
    for (const OptionSpec& spec : group->specs()) {
      if (is_left_out(spec) || (group->is_default(spec.name) && spec.name != "dtype")) continue;
      const bool by_value = spec.kind == OptionSpec::Kind::word && !spec.choices.empty();
      features.push_back(std::string(spec.name) + (by_value ? "=" + group->text(spec.name) : ""));
    }
  }
  const auto differ = [](const Options& group, const char* a, const char* b) {
    return group.knows(a) && group.value(a) != group.value(b);
  };
  if (differ(descriptor.fields, "Hq", "Hkv") ||
      differ(descriptor.options, "num_heads", "num_kv_heads"))
    features.emplace_back("GQA");
  if (!descriptor.strides.empty()) features.emplace_back("strides");
  return features;
}

}  // namespace

void add_pairs(const Descriptor& descriptor, OptionPairs& pairs) {
  const std::vector<std::string> features = features_of(descriptor);
  for (std::size_t i = 0; i < features.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) pairs.emplace(features[j], features[i]);
  }
}

OptionPairs reachable_pairs(const Op& op, const Limits& limits) {
  OptionPairs pairs;
  Limits at_random = limits;
  at_random.random_only = true;
  const Schedule schedule(op, at_random, 0);
  for (Index i = 0; i < kSample; ++i) add_pairs(schedule.at(i), pairs);
  return pairs;
}

}  // namespace kernvet
