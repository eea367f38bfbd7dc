#include "properties/ops/linear/op.h"

#include "properties/op/sampling.h"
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
  std::vector<OutputSlot> slots{{"out", out, problem.out_shape}};
  add_gradient_slots(call, {"x", "weight", "bias"}, slots);
  for (OutputSlot& slot : slots) {
    if (is_fp8(slot.dtype)) slot.dtype = out;
  }
  return slots;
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
  // One scale to a row needs no option.
  const auto block = [&](const std::string& name) {
    const Shape scales = call[name + "_scale"].shape;
    const bool by_row = scales.rank() == 2 && scales[0] > 1 && scales[1] == 1;
    return by_row && !call.options.is_set(name + "_block")
               ? Block{1, 0}
               : block_of(call.options, name + "_block");
  };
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
          .options = {block("x"), block("weight"), block("d_out")}};
}

const Op& linear_op() {
  using namespace ops::linear;
  static const Op op{
      .name = "linear",
      .inputs = {"x", "weight", "bias", "x_scale", "weight_scale", "d_out", "d_out_scale"},
      .outputs = {"out", "d_x", "d_weight", "d_bias"},
      .operands = {"x", "weight"},
      .formats = {{"x", "x_format"}, {"weight", "weight_format"}, {"d_out", "d_out_format"}},
      .options = with_kernel_options({format_option("x_format"), format_option("weight_format"),
                                      format_option("d_out_format", "e5m2"),
                                      block_option("x_block"), block_option("weight_block"),
                                      block_option("d_out_block"), dtype_option("out_dtype")}),
      .fields =
          with_common_fields({batch_field(), count_field("T"), width_field("K"), width_field("N"),
                              OptionSpec::flag("bias"), OptionSpec::flag("fp8"), scales_field()},
                             with_common_families({})),
      .plan = plan,
      .reference =
          [](const Case& call, const reference::Precision& precision) {
            return reference::linear(linear_args(call), precision);
          },
      .generate = generate_inputs,
      .switches = {{"bias", "bias"}, {"x_scale", "fp8"}},
      .terms = terms,
      .flops =
          [](const Case& call, bool backward) {
            return (backward ? 4.0 : 2.0) * call["x"].elements() * call["weight"].shape[0];
          },
      .pieces =
          [](const Case& call, const reference::Precision& precision, const Sampling& sampling,
             const reference::PieceVisitor& visit) {
            visit_sheets(reference::linear_sheets(linear_args(call), precision), call, sampling,
                         visit);
          }};
  return op;
}

}  // namespace kernvet
