// The generator of an op that brings none: sizes, switches and strides, all from its schema.
#include "properties/draw/generator.h"
#include "properties/op/schema_defaults.h"

namespace kernvet {
namespace {

// Assumes that the op makes one multiply-add for each combination of its sizes, as a matmul does.
Footprint footprint_from_schema(const Descriptor& d) {
  const Schema& schema = d.op->schema;
  const BoundSizes sizes = sizes_in(d);
  Footprint footprint{.products = product_of(d, size_names(*d.op))};
  for (const TensorSpec& tensor : schema) {
    if (!tensor.gradient_of.empty() && !d.fields.flag("backward")) continue;
    double elements = 1;
    for (const Index size : schema.shape_of(tensor, sizes)) elements *= static_cast<double>(size);
    footprint.elements += elements;
  }
  return footprint;
}

void draw_from_schema(Draw& draw) {
  constexpr double kMostElements = 2e5;
  const Op& op = *draw.descriptor().op;
  const Names sizes = size_names(op);
  for (const std::string_view size : sizes) {
    if (size != "B") draw.set(size, draw.awkward(1, draw.pick<Index>({12, 130, 600})));
    if (size == "B" && draw.percent(40)) draw.set(size, draw.between(1, 3));
  }
  Names set = sizes;
  std::erase_if(set, [&](std::string_view size) { return !draw.descriptor().fields.is_set(size); });
  draw.fit(set, kMostElements, [&] { return product_of(draw.descriptor(), sizes); });
  draw.family();
  const Schema& schema = op.schema;
  draw.set("backward", has_gradients(op) && draw.percent(80));
  for (const TensorSpec& tensor : schema) {
    if (!tensor.switch_field.empty()) draw.set(tensor.switch_field, draw.percent(60));
    const bool is_present = tensor.switch_field.empty() || draw.flag(tensor.switch_field);
    if (tensor.gradient_of.empty() && is_present) draw.layouts_with_gradients({tensor.name});
    if (tensor.role == Role::upstream_gradient && draw.flag("backward")) draw.layout(tensor.name);
  }
}

}  // namespace

Generator default_generator(const Op& op) {
  Generator generator{.draw = draw_from_schema, .footprint = footprint_from_schema};
  const Names sizes = size_names(op);
  for (const std::string_view size : sizes) {
    generator.halvable.push_back({size});
    if (size != "B" && generator.axes.size() < 3) generator.axes.push_back({size});
    std::string others;
    for (const std::string_view other : sizes) {
      if (other != size && other != "B") others += std::string(other) + "=2:9 ";
    }
    generator.real = generator.real + ladder(size, size == "B" ? 2 : 9, 16, others);
  }
  if (contains(sizes, "B")) generator.plain = "B=null";
  return generator;
}

}  // namespace kernvet
