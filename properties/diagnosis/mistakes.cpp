#include "properties/diagnosis/mistakes.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <numeric>

#include "properties/op/case.h"
#include "properties/op/own_op.h"
#include "reference/bounds/terms.h"

namespace kernvet {

Mistake with_option(const Case& call, std::string name, std::string explanation,
                    std::string_view option, OptionValue value) {
  Mistake mistake{std::move(name), std::move(explanation), call};
  mistake.instead.options.set(option, std::move(value));
  return mistake;
}

Mistake declarable(const Case& call, std::string name, std::string explanation,
                   std::string_view option, OptionValue value) {
  Mistake mistake =
      with_option(call, std::move(name), std::move(explanation), option, std::move(value));
  mistake.declaration = fmt::format("{}={}", option, mistake.instead.options.text(option));
  return mistake;
}

Mistake predicted(std::string name, std::string explanation, Predictor predict) {
  return {std::move(name), std::move(explanation), {}, {}, std::move(predict)};
}

Index TailRule::kept_of(Index n) const {
  if (kind == Kind::first_tile) return std::min(n, tile);
  return std::max<Index>(kind == Kind::whole_tiles ? n : n - 1, 0) / tile * tile;
}

std::string TailRule::describe(std::string_view terms) const {
  if (kind == Kind::first_tile) return fmt::format("only the first {} {} count", tile, terms);
  if (tile == 1) return fmt::format("the last of the {} is left out", terms);
  return fmt::format("the last {}tile of {} {} is left out",
                     kind == Kind::whole_tiles ? "partial " : "", tile, terms);
}

const std::vector<TailRule>& tail_rules() {
  static const std::vector<TailRule> rules = [] {
    std::vector<TailRule> all;
    for (Index tile = 1024; tile >= 2; tile /= 2)
      all.push_back({TailRule::Kind::whole_tiles, tile});
    for (Index tile = 1024; tile >= 1; tile /= 2)
      all.push_back({TailRule::Kind::all_but_last_tile, tile});
    for (Index tile = 16; tile <= 65536; tile *= 2)
      all.push_back({TailRule::Kind::first_tile, tile});
    return all;
  }();
  return rules;
}

std::vector<Mistake> inverted_scales(const Case& call) {
  const bool declared = call.has_convention("inverse_scale");
  Names conventions = split(call.options.word("conventions"), "+");
  std::erase(conventions, "inverse_scale");
  if (!declared) conventions.emplace_back("inverse_scale");
  std::vector<Mistake> mistakes;
  for (const auto& [name, tensor] : call.tensors) {
    const TensorSpec* declared_as = call.op->schema.find(name);
    if (declared_as == nullptr || declared_as->scale_of.empty()) continue;
    if (mistakes.empty()) {
      mistakes.push_back(
          with_option(call, "inverse scale",
                      declared ? "scales dequantize, but conventions=inverse_scale is declared"
                               : "scales are taken as 1/scale",
                      "conventions", join(conventions, "+")));
      if (!declared) mistakes[0].declaration = "conventions=" + join(conventions, "+");
    }
    if (!contains(call.op->schema.inputs(), name)) {
      const auto invert = [own = name](std::string_view output, const Shape&, double exact) {
        return output == own ? Prediction{Prediction::Kind::value, 1 / exact} : Prediction();
      };
      mistakes.push_back(
          predicted("inverse scale", fmt::format("{0} is returned as 1/{0}", name), invert));
      continue;
    }
    mistakes.push_back({"inverse scale", fmt::format("{0} is taken as 1/{0}", name), call});
    mistakes.back().instead.tensors[name] = reciprocal_of(tensor);
  }
  return mistakes;
}

std::vector<Mistake> omissions(const Case& call) {
  const Schema& schema = call.op->schema;
  // Every input of a user's own op is required, and its implicit options are sizes.
  const bool is_own = as_own(*call.op) != nullptr;
  std::vector<Mistake> mistakes;
  for (const std::string_view name : call.options.names()) {
    if (call.options.is_default(name) || (is_own && is_implicit(*call.op, name)) ||
        contains({"precision", "conventions", "deterministic", "sample_rows"}, name))
      continue;
    mistakes.push_back({fmt::format("{} ignored", name),
                        fmt::format("the result is that of the default {}", name), call});
    mistakes.back().instead.options.reset(name);
  }
  for (const std::string_view name : call.op->schema.inputs()) {
    if (is_own || !call.has(name) || schema.has_role(name, Role::upstream_gradient)) continue;
    mistakes.push_back({fmt::format("{} ignored", name),
                        fmt::format("the result is that without the tensor {}", name), call});
    mistakes.back().instead.tensors.erase(std::string(name));
    if (const TensorSpec* gradient = schema.gradient_of(name))
      mistakes.back().instead.tensors.erase(gradient->name);
  }
  return mistakes;
}

std::string other_layout_of(const Options& options) {
  if (!options.knows("layout")) return {};
  const Names& choices = options.spec("layout").choices;
  if (!contains(choices, "bhsd") || !contains(choices, "bshd")) return {};
  const std::string& layout = options.word("layout");
  return layout == "bhsd" ? "bshd" : layout == "bshd" ? "bhsd" : "";
}

std::vector<Mistake> other_layouts(const Case& call) {
  const std::string other = other_layout_of(call.options);
  if (other.empty()) return {};
  return {declarable(call, kOtherLayout, "the tensors are read as " + other, "layout", other)};
}

std::vector<Mistake> dropped_tails(const Case& call, const std::string& output,
                                   const std::vector<Shape>& positions) {
  if (!call.op->terms) return {};
  const auto sums = std::make_shared<const std::vector<reference::Terms>>(
      call.op->terms(call, output, positions));
  const auto places = std::make_shared<const std::vector<Shape>>(positions);
  std::vector<Mistake> mistakes;
  for (const TailRule& rule : sums->empty() ? std::vector<TailRule>() : tail_rules()) {
    const auto predict = [=](std::string_view name, const Shape& position, double) -> Prediction {
      if (name != output) return {};
      const reference::Terms& terms =
          (*sums)[std::find(places->begin(), places->end(), position) - places->begin()];
      const Index count = std::ssize(terms.values);
      const Index segment = terms.segment > 0 ? terms.segment : count, kept = rule.kept_of(segment);
      double sum = 0;
      for (auto first = terms.values.begin(); first != terms.values.end(); first += segment)
        sum = std::accumulate(first, first + kept, sum);
      return {sum == 0 ? Prediction::Kind::plain_value : Prediction::Kind::value,
              sum + terms.addend};
    };
    mistakes.push_back(predicted(kDroppedTail, rule.describe("terms of the sum"), predict));
  }
  return mistakes;
}

}  // namespace kernvet
