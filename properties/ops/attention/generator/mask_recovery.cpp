#include "properties/ops/attention/generator/mask_recovery.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "properties/ops/attention/op.h"
#include "reference/numerics/number_format.h"
#include "reference/ops/attention.h"

namespace kernvet {
namespace {

constexpr Index kMostProbes = 600;
constexpr double kThresholdStep = 1.0 / 256;  // FlashAttention compares 8 random bits

// Six standard deviations of a count, with room for the skew of a rare event.
double count_slack(double variance) { return 6 * std::sqrt(variance) + 12; }

// Every visible key gets the same weight, and channel c of V marks key first_key + c.
Case probe_for(Case probe, const AttentionProblem& problem, Index first_key) {
  for (const char* name : {"q", "k", "v", "bias", "alibi_slopes", "sinks"}) {
    if (probe.has(name)) probe.tensors[name] = Tensor::zeros(probe[name].dtype, probe[name].shape);
  }
  if (probe.has("v_scale")) {
    const Tensor scale = probe.tensors["v_scale"] =
        Tensor::zeros(DType::f32, probe["v_scale"].shape);
    std::fill_n(scale.as<float>(), scale.elements(), 1);
  }
  const TensorView v = problem.paged() ? problem.by_page(probe["v"]) : problem.by_head(probe["v"]);
  for (Index b = 0; b < problem.batch; ++b) {
    const Sequence s = problem.sequence(b);
    for (Index j = first_key; j < std::min(first_key + problem.value_dim, s.used_keys); ++j) {
      const Index outer = problem.paged() ? problem.page_of(b, j) : b;
      const Index row = problem.paged() ? j % problem.page : s.first_key + j;
      for (Index h = 0; h < problem.kv_heads; ++h) {
        reference::write_element(v.dtype, v.address({outer, h, row, j - first_key}), 1);
      }
    }
  }
  return probe;
}

void read_probe(const TensorView& out, const AttentionProblem& problem, Index first_key,
                const Tensor& keep) {
  const Index keys = std::min(problem.value_dim, problem.longest_keys - first_key);
  for (Index b = 0; b < problem.batch; ++b) {
    const Sequence s = problem.sequence(b);
    const auto rows = [&](const TensorView& all) {
      return all.at(0, b).slice(1, s.first_query, s.queries);
    };
    std::vector<double> kept = reference::read_all(rows(problem.by_head(out)).slice(2, 0, keys));
    for (double& value : kept) value = value != 0 ? 1 : 0;
    reference::write_all(rows(problem.by_score(keep)).slice(2, first_key, keys), kept.data());
  }
}

// Part of a mask, and where in it the keys are visible.
struct Sheet {
  TensorView keep, visible;

  template <class Select>
  Sheet part(const Select& select) const {
    return {select(keep), select(visible)};
  }
};

bool are_related(const Sheet& a, const Sheet& b) {
  const auto first = reference::read_all(a.keep), second = reference::read_all(b.keep);
  const auto in_first = reference::read_all(a.visible), in_second = reference::read_all(b.visible);
  double count = 0, kept_first = 0, kept_second = 0, kept_both = 0;
  for (std::size_t i = 0; i < first.size(); ++i) {
    const double both = in_first[i] * in_second[i];
    count += both;
    kept_first += both * first[i];
    kept_second += both * second[i];
    kept_both += both * first[i] * second[i];
  }
  if (count == 0) return false;
  const double p = kept_first / count, q = kept_second / count;
  return std::abs(kept_both - count * p * q) > count_slack(count * p * (1 - p) * q * (1 - q));
}

std::string flaw_in(const Sheet& mask, const AttentionProblem& problem) {
  const auto keep = reference::read_all(mask.keep), visible = reference::read_all(mask.visible);
  double count = 0, kept = 0;
  for (std::size_t i = 0; i < keep.size(); ++i) {
    count += visible[i];
    kept += visible[i] * keep[i];
  }
  const double wanted = 1 - problem.args.options.dropout_p;
  if (std::abs(kept - count * wanted) >
      count * kThresholdStep + count_slack(count * (wanted * (1 - wanted) + kThresholdStep))) {
    return fmt::format("dropout keeps {:.1f}% of {} weights, expected {:.1f}%", 100 * kept / count,
                       count, 100 * wanted);
  }
  const auto head = [&](Index b, Index h, Index rows) {
    return mask.part([&](const TensorView& all) {
      return problem.by_score(all).at(0, b).at(0, h).slice(0, problem.sequence(b).first_query,
                                                           rows);
    });
  };
  for (Index b = 0; b < problem.batch; ++b) {
    const Index rows = problem.sequence(b).queries,
                shared_rows = std::min(rows, problem.sequence(0).queries);
    for (Index h = 1; h < problem.query_heads; ++h) {
      if (are_related(head(b, 0, rows), head(b, h, rows)))
        return fmt::format("the dropout masks of heads 0 and {} are not independent", h);
    }
    if (b > 0 && are_related(head(0, 0, shared_rows), head(b, 0, shared_rows))) {
      return fmt::format("the dropout masks of sequences 0 and {} are not independent", b);
    }
  }
  return {};
}

}  // namespace

bool has_unknown_mask(const Case& inputs, const BackendInfo& backend) {
  return backend.own_dropout && inputs.options.real("dropout_p") > 0 && !inputs.has("keep");
}

void recover_mask(Trial& trial, const std::function<Trial(const Case&)>& call) {
  Case inputs = trial.result.inputs_only();
  const AttentionArgs args = attention_args(inputs);
  const AttentionProblem problem = validate(args);
  if (problem.longest_keys > kMostProbes * problem.value_dim ||
      problem.scores_shape().elements() > Index{1} << 26) {
    trial = {.result = inputs, .skipped = "recovering its dropout mask would take too many calls"};
    return;
  }
  const auto read_keys = [&](Index first_key, const Tensor& into) {
    const Trial probe = call(probe_for(inputs, problem, first_key));
    if (probe.failed() || !probe.result.has("out")) {
      trial = {.result = inputs, .failure = probe.failure, .problem = probe.problem};
      if (!probe.failed())
        trial.skipped =
            probe.skipped.value_or("its dropout mask cannot be recovered without `out`");
      return false;
    }
    read_probe(probe.result["out"], problem, first_key, into);
    return true;
  };
  const Tensor keep = Tensor::zeros(DType::boolean, problem.scores_shape());
  const Tensor reseeded = Tensor::zeros(DType::boolean, keep.shape);
  for (Index key = 0; key < problem.longest_keys; key += problem.value_dim) {
    if (!read_keys(key, keep)) return;
  }
  inputs.options.set("seed", args.options.seed ^ 1);
  if (!read_keys(0, reseeded)) return;

  trial.result.tensors["keep"] = keep;
  const Tensor visible = reference::attention_visible(args);
  const Sheet mask{keep, visible};
  const auto first_keys = [&](const TensorView& all) {
    return all.slice(-1, 0, std::min(problem.value_dim, problem.longest_keys));
  };
  trial.problem = flaw_in(mask, problem);
  if (trial.problem.empty() &&
      are_related(mask.part(first_keys), Sheet{reseeded, visible}.part(first_keys))) {
    trial.problem = "the dropout masks of two seeds are not independent";
  }
  if (!trial.problem.empty()) trial.failure = Failure::broken_property;
}

}  // namespace kernvet
