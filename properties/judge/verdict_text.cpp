#include "properties/judge/verdict_text.h"

#include <fmt/core.h>

#include <cmath>

namespace kernvet {
namespace {

std::string counted(const OutputVerdict& output) {
  return fmt::format("{}{}", output.elements - output.unjudged,
                     output.unjudged > 0 ? " sampled" : "");
}

std::string describe_element(const OutputVerdict& output) {
  const Element& worst = output.worst;
  const int digits = output.dtype == DType::f64 ? 17 : output.dtype == DType::f32 ? 9 : 6;
  std::string text = fmt::format("{}{}: got {:.{}g}, exact {:.{}g}", output.name,
                                 to_string(worst.position), worst.got, digits, worst.exact, digits);
  if (output.exact) return text + ", and they must be equal";
  if (std::isfinite(worst.exact)) text += fmt::format(", allowed ±{:.3g}", worst.allowed);
  if (std::isfinite(output.ratio)) text += fmt::format(" (error/allowance {:.3g})", output.ratio);
  return text;
}

}  // namespace

std::string as_share(Index part, Index whole) {
  const double percent = 100 * static_cast<double>(part) / static_cast<double>(whole);
  // Rounded down, so that a sample never reads as the whole.
  return percent < 10 ? fmt::format("{:.2g}%", percent)
                      : fmt::format("{}%", static_cast<int>(percent));
}

std::string describe_failure(const OutputVerdict& output, std::string_view indent) {
  if (const auto& skewed = output.skewed) {
    const std::string problem =
        skewed->biased()
            ? fmt::format("they are biased: on average {:.2f} ulp too {} in magnitude (±{:.2f})",
                          std::abs(skewed->bias), skewed->bias < 0 ? "small" : "large",
                          skewed->bias_error)
            : fmt::format("their RMS error is {:.1f} times the most that rounding predicts",
                          std::sqrt(skewed->spread));
    return fmt::format("{0}{1} ({2}): each of {3} elements is within its allowance, but\n{0}{4}\n",
                       indent, output.name, name_of(output.dtype), counted(output), problem);
  }
  return fmt::format("{0}{1} ({2}): {3} of {4} elements wrong\n{0}worst is {5}\n", indent,
                     output.name, name_of(output.dtype), output.wrong, counted(output),
                     describe_element(output));
}

std::string describe_failures(const Verdict& verdict, std::string_view indent) {
  const OutputVerdict* first = verdict.first_failure();
  if (first == nullptr) return {};
  Names wrong, right;
  for (const OutputVerdict& output : verdict.outputs) {
    if (&output != first) (output.ok() ? right : wrong).push_back(output.name);
  }
  std::string text = describe_failure(*first, indent);
  if (!wrong.empty()) text += fmt::format("{}also wrong: {}\n", indent, join(wrong));
  if (!right.empty()) text += fmt::format("{}within allowance: {}\n", indent, join(right));
  for (const std::string& note : verdict.notes) text += fmt::format("{}note: {}\n", indent, note);
  return text;
}

std::string describe_outputs(const Verdict& verdict, std::string_view indent) {
  std::string text;
  for (const OutputVerdict& output : verdict.outputs) {
    std::string result = fmt::format("error/allowance {:.3g}", output.ratio);
    if (output.exact) result = output.ok() ? "equal" : "not equal";
    if (output.unjudged > 0)
      result += fmt::format(", on a sample of {}",
                            as_share(output.elements - output.unjudged, output.elements));
    if (output.undecided > 0)
      result +=
          fmt::format("; {} of {} hang on a tie or a threshold", output.undecided, output.elements);
    if (output.weak)
      result += output.undefined > 0 ? " (weak: nothing but NaN to judge)"
                                     : " (weak: all zeros would pass too)";
    text += fmt::format("{}{:<13} {:<5} {:<5} {}\n", indent, output.name, name_of(output.dtype),
                        output.ok() ? "ok" : "WRONG", result);
  }
  if (!verdict.blind_spot.empty()) text += fmt::format("{}weak: {}\n", indent, verdict.blind_spot);
  for (const std::string& note : verdict.notes) text += fmt::format("{}note: {}\n", indent, note);
  return text;
}

}  // namespace kernvet
