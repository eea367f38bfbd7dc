#include "properties/ops/rmsnorm/op.h"

#include "properties/diagnosis/diagnosis.h"
#include "properties/ops/common/binding.h"
#include "properties/ops/common/common_inputs.h"
#include "properties/ops/common/norm_mistakes.h"
#include "properties/ops/common/product_terms.h"
#include "reference/numerics/number_format.h"
#include "reference/ops/rmsnorm.h"

namespace kernvet {
namespace ops::rmsnorm {
namespace {

// `scaled`: rows from below √eps to where rstd³ would leave f32, and rows of zeros.
// `huge`: up to where a sum of squares would. `spikes`: one element outweighs the rest of its row.
// With a residual, both terms are half as large, so that their sum is in range too.
Tensor draw_x(const Descriptor& d, const Shape& shape, std::string_view name, DType dtype) {
  const std::string& family = d.family();
  const Distribution distribution = common_family(family);
  const Stream values(d, name), rows(d, "rows");
  const Index width = shape[-1];
  const bool half = d.dtype() == DType::f16, scaled = family == "scaled" || family == "huge";
  const Index least = family == "huge" ? (half ? 8 : 40) : -16;
  const Index most = half ? 14 : family == "huge" ? 54 : 34;
  const bool spikes = family == "spikes";
  const double share = d.fields.flag("residual") ? 0.5 : 1;
  return fill(d, name, dtype, shape, [&](Index i) {
    const Index row = i / width;
    const double value = share * distribution(values, i);
    if (spikes && rows.below(row, width) == i % width) return 1000 * value;
    if (!scaled) return value;
    return rows.chance(~row, 0.15) ? 0 : value * two_to(least + rows.below(row, most - least + 1));
  });
}

void generate_inputs(const Descriptor& d, Case& call) {
  const Shape shape = rows_shape(d, d.size("E"));
  call.tensors["x"] = draw_x(d, shape, "x", d.dtype());
  call.tensors["gamma"] = draw_tensor(
      d, "gamma", d.fields.flag("f32_gamma") ? DType::f32 : d.dtype(), {d.size("E")}, {0.5, 1});
  add_d_out(d, shape, call);
  if (!d.fields.flag("residual")) return;
  call.tensors["residual"] =
      draw_x(d, shape, "residual", d.fields.flag("f32_residual") ? DType::f32 : d.dtype());
  if (d.fields.flag("backward") && d.fields.flag("d_residual_out"))
    call.tensors["d_residual_out"] =
        draw_tensor(d, "d_residual_out", call["residual"].dtype, shape, common_family(d.family()));
}

std::vector<OutputSlot> plan(const Case& call) {
  const RmsNormArgs args = rmsnorm_args(call);
  std::vector<OutputSlot> slots{{"out", args.x.dtype, args.x.shape},
                                {"rstd", statistics_type(args.x.dtype), args.x.shape.without(-1)}};
  if (args.residual) slots.push_back({"residual_out", args.residual.dtype, args.x.shape});
  return slots;
}

std::vector<Mistake> residual_mistakes(const Case& call) {
  if (!call.has("residual")) return {};
  const auto x_alone = [=](std::string_view output, const Shape& position, double) -> Prediction {
    if (output != "residual_out") return {};
    const TensorView x = call["x"];
    return {Prediction::Kind::value, reference::read_element(x.dtype, x.address(position))};
  };
  std::vector<Mistake> all{predicted("residual ignored", "residual_out is x alone", x_alone),
                           {"normalized before the sum", "out is that of x alone", call}};
  for (const char* name : {"residual", "residual_out", "d_residual", "d_residual_out"})
    all.back().instead.tensors.erase(name);
  if (!call.has("d_residual_out")) return all;
  all.push_back({"d_residual_out ignored", "only the gradient through out is returned", call});
  all.back().instead.tensors.erase("d_residual_out");
  return all;
}

std::vector<Mistake> mistakes(const Case& call) {
  const double offset = call.options.real("gamma_offset");
  std::vector<Mistake> all = norm_mistakes(call, false, offset);
  all.push_back(declarable(call, "1 + gamma", "1 is added to gamma", "gamma_offset", offset + 1));
  all.push_back(with_option(call, "1 + gamma", "the weight is gamma alone, without gamma_offset",
                            "gamma_offset", 0.0));
  for (Mistake& each : residual_mistakes(call)) all.push_back(std::move(each));
  return all;
}

std::vector<reference::Terms> terms(const Case& call, std::string_view output,
                                    const std::vector<Shape>& positions) {
  if (output != "d_gamma") return {};
  const Factor x(call["x"]), d_out(call["d_out"]);
  const auto residual = [&, view = call["residual"]](Index row, Index column) {
    return view ? Factor(view)(row, column) : 0;
  };
  const reference::Sheet by_row = reference::rmsnorm_sheets({.x = call["x"],
                                                             .gamma = call["gamma"],
                                                             .options = rmsnorm_args(call).options,
                                                             .residual = call["residual"]},
                                                            reference::values_only())[0];
  const reference::Expected every_rstd = reference::Expected::zeros({by_row.rows});
  for_each_piece(by_row, reference::indices_below(by_row.rows),
                 reference::indices_below(by_row.columns), [&](const reference::Piece& piece) {
                   if (piece.output == "rstd") put_in_place(piece, every_rstd);
                 });
  const Tensor& rstd = every_rstd.value;
  std::vector<reference::Terms> all(positions.size());
  for (std::size_t n = 0; n < positions.size(); ++n) {
    const Index column = positions[n][0];
    for (Index row = 0; row < rstd.elements(); ++row) {
      all[n].values.push_back(d_out(row, column) * (x(row, column) + residual(row, column)) *
                              rstd.as<double>()[row]);
    }
  }
  return all;
}

}  // namespace
}  // namespace ops::rmsnorm

RmsNormArgs rmsnorm_args(const Case& call) {
  return {.x = call["x"],
          .gamma = call["gamma"],
          .d_out = call["d_out"],
          .out = call["out"],
          .rstd = call["rstd"],
          .d_x = call["d_x"],
          .d_gamma = call["d_gamma"],
          .options = {call.options.real("eps"), call.options.real("gamma_offset")},
          .residual = call["residual"],
          .d_residual_out = call["d_residual_out"],
          .residual_out = call["residual_out"],
          .d_residual = call["d_residual"]};
}

Op rmsnorm_definition() {
  using namespace ops::rmsnorm;
  return {
      .name = "rmsnorm",
      .schema =
          {input("x", "... E").as_operand(), input("gamma", "E").as_operand(),
           upstream_gradient("d_out", "out"),
           input("residual", "... E").optional("residual").added(),
           upstream_gradient("d_residual_out", "residual_out").optional("d_residual_out").added(),
           output("residual_out", "... E").added(), statistic("rstd", "..."),
           output("out", "... E"), gradient("d_x", "x"), gradient("d_gamma", "gamma"),
           gradient("d_residual", "residual").added()},
      .options = {OptionSpec::real("eps", 1e-6), OptionSpec::real("gamma_offset", 0.0)},
      .fields = with_common_fields(
          {batch_field(), count_field("T"), width_field("E"),
           OptionSpec::flag("f32_gamma").on_request(), OptionSpec::flag("residual").added(),
           OptionSpec::flag("f32_residual").on_request().added("residual"),
           OptionSpec::flag("d_residual_out").added()},
          with_common_families({"scaled", "huge", "spikes"})),
      .sheets =
          [](const Case& call, const reference::Precision& precision) {
            return reference::rmsnorm_sheets(rmsnorm_args(call), precision);
          },
      .validate = [](const Case& call) { validate(rmsnorm_args(call)); },
      .plan = plan,
      .generate = generate_inputs,
      .mistakes = mistakes,
      .terms = terms,
      .examples = rmsnorm_examples(),
      .model_sizes = {{"E", ModelSize::hidden}, {"eps", ModelSize::eps}},
      .python = {.positional = 2,
                 .usual = {{"input", {"x"}},
                           {"hidden_states", {"x"}},
                           {"weight", {"gamma"}},
                           {"w", {"gamma"}},
                           {"epsilon", {"eps"}},
                           {"variance_epsilon", {"eps"}}},
                 .guessed_first = true}};
}

}  // namespace kernvet
