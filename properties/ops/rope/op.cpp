#include "properties/ops/rope/op.h"

#include <algorithm>

#include <fmt/core.h>
#include <cmath>
#include "properties/diagnosis/diagnosis.h"
#include "properties/ops/common/binding.h"
#include "properties/ops/common/common_inputs.h"
#include "properties/ops/rope/frequencies.h"
#include "reference/numerics/number_format.h"
#include "reference/ops/rope.h"

namespace kernvet {
namespace ops::rope {
namespace {

std::vector<OutputSlot> plan(const Case& call) {
  const RopeArgs args = rope_args(call);
  validate(args);
  return {{"out", args.x.dtype, args.x.shape}};
}

void generate_inputs(const Descriptor& d, Case& call) {
  const Layout layout = layout_of(d.options);
  const bool packed = layout == Layout::thd;
  const Index batch = d.size("B"), length = d.size("S"), tokens = packed ? batch * length : length;
  const Shape shape = shape_in(layout, batch, d.size("H"), tokens, d.size("D"));
  call.tensors["x"] = draw_tensor(d, "x", d.dtype(), shape, common_family(d.family()));
  add_d_out(d, shape, call);

  // Each sequence starts somewhere below `positions`, and counts up from there.
  const Index reach = d.size("positions");
  if (reach > 0) {
    const Stream starts(d, "positions");
    call.tensors["positions"] = tabulate(
        DType::i64, packed ? Shape{tokens} : Shape{batch, length},
        [&](Index i) { return static_cast<double>(starts.below(i / length, reach) + i % length); });
  }
  const Index rotary = optional_integer(d.options, "rotary_dim").value_or(d.size("D"));
  if (!d.fields.is_default("inv_freq")) {
    call.tensors["inv_freq"] = draw_frequencies(d, rotary / 2);
    call.options.reset("theta");  // it has done its work
  }
  if (!d.fields.is_default("tables")) {
    const Index rows = std::max<Index>(d.options.integer("pos_offset"), 0) +
                       (reach > 0 ? reach - 1 + length : tokens);
    add_rope_tables(d, d.fields.word("tables") == "f32" ? DType::f32 : d.dtype(),
                    {rows, rotary / 2}, "", call);
  }
}

std::vector<Mistake> mistakes(const Case& call) {
  const bool interleaved = call.options.flag("interleaved");
  const Index offset = call.options.integer("pos_offset");
  std::vector<Mistake> all{declarable(call, "RoPE pairing",
                                      interleaved ? "channel i is paired with i + R/2"
                                                  : "neighbouring channels are paired",
                                      "interleaved", !interleaved),
                           with_option(call, "positions off by one",
                                       "every position is one too high", "pos_offset", offset + 1),
                           with_option(call, "positions off by one",
                                       "every position is one too low", "pos_offset", offset - 1)};
  const RopeArgs args = rope_args(call);
  const RopeProblem problem = validate(args);
  const auto with_positions = [&](const char* name, const std::string& explanation,
                                  const std::function<double(Index b, Index t)>& position) {
    const Shape shape = args.options.layout == Layout::thd ? Shape{problem.tokens}
                                                           : Shape{problem.batch, problem.tokens};
    all.push_back(with_option(call, name, explanation, "pos_offset", Index{0}));
    all.back().instead.tensors["positions"] = tabulate(DType::i64, shape, [&](Index i) {
      return position(i / problem.tokens, i % problem.tokens);
    });
  };
  if (args.positions && problem.batch > 1) {
    with_positions("one table for the batch", "every sequence gets the first one's positions",
                   [&](Index, Index t) { return static_cast<double>(problem.position(0, t)); });
  }
  if (args.cos) return all;
  for (const DType type : {DType::bf16, DType::f16}) {
    with_positions("16-bit positions", fmt::format("positions are rounded to {}", name_of(type)),
                   [&](Index b, Index t) {
                     const auto position = static_cast<double>(problem.position(b, t));
                     return reference::round_to(type,
                                                std::min(position, reference::largest_value(type)));
                   });
  }
  for (const DType type : {DType::bf16, DType::f16}) {
    if (!args.inv_freq) break;
    all.push_back(
        {"16-bit frequencies", fmt::format("inv_freq is rounded to {}", name_of(type)), call});
    all.back().instead.tensors["inv_freq"] = reference::converted(args.inv_freq, type);
  }
  if (args.options.mscale != 1) {
    all.push_back(with_option(call, "mscale applied twice",
                              "cos and sin are multiplied by mscale squared", "mscale",
                              args.options.mscale * args.options.mscale));
  }
  if (!args.inv_freq && 2 * problem.pairs < problem.head_dim) {
    const double share = 2.0 * problem.pairs / problem.head_dim;
    all.push_back(with_option(call, "frequencies over the whole head",
                              "theta's exponent is divided by D, not by rotary_dim", "theta",
                              std::pow(args.options.theta, share)));
  }
  return all;
}

OptionSpecs fields() {
  OptionSpecs own{count_field("B"),
                  width_field("H"),
                  count_field("S"),
                  OptionSpec::integer("D", Index{2}, 1).as(OptionSpec::Use::size),
                  OptionSpec::integer("positions", Index{0}, 0),
                  OptionSpec::word("tables", {"none", "f32", "dtype"})};
  for (const OptionSpec& each : frequency_fields()) own.push_back(each);
  return with_common_fields(own, with_common_families({}));
}

std::vector<Axis> axes(const Case& call, std::string_view /*output*/) {
  const Layout layout = layout_of(call.options);
  if (layout == Layout::thd) return {{"token"}, {"head"}, {"channel"}};
  if (layout == Layout::bshd) return {{"batch"}, {"token"}, {"head"}, {"channel"}};
  return {{"batch"}, {"head"}, {"token"}, {"channel"}};
}

}  // namespace
}  // namespace ops::rope

RopeArgs rope_args(const Case& call) {
  const Options& options = call.options;
  return {.x = call["x"],
          .cos = call["cos"],
          .sin = call["sin"],
          .positions = call["positions"],
          .d_out = call["d_out"],
          .out = call["out"],
          .d_x = call["d_x"],
          .options = {.layout = layout_of(options),
                      .pos_offset = options.integer("pos_offset"),
                      .interleaved = options.flag("interleaved"),
                      .theta = options.real("theta"),
                      .rotary_dim = optional_integer(options, "rotary_dim"),
                      .mscale = options.real("mscale")},
          .inv_freq = call["inv_freq"]};
}

Op rope_definition() {
  using namespace ops::rope;
  return {
      .name = "rope",
      // In the default layout. The tables have a row for each position, and a column for each pair.
      .schema = {input("x", "B H S D").as_operand().read_by_backward(false),
                 input("cos", "P R/2").optional("tables"), input("sin", "P R/2").optional("tables"),
                 input("positions", "B S").optional("positions"), upstream_gradient("d_out", "out"),
                 input("inv_freq", "R/2").optional("inv_freq").added(), output("out", "B H S D"),
                 gradient("d_x", "x")},
      .options = {layout_option(), signed_option("pos_offset"), OptionSpec::flag("interleaved"),
                  OptionSpec::real("theta", 10000.0), OptionSpec::integer("rotary_dim", {}, 1),
                  OptionSpec::real("mscale", 1.0).added()},
      .fields = fields(),
      .sheets =
          [](const Case& call, const reference::Precision& precision) {
            return reference::rope_sheets(rope_args(call), precision);
          },
      .plan = plan,
      .generate = generate_inputs,
      .resolve =
          [](Case& call) {
            const RopeArgs args = rope_args(call);
            call.options.set("rotary_dim", 2 * validate(args).pairs);
          },
      .mistakes = mistakes,
      .axes = axes,
      .examples = rope_examples(),
      .model_sizes = {{"H", ModelSize::heads},
                      {"D", ModelSize::rope_head},
                      {"rotary_dim", ModelSize::rotary_dim},
                      {"theta", ModelSize::theta}},
      .python = {.positional = 4,
                 .usual = {{"position_ids", {"positions"}},
                           {"base", {"theta"}},
                           {"attention_scaling", {"mscale"}},
                           {"rope_theta", {"theta"}}},
                 .guessed_first = true}};
}

}  // namespace kernvet
