#include "properties/ops/linear/op.h"

#include "properties/ops/common/binding.h"
#include "properties/ops/common/fp8_inputs.h"
#include "properties/ops/common/product_terms.h"
#include "reference/ops/linear.h"

namespace kernvet {
namespace ops::linear {
namespace {

std::vector<OutputSlot> plan(const Case& call) {
  const LinearArgs args = linear_args(call);
  const LinearProblem problem = validate(args);
  const DType out =
      dtype_of(call.options, "out_dtype", is_fp8(args.x.dtype) ? DType::f32 : args.x.dtype);
  return {{"out", out, problem.out_shape}};
}

void generate_inputs(const Descriptor& d, Case& call) {
  const Distribution distribution = common_family(d.family());
  const auto add = [&](const std::string& name, const Shape& shape) {
    if (d.fields.flag("fp8")) return add_fp8_matrix(d, name, shape, call);
    call.tensors[name] = draw_tensor(d, name, d.dtype(), shape, distribution);
  };
  add("x", rows_shape(d, d.size("K")));
  add("weight", {d.size("N"), d.size("K")});
  if (d.fields.flag("backward")) add("d_out", rows_shape(d, d.size("N")));
  if (d.fields.flag("bias"))
    call.tensors["bias"] = draw_tensor(d, "bias", d.dtype(), {d.size("N")}, distribution);
  if (d.fields.flag("fp8")) set_out_dtype(d, call);
}

std::vector<reference::Terms> terms(const Case& call, std::string_view output,
                                    const std::vector<Shape>& positions) {
  const LinearArgs args = linear_args(call);
  const LinearProblem problem = validate(args);
  const Factor x(args.x, problem.x), weight(args.weight, problem.weight);
  const Shape shape = call[output].shape;
  if (output == "out") {
    std::vector<reference::Terms> all = product_terms(x, weight, shape, positions);
    for (std::size_t n = 0; args.bias && n < all.size(); ++n)
      all[n].addend = Factor(args.bias)(0, positions[n][-1]);
    return all;
  }
  const Factor d_out(args.d_out, problem.d_out);
  if (output == "d_x") return product_terms(d_out, weight.transposed(), shape, positions);
  if (output == "d_weight")
    return product_terms(d_out.transposed(), x.transposed(), shape, positions);
  const double one = 1;
  const Factor ones(
      TensorView::dense(&one, DType::f64, {}).with_axis(0, args.x.shape.without(-1).elements()));
  return product_terms(ones, d_out.transposed(), shape, positions);
}

}  // namespace
}  // namespace ops::linear

LinearArgs linear_args(const Case& call) {
  return {.x = call["x"],
          .weight = call["weight"],
          .bias = call["bias"],
          .d_out = call["d_out"],
          .x_scale = call["x_scale"],
          .weight_scale = call["weight_scale"],
          .d_out_scale = call["d_out_scale"],
          .out = call["out"],
          .d_x = call["d_x"],
          .d_weight = call["d_weight"],
          .d_bias = call["d_bias"],
          .options = {block_of(call, "x"), block_of(call, "weight"), block_of(call, "d_out")}};
}

Op linear_definition() {
  using namespace ops::linear;
  return {
      .name = "linear",
      .schema = {input("x", "... K").as_operand().fp8_by("x_format"),
                 input("weight", "N K").as_operand().fp8_by("weight_format"),
                 input("bias", "N").optional("bias"),
                 input("x_scale", "blocks").scaling("x").optional("fp8"),
                 input("weight_scale", "blocks").scaling("weight").optional("fp8"),
                 upstream_gradient("d_out", "out").fp8_by("d_out_format"),
                 input("d_out_scale", "blocks").scaling("d_out").optional(), output("out", "... N"),
                 gradient("d_x", "x"), gradient("d_weight", "weight"), gradient("d_bias", "bias")},
      .options = fp8_product_options(),
      .fields =
          with_common_fields({batch_field(), count_field("T"), width_field("K"), width_field("N"),
                              OptionSpec::flag("bias"), OptionSpec::flag("fp8"), scales_field()},
                             with_common_families({})),
      .sheets =
          [](const Case& call, const reference::Precision& precision) {
            return reference::linear_sheets(linear_args(call), precision);
          },
      .plan = plan,
      .generate = generate_inputs,
      .terms = terms,
      .flops =
          [](const Case& call, bool backward) {
            return (backward ? 4.0 : 2.0) * call["x"].elements() * call["weight"].shape[0];
          },
      .examples = linear_examples(),
      .model_sizes = {{"K", ModelSize::hidden}, {"N", ModelSize::kv_width}},
      .python = {.positional = 3,
                 .usual = {{"input", {"x"}}, {"w", {"weight"}}},
                 .guessed_first = true}};
}

}  // namespace kernvet
