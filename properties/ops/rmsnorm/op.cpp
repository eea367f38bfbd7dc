#include "properties/ops/rmsnorm/op.h"

#include "properties/diagnosis/diagnosis.h"
#include "properties/ops/common/binding.h"
#include "properties/ops/common/common_inputs.h"
#include "properties/ops/common/norm_mistakes.h"
#include "properties/ops/common/product_terms.h"
#include "reference/ops/rmsnorm.h"

namespace kernvet {
namespace ops::rmsnorm {
namespace {

// `scaled`: rows from below √eps to where rstd³ would leave f32, and rows of zeros.
// `huge`: up to where a sum of squares would. `spikes`: one element outweighs the rest of its row.
Tensor draw_x(const Descriptor& d, const Shape& shape) {
  const std::string& family = d.family();
  const Distribution distribution = common_family(family);
  const Stream values(d, "x"), rows(d, "rows");
  const Index width = shape[-1];
  const bool half = d.dtype() == DType::f16, scaled = family == "scaled" || family == "huge";
  const Index least = family == "huge" ? (half ? 8 : 40) : -16;
  const Index most = half ? 14 : family == "huge" ? 54 : 34;
  const bool spikes = family == "spikes";
  return fill(d, "x", d.dtype(), shape, [&](Index i) {
    const Index row = i / width;
    const double value = distribution(values, i);
    if (spikes && rows.below(row, width) == i % width) return 1000 * value;
    if (!scaled) return value;
    return rows.chance(~row, 0.15) ? 0 : value * two_to(least + rows.below(row, most - least + 1));
  });
}

void generate_inputs(const Descriptor& d, Case& call) {
  const Shape shape = rows_shape(d, d.size("E"));
  call.tensors["x"] = draw_x(d, shape);
  call.tensors["gamma"] = draw_tensor(
      d, "gamma", d.fields.flag("f32_gamma") ? DType::f32 : d.dtype(), {d.size("E")}, {0.5, 1});
  add_d_out(d, shape, call);
}

std::vector<Mistake> mistakes(const Case& call) {
  const double offset = call.options.real("gamma_offset");
  std::vector<Mistake> all = norm_mistakes(call, false, offset);
  all.push_back(declarable(call, "1 + gamma", "1 is added to gamma", "gamma_offset", offset + 1));
  all.push_back(with_option(call, "1 + gamma", "the weight is gamma alone, without gamma_offset",
                            "gamma_offset", 0.0));
  return all;
}

std::vector<reference::Terms> terms(const Case& call, std::string_view output,
                                    const std::vector<Shape>& positions) {
  if (output != "d_gamma") return {};
  const Factor x(call.tensor("x")), d_out(call.tensor("d_out"));
  const reference::Sheet by_row = reference::rmsnorm_sheets(
      {.x = call.tensor("x"), .gamma = call.tensor("gamma"), .options = rmsnorm_args(call).options},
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
      all[n].values.push_back(d_out(row, column) * x(row, column) * rstd.as<double>()[row]);
    }
  }
  return all;
}

}  // namespace
}  // namespace ops::rmsnorm

RmsNormArgs rmsnorm_args(const Case& call) {
  return {.x = call.tensor("x"),
          .gamma = call.tensor("gamma"),
          .d_out = call.tensor("d_out"),
          .out = call.tensor("out"),
          .rstd = call.tensor("rstd"),
          .d_x = call.tensor("d_x"),
          .d_gamma = call.tensor("d_gamma"),
          .options = {call.options.real("eps"), call.options.real("gamma_offset")}};
}

OpDefinition rmsnorm_definition() {
  using namespace ops::rmsnorm;
  return {.name = "rmsnorm",
          .schema = {input("x", "... E").as_operand(), input("gamma", "E").as_operand(),
                     upstream_gradient("d_out", "out"), statistic("rstd", "..."),
                     output("out", "... E"), gradient("d_x", "x"), gradient("d_gamma", "gamma")},
          .options = {OptionSpec::real("eps", 1e-6), OptionSpec::real("gamma_offset", 0.0)},
          .fields = with_common_fields({batch_field(), count_field("T"), width_field("E"),
                                        OptionSpec::flag("f32_gamma").on_request()},
                                       with_common_families({"scaled", "huge", "spikes"})),
          .sheets =
              [](const Case& call, const reference::Precision& precision) {
                return reference::rmsnorm_sheets(rmsnorm_args(call), precision);
              },
          .validate = [](const Case& call) { validate(rmsnorm_args(call)); },
          .generate = generate_inputs,
          .mistakes = mistakes,
          .terms = terms,
          .examples = rmsnorm_examples(),
          .model_sizes = {{"E", ModelSize::hidden}, {"eps", ModelSize::eps}},
          .python = {.usual = {{"input", {"x"}},
                               {"hidden_states", {"x"}},
                               {"weight", {"gamma"}},
                               {"w", {"gamma"}},
                               {"epsilon", {"eps"}},
                               {"variance_epsilon", {"eps"}}},
                     .guessed_first = true}};
}

}  // namespace kernvet
