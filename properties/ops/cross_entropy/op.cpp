#include "properties/ops/cross_entropy/op.h"

#include <algorithm>
#include <cmath>

#include "properties/diagnosis/diagnosis.h"
#include "properties/ops/common/binding.h"
#include "properties/ops/common/common_inputs.h"
#include "reference/numerics/number_format.h"
#include "reference/ops/cross_entropy.h"

namespace kernvet {
namespace ops::cross_entropy {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

DType type_of_out(const Case& call) {
  return dtype_of(call.options, "out_dtype", statistics_type(call["logits"].dtype));
}

std::vector<OutputSlot> plan(const Case& call) {
  const CrossEntropyArgs args = cross_entropy_args(call);
  const Shape out = validate(args);
  return {{"out", type_of_out(call), out},
          {"lse", statistics_type(args.logits.dtype), args.logits.shape.without(-1)}};
}

// The first and last words are favoured, since a kernel's edges are there. Never the ignore_index,
// unless the vocabulary has nothing else.
Index word_of_row(const Descriptor& d, const Stream& words, Index row) {
  const Index size = d.size("V"), kind = words.below(~row, 8);
  const Index word = kind == 0 ? 0 : kind == 1 ? size - 1 : words.below(row, size);
  return word == d.options.integer("ignore_index") ? (word + 1) % size : word;
}

// `shifted`: whole rows far from 0. `confident`: the target far above the rest, as in a trained
// model. `rising`: the maximum grows all along the row. `masked`: runs of -inf, at the start too.
Tensor draw_logits(const Descriptor& d, const Shape& shape) {
  const Distribution distribution = common_family(d.family());
  const Stream values(d, "logits"), rows(d, "rows"), words(d, "target");
  const Index size = shape[-1];
  const std::string& family = d.family();
  const bool is_common = !contains({"shifted", "confident", "rising", "masked"}, family);
  const bool may_mask = d.options.real("label_smoothing") == 0;
  return fill(d, "logits", d.dtype(), shape, [&](Index i) {
    const Index row = i / size, column = i % size;
    const double value = distribution(values, i);
    if (is_common) return 2 * value;
    const bool is_target = column == word_of_row(d, words, row);
    if (family == "shifted")
      return 2 * value + (rows.chance(~row, 0.5) ? 25 : -25) * two_to(2 * rows.below(row, 3));
    if (family == "confident")
      return 2 * value + (is_target ? 5.0 + static_cast<double>(rows.below(row, 20)) : 0);
    if (family == "rising")
      return value / 4 + 12.0 * static_cast<double>(column) / static_cast<double>(size);
    const bool is_hidden = column < rows.below(row, size) / 2 || values.chance(~i, 0.2);
    return is_hidden && !is_target && may_mask ? kMinusInfinity : 2 * value;
  });
}

void generate_inputs(const Descriptor& d, Case& call) {
  const Shape shape = rows_shape(d, d.size("V")), by_row = shape.without(-1);
  const Stream words(d, "target"), ignored(d, "ignored");
  const std::string& ignoring = d.fields.word("ignored");
  const double share = ignoring == "all"    ? 1
                       : ignoring == "most" ? 0.9
                       : ignoring == "some" ? 0.3
                                            : 0;
  call.tensors["logits"] = draw_logits(d, shape);
  const Tensor target = call.tensors["target"] = Tensor::zeros(DType::i64, by_row);
  for (Index row = 0; row < by_row.elements(); ++row)
    target.as<Index>()[row] =
        ignored.chance(row, share) ? d.options.integer("ignore_index") : word_of_row(d, words, row);
  if (!d.fields.flag("backward")) return;
  const bool is_reduced = d.options.word("reduction") != "none";
  call.tensors["d_out"] = draw_tensor(d, "d_out", type_of_out(call), is_reduced ? Shape() : by_row,
                                      is_reduced ? Distribution{1.5, 0.25} : Distribution());
}

std::vector<Mistake> mistakes(const Case& call) {
  const CrossEntropyArgs args = cross_entropy_args(call);
  const std::vector<double> targets = reference::read_all(args.target);
  const auto rows = static_cast<double>(targets.size());
  const double kept = rows - static_cast<double>(std::ranges::count(
                                 targets, static_cast<double>(args.options.ignore_index)));
  std::vector<Mistake> all;
  if (args.options.reduction == Reduction::mean && kept > 0 && kept < rows) {
    all.push_back({"mean over all rows", "the mean divides by all rows, not by those that are kept",
                   call, "", [=](std::string_view output, const Shape&, double exact) {
                     return output == "lse"
                                ? Prediction()
                                : Prediction{Prediction::Kind::value, exact * kept / rows};
                   }});
  }
  if (const double softcap = args.options.softcap; softcap > 0) {
    all.push_back({"soft-cap derivative", "backward leaves out the soft-cap's derivative", call, "",
                   [=](std::string_view output, const Shape& position, double exact) {
                     if (output != "d_logits") return Prediction();
                     const double logit =
                         reference::read_element(args.logits.dtype, args.logits.address(position));
                     const double guess = exact * std::pow(std::cosh(logit / softcap), 2);
                     return std::abs(logit / softcap) < 8
                                ? Prediction{Prediction::Kind::value, guess}
                                : Prediction();
                   }});
  }
  for (const char* option : {"label_smoothing", "softcap", "z_loss"}) {
    if (call.options.real(option) == 0) continue;
    Mistake& left_out = all.emplace_back(Mistake{std::string(option) + " left out",
                                                 std::string(option) + " is taken to be 0", call});
    left_out.instead.options.set(option, 0.0);
  }
  return all;
}

}  // namespace
}  // namespace ops::cross_entropy

CrossEntropyArgs cross_entropy_args(const Case& call) {
  const std::string& reduction = call.options.word("reduction");
  return {.logits = call["logits"],
          .target = call["target"],
          .d_out = call["d_out"],
          .out = call["out"],
          .lse = call["lse"],
          .d_logits = call["d_logits"],
          .options = {call.options.integer("ignore_index"), call.options.real("label_smoothing"),
                      call.options.real("softcap"), call.options.real("z_loss"),
                      reduction == "mean"  ? Reduction::mean
                      : reduction == "sum" ? Reduction::sum
                                           : Reduction::none}};
}

Op cross_entropy_definition() {
  using namespace ops::cross_entropy;
  return {.name = "cross_entropy",
          .schema = {input("logits", "... V").as_operand(), input("target", "..."),
                     upstream_gradient("d_out", "out"), statistic("lse", "..."),
                     output("out", "..."), gradient("d_logits", "logits")},
          .options = {OptionSpec::integer("ignore_index", Index{-100},
                                          std::numeric_limits<Index>::min()),
                      OptionSpec::real("label_smoothing", 0.0), OptionSpec::real("softcap", 0.0),
                      OptionSpec::real("z_loss", 0.0),
                      OptionSpec::word("reduction", {"mean", "sum", "none"}),
                      dtype_option("out_dtype")},
          .fields = with_common_fields(
              {batch_field(), count_field("T"), width_field("V"),
               OptionSpec::word("ignored", {"none", "some", "most", "all"})},
              with_common_families({"shifted", "confident", "rising", "masked"})),
          .sheets =
              [](const Case& call, const reference::Precision& precision) {
                return reference::cross_entropy_sheets(cross_entropy_args(call), precision,
                                                       call.has_convention("empty_nan"));
              },
          .plan = plan,
          .generate = generate_inputs,
          .mistakes = mistakes,
          .examples = cross_entropy_examples(),
          .model_sizes = {{"V", ModelSize::vocabulary}},
          .python = {.usual = {{"input", {"logits"}},
                               {"labels", {"target"}},
                               {"targets", {"target"}},
                               {"lse_square_scale", {"z_loss"}}}}};
}

}  // namespace kernvet
