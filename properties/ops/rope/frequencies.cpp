#include "properties/ops/rope/frequencies.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "properties/op/values.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

// The share of pair i's frequency that is left as it is; the rest is divided by `factor`. A pair
// that makes fewer than `slow_turns` in the original context keeps none, and one that makes more
// than `fast_turns` keeps all. In between, Llama 3 is linear in the turns, and YaRN in i.
double share_kept(const Descriptor& d, Index i, Index pairs, double frequency) {
  const std::string& kind = d.fields.word("inv_freq");
  if (kind == "linear") return 0;
  const double slow = d.fields.real("slow_turns");
  const double fast = d.fields.is_set("fast_turns") ? d.fields.real("fast_turns")
                      : kind == "yarn"              ? 32
                                                    : 4;
  if (slow <= 0 || fast < slow)
    reject("rope: slow_turns is {} and fast_turns is {}, expected 0 < slow_turns <= fast_turns",
           slow, fast);
  const double most_turns = static_cast<double>(d.size("original_length")) / (2 * std::numbers::pi);
  if (kind == "llama3")
    return std::clamp((most_turns * frequency - slow) / (fast - slow), 0.0, 1.0);

  const auto pair_making = [&](double turns) {
    return static_cast<double>(pairs) * std::log(most_turns / turns) /
           std::log(d.options.real("theta"));
  };
  const bool whole = d.fields.flag("truncate");
  const double first = std::max(whole ? std::floor(pair_making(fast)) : pair_making(fast), 0.0);
  const double last = std::min(whole ? std::ceil(pair_making(slow)) : pair_making(slow),
                               static_cast<double>(2 * pairs - 1));
  return 1 - std::clamp((static_cast<double>(i) - first) / (last == first ? 0.001 : last - first),
                        0.0, 1.0);
}

// LongRoPE's divisor for each pair, from a text such as 1,1.5,4.
std::vector<double> pair_factors_in(const std::string& text) {
  if (text.empty()) return {1, 1.5, 4, 20};
  std::vector<double> factors;
  for (const std::string_view word : split(text, ","))
    factors.push_back(number_in(word).value_or(0));
  if (factors.empty() || std::ranges::min(factors) <= 0)
    reject("rope: pair_factors is {}, expected positive numbers such as 1,1.5,4", in_quotes(text));
  return factors;
}

}  // namespace

OptionSpecs frequency_fields() {
  OptionSpecs fields{OptionSpec::word("inv_freq", {"none", "random", "linear", "llama3", "yarn",
                                                   "ntk", "longrope"})
                         .added()};
  for (const OptionSpec& each :
       {OptionSpec::real("factor", 8.0), OptionSpec::integer("original_length", Index{8192}, 1),
        OptionSpec::real("slow_turns", 1.0), OptionSpec::real("fast_turns", {}),
        OptionSpec::flag("truncate", true), OptionSpec::text("pair_factors")})
    fields.push_back(each.as(OptionSpec::Use::detail).added("inv_freq"));
  return fields;
}

// Rounding to f32 hides the last bits of pow and log, in which libraries differ.
Tensor draw_frequencies(const Descriptor& descriptor, Index pairs) {
  const Stream stream(descriptor, "inv_freq");
  const double factor = descriptor.fields.real("factor");
  if (factor <= 0) reject("rope: factor is {}, expected more than 0", factor);
  const std::string& kind = descriptor.fields.word("inv_freq");
  std::vector<double> by_pair;
  if (kind == "longrope") by_pair = pair_factors_in(descriptor.fields.word("pair_factors"));
  return tabulate(DType::f32, {pairs}, [&](Index i) {
    if (kind == "random")  // a pair of frequency 0 is not rotated
      return stream.chance(~i, 0.1) ? 0 : stream.uniform(i) * two_to(-stream.below(pairs + i, 14));
    const double plain = std::pow(descriptor.options.real("theta"),
                                  static_cast<double>(-i) / static_cast<double>(pairs));
    // A list of another length is stretched over the pairs, so that a case can shrink.
    if (kind == "longrope") return plain / by_pair[i * std::ssize(by_pair) / pairs];
    // NTK raises theta by as much as divides the slowest frequency by `factor`.
    if (kind == "ntk")
      return plain / std::pow(factor, static_cast<double>(i) /
                                          static_cast<double>(std::max<Index>(pairs - 1, 1)));
    const double kept = share_kept(descriptor, i, pairs, plain);
    return plain * (kept + (1 - kept) / factor);
  });
}

}  // namespace kernvet
