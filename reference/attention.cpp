// Gathers attention's blocks into whole outputs. The equations are in attention_block.cpp.
#include "reference/attention.h"

#include <atomic>

#include "reference/attention_allowance.h"
#include "reference/attention_place.h"
#include "reference/parallel.h"

namespace kernvet::reference {
namespace {

class Outputs {
 public:
  Outputs(const AttentionProblem& problem, const Precision& precision, Index sample_rows)
      : problem_(problem),
        args_(problem.args),
        precision_(precision),
        sample_rows_(sample_rows),
        sums_{.has_bias = static_cast<bool>(args_.bias),
              .bias_spans_keys = args_.bias && problem.longest_keys > 1 &&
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

  void compute_head(Index b, Index h) {
    const Sequence sequence = problem_.sequence(b);
    const Place head{problem_, b, h, sequence, 0, sequence.queries, 0, sequence.used_keys};
    const bool grouped = args_.d_out && problem_.group() > 1;
    HeadSums sums;
    if (grouped)
      sums = {Matrix::Zero(head.keys, problem_.head_dim),
              Matrix::Zero(head.keys, problem_.value_dim)};
    for (const Place& place : blocks_of(problem_, b, h)) {
      if (keep_) store_keep(place);
      if (is_needed(place)) {
        compute_block(with_keys(place), grouped ? &sums : nullptr);
      } else {
        leave_unjudged(place);
      }
    }
    if (!grouped) return;
    const Region keys = [&](const TensorView& view) { return head.of_keys(view); };
    d_k_.add(keys, head_rounding(sums.d_k, precision_));
    d_v_.add(keys, head_rounding(sums.d_v, precision_));
  }

  Expectations finish() {
    Expectations result{{"out", out_}, {"lse", lse_}};
    if (args_.d_out) {
      const double u = precision_.roundoff();
      result["d_q"] = d_q_;
      result["d_k"] = d_k_.finish(u);
      result["d_v"] = d_v_.finish(u);
      if (args_.bias) result["d_bias"] = d_bias_.finish(u);
      if (args_.sinks) result["d_sinks"] = d_sinks_.finish(u);
    }
    // A causal mask's first few rows are never varied.
    const bool varied = 4 * varied_rows_ >= 3 * seeing_rows_;
    for (auto& [name, expected] : result) {
      expected.rounds_independently = varied || precision_.intermediate == precision_.accumulator;
    }
    if (keep_) result["keep_out"] = Expected::exactly(keep_);
    return result;
  }

 private:
  struct HeadSums {
    Matrix d_k, d_v;
  };

  Shape gradient_shape(const TensorView& of) const {
    return args_.d_out && of ? of.shape : Shape{0};
  }

  // A row whose d_out is zero adds nothing to any gradient.
  bool is_needed(const Place& place) const {
    for (Index i = place.first_row; i < place.first_row + place.rows; ++i) {
      if (is_sampled_row(i, place.sequence.queries, sample_rows_)) return true;
    }
    return args_.d_out && (load(place.of_queries(args_.d_out)) != 0).any();
  }

  void leave_unjudged(const Place& place) {
    const auto allow_anything = [](const TensorView& drift) {
      store(drift, Matrix::Constant(1, drift.elements(), kInfinity));
    };
    allow_anything(place.of_queries(out_.drift));
    allow_anything(place.of_rows(lse_.drift));
  }

  void store_keep(Place place) {
    place.keys = problem_.longest_keys;
    store(place.of_scores(keep_), keep_flags(place));
  }

  void compute_block(const Place& place, HeadSums* head) {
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
    seeing_rows_ += (f_errors.keys > 0).count();
    varied_rows_ += f_errors.varied_rows;
    if (!args_.d_out) return;

    const AttentionBackward g = backward(x, f);
    const BackwardErrors g_errors = backward_errors(x, f, g, f_errors, precision_, sums_);
    store(d_q_, queries, g.d_q, g_errors.d_q);
    d_k_.add(keys, g_errors.d_k);
    d_v_.add(keys, g_errors.d_v);
    if (args_.bias) d_bias_.add(scores, g_errors.d_bias);
    if (args_.sinks) d_sinks_.add(sink, g_errors.d_sink);
    if (head == nullptr) return;
    head->d_k.middleRows(place.first_key, place.keys) += g.d_k;
    head->d_v.middleRows(place.first_key, place.keys) += g.d_v;
  }

  const AttentionProblem& problem_;
  const AttentionArgs& args_;
  const Precision& precision_;
  Index sample_rows_;
  GradientSums sums_;
  Expected out_, lse_, d_q_;
  RunningSum d_k_, d_v_, d_bias_, d_sinks_;
  Tensor keep_;
  std::atomic<Index> seeing_rows_ = 0, varied_rows_ = 0;
};

}  // namespace

Tensor attention_visible(const AttentionArgs& args) {
  const AttentionProblem problem = validate(args);
  Tensor visible = Tensor::zeros(DType::boolean, problem.scores_shape());
  for (Index unit = 0; unit < problem.batch * problem.query_heads; ++unit) {
    for (const Place& rows :
         blocks_of(problem, unit / problem.query_heads, unit % problem.query_heads)) {
      const Place place = with_keys(rows);
      store(place.of_scores(visible), load_block(place).visible);
    }
  }
  return visible;
}

bool is_sampled_row(Index row, Index rows, Index sample_rows) {
  if (sample_rows == 0 || sample_rows >= rows) return true;
  // An odd step meets every position within a tile.
  return row == 0 || (rows - 1 - row) % (rows / sample_rows | 1) == 0;
}

Expectations attention(const AttentionArgs& args, const Precision& precision, Index sample_rows) {
  const AttentionProblem problem = validate(args);
  Outputs outputs(problem, precision, sample_rows);
  if (problem.query_rows == 0) return outputs.finish();
  // KV heads share no output element, except in d_bias and d_sinks.
  const bool independent = !(args.d_out && (args.bias || args.sinks));
  for_each_index(problem.batch * problem.kv_heads, independent, [&](Index unit) {
    const Index first_head = unit % problem.kv_heads * problem.group();
    for (Index h = first_head; h < first_head + problem.group(); ++h) {
      outputs.compute_head(unit / problem.kv_heads, h);
    }
  });
  return outputs.finish();
}

}  // namespace kernvet::reference
