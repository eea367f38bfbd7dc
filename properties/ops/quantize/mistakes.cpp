// The choices in which libraries' MX and FP4 quantizers differ.
#include "properties/diagnosis/diagnosis.h"
#include "properties/ops/quantize/op.h"

namespace kernvet {

std::vector<Mistake> quantize_mistakes(const Case& given) {
  const Case call = with_defaults_resolved(given);  // so that another rule keeps the block
  const QuantizeOptions options = quantize_args(call).options;
  std::vector<Mistake> all;
  const auto declaring = [&](const char* name, const char* what, const char* convention) {
    if (!call.has_convention(convention))
      all.push_back(declarable(call, name, what, "conventions",
                               call.options.word("conventions") + "+" + convention));
  };
  if (options.scale_rule == ScaleRule::mx && !call.has("given_scale")) {
    all.push_back(declarable(call, "the scale's rounding",
                             "amax / format_max is rounded up to a power of two", "scale_rule",
                             "e8m0"));
    declaring("the scale's rounding", "amax is rounded to the format before its exponent is taken",
              "scale_even");
    declaring("the scale's rounding", "log₂ amax is rounded up", "scale_ceil");
  }
  if (options.scale_rule == ScaleRule::e8m0 && options.block.columns == 32)
    all.push_back(declarable(call, "the scale's rounding",
                             "log₂ amax is rounded down, as OCP has it", "scale_rule", "mx"));
  if (options.scale_rule == ScaleRule::nvfp4)
    declaring("inverse global scale", "global_scale is returned as 2688 / amax",
              "inverse_global_scale");
  if (options.format != DType::e2m1) return all;

  declaring("FP4 ties", "ties go away from zero, not to even", "ties_away");
  declaring("FP4 ties", "ties go toward zero, not to even", "ties_to_zero");
  all.push_back(predicted(
      "FP4 halves swapped", "the first code of a pair is in the high half of its byte",
      [](std::string_view output, const Shape&, double exact) -> Prediction {
        if (output != "codes") return {};
        const auto byte = static_cast<unsigned>(exact);
        return {Prediction::Kind::value, static_cast<double>((byte << 4 | byte >> 4) & 255)};
      }));
  return all;
}

}  // namespace kernvet
