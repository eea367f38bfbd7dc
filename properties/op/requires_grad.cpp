#include "properties/op/requires_grad.h"

#include "support/error.h"

namespace kernvet {
namespace {

constexpr std::string_view kAllBut = "all-";

Names differentiated_inputs(const Op& op) {
  Names inputs = op.schema.inputs();
  std::erase_if(inputs,
                [&](std::string_view name) { return op.schema.gradient_of(name) == nullptr; });
  return inputs;
}

}  // namespace

std::vector<std::string> partial_gradient_choices(const Op& op) {
  const Names inputs = differentiated_inputs(op);
  std::vector<std::string> choices;
  for (const std::string_view input : inputs) {
    if (inputs.size() > 1) choices.emplace_back(input);
    if (inputs.size() > 2) choices.push_back(std::string(kAllBut).append(input));
  }
  return choices;
}

Names gradients_left_out(const Op& op, std::string_view requires_grad) {
  if (requires_grad.empty()) return {};
  const Names inputs = differentiated_inputs(op);
  const bool is_exception = requires_grad.starts_with(kAllBut);
  const std::string_view named = requires_grad.substr(is_exception ? kAllBut.size() : 0);
  if (!contains(inputs, named) && requires_grad != kNoGradients) {
    reject("requires_grad is '{}'; expected none, NAME or all-NAME, where NAME is one of: {}",
           requires_grad, join(inputs));
  }
  Names left_out;
  for (const std::string_view input : inputs) {
    if ((input == named) == is_exception) left_out.push_back(op.schema.gradient_of(input)->name);
  }
  return left_out;
}

}  // namespace kernvet
