#include "properties/ops/grouped_matmul/op.h"

#include <fmt/core.h>

#include <algorithm>

#include "properties/diagnosis/diagnosis.h"
#include "properties/ops/common/binding.h"
#include "properties/ops/common/fp8_inputs.h"
#include "properties/ops/common/product_terms.h"
#include "reference/ops/grouped_matmul.h"

namespace kernvet {
namespace ops::grouped_matmul {
namespace {

std::vector<OutputSlot> plan(const Case& call) {
  const GroupedMatmulArgs args = grouped_matmul_args(call);
  const Shape shape = validate(args).out_shape;
  return {{"out",
           dtype_of(call.options, "out_dtype", is_fp8(args.x.dtype) ? DType::f32 : args.x.dtype),
           shape}};
}

// The field `groups`: `even` sizes; `random` ones; `skewed`, where a few groups have most rows; and
// `sparse`, where many have no row or one.
Integers draw_offsets(const Descriptor& d) {
  const Index count = d.size("G"), rows = d.size("T");
  const std::string& kind = d.fields.word("groups");
  const Stream stream(d, "offsets");
  Integers offsets{0, rows};
  for (Index g = 1; g < count; ++g) {
    Index cut = kind == "even" ? rows * g / count : stream.below(g, rows + 1);
    if (kind == "skewed") cut >>= stream.below(~g, 4) + 3;
    if (kind == "skewed" && stream.chance(count, 0.5)) cut = rows - cut;
    if (kind == "sparse" && stream.chance(~g, 0.7))
      cut =
          std::min(offsets[stream.below(count + g, g + 1)] + stream.below(2 * count + g, 2), rows);
    offsets.push_back(cut);
  }
  std::ranges::sort(offsets);
  return offsets;
}

void generate_inputs(const Descriptor& d, Case& call) {
  const auto add = [&](const std::string& name, const Shape& shape) {
    if (d.fields.flag("fp8")) return add_fp8_matrix(d, name, shape, call, shape.rank() == 3);
    call.tensors[name] = draw_tensor(d, name, d.dtype(), shape, common_family(d.family()));
  };
  add("x", {d.size("T"), d.size("K")});
  add("weight", {d.size("G"), d.size("N"), d.size("K")});
  call.tensors["offsets"] = integer_tensor(draw_offsets(d));
  if (d.fields.flag("backward")) add("d_out", {d.size("T"), d.size("N")});
  if (d.fields.flag("fp8")) set_out_dtype(d, call);
}

Index group_of_row(const GroupedMatmulArgs& args, Index row) {
  Index group = 0;
  while (group_start(args, group + 1) <= row) ++group;
  return group;
}

std::vector<reference::Terms> terms(const Case& call, std::string_view output,
                                    const std::vector<Shape>& positions) {
  const GroupedMatmulArgs args = grouped_matmul_args(call);
  const GroupedMatmulProblem problem = validate(args);
  const Factor x(args.x, problem.x), d_out(args.d_out ? args.d_out : args.x, problem.d_out);
  std::vector<reference::Terms> all;
  for (const Shape& at : positions) {
    const Index g = output == "d_weight" ? at[0] : group_of_row(args, at[0]);
    const Factor weight(args.weight.at(0, g), problem.weight(g));
    if (output == "d_weight") {
      std::vector<double>& values = all.emplace_back().values;
      for (Index row = group_start(args, g); row < group_start(args, g + 1); ++row)
        values.push_back(d_out(row, at[1]) * x(row, at[2]));
    } else {
      all.push_back(product_terms(output == "out" ? x : d_out,
                                  output == "out" ? weight : weight.transposed(),
                                  call[output].shape, {at})[0]);
    }
  }
  return all;
}

std::vector<Mistake> mistakes(const Case& call) {
  const GroupedMatmulArgs args = grouped_matmul_args(call);
  const Index groups = args.weight.shape[0], rows = args.x.shape[0];
  std::vector<Mistake> all;
  for (const Index tile : {16, 32, 64, 128}) {
    Integers moved;
    for (Index g = 0; g <= groups; ++g)
      moved.push_back(std::min((group_start(args, g) + tile - 1) / tile * tile, rows));
    Mistake& straddling = all.emplace_back(Mistake{
        "tile straddles groups",
        fmt::format("each tile of {} rows takes the weight of its first row's group", tile), call});
    straddling.instead.tensors["offsets"] = integer_tensor(moved);
  }
  if (args.weight_scale && groups > 1) {
    Mistake& shared = all.emplace_back(
        Mistake{"first group's scale", "every group takes the first group's weight_scale", call});
    shared.instead.tensors["weight_scale"] =
        Tensor::dense_copy(args.weight_scale.at(0, 0).with_axis(0, groups));
  }
  return all;
}

}  // namespace
}  // namespace ops::grouped_matmul

GroupedMatmulArgs grouped_matmul_args(const Case& call) {
  return {.x = call["x"],
          .weight = call["weight"],
          .offsets = call["offsets"],
          .d_out = call["d_out"],
          .x_scale = call["x_scale"],
          .weight_scale = call["weight_scale"],
          .d_out_scale = call["d_out_scale"],
          .out = call["out"],
          .d_x = call["d_x"],
          .d_weight = call["d_weight"],
          .options = {block_of(call, "x"), block_of(call, "weight", 1), block_of(call, "d_out")}};
}

Op grouped_matmul_definition() {
  using namespace ops::grouped_matmul;
  return {
      .name = "grouped_matmul",
      .schema = {input("x", "T K").as_operand().fp8_by("x_format"),
                 input("weight", "G N K").as_operand().fp8_by("weight_format"),
                 input("offsets", "G+1"), input("x_scale", "blocks").scaling("x").optional("fp8"),
                 input("weight_scale", "G blocks").scaling("weight").optional("fp8"),
                 upstream_gradient("d_out", "out").fp8_by("d_out_format"),
                 input("d_out_scale", "blocks").scaling("d_out").optional(), output("out", "T N"),
                 gradient("d_x", "x"), gradient("d_weight", "weight")},
      .options = fp8_product_options(),
      .fields = with_common_fields(
          {width_field("G"), count_field("T"), width_field("K"), width_field("N"),
           OptionSpec::word("groups", {"even", "random", "skewed", "sparse"}),
           OptionSpec::flag("fp8"), scales_field()},
          with_common_families({})),
      .sheets =
          [](const Case& call, const reference::Precision& precision) {
            return reference::grouped_matmul_sheets(grouped_matmul_args(call), precision);
          },
      .plan = plan,
      .generate = generate_inputs,
      .mistakes = mistakes,
      .terms = terms,
      .flops =
          [](const Case& call, bool backward) {
            return (backward ? 4.0 : 2.0) * call["x"].elements() * call["weight"].shape[1];
          },
      .examples = grouped_matmul_examples(),
      .model_sizes = {{"G", ModelSize::experts},
                      {"K", ModelSize::expert_input},
                      {"N", ModelSize::expert_width}},
      .python = {.positional = 3, .usual = {{"input", {"x"}}, {"w", {"weight"}}}}};
}

}  // namespace kernvet
