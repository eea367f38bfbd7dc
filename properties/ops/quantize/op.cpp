#include "properties/ops/quantize/op.h"

#include <cmath>

#include <fmt/core.h>
#include <algorithm>
#include "properties/diagnosis/diagnosis.h"
#include "properties/ops/common/binding.h"
#include "properties/ops/common/fp8_inputs.h"
#include "reference/numerics/number_format.h"
#include "reference/ops/quantize.h"

namespace kernvet {
namespace ops::quantize {
namespace {

std::vector<OutputSlot> plan(const Case& call) {
  const QuantizeArgs args = quantize_args(call);
  const QuantizeProblem problem = validate(args);
  const DType stored = args.options.format == DType::e2m1 ? DType::u8 : args.options.format;
  std::vector<OutputSlot> slots{
      {.name = "scale", .dtype = DType::f32, .shape = problem.scale_shape, .exact = true},
      {.name = "codes", .dtype = stored, .shape = problem.codes_shape, .exact = true}};
  if (args.options.scale_rule == ScaleRule::nvfp4)
    slots.push_back({.name = "global_scale",
                     .dtype = DType::f32,
                     .shape = args.global_scale.shape,
                     .exact = true});
  return slots;
}

reference::ScaleConventions conventions_of(const Case& call) {
  using Exponent = reference::ScaleConventions::Exponent;
  const auto number = [&](const char* name, double absent) {
    return static_cast<float>(call.convention_number(name).value_or(absent));
  };
  // The number is the one that the kernel returns.
  const float zero_scale = number("zero_scale", 1);
  return {.amax_floor = number("amax_floor", 0),
          .zero_scale = call.has_convention("inverse_scale") ? 1 / zero_scale : zero_scale,
          .declares_zero_scale = call.convention_number("zero_scale").has_value(),
          .scale_floor = number("scale_floor", 0),
          .mx_exponent = call.has_convention("scale_even")   ? Exponent::of_rounded_amax
                         : call.has_convention("scale_ceil") ? Exponent::up
                                                             : Exponent::down,
          .fp4_ties = call.has_convention("ties_away")      ? reference::Ties::away_from_zero
                      : call.has_convention("ties_to_zero") ? reference::Ties::toward_zero
                                                            : reference::Ties::to_even,
          .inverse_global_scale = call.has_convention("inverse_global_scale")};
}

std::vector<reference::Sheet> sheets_of(const Case& call, reference::Precision precision) {
  const bool inverse = call.has_convention("inverse_scale");
  precision.fp8_by_reciprocal = precision.fp8_by_reciprocal || inverse;
  std::vector<reference::Sheet> sheets =
      reference::quantize_sheets(quantize_args(call), precision, conventions_of(call));
  for (reference::Sheet& sheet : sheets) {
    if (!inverse || !sheet.outputs.contains("scale")) continue;
    sheet.expect = [plain = sheet.expect](const reference::Indices& rows,
                                          const reference::Indices& columns) {
      reference::Expectations expectations = plain(rows, columns);
      const reference::Expected& scale = expectations["scale"];
      for (Index i = 0; i < scale.value.elements(); ++i) {
        double& value = scale.value.as<double>()[i];
        if (scale.drift) scale.drift.as<double>()[i] /= value * value;
        value = 1 / value;
      }
      return expectations;
    };
  }
  return sheets;
}

std::string_view suit_conventions(Case& call) {
  if (!call.has_convention("finite_input")) return {};
  const TensorView x = call["x"];
  const std::vector<double> values = reference::read_all(x);
  if (std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) return {};
  call.tensors["x"] =
      tabulate(x.dtype, x.shape, [&](Index i) { return std::isfinite(values[i]) ? values[i] : 1; });
  return "finite_input";
}

void imply(Op::FixedValues& fixed, const std::function<bool(std::string_view)>& /*takes*/) {
  if (fixed.contains("scale_rule") &&
      contains({fixed["scale_rule"].begin(), fixed["scale_rule"].end()}, "nvfp4"))
    fixed.try_emplace("format", 1, "e2m1");
}

// From the first scale that is not the contract's, in as few digits as may give it back.
std::vector<std::string> guess_conventions(const Case& call) {
  if (!call.has("scale")) return {};
  const std::vector<double> got = reference::read_all(call["scale"]);
  const reference::Expected expected = run_reference(call, reference::values_only()).at("scale");
  const auto wrong =
      std::mismatch(got.begin(), got.end(), expected.value.as<double>(), [](double a, double b) {
        return std::abs(a - b) <= 1e-5 * b;
      }).first;
  if (wrong == got.end() || !(*wrong >= 0 && std::isfinite(*wrong))) return {};
  const double scale = call.has_convention("inverse_scale") ? 1 / *wrong : *wrong;
  const double amax = scale * reference::largest_value(dtype_of(call.options, "format"));
  std::vector<std::string> guesses;
  for (const auto& [name, number] :
       {std::pair("amax_floor", amax), {"zero_scale", *wrong}, {"scale_floor", scale}}) {
    if (name == std::string_view("scale_floor") &&
        quantize_args(call).options.scale_rule < ScaleRule::mx)
      continue;
    for (const int digits : {1, 3, 9}) {
      std::string word = fmt::format("{}:{:.{}g}", name, number, digits);
      std::erase(word, '+');
      if (std::isfinite(number)) guesses.push_back(word);
    }
  }
  return guesses;
}

}  // namespace
}  // namespace ops::quantize

QuantizeArgs quantize_args(const Case& call) {
  const Options& options = call.options;
  const Names& rules = options.spec("scale_rule").choices;
  return {.x = call["x"],
          .given_scale = call["given_scale"],
          .amax_history = call["amax_history"],
          .codes = call["codes"],
          .scale = call["scale"],
          .options = {.format = dtype_of(options, "format"),
                      .block = block_of(options, "block"),
                      .saturate = options.is_set("saturate") ? options.flag("saturate")
                                                             : !call.has_convention("no_saturate"),
                      .scale_rule = static_cast<ScaleRule>(
                          std::ranges::find(rules, options.word("scale_rule")) - rules.begin()),
                      .margin = options.integer("margin")},
          .global_scale = call["global_scale"]};
}

Op quantize_definition() {
  using namespace ops::quantize;
  return {.name = "quantize",
          .schema = {input("x", "R C").as_operand(),
                     input("given_scale", "blocks").scaling("codes").optional("given_scale"),
                     input("amax_history", "history").optional("history"),
                     output("global_scale", "").added(), output("scale", "blocks").scaling("codes"),
                     output("codes", "R C").fp8_by("format")},
          .options = {OptionSpec::word("format", {"e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"})
                          .with_added_choices({"e2m1"}),
                      block_option("block"), OptionSpec::flag("saturate", true),
                      OptionSpec::word("scale_rule", {"amax", "pow2", "e8m0"})
                          .with_added_choices({"mx", "nvfp4"}),
                      signed_option("margin")},
          .fields = with_common_fields(
              {count_field("R"), width_field("C"), OptionSpec::flag("given_scale"),
               OptionSpec::integer("history", Index{0}, 0), scales_field()},
              with_common_families({"ties", "blocks", "specials"})),
          .sheets = sheets_of,
          .plan = plan,
          .generate = quantize_inputs,
          .resolve =
              [](Case& call) {
                const QuantizeOptions options = quantize_args(call).options;
                call.options.set("saturate", options.saturate);
                call.options.set(
                    "block", Integers{options.block_in_use().rows, options.block_in_use().columns});
              },
          .mistakes = quantize_mistakes,
          .examples = quantize_examples(),
          .model_sizes = {{"C", ModelSize::hidden}},
          .python = {.positional = 1, .guessed_first = true},
          .suit_conventions = suit_conventions,
          .guess_conventions = guess_conventions,
          .imply = imply};
}

}  // namespace kernvet
