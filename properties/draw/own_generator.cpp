// The generator of a user's own op. Its costs are measured from its function, and own_plan.cpp
// chooses the sizes that those allow.
#include <algorithm>
#include <cmath>

#include "properties/draw/fitting.h"
#include "properties/draw/generator.h"
#include "properties/op/op.h"
#include "properties/op/own_op.h"

namespace kernvet {
namespace {

// What a cost's coefficients are multiplied by at the case's sizes.
double factor_of(const OwnOp::Cost& cost, const Descriptor& d) {
  double factor = 1;
  for (const auto& [size, power] : cost.powers)
    factor *= std::pow(static_cast<double>(d.size(size)), power);
  return factor;
}

// How many independent rows a cost is spread over, or 0 if the case does not sample them.
Index sampled_rows(const OwnOp::Cost& cost, const Descriptor& d) {
  Index rows = 0;
  for (const std::string& size : as_own(*d.op)->independent_sizes) {
    if (d.fields.flag("sample") && cost.powers.contains(size)) rows = std::max(rows, d.size(size));
  }
  return rows;
}

Footprint footprint_by_costs(const Descriptor& d) {
  // A sampled case gets one exact pass, a few rows at a time, and reruns of only some rows.
  // Its tensors are still drawn and copied whole, at about a nanosecond for each byte of an input.
  constexpr double kOfSampled = 0.2, kCopying = 32, kRowsOfSample = 10;
  const OwnOp& own = *as_own(*d.op);
  const bool is_backward = d.fields.flag("backward");
  const bool is_sparse = is_backward && d.fields.flag("sparse_upstream");
  Footprint footprint;
  for (const OwnOp::Cost& cost :
       is_backward && !is_sparse ? own.costs_with_backward : own.forward_costs) {
    const bool is_sampled = sampled_rows(cost, d) > 0;
    const double factor = factor_of(cost, d), share = is_sampled && !cost.is_loop ? kOfSampled : 1;
    const double copying = is_sampled ? std::min(cost.bytes, kCopying) * (is_sparse ? 2 : 1) : 0;
    footprint.products += factor * (share * cost.nanoseconds + copying);
    footprint.bytes += factor * (is_sampled ? kOfSampled * cost.bytes + copying / 2 : cost.bytes);
  }
  if (!is_sparse) return footprint;
  // The exact pass was forward only, and the sample's rows alone get a backward one.
  for (const OwnOp::Cost& cost : own.costs_with_backward) {
    const double rows = std::max(static_cast<double>(sampled_rows(cost, d)), kRowsOfSample);
    const double factor = factor_of(cost, d) * kRowsOfSample / rows;
    footprint.products += factor * cost.nanoseconds;
    footprint.bytes += factor * cost.bytes;
  }
  return footprint;
}

// Halves the largest size that is free, until the case costs little more than the smallest one
// does.
void fit_own_sizes(Draw& draw, const Names& sizes) {
  constexpr double kUsualWork = 4e7, kTimesTheLeast = 3;
  std::vector<std::pair<std::string_view, Index>> ones;
  for (const std::string_view size : sizes) ones.emplace_back(size, 1);
  const double most = kUsualWork + kTimesTheLeast * work_of(draw.after_setting(ones));
  Names free = sizes;
  while (!free.empty() && work_of(draw.descriptor()) > most) {
    const auto largest =
        std::ranges::max_element(free, {}, [&](std::string_view size) { return draw.size(size); });
    const Index before = draw.size(*largest);
    draw.set(*largest, (before + 1) / 2);
    if (draw.size(*largest) == before) free.erase(largest);
  }
}

void draw_own(Draw& draw) {
  const Op& op = *draw.descriptor().op;
  draw.set("backward", has_gradients(op) && draw.percent(80));
  const Names sizes = size_names(op);
  for (const std::string_view size : sizes)
    draw.set(size, draw.awkward(1, draw.pick<Index>({12, 130, 600})));
  // An option varies only within a range that someone has pinned it to.
  for (const OptionSpec& option : op.options) {
    const auto pin = draw.limits().pinned.find(option.name);
    if (pin == draw.limits().pinned.end() || option.kind != OptionSpec::Kind::integer) continue;
    if (const std::optional<Range> range = range_in(pin->second[0]))
      draw.set(option.name, draw.between(range->first, range->last));
  }
  fit_own_sizes(draw, sizes);
  draw.family();
  const Options& fields = draw.descriptor().fields;
  if (fields.knows("varied_weights")) draw.set("varied_weights", draw.percent(85));
  if (fields.knows("values_at") && draw.descriptor().family() == "threshold")
    draw.set("values_at", draw.between(0, 5));
  for (const TensorSpec& tensor : op.schema) {
    if (tensor.gradient_of.empty()) draw.layouts_with_gradients({tensor.name});
    if (tensor.role == Role::upstream_gradient && draw.flag("backward"))
      draw.layout(tensor.name, {0, 1});
  }
}

}  // namespace

Generator own_generator(const Op& op) {
  const OwnOp& own = *as_own(op);
  Generator generator{.draw = draw_own,
                      .footprint = footprint_by_costs,
                      .plain = own.plain,
                      .plan = plan_within_budget};
  for (const std::string_view size : size_names(op)) generator.halvable.push_back({size});
  for (const auto& [name, pin] : own.usual) {
    if (pin.size() > 1 && Options(op.options).knows(name))
      generator.changes.push_back(name + "=" + join({pin.begin(), pin.end()}, "|"));
  }
  return generator;
}

}  // namespace kernvet
