#include "properties/ops/scaled_matmul/op.h"

#include "properties/diagnosis/diagnosis.h"
#include "properties/ops/common/binding.h"
#include "properties/ops/common/fp8_inputs.h"
#include "properties/ops/common/product_terms.h"
#include "reference/ops/scaled_matmul.h"

namespace kernvet {
namespace ops::scaled_matmul {
namespace {

std::vector<OutputSlot> plan(const Case& call) {
  return {{"out", dtype_of(call.options, "out_dtype", DType::f32),
           validate(scaled_matmul_args(call)).out_shape}};
}

void generate_inputs(const Descriptor& d, Case& call) {
  add_fp8_matrix(d, "a", {d.size("M"), d.size("K")}, call);
  add_fp8_matrix(d, "b", {d.size("N"), d.size("K")}, call);
  set_out_dtype(d, call);
}

std::vector<reference::Terms> terms(const Case& call, std::string_view /*output*/,
                                    const std::vector<Shape>& positions) {
  const ScaledMatmulArgs args = scaled_matmul_args(call);
  const ScaledMatmulProblem problem = validate(args);
  std::vector<reference::Terms> all = product_terms(
      Factor(args.a, problem.a), Factor(args.b, problem.b), problem.out_shape, positions);
  for (std::size_t n = 0; n < all.size() && args.options.alpha != 0; ++n) {
    for (double& term : all[n].values) term *= args.options.alpha;
    // Before alpha, and before the scales too.
    const double scales = read_real(problem.a.scale, {positions[n][0] / problem.a.block.rows, 0}) *
                          read_real(problem.b.scale, {positions[n][1] / problem.b.block.rows, 0});
    all[n].factors = {{1}, {1 / args.options.alpha}, {1 / (args.options.alpha * scales)}};
  }
  return all;
}

std::vector<Mistake> mistakes(const Case& call) {
  std::vector<Mistake> all;
  for (const Names& names : {Names{"a"}, Names{"b"}, Names{"a", "b"}}) {
    Mistake mistake{"FNUZ read as OCP", "e4m3fnuz codes are decoded as e4m3, whose bias is 1 less",
                    call};
    bool applies = true;
    for (const std::string_view name : names) {
      applies = applies && call.tensor(name).dtype == DType::e4m3fnuz;
      Tensor& codes = mistake.instead.tensors[std::string(name)];
      codes = codes.viewed_as(codes.retyped(DType::e4m3));
      mistake.instead.options.reset(std::string(name) + "_format");
    }
    if (applies) all.push_back(mistake);
  }
  return all;
}

}  // namespace
}  // namespace ops::scaled_matmul

ScaledMatmulArgs scaled_matmul_args(const Case& call) {
  const Options& options = call.options;
  return {.a = call.tensor("a"),
          .b = call.tensor("b"),
          .a_scale = call.tensor("a_scale"),
          .b_scale = call.tensor("b_scale"),
          .out = call.tensor("out"),
          .options = {block_of(options, "a_block"), block_of(options, "b_block"),
                      options.real("alpha")}};
}

OpDefinition scaled_matmul_definition() {
  using namespace ops::scaled_matmul;
  return {
      .name = "scaled_matmul",
      .schema = {input("a", "M K").as_operand().fp8_by("a_format"),
                 input("b", "N K").as_operand().fp8_by("b_format"),
                 input("a_scale", "blocks").scaling("a"), input("b_scale", "blocks").scaling("b"),
                 output("out", "M N")},
      .options = {format_option("a_format"), format_option("b_format"), block_option("a_block"),
                  block_option("b_block"), OptionSpec::real("alpha", 1.0),
                  dtype_option("out_dtype")},
      .fields =
          with_common_fields({count_field("M"), width_field("K"), width_field("N"), scales_field()},
                             with_common_families({})),
      .sheets =
          [](const Case& call, const reference::Precision& precision) {
            return reference::scaled_matmul_sheets(scaled_matmul_args(call), precision);
          },
      .plan = plan,
      .generate = generate_inputs,
      .mistakes = mistakes,
      .terms = terms,
      .flops = [](const Case& call,
                  bool) { return 2.0 * call.tensor("a").elements() * call.tensor("b").shape[0]; },
      .examples = scaled_matmul_examples(),
      .model_sizes = {{"K", ModelSize::hidden}, {"N", ModelSize::kv_width}},
      .python = {.guessed_first = true}};
}

}  // namespace kernvet
