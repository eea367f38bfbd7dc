// Walks attention's blocks, and hands on each output's pieces as they are finished. The equations
// are in attention_block.cpp.
#include "reference/ops/attention.h"

#include <algorithm>
#include <atomic>
#include <iterator>

#include "reference/numerics/parallel.h"
#include "reference/ops/attention/allowance.h"
#include "reference/ops/attention/place.h"

namespace kernvet::reference {
namespace {

// Of d_k and d_v together. A longer cache takes several passes over the queries.
constexpr Index kMostKeyGradients = Index{1} << 20;

// How many rows see a key, and how many of those have weights that round independently.
struct RowCounts {
  std::atomic<Index> seeing = 0, varied = 0;

  void add(const ForwardErrors& errors) {
    seeing += (errors.keys > 0).count();
    varied += (errors.varied > 0).count();
  }
  // A causal mask's first few rows are never varied. An FP8 cache has few values, and each always
  // rounds alike.
  bool round_independently(const Precision& precision) const {
    return (4 * varied >= 3 * seeing && !precision.rounds_cache) ||
           precision.intermediate == precision.accumulator;
  }
};

// d_k and d_v of some keys of one KV head, as they are summed over its group's queries.
struct KeyGradients {
  Indices keys;
  RunningSum d_k, d_v;
  Matrix head_d_k, head_d_v;  // the share of the query head in hand
  RowCounts counts;

  KeyGradients(const Indices& chosen, const AttentionProblem& problem)
      : keys(chosen),
        d_k({std::ssize(keys), problem.head_dim}),
        d_v({std::ssize(keys), problem.value_dim}),
        head_d_k(Matrix::Zero(std::ssize(keys), problem.head_dim)),
        head_d_v(Matrix::Zero(std::ssize(keys), problem.value_dim)) {}
};

TensorView all_of_it(const TensorView& view) { return view; }

// Strides without memory, which give each element's offset in the dense output.
TensorView layout_of(const Shape& shape) { return TensorView::dense(nullptr, DType::f64, shape); }

class Walk {
 public:
  Walk(const AttentionProblem& problem, const Precision& precision,
       const AttentionSelection& selection, const PieceVisitor& visit)
      : problem_(problem),
        args_(problem.args),
        precision_(precision),
        selection_(selection),
        visit_(visit),
        sums_{.has_bias = args_.d_out && args_.bias && selection.shared_gradients,
              .bias_spans_keys = args_.bias && problem.longest_keys > 1 &&
                                 (args_.bias.rank() == 0 || args_.bias.shape[-1] == 1),
              .has_sinks = args_.d_out && args_.sinks && selection.shared_gradients},
        d_bias_(sums_.has_bias ? args_.bias.shape : Shape{0}),
        d_sinks_(sums_.has_sinks ? args_.sinks.shape : Shape{0}) {}

  // Returns whether the roundings of intermediates are independent, over all the rows.
  bool run() {
    // A gradient of a KV head needs its whole group. Forward, each query head stands alone.
    const Index together = args_.d_out ? problem_.group() : 1;
    Indices first_heads = selection_.heads;
    for (Index& head : first_heads) head -= head % together;
    first_heads.erase(std::unique(first_heads.begin(), first_heads.end()), first_heads.end());

    const Index units = std::ssize(selection_.sequences) * std::ssize(first_heads);
    const auto work = [&](Index unit) {
      compute_heads(selection_.sequences[unit / std::ssize(first_heads)],
                    first_heads[unit % std::ssize(first_heads)], together);
    };
    // Units share no output element, except in d_bias and d_sinks.
    if (sums_.has_bias || sums_.has_sinks) {
      for_each_index(units, false, work);
    } else {
      for_each_within_memory(units, bytes_of_unit(), input_bytes(), work);
    }
    const double u = precision_.roundoff();
    if (sums_.has_bias) visit_(Piece::whole("d_bias", flagged(d_bias_.finish(u), counts_)));
    if (sums_.has_sinks) visit_(Piece::whole("d_sinks", flagged(d_sinks_.finish(u), counts_)));
    return counts_.round_independently(precision_);
  }

 private:
  double input_bytes() const {
    Index bytes = 0;
    for (const TensorView* input : {&args_.q, &args_.k, &args_.v})
      bytes += input->elements() * size_of(input->dtype);
    return static_cast<double>(bytes);
  }

  double bytes_of_unit() const {
    const Index cache = problem_.longest_keys * (problem_.head_dim + problem_.value_dim);
    const Index scores = std::min(problem_.longest_queries, rows_of_block(problem_.longest_keys)) *
                         problem_.longest_keys;
    const Index gradients = args_.d_out ? std::min(cache, kMostKeyGradients) : 0;
    return 8.0 * static_cast<double>(cache + 36 * scores + 20 * gradients);
  }

  Expected flagged(Expected expected, const RowCounts& counts) const {
    expected.rounds_independently = counts.round_independently(precision_);
    return expected;
  }

  // `layout` is [B,H,rows] or [B,H,rows,width], and the rows count from `first`.
  void emit(const char* name, const TensorView& layout, Index b, Index h, Index first, Indices rows,
            const Expected& expected) const {
    const Shape& strides = layout.strides;
    for (Index& row : rows) row = b * strides[0] + h * strides[1] + (first + row) * strides[2];
    visit_({name, std::move(rows), indices_below(expected.value.shape[1]), expected});
  }

  // A row whose d_out is zero adds nothing to any gradient, so it is needed only if it is chosen.
  Indices needed_rows(Index b, Index h, const Indices& chosen) const {
    const Place head{problem_, b, h, problem_.sequence(b)};
    if (!args_.d_out || std::ssize(chosen) == head.sequence.queries) return chosen;
    const TensorView d_out = head.of_queries(args_.d_out);
    Indices active, needed;
    for (const Indices& run : runs_of(indices_below(head.sequence.queries), 256)) {
      const Matrix rows = load(d_out, run);
      for (Index i = 0; i < rows.rows(); ++i) {
        if ((rows.row(i) != 0).any()) active.push_back(run[i]);
      }
    }
    std::ranges::set_union(chosen, active, std::back_inserter(needed));
    return needed;
  }

  void compute_heads(Index b, Index first_head, Index heads) {
    const Indices chosen_rows = selection_.rows(b);
    const Index most_keys = kMostKeyGradients / (problem_.head_dim + problem_.value_dim) + 1;
    std::vector<Indices> passes = runs_of(args_.d_out ? selection_.keys(b) : Indices(), most_keys);
    passes.resize(std::max<std::size_t>(passes.size(), 1));
    for (const Indices& keys : passes) {
      KeyGradients gradients(keys, problem_);
      for (Index h = first_head; h < first_head + heads; ++h) {
        for (const Place& place : blocks_of(problem_, b, h, needed_rows(b, h, chosen_rows)))
          compute_block(with_keys(place), &keys == passes.data(), gradients);
        if (heads > 1) round_head(gradients);
      }
      if (!args_.d_out) return;
      const auto emit_keys = [&](const char* name, const TensorView& like, RunningSum& sum) {
        emit(name, problem_.by_head(layout_of(like.shape)), b, first_head / heads,
             problem_.sequence(b).first_key, keys,
             flagged(sum.finish(precision_.roundoff()), gradients.counts));
      };
      emit_keys("d_k", args_.k, gradients.d_k);
      emit_keys("d_v", args_.v, gradients.d_v);
    }
  }

  void round_head(KeyGradients& gradients) const {
    const Indices every_key = indices_below(std::ssize(gradients.keys));
    gradients.d_k.add(all_of_it, every_key, head_rounding(gradients.head_d_k, precision_));
    gradients.d_v.add(all_of_it, every_key, head_rounding(gradients.head_d_v, precision_));
    gradients.head_d_k = 0;
    gradients.head_d_v = 0;
  }

  void emit_keep(Place place) const {
    place.first_key = 0;
    place.keys = problem_.longest_keys;
    emit("keep_out", problem_.by_score(layout_of(problem_.scores_shape())), place.b, place.h,
         place.sequence.first_query, place.rows,
         Expected::exactly(tensor_of({std::ssize(place.rows), place.keys}, keep_flags(place))));
  }

  // Only the first pass hands on the outputs that belong to the block's rows.
  void compute_block(const Place& place, bool first_pass, KeyGradients& gradients) {
    const Indices& keys = gradients.keys;
    const auto begin = std::ranges::lower_bound(keys, place.first_key);
    const auto end = std::ranges::lower_bound(keys, place.first_key + place.keys);
    if (!first_pass && begin == end) return;

    AttentionBlock x = load_block(place);
    Indices slots;  // of those keys, among the pass's
    for (auto key = begin; key != end; ++key) {
      x.gradient_keys.push_back(*key - place.first_key);
      slots.push_back(key - keys.begin());
    }
    const AttentionForward f = forward(x);
    const ForwardErrors f_errors = forward_errors(x, f, precision_);
    RowCounts own;
    own.add(f_errors);
    gradients.counts.add(f_errors);
    const auto emit_rows = [&](const char* name, const TensorView& layout, const Matrix& value,
                               const Error& error) {
      emit(name, layout, place.b, place.h, place.sequence.first_query, place.rows,
           flagged(expect(value, error), own));
    };
    if (first_pass) {
      counts_.add(f_errors);
      if (args_.keep_out) emit_keep(place);
      emit_rows("out", problem_.by_head(layout_of(problem_.out_shape())), f.out, f_errors.out);
      emit_rows("lse", problem_.by_row(layout_of(problem_.lse_shape())), f.lse, f_errors.lse);
    }
    if (!args_.d_out) return;

    const AttentionBackward g = backward(x, f);
    const BackwardErrors g_errors = backward_errors(x, f, g, f_errors, precision_, sums_);
    gradients.d_k.add(all_of_it, slots, g_errors.d_k);
    gradients.d_v.add(all_of_it, slots, g_errors.d_v);
    gradients.head_d_k.middleRows(begin - keys.begin(), end - begin) += g.d_k;
    gradients.head_d_v.middleRows(begin - keys.begin(), end - begin) += g.d_v;
    if (!first_pass) return;

    emit_rows("d_q", problem_.by_head(layout_of(args_.q.shape)), g.d_q, g_errors.d_q);
    const auto scores = [&](const TensorView& view) { return place.of_scores(view); };
    const auto sink = [&](const TensorView& view) {
      return view.slice(0, place.h, 1).with_axis(0, place.sequence.queries);
    };
    if (sums_.has_bias) d_bias_.add(scores, place.rows, g_errors.d_bias);
    if (sums_.has_sinks) d_sinks_.add(sink, place.rows, g_errors.d_sink);
  }

  const AttentionProblem& problem_;
  const AttentionArgs& args_;
  const Precision& precision_;
  const AttentionSelection& selection_;
  const PieceVisitor& visit_;
  GradientSums sums_;
  RunningSum d_bias_, d_sinks_;
  RowCounts counts_;
};

// Rows that are not worked out allow anything.
Expectations empty_outputs(const AttentionProblem& problem, bool sampled) {
  const AttentionArgs& args = problem.args;
  Expectations result{{"out", Expected::zeros(problem.out_shape())},
                      {"lse", Expected::zeros(problem.lse_shape())}};
  for (auto& [name, expected] : result)
    std::fill_n(expected.drift.as<double>(), sampled ? expected.drift.elements() : 0, kInfinity);
  using Named = std::pair<const char*, const TensorView*>;
  for (const auto& [name, input] :
       {Named{"d_q", &args.q}, Named{"d_k", &args.k}, Named{"d_v", &args.v},
        Named{"d_bias", &args.bias}, Named{"d_sinks", &args.sinks}}) {
    if (args.d_out && *input) result[name] = Expected::zeros(input->shape);
  }
  if (args.keep_out)
    result["keep_out"] = Expected::exactly(Tensor::zeros(DType::f64, problem.scores_shape()));
  return result;
}

}  // namespace

Tensor attention_visible(const AttentionArgs& args) {
  const AttentionProblem problem = validate(args);
  Tensor visible = Tensor::zeros(DType::boolean, problem.scores_shape());
  for (Index unit = 0; unit < problem.batch * problem.query_heads; ++unit) {
    const Index b = unit / problem.query_heads, h = unit % problem.query_heads;
    for (const Place& rows : blocks_of(problem, b, h, indices_below(problem.sequence(b).queries))) {
      const Place place = with_keys(rows);
      store(place.of_scores(visible).slice(0, place.rows[0], std::ssize(place.rows)),
            load_block(place).visible);
    }
  }
  return visible;
}

bool is_sampled_row(Index row, Index rows, Index sample_rows) {
  if (sample_rows == 0 || sample_rows >= rows) return true;
  // An odd step meets every position within a tile.
  return row == 0 || (rows - 1 - row) % (rows / sample_rows | 1) == 0;
}

AttentionSelection AttentionSelection::of(const AttentionProblem& problem, Index sample_rows) {
  const auto rows = [&problem, sample_rows](Index b) {
    const Sequence sequence = problem.sequence(b);
    // The rest of a sampled row's block costs little more, and keep_out is always whole.
    Indices chosen;
    for (const Indices& block :
         runs_of(indices_below(sequence.queries), rows_of_block(sequence.used_keys))) {
      const auto sampled = [&](Index i) {
        return is_sampled_row(i, sequence.queries, sample_rows);
      };
      if (problem.args.keep_out || std::ranges::any_of(block, sampled))
        chosen.insert(chosen.end(), block.begin(), block.end());
    }
    return chosen;
  };
  return {indices_below(problem.batch), indices_below(problem.query_heads), rows,
          [&problem](Index b) { return indices_below(problem.sequence(b).keys); }};
}

void attention_pieces(const AttentionProblem& problem, const Precision& precision,
                      const AttentionSelection& selection, const PieceVisitor& visit) {
  Walk(problem, precision, selection, visit).run();
}

Expectations attention(const AttentionArgs& args, const Precision& precision, Index sample_rows) {
  const AttentionProblem problem = validate(args);
  Expectations result = empty_outputs(problem, sample_rows > 0);
  if (problem.query_rows == 0) return result;
  const auto keep = [&](const Piece& piece) { put_in_place(piece, result.at(piece.output)); };
  const bool independent =
      Walk(problem, precision, AttentionSelection::of(problem, sample_rows), keep).run();
  for (auto& [name, expected] : result) expected.rounds_independently = independent;
  return result;
}

}  // namespace kernvet::reference
