// What a kernel would have to declare for its outputs to pass, and what they look like as they are.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "properties/diagnosis/examination.h"
#include "properties/op/case.h"
#include "properties/op/own_op.h"
#include "reference/numerics/number_format.h"

namespace kernvet {
namespace {

constexpr std::size_t kLeastForPattern = 12;  // elements

double median_of(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

std::string as_multiple(const std::vector<Specimen>& specimens) {
  std::vector<double> factors;
  for (const Specimen& each : specimens) {
    if (std::abs(each.exact) > 8 * each.allowed) factors.push_back(each.got / each.exact);
  }
  if (factors.size() < kLeastForPattern) return {};
  const double factor = median_of(factors);
  bool varies = false;
  for (const Specimen& each : specimens) {
    varies = varies || std::abs(each.exact - specimens[0].exact) > std::abs(specimens[0].exact) / 4;
    if (std::abs(each.got - factor * each.exact) > 1.5 * std::abs(factor) * each.allowed) return {};
  }
  return varies && factor != 0 && specimens[0].ratio > 4
             ? fmt::format("{:.5g} times the exact answer", factor)
             : "";
}

// Errors of the size of a narrower type's roundings, all over the output.
std::string as_narrower_type(const Evidence& evidence) {
  const std::vector<double> got = reference::read_all(evidence.got);
  const double* exact = evidence.piece.expected.value.as<double>();
  double squares = 0;
  for (std::size_t i = 0; i < got.size(); ++i) squares += exact[i] * exact[i];
  const double typical = std::sqrt(squares / static_cast<double>(got.size()));
  std::vector<double> errors;
  double too_large = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (exact[i] == 0) continue;
    errors.push_back(std::abs(got[i] - exact[i]) / std::max(std::abs(exact[i]), typical / 4));
    too_large += std::abs(got[i]) > std::abs(exact[i]) ? 1 : 0;
  }
  const double share = too_large / static_cast<double>(errors.size());
  if (errors.size() < kLeastForPattern || share < 0.15 || share > 0.85) return {};
  const double usual = median_of(errors), worst = *std::max_element(errors.begin(), errors.end());
  for (const DType type : {DType::f16, DType::bf16}) {
    const double u = reference::unit_roundoff(type);
    if (u >= 8 * reference::unit_roundoff(evidence.got.dtype) && usual > u / 6 &&
        usual < 4 * u / 3 && worst < 32 * u) {
      return fmt::format("declared {}, but accurate only to about {}", name_of(evidence.got.dtype),
                         name_of(type));
    }
  }
  return {};
}

}  // namespace

std::vector<Remedy> possible_remedies(const Case& call) {
  std::vector<Remedy> remedies;
  const auto add = [&](const std::string& option, std::string_view word) {
    Names words = split(call.options.word(option), "+");
    if (contains(words, word) || word.ends_with(":NUMBER")) return;
    // `f32` only takes allowance away, and `default` is its absence.
    if (word == "f32" || (word == "default" && !contains(words, "f32"))) return;
    const OwnOp* own = as_own(*call.op);
    if (own != nullptr ? std::ranges::count(own->presets, word) == 0 : word.ends_with("rearranged"))
      return;
    if (word.starts_with("tf32") && call[call.op->schema.operands()[0]].dtype != DType::f32) return;
    if (option == "precision")
      std::erase_if(words,
                    [](std::string_view each) { return each == "f32" || each == "default"; });
    words.push_back(word);
    remedies.push_back({option, std::string(word), join(words, "+")});
  };
  for (const char* option : {"precision", "conventions"}) {
    for (const std::string_view word : call.options.spec(option).choices) add(option, word);
  }
  // A chunked scan on tensor cores needs both.
  if (!call.options.has_word("precision", "tf32") &&
      !call.options.has_word("precision", "rearranged"))
    add("precision", "tf32+rearranged");
  if (const auto& guess = call.op->guess_conventions) {
    for (const std::string& word : guess(call)) add("conventions", word);
  }
  return remedies;
}

Fit Examination::fit_of(const Remedy& remedy, bool wholly) const {
  Case changed = call_;
  changed.options.set(remedy.option, remedy.value);
  const std::optional<Verdict> verdict = verdict_if_mended(changed);
  if (!verdict || (wholly && !verdict->ok())) return Fit::no;
  const OutputVerdict& own =
      *std::ranges::find(verdict->outputs, failure()->name, &OutputVerdict::name);
  return !own.ok() ? Fit::no : own.weak ? Fit::undecided : Fit::yes;
}

std::vector<Remedy> Examination::remedies(Fit least) const {
  std::vector<Remedy> found;
  for (const Remedy& remedy : possible_remedies(call_)) {
    const auto is_implied = [&](const Remedy& earlier) {
      // TF32's allowance is so much wider that it excuses whatever `rearranged` does in f32.
      return (earlier.word == "default" && remedy.option == earlier.option) ||
             (contains({"rearranged", "tf32"}, earlier.word) && remedy.word.starts_with("tf32")) ||
             split(earlier.word, ":")[0] == split(remedy.word, ":")[0];
    };
    if (std::none_of(found.begin(), found.end(), is_implied) && fit_of(remedy, true) >= least)
      found.push_back(remedy);
  }
  return found;
}

Diagnosis Examination::first_impression() const {
  const Seen& seen = seen_.at(failure()->name);
  Diagnosis diagnosis{.places = seen.places.describe(call_, *failure())};
  const auto is_finite = [](const Specimen& each) { return std::isfinite(each.got + each.exact); };
  if (failure()->exact || !std::all_of(seen.specimens.begin(), seen.specimens.end(), is_finite))
    return diagnosis;
  diagnosis.appearance = as_multiple(seen.specimens);
  const bool is_widespread = 4 * failure()->wrong >= failure()->elements - failure()->unjudged;
  if (diagnosis.appearance.empty() && is_widespread)
    diagnosis.apparent_precision = as_narrower_type(seen.worst);
  return diagnosis;
}

}  // namespace kernvet
