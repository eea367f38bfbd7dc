#include "properties/ops/quantize/op.h"

#include <array>
#include <cmath>
#include <limits>

#include <fmt/core.h>
#include <algorithm>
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
  return {{.name = "scale", .dtype = DType::f32, .shape = problem.scale_shape, .exact = true},
          {.name = "codes", .dtype = args.options.format, .shape = args.x.shape, .exact = true}};
}

std::vector<reference::Sheet> sheets_of(const Case& call, reference::Precision precision) {
  const bool inverse = call.has_convention("inverse_scale");
  precision.fp8_by_reciprocal = precision.fp8_by_reciprocal || inverse;
  auto zero_scale = static_cast<float>(call.convention_number("zero_scale").value_or(1));
  if (inverse) zero_scale = 1 / zero_scale;  // the number is the one that the kernel returns
  std::vector<reference::Sheet> sheets = reference::quantize_sheets(
      quantize_args(call), precision,
      {static_cast<float>(call.convention_number("amax_floor").value_or(0)), zero_scale});
  for (reference::Sheet& sheet : sheets) {
    if (!inverse || !sheet.outputs.contains("scale")) continue;
    sheet.expect = [plain = sheet.expect](const reference::Indices& rows,
                                          const reference::Indices& columns) {
      reference::Expectations expectations = plain(rows, columns);
      const reference::Expected& scale = expectations["scale"];
      for (Index i = 0; i < scale.value.elements(); ++i) {
        double& value = scale.value.as<double>()[i];
        scale.drift.as<double>()[i] /= value * value;
        value = 1 / value;
      }
      return expectations;
    };
  }
  return sheets;
}

std::string_view suit_conventions(Case& call) {
  if (!call.has_convention("finite_input")) return {};
  const TensorView x = call.tensor("x");
  const std::vector<double> values = reference::read_all(x);
  if (std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) return {};
  call.tensors["x"] =
      tabulate(x.dtype, x.shape, [&](Index i) { return std::isfinite(values[i]) ? values[i] : 1; });
  return "finite_input";
}

// From the first scale that is not the contract's, in as few digits as may give it back.
std::vector<std::string> guess_conventions(const Case& call) {
  if (!call.holds("scale")) return {};
  const std::vector<double> got = reference::read_all(call.tensor("scale"));
  const reference::Expected expected = run_reference(call, reference::values_only()).at("scale");
  const auto wrong =
      std::mismatch(got.begin(), got.end(), expected.value.as<double>(), [](double a, double b) {
        return std::abs(a - b) <= 1e-5 * b;
      }).first;
  if (wrong == got.end() || !(*wrong >= 0 && std::isfinite(*wrong))) return {};
  const double scale = call.has_convention("inverse_scale") ? 1 / *wrong : *wrong;
  const double amax = scale * reference::largest_value(dtype_of(call.options, "format"));
  std::vector<std::string> guesses;
  for (const auto& [name, number] : {std::pair("amax_floor", amax), {"zero_scale", *wrong}}) {
    for (const int digits : {1, 3, 9}) {
      std::string word = fmt::format("{}:{:.{}g}", name, number, digits);
      std::erase(word, '+');
      if (std::isfinite(number)) guesses.push_back(word);
    }
  }
  return guesses;
}

// Every code, the tie above it, and that tie's two neighbours in x's own type.
double code_or_tie(const Descriptor& d, DType format, Index i) {
  const double code = reference::decode(format, i / 4 % 256);
  if (!std::isfinite(code)) return 0;
  const double tie = code + std::copysign(reference::spacing_at(format, code) / 2, code);
  const double step = reference::spacing_at(d.dtype(), tie);
  return std::array{code, tie, tie - step, tie + step}[i % 4];
}

// `ties` meets its ties when the scale is a power of two. `blocks`: each block has a magnitude of
// its own, down to tiny and zero. `specials`: a few NaN, Inf and -0.
Tensor draw_x(const Descriptor& d, DType format, const Shape& shape) {
  const Stream values(d, "x"), blocks(d, "blocks");
  const Distribution distribution = common_family(d.family());
  const Block block = block_of(d.options, "block").resolved(shape[0], shape[1]);
  const Index reach = d.dtype() == DType::f16 ? 12 : 40;
  const bool ties = d.family() == "ties", by_block = d.family() == "blocks",
             specials = d.family() == "specials";
  return fill(d, "x", d.dtype(), shape, [&](Index i) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (ties) return code_or_tie(d, format, values.below(0, 1024) + 37 * i);
    if (specials && values.chance(~i, 0.05))
      return std::array{std::nan(""), kInfinity, -kInfinity, -0.0}[i % 4];
    if (!by_block) return distribution(values, i);
    const Index which = i / shape[1] / block.rows * shape[1] + i % shape[1] / block.columns;
    const Index kind = blocks.below(~which, 8);
    const Index exponent =
        kind == 1 ? (reach == 12 ? -22 : -122) : blocks.below(which, 2 * reach + 1) - reach;
    return kind == 0 ? 0 : values.normal(i) * two_to(exponent);
  });
}

void generate_inputs(const Descriptor& d, Case& call) {
  const DType format = dtype_of(d.options, "format");
  const Shape shape{d.size("R"), d.size("C")};
  call.tensors["x"] = draw_x(d, format, shape);
  const Stream stream(d, "scale");
  const Index reach = d.fields.word("scales") == "spread" ? 20 : 0;
  const auto scale = [&](Index i) {
    if (d.family() == "ties") return 1.0;
    return (0.5 + stream.uniform(i)) / code_gain(d, format) *
           two_to(stream.below(~i, 2 * reach + 1) - reach);
  };
  if (d.fields.flag("given_scale")) {
    call.tensors["given_scale"] =
        tabulate(DType::f32, block_of(d.options, "block").scale_shape(shape[0], shape[1]), scale);
  }
  if (d.size("history") > 0) {
    call.tensors["amax_history"] = tabulate(DType::f32, {d.size("history")}, [&](Index i) {
      return scale(i) * reference::largest_value(format);
    });
  }
}

}  // namespace
}  // namespace ops::quantize

QuantizeArgs quantize_args(const Case& call) {
  const Options& options = call.options;
  const std::string& rule = options.word("scale_rule");
  return {.x = call.tensor("x"),
          .given_scale = call.tensor("given_scale"),
          .amax_history = call.tensor("amax_history"),
          .codes = call.tensor("codes"),
          .scale = call.tensor("scale"),
          .options = {.format = dtype_of(options, "format"),
                      .block = block_of(options, "block"),
                      .saturate = options.is_set("saturate") ? options.flag("saturate")
                                                             : !call.has_convention("no_saturate"),
                      .scale_rule = rule == "amax"   ? ScaleRule::amax
                                    : rule == "pow2" ? ScaleRule::pow2
                                                     : ScaleRule::e8m0,
                      .margin = options.integer("margin")}};
}

OpDefinition quantize_definition() {
  using namespace ops::quantize;
  return {
      .name = "quantize",
      .schema = {input("x", "R C").as_operand(),
                 input("given_scale", "blocks").scaling("codes").optional("given_scale"),
                 input("amax_history", "history").optional("history"),
                 output("scale", "blocks").scaling("codes"),
                 output("codes", "R C").fp8_by("format")},
      .options = {OptionSpec::word("format", {"e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"}),
                  block_option("block"), OptionSpec::flag("saturate", true),
                  OptionSpec::word("scale_rule", {"amax", "pow2", "e8m0"}),
                  signed_option("margin")},
      .fields =
          with_common_fields({count_field("R"), width_field("C"), OptionSpec::flag("given_scale"),
                              OptionSpec::integer("history", Index{0}, 0), scales_field()},
                             with_common_families({"ties", "blocks", "specials"})),
      .sheets = sheets_of,
      .plan = plan,
      .generate = generate_inputs,
      .resolve =
          [](Case& call) { call.options.set("saturate", quantize_args(call).options.saturate); },
      .examples = quantize_examples(),
      .model_sizes = {{"C", ModelSize::hidden}},
      .python = {.positional = 1, .guessed_first = true},
      .suit_conventions = suit_conventions,
      .guess_conventions = guess_conventions};
}

}  // namespace kernvet
