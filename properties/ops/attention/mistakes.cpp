#include <fmt/core.h>

#include <cmath>
#include <set>
#include "properties/diagnosis/diagnosis.h"
#include "properties/op/values.h"
#include "properties/ops/attention/op.h"
#include "reference/numerics/number_format.h"

namespace kernvet {
namespace {

constexpr Index kLargestCopy = Index{1} << 26;  // elements that a mistake may allocate

// A window's side cannot be less than 0, so a mask hides the diagonal instead.
Case without_diagonal(const Case& call, const AttentionProblem& problem) {
  Case changed = call;
  const Shape shape = problem.scores_shape();
  const TensorView given = call["mask"].broadcast_to(shape);
  const Tensor mask = changed.tensors["mask"] =
      given ? Tensor::dense_copy(given) : tabulate(DType::boolean, shape, [](Index) { return 1; });
  for (Index b = 0; b < problem.batch; ++b) {
    const Sequence s = problem.sequence(b);
    for (Index i = 0; i < s.queries; ++i) {
      const Index j =
          i + (problem.args.options.align == Align::top_left ? 0 : s.used_keys - s.queries);
      for (Index h = 0; j >= 0 && j < s.used_keys && h < problem.query_heads; ++h) {
        *problem.by_score(mask).address({b, h, s.first_query + i, j}) = std::byte{0};
      }
    }
  }
  return changed;
}

void add_window_mistakes(const Case& call, const AttentionProblem& problem,
                         std::vector<Mistake>& mistakes) {
  const AttentionOptions& options = problem.args.options;
  const Integers window{options.window_left, options.causal ? 0 : options.window_right};
  for (const int side : {0, 1}) {
    for (const Index change : {1, -1}) {
      if (window[side] < 0 || window[side] > Index{1} << 40) continue;
      const std::string explanation =
          fmt::format("each row sees one key {} on the {}", change > 0 ? "more" : "fewer",
                      side == 0 ? "left" : "right");
      Integers changed = window;
      changed[side] += change;
      if (changed[side] >= 0) {
        mistakes.push_back(with_option(call, "window off by one", explanation, "window", changed));
        mistakes.back().instead.options.set("causal", false);
      } else if (problem.scores_shape().elements() <= kLargestCopy) {
        mistakes.push_back({"window off by one", explanation, without_diagonal(call, problem)});
      }
    }
  }
}

void add_first_batch_mistakes(const Case& call, std::vector<Mistake>& mistakes) {
  Mistake mistake{"batch stride ignored", "every sequence gets the first one's bias and mask",
                  call};
  bool differs = false;
  for (const char* name : {"bias", "mask"}) {
    const TensorView own = call[name];
    if (own.rank() < 4 || own.shape[0] < 2) continue;
    mistake.instead.tensors[name] = call.tensors.at(name).viewed_as(own.slice(0, 0, 1));
    differs = true;
  }
  mistake.instead.tensors.erase("d_bias");
  if (differs) mistakes.push_back(mistake);
}

// Only where the mistaken table is valid and meets no NaN, since any other fault may give NaN too.
void add_page_mistakes(const Case& call, const AttentionProblem& problem,
                       std::vector<Mistake>& mistakes) {
  const TensorView& table = problem.args.block_table;
  const Index pages = table.shape[1];
  const auto add = [&](const char* name, const char* what,
                       const std::function<Index(Index b, Index p)>& entry) {
    for (Index b = 0; b < problem.batch; ++b) {
      for (Index key = 0, keys = problem.sequence(b).used_keys; key < keys; key += problem.page) {
        const Index page = entry(b, key / problem.page),
                    last = std::min(keys - key, problem.page) - 1;
        if (page < 0 || page >= problem.args.v.shape[0]) return;
        const TensorView v = problem.by_page(problem.args.v);
        if (std::isnan(reference::read_element(v.dtype, v.address({page, 0, last, 0})))) return;
      }
    }
    mistakes.push_back({name, what, call});
    mistakes.back().instead.tensors["block_table"] =
        tabulate(DType::i64, table.shape,
                 [&](Index i) { return static_cast<double>(entry(i / pages, i % pages)); });
  };
  add("pages taken as consecutive", "only a sequence's first page is looked up",
      [&](Index b, Index p) { return problem.page_of(b, 0) + p; });
  add("batch stride ignored", "every sequence gets the first one's pages",
      [&](Index, Index p) { return problem.page_of(0, p * problem.page); });
}

void add_dropped_channels(const Case& call, std::vector<Mistake>& mistakes) {
  const TensorView q = call["q"];
  const Index width = q.shape[-1];
  std::set<Index> seen{width};
  for (const TailRule& rule : tail_rules()) {
    const Index kept = rule.kept_of(width);
    if (kept == 0 && rule.tile > 32) continue;  // that would stand for any kernel that ignores q
    if (q.elements() > kLargestCopy / 16 || !seen.insert(kept).second) continue;
    Mistake mistake{kDroppedTail, rule.describe("channels of q·k"), call};
    const Tensor cut = mistake.instead.tensors["q"] = Tensor::zeros(q.dtype, q.shape);
    copy_elements(q.slice(-1, 0, kept), cut.slice(-1, 0, kept));
    mistakes.push_back(mistake);
  }
}

}  // namespace

std::vector<Mistake> attention_mistakes(const Case& call) {
  const AttentionArgs args = attention_args(call);
  const AttentionProblem problem = validate(args);
  const bool top_left = args.options.align == Align::top_left;
  std::vector<Mistake> mistakes{declarable(
      call, "the other causal alignment",
      top_left ? "the diagonal is aligned bottom-right" : "the diagonal is aligned top-left",
      "align", top_left ? "bottom_right" : "top_left")};
  if (args.alibi_slopes && !args.options.causal && call.options.is_default("window")) {
    // Without a mask by position, the two cannot be told apart.
    mistakes.push_back({"ALiBi's diagonal",
                        "ALiBi alone measures distances from the other diagonal",
                        mistakes[0].instead});
  }
  add_window_mistakes(call, problem, mistakes);
  const Index repeated_cache = problem.group() * (args.k.elements() + args.v.elements());
  if (problem.group() > 1 && problem.kv_heads > 1 && repeated_cache <= kLargestCopy) {
    mistakes.push_back({"head mapping", "query head h reads KV head h % Hkv, not h / (Hq/Hkv)",
                        with_kv_heads(call, true)});
  }
  const auto declaring = [&](const char* name, const char* what, const std::string& convention) {
    if (call.has_convention(convention) || !call.has("lse")) return;
    mistakes.push_back(declarable(call, name, what, "conventions",
                                  call.options.word("conventions") + "+" + convention));
  };
  declaring("base-2 lse", "lse is a base-2 logarithm", "lse_base_2");
  declaring("lse of empty rows", "it is +inf, not -inf", "empty_lse_inf");
  declaring("lse of empty rows", "it is 0, not -inf", "empty_lse_zero");
  if (problem.scale != 1)
    mistakes.push_back(with_option(call, "no scale", "the scores are not scaled", "scale", 1.0));
  if (problem.head_dim != problem.value_dim) {
    mistakes.push_back(with_option(call, "scale from Dv", "the scale is 1/√Dv, not 1/√D", "scale",
                                   1 / std::sqrt(static_cast<double>(problem.value_dim))));
  }
  if (args.options.dropout_p > 0 && args.options.seed >> 32 != 0) {
    mistakes.push_back(with_option(call, "32-bit seed", "dropout uses the low half of the seed",
                                   "seed", args.options.seed & 0xFFFFFFFF));
  }
  add_first_batch_mistakes(call, mistakes);
  if (problem.paged()) add_page_mistakes(call, problem, mistakes);
  add_dropped_channels(call, mistakes);
  for (Mistake& each : softmax_mistakes(call)) mistakes.push_back(std::move(each));
  return mistakes;
}

std::vector<Axis> attention_axes(const Case& call, std::string_view output) {
  const AttentionArgs args = attention_args(call);
  const bool of_keys = output == "d_k" || output == "d_v";
  const Axis batch{"batch"}, head{"head", of_keys ? 1 : validate(args).group()},
      row{of_keys ? "key" : "query"};
  std::vector<Axis> axes{batch, head, row};
  if (output == "d_sinks") return {head};
  if (output == "d_bias" || output == "keep_out") {
    axes.push_back({"key"});
  } else if (output != "lse") {
    if (args.options.layout != Layout::bhsd) std::swap(axes[1], axes[2]);
    axes.push_back({"channel"});
  }
  return {axes.end() - call[output].rank(), axes.end()};
}

}  // namespace kernvet
