#include "properties/ops/layernorm/op.h"

#include "properties/diagnosis/diagnosis.h"
#include "properties/ops/common/common_inputs.h"
#include "properties/ops/common/norm_mistakes.h"
#include "properties/ops/common/product_terms.h"
#include "reference/numerics/number_format.h"
#include "reference/ops/layernorm.h"

namespace kernvet {
namespace ops::layernorm {
namespace {

// `far_mean`: each row's mean is up to 1,024 times its spread, or as far as 16 bits can still tell
// its values apart. `scaled`: rows from far below √eps to far above 1, and rows of one value.
Tensor draw_x(const Descriptor& d, const Shape& shape) {
  const Distribution distribution = common_family(d.family());
  const Stream values(d, "x"), rows(d, "rows");
  const bool far_mean = d.family() == "far_mean", scaled = d.family() == "scaled";
  const Index furthest = d.dtype() == DType::bf16 ? 8 : 10,
              largest = d.dtype() == DType::f16 ? 12 : 30;
  return fill(d, "x", d.dtype(), shape, [&](Index i) {
    const Index row = i / shape[-1];
    const double value = distribution(values, i);
    if (far_mean)
      return value + (rows.chance(~row, 0.5) ? 1 : -1) * two_to(furthest - rows.below(row, 4));
    if (!scaled) return value;
    return rows.chance(~row, 0.15) ? rows.normal(row)
                                   : value * two_to(largest - rows.below(row, largest + 17));
  });
}

void generate_inputs(const Descriptor& d, Case& call) {
  const Shape shape = rows_shape(d, d.size("E"));
  const DType weights = d.fields.flag("f32_gamma") ? DType::f32 : d.dtype();
  call.tensors["x"] = draw_x(d, shape);
  if (d.fields.flag("gamma"))
    call.tensors["gamma"] = draw_tensor(d, "gamma", weights, {d.size("E")}, {0.5, 1});
  if (d.fields.flag("beta")) call.tensors["beta"] = draw_tensor(d, "beta", weights, {d.size("E")});
  add_d_out(d, shape, call);
}

std::vector<Mistake> mistakes(const Case& call) {
  std::vector<Mistake> all = norm_mistakes(call, true, 0);
  if (!call.has("gamma")) return all;
  Mistake shifted{"1 + gamma", "the weight is 1 + gamma", call};
  const Tensor gamma = shifted.instead.tensors["gamma"] =
      reference::converted(call["gamma"], DType::f64);
  for (Index i = 0; i < gamma.elements(); ++i) gamma.as<double>()[i] += 1;
  all.push_back(shifted);
  return all;
}

std::vector<reference::Terms> terms(const Case& call, std::string_view output,
                                    const std::vector<Shape>& positions) {
  if (output != "d_gamma" && output != "d_beta") return {};
  const reference::Sheet by_row = reference::layernorm_sheets(
      {.x = call["x"], .options = layernorm_args(call).options}, reference::values_only())[0];
  const Factor x(call["x"]), d_out(call["d_out"]);
  std::vector<reference::Terms> all(positions.size());
  for (Index row = 0; row < by_row.rows; ++row) {
    const reference::Expectations own = by_row.expect({row}, {});
    const double mean = *own.at("mean").value.as<double>(),
                 rstd = *own.at("rstd").value.as<double>();
    for (std::size_t n = 0; n < positions.size(); ++n) {
      const Index column = positions[n][0];
      all[n].values.push_back(d_out(row, column) *
                              (output == "d_beta" ? 1 : (x(row, column) - mean) * rstd));
    }
  }
  return all;
}

}  // namespace
}  // namespace ops::layernorm

LayerNormArgs layernorm_args(const Case& call) {
  return {.x = call["x"],
          .gamma = call["gamma"],
          .beta = call["beta"],
          .d_out = call["d_out"],
          .out = call["out"],
          .mean = call["mean"],
          .rstd = call["rstd"],
          .d_x = call["d_x"],
          .d_gamma = call["d_gamma"],
          .d_beta = call["d_beta"],
          .options = {call.options.real("eps")}};
}

Op layernorm_definition() {
  using namespace ops::layernorm;
  return {
      .name = "layernorm",
      .schema = {input("x", "... E").as_operand(), input("gamma", "E").optional("gamma"),
                 input("beta", "E").optional("beta"), upstream_gradient("d_out", "out"),
                 statistic("mean", "..."), statistic("rstd", "..."), output("out", "... E"),
                 gradient("d_x", "x"), gradient("d_gamma", "gamma"), gradient("d_beta", "beta")},
      .options = {OptionSpec::real("eps", 1e-5)},
      .fields = with_common_fields(
          {batch_field(), count_field("T"), width_field("E"), OptionSpec::flag("gamma"),
           OptionSpec::flag("beta"), OptionSpec::flag("f32_gamma").on_request()},
          with_common_families({"far_mean", "scaled"})),
      .sheets =
          [](const Case& call, const reference::Precision& precision) {
            return reference::layernorm_sheets(layernorm_args(call), precision);
          },
      .validate = [](const Case& call) { validate(layernorm_args(call)); },
      .generate = generate_inputs,
      .mistakes = mistakes,
      .terms = terms,
      .examples = layernorm_examples(),
      .model_sizes = {{"E", ModelSize::hidden}, {"eps", ModelSize::eps}},
      .python = {.usual = {{"input", {"x"}},
                           {"hidden_states", {"x"}},
                           {"weight", {"gamma"}},
                           {"w", {"gamma"}},
                           {"bias", {"beta"}},
                           {"b", {"beta"}},
                           {"epsilon", {"eps"}}}}};
}

}  // namespace kernvet
