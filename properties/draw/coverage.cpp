#include "properties/draw/coverage.h"

#include "properties/draw/generator.h"
#include "properties/draw/schedule.h"

namespace kernvet {
namespace {

constexpr Index kSample = 1500;

std::vector<std::string> covered_features_of(const Descriptor& descriptor) {
  std::vector<std::string> features;
  for (const Options* group : {&descriptor.fields, &descriptor.options}) {
    for (const OptionSpec& spec : group->specs()) {
      if (spec.use != OptionSpec::Use::feature ||
          (group->is_default(spec.name) && spec.name != "dtype"))
        continue;
      const bool by_value = spec.kind == OptionSpec::Kind::word && !spec.choices.empty();
      features.push_back(std::string(spec.name) + (by_value ? "=" + group->text(spec.name) : ""));
    }
  }
  for (const auto& [name, is_present] : generator_of(*descriptor.op).features) {
    if (is_present(descriptor)) features.emplace_back(name);
  }
  if (!descriptor.strides.empty()) features.emplace_back("strides");
  return features;
}

}  // namespace

void add_pairs(const Descriptor& descriptor, OptionPairs& pairs) {
  const std::vector<std::string> features = covered_features_of(descriptor);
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
