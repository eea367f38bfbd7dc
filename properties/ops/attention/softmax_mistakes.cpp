// Mistakes inside one row's softmax. No other case has these as its right answer, so each works out
// `out` and `lse` for the few rows that a diagnosis looks at.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <numbers>

#include "properties/diagnosis/diagnosis.h"
#include "properties/ops/attention/op.h"
#include "reference/bounds/terms.h"

namespace kernvet {
namespace ops::softmax {
namespace {

using Kind = Prediction::Kind;
using Values = std::vector<double>;

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

struct Row : reference::AttentionRow {
  Values scores;  // kHidden where the key is not seen
  double top = kHidden;
};

// out = Σ weights · v / total, and lse = top + ln(total). Either may be unknown.
struct Softmax {
  Values weights;
  double total = 0, top = 0;
  double lse = kUnknown;
  Kind kind = Kind::value;
};

Softmax softmax_of(const Row& row, const Values& scores, double sink) {
  Softmax result{.top = sink};
  for (const double score : scores) result.top = std::max(result.top, score);
  if (result.top == kHidden) return {.weights = Values(scores.size()), .lse = kHidden};
  result.total = std::exp(sink - result.top);
  for (std::size_t j = 0; j < scores.size(); ++j) {
    const double weight = std::exp(scores[j] - result.top);
    result.total += weight;
    result.weights.push_back(weight * row.dropout[j]);
  }
  result.lse = result.top + std::log(result.total);
  return result;
}

Softmax right(const Row& row) { return softmax_of(row, row.scores, row.sink); }

// The rows of one case, each loaded once for all the mistakes.
class Rows {
 public:
  explicit Rows(Case of)
      : call(std::move(of)), args(attention_args(call)), problem(validate(args)) {}
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;

  const Row& at(std::string_view output, const Shape& position) {
    constexpr std::size_t kMostHeldValues = std::size_t{1} << 24;
    const std::string key = to_string(output == "out" ? position.with(-1, 0) : position);
    if (const auto found = loaded_.find(key); found != loaded_.end()) return found->second;
    Row row{reference::attention_row(problem, output, position)};
    if (loaded_.size() * row.v.size() > kMostHeldValues) loaded_.clear();
    const double cap = args.options.softcap;
    for (std::size_t j = 0; j < row.dots.size(); ++j) {
      const double capped = cap > 0 ? cap * std::tanh(row.dots[j] / cap) : row.dots[j];
      row.scores.push_back(row.visible[j] > 0 ? capped + row.added[j] : kHidden);
      row.top = std::max(row.top, row.scores.back());
    }
    return loaded_[key] = std::move(row);
  }

  const Case call;
  const AttentionArgs args;
  const AttentionProblem problem;

 private:
  std::map<std::string, Row> loaded_;
};

using Simulation = std::function<Softmax(const Row&)>;

Predictor predictor_of(const std::shared_ptr<Rows>& rows, const Simulation& simulate) {
  return [=](std::string_view output, const Shape& position, double exact) -> Prediction {
    if (output != "out" && output != "lse") return {};
    const Row& row = rows->at(output, position);
    const Softmax softmax = simulate(row);
    if (softmax.weights.size() != row.scores.size()) return {softmax.kind};
    if (output == "lse") {
      if (std::isnan(softmax.lse)) return {};
      if (softmax.lse == kHidden)
        return {Kind::plain_value, std::max(row.top, row.sink) == kHidden ? exact : kHidden};
      const bool base_2 = rows->call.has_convention("lse_base_2");
      return {softmax.kind, softmax.lse * (base_2 ? std::numbers::log2e : 1)};
    }
    double sum = 0;
    for (std::size_t j = 0; j < softmax.weights.size(); ++j)
      sum += softmax.weights[j] * row.v[j * rows->problem.value_dim + position[-1]];
    if (sum == 0) return {Kind::plain_value, 0};
    return {softmax.kind, sum / softmax.total};
  };
}

// An online softmax. When the maximum moves by d, the sums should be multiplied by exp(-d).
Softmax online(const Row& row, std::size_t tile, double rate_for_out, double rate_for_total) {
  Softmax result{.weights = Values(row.scores.size()), .top = kHidden};
  std::vector<double> rises;  // of the maximum, by tile
  for (std::size_t first = 0; first < row.scores.size(); first += tile) {
    const std::size_t end = std::min(first + tile, row.scores.size());
    const double top =
        std::max(result.top, *std::max_element(&row.scores[first], &row.scores[end - 1] + 1));
    rises.push_back(result.top == kHidden ? 0 : top - result.top);
    result.top = top;
    result.total *= std::exp(-rate_for_total * rises.back());
    for (std::size_t j = first; j < end && top != kHidden; ++j) {
      result.total += std::exp(row.scores[j] - top);
      result.weights[j] = std::exp(row.scores[j] - top) * row.dropout[j];
    }
  }
  if (result.top == kHidden) return right(row);
  double later = 0;
  for (std::size_t j = row.scores.size(); j-- > 0;) {
    result.weights[j] *= std::exp(-rate_for_out * later);
    if (j % tile == 0) later += rises[j / tile];
  }
  result.total += std::exp(std::min(row.sink - result.top, 700.0));
  result.lse = result.top + std::log(result.total);
  return result;
}

class Catalogue {
 public:
  explicit Catalogue(const Case& call) : rows_(std::make_shared<Rows>(call)) {
    add_tiling();
    add_bases();
    add_maximums();
    add_empty_rows();
    add_options(rows_->args.options);
  }
  std::vector<Mistake> mistakes;

 private:
  void add(const char* name, std::string explanation, const Simulation& simulate) {
    mistakes.push_back(predicted(name, std::move(explanation), predictor_of(rows_, simulate)));
  }

  void add_tiling() {
    for (const TailRule& rule : tail_rules()) {
      if (!rows_->problem.packed() && !rows_->args.seqlens_k &&
          rule.kept_of(rows_->problem.key_rows) == rows_->problem.key_rows)
        continue;
      add(kDroppedTail, rule.describe("keys"), [=](const Row& row) {
        Values scores = row.scores;
        std::fill(scores.begin() + rule.kept_of(std::ssize(scores)), scores.end(), kHidden);
        return softmax_of(row, scores, row.sink);
      });
    }
    for (std::size_t tile = 4; tile <= 512; tile *= 2) {
      add("padding keys in the softmax",
          fmt::format("keys are padded with zeros to a multiple of {}, and not masked", tile),
          [=](const Row& row) {
            const auto padding = static_cast<double>((tile - row.scores.size() % tile) % tile);
            return softmax_of(row, row.scores, std::log(std::exp(row.sink) + padding));
          });
      const auto missing = [&](const char* what, double rate_for_out, double rate_for_total) {
        add("missing rescale",
            fmt::format("when a later tile raises the running maximum, {} not rescaled", what),
            [=](const Row& row) { return online(row, tile, rate_for_out, rate_for_total); });
      };
      missing("the sum of P·V is", 0, 1);
      missing("the denominator is", 1, 0);
      missing("the sums are", 0, 0);
      for (const double rate : {std::numbers::ln2, std::numbers::log2e}) {
        add("mixed log bases", "the sums are rescaled in another base than P is computed in",
            [=](const Row& row) { return online(row, tile, rate, rate); });
      }
    }
  }

  void add_bases() {
    for (const double factor : {std::numbers::ln2, std::numbers::log2e}) {
      // Such a kernel's lse takes its maximum, and its logarithm, in either base.
      for (const auto& [of_top, of_log] :
           {std::pair(1.0, 1.0), {1 / factor, 1.0}, {1 / factor, 1 / factor}, {kUnknown, 1.0}}) {
        add("mixed log bases",
            factor < 1 ? "exp2 is applied to scores that were not multiplied by log2(e)"
                       : "exp is applied to scores that were multiplied by log2(e)",
            [factor, top = of_top, log = of_log](const Row& row) {
              Values scores = row.scores;
              for (double& score : scores) score *= factor;
              Softmax result = softmax_of(row, scores, row.sink);
              if (result.lse != kHidden)
                result.lse = top * result.top + log * std::log(result.total);
              return result;
            });
      }
    }
    for (const bool in_maximum : {true, false}) {
      add("mixed log bases",
          in_maximum ? "lse adds a base-2 maximum to a natural logarithm"
                     : "lse adds a natural maximum to a base-2 logarithm",
          [=](const Row& row) {
            Softmax result = right(row);
            if (result.lse == kHidden) return result;
            result.lse +=
                (std::numbers::log2e - 1) * (in_maximum ? result.top : std::log(result.total));
            return result;
          });
    }
  }

  // f32's exp leaves its range below -87 to -104 and above 89, and a 16-bit P does so far sooner.
  void add_maximums() {
    constexpr double kFarOut = 1000;  // any wrong start of the maximum would lose such a row
    const bool is_half = rows_->args.q.dtype == DType::f16 || is_fp8(rows_->args.q.dtype);
    const double edge = is_half ? 6 : 75;
    for (const bool has_maximum : {true, false}) {
      add(has_maximum ? "maximum starts at 0" : "no running maximum",
          has_maximum ? "rows whose scores are all far below 0 underflow; start the maximum at -inf"
                      : "exp overflows and underflows; subtract each row's maximum first",
          [=](const Row& row) {
            if (row.top == kHidden) return Softmax{.kind = Kind::unknown};
            if (row.top < -kFarOut) return Softmax{.kind = Kind::lost_anyhow};
            if (row.top < -edge)
              return Softmax{.kind = has_maximum ? Kind::perhaps_lost : Kind::lost_anyhow};
            if (has_maximum || row.top < edge) return right(row);
            return Softmax{.kind = row.top > 95 ? Kind::lost : Kind::perhaps_lost};
          });
    }
  }

  void add_empty_rows() {
    for (const bool with_dropout : {true, false}) {
      add("empty row as V's mean", "a row that sees no key attends to all of them alike",
          [=](const Row& row) {
            if (row.top != kHidden) return right(row);
            return Softmax{.weights = with_dropout ? row.dropout : Values(row.scores.size(), 1),
                           .total = static_cast<double>(row.scores.size())};
          });
    }
    const std::string& declared = rows_->call.options.word("conventions");
    for (const bool in_forward : {true, false}) {
      const auto predict = [rows = rows_, in_forward](std::string_view output,
                                                      const Shape& position,
                                                      double exact) -> Prediction {
        if (output != "d_q" && (output != "out" || !in_forward)) return {};
        return {Kind::value, rows->at("out", position).top == kHidden ? kUnknown : exact};
      };
      mistakes.push_back(
          predicted("empty row as NaN", "a row that sees no key gives NaN, not 0", predict));
      mistakes.back().declaration =
          "conventions=" + declared + (declared.empty() ? "" : "+") + "empty_nan";
    }
  }

  void add_options(const AttentionOptions& options) {
    if (const double cap = options.softcap; cap > 0) {
      add("soft-cap after the mask", "hidden keys get the score -softcap, and so are seen",
          [=](const Row& row) {
            Values scores;
            for (std::size_t j = 0; j < row.dots.size(); ++j) {
              scores.push_back(
                  row.visible[j] > 0 ? cap * std::tanh((row.dots[j] + row.added[j]) / cap) : -cap);
            }
            return softmax_of(row, scores, row.sink);
          });
    }
    if (rows_->args.sinks) {
      add("sink missing from lse", "out counts the sink, and lse does not", [](const Row& row) {
        Softmax result = right(row);
        result.lse = softmax_of(row, row.scores, kHidden).lse;
        return result;
      });
      add("sink scaled", "the sink is multiplied by the scale, as the scores are",
          [scale = rows_->problem.scale](const Row& row) {
            return softmax_of(row, row.scores, row.sink * scale);
          });
    }
    if (const double p = options.dropout_p; p > 0) {
      for (const double factor : {(1 - p) / p, 1 - p}) {
        add("dropout's factor",
            fmt::format("kept weights are {}, not divided by 1 - dropout_p",
                        factor == 1 - p ? "left as they are" : "divided by dropout_p"),
            [=](const Row& row) {
              Softmax result = right(row);
              result.total /= factor;
              return result;
            });
      }
      add("dropout before the denominator", "the softmax sums its weights after dropout",
          [](const Row& row) {
            Softmax result = right(row);
            result.total = result.lse == kHidden ? 0 : std::exp(row.sink - result.top);
            for (const double weight : result.weights) result.total += weight;
            result.lse = result.top + std::log(result.total);
            return result;
          });
    }
  }

  std::shared_ptr<Rows> rows_;
};

}  // namespace
}  // namespace ops::softmax

std::vector<Mistake> softmax_mistakes(const Case& call) {
  return ops::softmax::Catalogue(call).mistakes;
}

}  // namespace kernvet
