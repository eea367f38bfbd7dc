#include "reference/spec/schema.h"

#include <algorithm>

#include "reference/spec/checks.h"
#include "support/copy_with.h"
#include "support/names.h"

namespace kernvet {
namespace {

constexpr std::string_view kAnyAxes = "...";

// Takes the sizes that are not yet known from this tensor.
void learn_sizes(const Checks& check, const std::string& name, const TensorView& view,
                 Names symbols, bool& knows_leading, BoundSizes& sizes) {
  const std::string axes = "[" + join(symbols, ",") + "]";
  const bool open = !symbols.empty() && symbols[0] == kAnyAxes;
  if (open) symbols.erase(symbols.begin());
  const auto count = static_cast<int>(symbols.size());
  if (!open || view.shape.rank() < count) check.rank(name, view, count, axes);
  const int first = view.shape.rank() - count;
  for (int axis = 0; open && !knows_leading && axis < first; ++axis)
    sizes.leading.push_back(view.shape[axis]);
  knows_leading = knows_leading || open;
  for (int i = 0; i < count; ++i)
    sizes.named.try_emplace(std::string(symbols[i]), view.shape[first + i]);
}

}  // namespace

TensorSpec TensorSpec::as_operand() const {
  return copy_with(*this, &TensorSpec::is_operand, true);
}
TensorSpec TensorSpec::as_extra() const { return copy_with(*this, &TensorSpec::is_extra, true); }
TensorSpec TensorSpec::added() const { return copy_with(*this, &TensorSpec::is_added, true); }
TensorSpec TensorSpec::optional(std::string field) const {
  TensorSpec changed = *this;
  changed.is_optional = true;
  changed.switch_field = std::move(field);
  return changed;
}

TensorSpec TensorSpec::scaling(std::string tensor) const {
  return copy_with(*this, &TensorSpec::scale_of, std::move(tensor));
}
TensorSpec TensorSpec::fp8_by(std::string option) const {
  return copy_with(*this, &TensorSpec::format_option, std::move(option));
}
TensorSpec TensorSpec::read_by_backward(bool is_read) const {
  return copy_with(*this, &TensorSpec::backward_reads, is_read);
}
TensorSpec input(std::string name, std::string shape) {
  return {.name = std::move(name), .shape = std::move(shape)};
}

TensorSpec upstream_gradient(std::string name, std::string of_output) {
  return {.name = std::move(name),
          .role = Role::upstream_gradient,
          .gradient_of = std::move(of_output),
          .is_optional = true};
}

TensorSpec output(std::string name, std::string shape) {
  return {.name = std::move(name),
          .role = Role::output,
          .shape = std::move(shape),
          .backward_reads = false};
}

TensorSpec statistic(std::string name, std::string shape) {
  return {.name = std::move(name),
          .role = Role::output,
          .shape = std::move(shape),
          .is_statistic = true};
}

TensorSpec gradient(std::string name, std::string of) {
  return {.name = std::move(name), .role = Role::gradient, .gradient_of = std::move(of)};
}

Schema::Schema(std::vector<TensorSpec> tensors)
    : tensors_(std::make_shared<const std::vector<TensorSpec>>(std::move(tensors))) {
  for (const TensorSpec& tensor : *this) {
    if (find(tensor.name) != &tensor) reject("the schema declares {} twice", tensor.name);
    (tensor.is_input() ? inputs_ : outputs_).push_back(tensor.name);
    if (tensor.is_operand) operands_.push_back(tensor.name);
    for (const std::string* other : {&tensor.gradient_of, &tensor.scale_of}) {
      if (!other->empty() && find(*other) == nullptr)
        reject("{} refers to {}, which the schema does not declare", tensor.name, *other);
    }
  }
}

const TensorSpec* Schema::find(std::string_view name) const {
  const auto found = std::ranges::find(*this, name, &TensorSpec::name);
  return found == end() ? nullptr : &*found;
}

const TensorSpec& Schema::at(std::string_view name) const {
  if (const TensorSpec* tensor = find(name)) return *tensor;
  throw std::logic_error(fmt::format("the op's schema declares no tensor '{}'", name));
}

const TensorSpec* Schema::gradient_of(std::string_view name) const {
  const auto found = std::ranges::find_if(*this, [&](const TensorSpec& tensor) {
    return tensor.role == Role::gradient && tensor.gradient_of == name;
  });
  return found == end() ? nullptr : &*found;
}

bool Schema::has_role(std::string_view name, Role role) const {
  const TensorSpec* tensor = find(name);
  return tensor != nullptr && tensor->role == role;
}

const std::string& Schema::symbols_of(const TensorSpec& tensor) const {
  return tensor.gradient_of.empty() ? tensor.shape : at(tensor.gradient_of).shape;
}

Shape Schema::shape_of(const TensorSpec& tensor, const BoundSizes& sizes) const {
  Shape shape;
  for (const std::string_view symbol : split(symbols_of(tensor), " ")) {
    const auto size = sizes.named.find(symbol);
    if (symbol == kAnyAxes) {
      shape = sizes.leading;
    } else if (size != sizes.named.end()) {
      shape.push_back(size->second);
    } else {
      reject("no input gives the size {} of {}", symbol, tensor.name);
    }
  }
  return shape;
}

BoundSizes Schema::bind(std::string_view op, const TensorMap& tensors) const {
  const Checks check(op);
  const auto view_of = [&](const std::string& name) {
    const auto found = tensors.find(name);
    return found == tensors.end() ? TensorView() : TensorView(found->second);
  };
  BoundSizes sizes;
  bool knows_leading = false;
  Names upstream;
  bool has_upstream = false;
  for (const TensorSpec& tensor : *this) {
    const TensorView view = view_of(tensor.name);
    if (tensor.role == Role::upstream_gradient) upstream.push_back(tensor.name);
    if (tensor.is_input() && !tensor.is_optional) check.present(tensor.name, view);
    if (!view || !tensor.is_input()) continue;
    has_upstream = has_upstream || tensor.role == Role::upstream_gradient;
    learn_sizes(check, tensor.name, view, split(symbols_of(tensor), " "), knows_leading, sizes);
  }
  for (const TensorSpec& tensor : *this) {
    const TensorView view = view_of(tensor.name);
    if (!view) continue;
    const std::string axes = "[" + join(split(symbols_of(tensor), " "), ",") + "]";
    check.shape(tensor.name, view, shape_of(tensor, sizes), axes);
    if (tensor.role != Role::gradient) continue;
    if (!has_upstream) check.fail("{} needs {}", tensor.name, join(upstream, " or "));
    if (at(tensor.gradient_of).is_input())
      check.needs(tensor.name, view, tensor.gradient_of, view_of(tensor.gradient_of));
  }
  return sizes;
}

}  // namespace kernvet
