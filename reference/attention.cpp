// Cuts attention into blocks of query rows and says which keys each row sees. The equations are in
// attention_block.cpp.
#include "reference/attention.h"

#include <algorithm>
#include <cstdlib>

#include "reference/attention_allowance.h"
#include "reference/attention_block.h"
#include "reference/number_format.h"
#include "reference/parallel.h"
#include "reference/philox.h"

namespace kernvet::reference {
namespace {

constexpr Index kBlockRows = 64;

// Query rows [first_row, +rows) and keys [first_key, +keys) of head h in sequence b.
struct Place {
  const AttentionProblem& problem;
  Index b, h;
  Sequence sequence;
  Index first_row = 0, rows = 0, first_key = 0, keys = 0;

  Index kv_head() const { return h / problem.group(); }
  TensorView own_rows(const TensorView& bhs) const {
    return bhs.at(0, b).at(0, h).slice(0, sequence.first_query + first_row, rows);
  }
  TensorView of_queries(const TensorView& like_q) const {
    return own_rows(problem.by_head(like_q));
  }
  TensorView of_rows(const TensorView& like_lse) const {
    return own_rows(problem.by_row(like_lse));
  }
  TensorView of_scores(const TensorView& like_bias) const {
    return own_rows(problem.by_score(like_bias)).slice(1, first_key, keys);
  }
  TensorView of_keys(const TensorView& like_k) const {
    const TensorView head = problem.by_head(like_k).at(0, b).at(0, kv_head());
    return head.slice(0, sequence.first_key + first_key, keys);
  }
  // From a tensor that broadcasts to [B, heads].
  double of_head(const TensorView& view, Index heads, Index head, double absent) const {
    if (!view) return absent;
    return read_element(view.dtype, view.broadcast_to({problem.batch, heads}).address({b, head}));
  }
  // The key that query i lines up with.
  Index diagonal(Index i) const {
    const bool top_left = problem.args.options.align == Align::top_left;
    return i + (top_left ? 0 : sequence.used_keys - sequence.queries);
  }
};

bool in_window(const AttentionOptions& options, Index diagonal, Index j) {
  const Index left = options.window_left, right = options.causal ? 0 : options.window_right;
  return (left < 0 || diagonal - j <= left) && (right < 0 || j - diagonal <= right);
}

// Leaves out the leading and trailing keys that are in no row's window. Windows move one key a row.
void choose_keys(Place& place) {
  const auto in_some_window = [&](Index j) {
    const Index nearest = std::clamp(j, place.diagonal(place.first_row),
                                     place.diagonal(place.first_row + place.rows - 1));
    return in_window(place.problem.args.options, nearest, j);
  };
  Index first = 0, end = place.sequence.used_keys;
  while (first < end && !in_some_window(first)) ++first;
  while (first < end && !in_some_window(end - 1)) --end;
  place.first_key = first;
  place.keys = end - first;
}

// 1 where dropout keeps a weight, else 0.
Matrix keep_flags(const Place& place) {
  const AttentionArgs& args = place.problem.args;
  if (args.keep) return (load(place.of_scores(args.keep)) != 0).cast<double>();
  const AttentionOptions& options = args.options;
  const std::uint64_t stream = options.offset + place.b * place.problem.query_heads + place.h;
  Matrix keep = Matrix::Ones(place.rows, place.keys);
  for (Index i = 0; i < place.rows && options.dropout_p > 0; ++i) {
    for (Index j = 0; j < place.keys; ++j) {
      const bool kept = dropout_keeps(options.dropout_p, options.seed, stream, place.first_row + i,
                                      place.first_key + j);
      keep(i, j) = kept ? 1 : 0;
    }
  }
  return keep;
}

AttentionBlock load_block(const Place& place) {
  const AttentionProblem& problem = place.problem;
  const AttentionArgs& args = problem.args;
  const Index m = place.rows, n = place.keys, kv_head = place.kv_head();
  AttentionBlock x{.scale = problem.scale, .softcap = args.options.softcap};
  x.q =
      load(place.of_queries(args.q)) * place.of_head(args.q_scale, problem.query_heads, place.h, 1);
  x.k = load(place.of_keys(args.k)) * place.of_head(args.k_scale, problem.kv_heads, kv_head, 1);
  x.v = load(place.of_keys(args.v)) * place.of_head(args.v_scale, problem.kv_heads, kv_head, 1);
  if (args.d_out) x.d_out = load(place.of_queries(args.d_out));
  x.sink = place.of_head(args.sinks, problem.query_heads, place.h, -kInfinity);
  x.dropout = keep_flags(place) / (1 - args.options.dropout_p);

  const Matrix mask = args.mask ? load(place.of_scores(args.mask)) : Matrix::Ones(m, n);
  const double slope = place.of_head(args.alibi_slopes, problem.query_heads, place.h, 0);
  x.bias = args.bias ? load(place.of_scores(args.bias)) : Matrix::Zero(m, n);
  x.visible.resize(m, n);
  x.alibi.resize(m, n);
  for (Index i = 0; i < m; ++i) {
    const Index diagonal = place.diagonal(place.first_row + i);
    for (Index j = 0; j < n; ++j) {
      const Index key = place.first_key + j;
      const bool visible =
          in_window(args.options, diagonal, key) && mask(i, j) != 0 && x.bias(i, j) != -kInfinity;
      x.visible(i, j) = visible ? 1 : 0;
      if (!visible) x.bias(i, j) = 0;
      x.alibi(i, j) = slope * static_cast<double>(std::abs(diagonal - key));
    }
  }
  return x;
}

class Outputs {
 public:
  Outputs(const AttentionProblem& problem, const Precision& precision)
      : args_(problem.args),
        precision_(precision),
        sums_{.grouped = problem.group() > 1,
              .has_bias = static_cast<bool>(args_.bias),
              .bias_spans_keys = args_.bias && problem.by_score(args_.bias).shape[3] > 1 &&
                                 (args_.bias.rank() == 0 || args_.bias.shape[-1] == 1)},
        out_(Expected::zeros(problem.out_shape())),
        lse_(Expected::zeros(problem.lse_shape())),
        d_q_(Expected::zeros(gradient_shape(args_.q))),
        d_k_(gradient_shape(args_.k)),
        d_v_(gradient_shape(args_.v)),
        d_bias_(gradient_shape(args_.bias)),
        d_sinks_(gradient_shape(args_.sinks)) {
    if (args_.keep_out) keep_ = Tensor::zeros(DType::f64, problem.scores_shape());
  }

  void compute(Place place) {
    if (keep_) {
      place.keys = place.problem.longest_keys;
      store(place.of_scores(keep_), keep_flags(place));
    }
    choose_keys(place);
    const Region queries = [&](const TensorView& view) { return place.of_queries(view); };
    const Region keys = [&](const TensorView& view) { return place.of_keys(view); };
    const Region rows = [&](const TensorView& view) { return place.of_rows(view); };
    const Region scores = [&](const TensorView& view) { return place.of_scores(view); };
    const Region sink = [&](const TensorView& view) {
      return view.slice(0, place.h, 1).with_axis(0, place.rows);
    };

    const AttentionBlock x = load_block(place);
    const AttentionForward f = forward(x);
    const ForwardErrors f_errors = forward_errors(x, f, precision_);
    store(out_, queries, f.out, f_errors.out);
    store(lse_, rows, f.lse, f_errors.lse);
    if (!args_.d_out) return;

    const AttentionBackward g = backward(x, f);
    const BackwardErrors g_errors = backward_errors(x, f, g, f_errors, precision_, sums_);
    store(d_q_, queries, g.d_q, g_errors.d_q);
    d_k_.add(keys, g_errors.d_k);
    d_v_.add(keys, g_errors.d_v);
    if (args_.bias) d_bias_.add(scores, g_errors.d_bias);
    if (args_.sinks) d_sinks_.add(sink, g_errors.d_sink);
  }

  Expectations finish() {
    Expectations result{{"out", out_}, {"lse", lse_}};
    if (keep_) result["keep_out"] = Expected::exactly(keep_);
    if (!args_.d_out) return result;
    const double u = precision_.roundoff();
    result["d_q"] = d_q_;
    result["d_k"] = d_k_.finish(u);
    result["d_v"] = d_v_.finish(u);
    if (args_.bias) result["d_bias"] = d_bias_.finish(u);
    if (args_.sinks) result["d_sinks"] = d_sinks_.finish(u);
    return result;
  }

 private:
  Shape gradient_shape(const TensorView& of) const {
    return args_.d_out && of ? of.shape : Shape{0};
  }

  const AttentionArgs& args_;
  const Precision& precision_;
  GradientSums sums_;
  Expected out_, lse_, d_q_;
  RunningSum d_k_, d_v_, d_bias_, d_sinks_;
  Tensor keep_;
};

}  // namespace

Expectations attention(const AttentionArgs& args, const Precision& precision) {
  const AttentionProblem problem = validate(args);
  Outputs outputs(problem, precision);
  if (problem.query_rows == 0) return outputs.finish();
  // KV heads share no output element, except in d_bias and d_sinks.
  const bool independent = !(args.d_out && (args.bias || args.sinks));
  for_each_index(problem.batch * problem.kv_heads, independent, [&](Index unit) {
    const Index b = unit / problem.kv_heads, first_head = unit % problem.kv_heads * problem.group();
    const Sequence sequence = problem.sequence(b);
    for (Index h = first_head; h < first_head + problem.group(); ++h) {
      for (Index row = 0; row < sequence.queries; row += kBlockRows) {
        outputs.compute(
            {problem, b, h, sequence, row, std::min(kBlockRows, sequence.queries - row)});
      }
    }
  });
  return outputs.finish();
}

}  // namespace kernvet::reference
