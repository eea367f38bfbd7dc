#include "properties/judge/relations.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "properties/judge/judge.h"
#include "properties/op/case.h"
#include "reference/numerics/number_format.h"

namespace kernvet {
namespace {

Estimates estimates_of(const Case& call) {
  const reference::Expectations expectations = expectations_of(call);
  Estimates estimates;
  for (const std::string_view name : call.stored_outputs()) {
    estimates[std::string(name)] = {
        reference::converted(call[name], DType::f64),
        allowance_of(expectations.find(name)->second, call[name].dtype)};
  }
  return estimates;
}

std::string describe(const Relation& relation, std::string_view name, const Shape& position,
                     double own, double other) {
  return fmt::format("broken property: {}\n{}{} is {:.9g} here, and {:.9g} by the other call",
                     relation.claim, name, to_string(position), own, other);
}

std::string changed_bits(const Relation& relation, const Case& original, const Case& again) {
  for (const std::string_view name : original.stored_outputs()) {
    const TensorView first = original[name], second = again[name];
    if (second &&
        std::memcmp(first.data, second.data, first.elements() * size_of(first.dtype)) == 0)
      continue;
    for (Index i = 0, count = second ? first.elements() : 0; i < count; ++i) {
      if (std::memcmp(first.address(i), second.address(i), size_of(first.dtype)) == 0) continue;
      return describe(relation, name, first.shape.position_of(i),
                      reference::read_element(first.dtype, first.address(i)),
                      reference::read_element(first.dtype, second.address(i)));
    }
  }
  return {};
}

}  // namespace

const Relation& repeat_relation() {
  static const Relation relation{
      "repeat", "a deterministic kernel repeats bit for bit, on any number of threads",
      [](const Case& inputs) {
        return std::vector<Case>(inputs.options.flag("deterministic") ? 2 : 0, inputs);
      },
      nullptr};
  return relation;
}

std::vector<Relation> relations_of(const Op& op) {
  std::vector<Relation> relations = op.relations ? op.relations() : std::vector<Relation>();
  relations.push_back(repeat_relation());
  return relations;
}

std::string violation_of(const Relation& relation, const Case& original,
                         const std::vector<Case>& others) {
  if (relation.predict == nullptr) {
    for (const Case& again : others) {
      if (std::string change = changed_bits(relation, original, again); !change.empty())
        return change;
    }
    return {};
  }
  std::vector<Estimates> results;
  results.reserve(others.size());
  for (const Case& other : others) results.push_back(estimates_of(other));
  const Estimates own = estimates_of(original);
  const bool may_be_nan = original.has_convention("empty_nan");
  for (const auto& [name, predicted] : relation.predict(original, results)) {
    const auto found = own.find(name);
    for (Index i = 0, count = found == own.end() ? 0 : predicted.value.elements(); i < count; ++i) {
      const double largest = reference::largest_value(original[name].dtype);
      // Inf stands for the largest value here, so that both sides of an overflow agree.
      const auto bounded = [&](const Estimate& side) {
        return std::clamp(side.value.as<double>()[i], -largest, largest);
      };
      const double allowed =
          found->second.allowance.as<double>()[i] + predicted.allowance.as<double>()[i];
      // The judge has seen to where a NaN may be.
      if (may_be_nan && std::isnan(allowed + bounded(found->second) + bounded(predicted))) continue;
      if (std::isinf(allowed) || std::abs(bounded(found->second) - bounded(predicted)) <= allowed)
        continue;
      return describe(relation, name, predicted.value.shape.position_of(i),
                      found->second.value.as<double>()[i], predicted.value.as<double>()[i]);
    }
  }
  return {};
}

}  // namespace kernvet
