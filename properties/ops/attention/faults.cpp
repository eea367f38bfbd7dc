#include <algorithm>
#include <cmath>
#include <limits>

#include "properties/ops/attention/faults/head.h"
#include "properties/ops/attention/op.h"
#include "reference/numerics/number_format.h"
#include "reference/numerics/philox.h"
#include "support/error.h"

namespace kernvet::faults {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr Index kTile = 64;

// A softmax over some of the keys: `sums` and `total` are relative to exp(top).
struct Partial {
  float top = -kInfinity;
  float total = 0;
  Floats sums;
};

void rescale(const Head& head, float top, Partial& partial, bool for_sink = false) {
  const bool guarded = !head.variant.is("nan_from_masked_first_tile");
  const float factor = top == -kInfinity && guarded ? 1 : head.exp(partial.top - top);
  const bool forgets = head.variant.is("out_not_rescaled") && !for_sink;
  for (float& sum : partial.sums) sum *= forgets ? 1 : factor;
  partial.total *= factor;
  partial.top = top;
}

void add_tile(const Head& head, const ScoreRow& row, Index first, Index end, Partial& partial) {
  const Variant& variant = head.variant;
  const bool padded = variant.is("zero_padding_in_denominator") && end - first < kTile;
  float top = std::max(partial.top, *std::max_element(&row.s[first], &row.s[end - 1] + 1));
  if (padded) top = std::max(top, 0.0F);
  if (variant.is("no_running_maximum")) top = 0;
  if (variant.is("maximum_starts_at_0")) top = std::max(top, 0.0F);
  if (variant.is("maximum_starts_at_minus_1e4")) top = std::max(top, -1e4F);
  rescale(head, top, partial);
  if (top == -kInfinity) return;
  if (padded) partial.total += static_cast<float>(kTile - (end - first)) * head.exp(-top);
  const bool truncates = variant.is("p_truncated_to_bf16"),
             drops_first = variant.is("dropout_before_denominator");
  for (Index j = first; j < end; ++j) {
    const float weight = head.exp(row.s[j] - top);
    partial.total += drops_first ? weight * row.dropout[j] : weight;
    if (weight == 0 || row.dropout[j] == 0) continue;
    const float rounded = truncates
                              ? static_cast<float>(reference::truncate_to(DType::bf16, weight))
                              : variant.intermediate(weight, head.operands);
    add_scaled(rounded * row.dropout[j], head.v[j], head.v.width, partial.sums.data());
  }
}

Partial online(const Head& head, const ScoreRow& row, Index first, Index end) {
  Partial partial{.sums = Floats(head.v.width)};
  const bool short_sums = head.variant.is("out_summed_in_bf16");
  const Index tile = short_sums ? 8 : kTile;
  for (; first < end; first += tile) {
    add_tile(head, row, first, std::min(first + tile, end), partial);
    for (float& sum : partial.sums) sum = short_sums ? round_as(DType::bf16, sum) : sum;
  }
  return partial;
}

Partial split_and_merged(const Head& head, const ScoreRow& row) {
  constexpr Index kSplits = 3;
  Partial merged{.sums = Floats(head.v.width)};
  for (Index split = kSplits; split > 0; --split) {
    Partial part =
        online(head, row, head.k.rows * (split - 1) / kSplits, head.k.rows * split / kSplits);
    const float top = std::max(merged.top, part.top);
    rescale(head, top, merged);
    rescale(head, top, part);
    merged.total += part.total;
    add_scaled(1, part.sums.data(), head.v.width, merged.sums.data());
  }
  return merged;
}

// P is normalized before it meets V.
Partial two_passes(const Head& head, const ScoreRow& row) {
  Partial partial{.top = head.sink, .sums = Floats(head.v.width)};
  for (const float s : row.s) partial.top = std::max(partial.top, s);
  if (partial.top == -kInfinity) return partial;
  for (const float s : row.s) partial.total += std::exp(s - partial.top);
  const float total = partial.total + std::exp(head.sink - partial.top);
  for (Index j = 0; j < head.k.rows; ++j) {
    const float p =
        head.variant.intermediate(std::exp(row.s[j] - partial.top) / total, head.operands);
    if (p != 0) add_scaled(p * row.dropout[j], head.v[j], head.v.width, partial.sums.data());
  }
  for (float& sum : partial.sums) sum *= total;
  return partial;
}

// Returns lse.
float forward_row(const Head& head, Index i, float* out) {
  const Variant& variant = head.variant;
  const ScoreRow row = head.scores(i, false);
  Partial partial = variant.style == Style::tensor_core  ? online(head, row, 0, head.k.rows)
                    : variant.style == Style::split_keys ? split_and_merged(head, row)
                                                         : two_passes(head, row);
  const float without_sink = partial.top + std::log(partial.total);
  if (head.sink > -kInfinity) {
    const float sink = variant.is("sink_scaled") ? head.sink * head.scale : head.sink;
    rescale(head, std::max(partial.top, sink), partial, true);
    partial.total += std::exp(sink - partial.top);
  }
  const Index width =
      variant.is("v_bounded_by_d") ? std::min(head.v.width, head.q.width) : head.v.width;
  for (Index c = 0; c < width && partial.total != 0; ++c) out[c] = partial.sums[c] / partial.total;
  for (Index j = 0; partial.total == 0 && variant.is("empty_row_averages_v") && j < head.v.rows;
       ++j) {
    add_scaled(1 / static_cast<float>(head.v.rows), head.v[j], width, out);
  }
  if (variant.is("padding_times_zero") && !head.problem.paged() &&
      head.sequence.used_keys < head.sequence.keys) {
    add_scaled(0, read(head.own_keys(head.problem.args.v).at(0, head.sequence.used_keys)).data(),
               width, out);
  }
  return variant.is("sink_missing_from_lse") ? without_sink : partial.top + std::log(partial.total);
}

// Sums over heads and sequences, as f32 tensors in the shapes of the outputs.
struct Sums {
  Tensor d_k, d_v, d_bias, d_sinks;
};

void accumulate(const TensorView& sums, const Floats& values, bool overwrite = false) {
  if (!sums || values.empty()) return;
  auto next = values.begin();
  for_each_row(sums.shape, [&](const Shape& row) {
    auto* first = reinterpret_cast<float*>(sums.address(row));
    for (Index c = 0; c < sums.shape[-1]; ++c) {
      float& sum = first[c * sums.strides[-1]];
      sum = (overwrite ? 0 : sum) + *next++;
    }
  });
}

class Backward {
 public:
  Backward(const Head& head, const Sums& sums)
      : head_(head),
        variant_(head.variant),
        sums_(sums),
        d_out_(head.own_rows(head.problem.by_head(variant_.is("d_out_assumed_dense")
                                                      ? assumed_dense(head.problem.args.d_out)
                                                      : head.problem.args.d_out))),
        v_columns_(head.v.transposed()),
        d_q_(head.q.rows, head.q.width),
        d_k_(head.k.rows, head.k.width),
        d_v_(head.v.rows, head.v.width) {}

  void run(const Grid& out, const Floats& lse, bool reverse_keys) {
    const AttentionProblem& problem = head_.problem;
    const bool short_sums = variant_.is("d_v_summed_in_bf16");
    const TensorView all_d_v = head_.own_keys(sums_.d_v).slice(0, 0, head_.k.rows);
    if (short_sums) d_v_ = Grid(all_d_v);
    for (Index i = 0; i < head_.q.rows; ++i) {
      add_row(i, out[i], lse[i], reverse_keys);
      if (short_sums && (i % 32 == 31 || i + 1 == head_.q.rows)) {
        for (float& sum : d_v_.values) sum = round_as(DType::bf16, sum);
      }
    }
    for (Grid* grid : {&d_q_, &d_k_}) {
      for (float& value : grid->values) value *= head_.scale;
    }
    // FlashAttention rounds each head's share.
    for (Grid* grid : {&d_k_, &d_v_}) {
      for (float& value : grid->values) {
        if (problem.group() > 1) value = variant_.intermediate(value, head_.operands);
      }
    }
    write(head_.own_rows(problem.by_head(problem.args.d_q)), d_q_.values);
    accumulate(head_.own_keys(sums_.d_k).slice(0, 0, head_.k.rows), d_k_.values,
               variant_.is("d_k_not_summed_over_group"));
    accumulate(all_d_v, d_v_.values, short_sums);
  }

 private:
  void add_row(Index i, const float* out, float lse, bool reverse_keys) {
    const Index n = head_.k.rows;
    const ScoreRow row = head_.scores(i, true);
    if (lse == -kInfinity && !variant_.is("empty_row_gradient_nan")) return;
    Floats d_p(n), p(n), terms(d_out_.width), d_s(n);
    for (Index c = 0; c < d_out_.width; ++c) {
      add_scaled(d_out_[i][c], v_columns_[c], n, d_p.data());
      terms[c] = d_out_[i][c] * round_as(head_.problem.args.out.dtype, out[c]);
    }
    for (Index j = 0; j < n; ++j) {
      p[j] = head_.exp(row.s[j] - lse);
      d_p[j] *= row.dropout[j];
    }
    if (variant_.style == Style::two_pass || variant_.style == Style::eager) {
      terms.resize(n);
      for (Index j = 0; j < n; ++j) terms[j] = p[j] * d_p[j];
    }
    const bool in_tail = i >= head_.q.rows / kTile * kTile && head_.q.rows > kTile;
    const float delta = in_tail && variant_.is("delta_misses_last_tile") ? 0 : variant_.sum(terms);
    const bool through_cap = !variant_.is("softcap_derivative_missing");
    for (Index step = 0; step < n; ++step) {
      const Index j = reverse_keys ? n - 1 - step : step;
      if (p[j] == 0) continue;
      const float rounded_p = variant_.intermediate(p[j], head_.operands);
      d_s[j] = (variant_.style == Style::tensor_core ? p[j] : rounded_p) * (d_p[j] - delta);
      const float d_dot =
          variant_.intermediate(d_s[j] * (through_cap ? row.cap_slope[j] : 1), head_.operands);
      add_scaled(rounded_p * row.dropout[j], d_out_[i], d_v_.width, d_v_[j]);
      add_scaled(d_dot, head_.q[i], d_k_.width, d_k_[j]);
      add_scaled(d_dot, head_.k[j], d_q_.width, d_q_[i]);
    }
    if (sums_.d_bias) {
      accumulate(head_.own_rows(head_.problem.by_score(sums_.d_bias)).at(0, i).slice(0, 0, n), d_s,
                 variant_.is("d_bias_not_reduced"));
    }
    if (sums_.d_sinks) {
      const float gain = variant_.is("d_sinks_one_percent_off") ? 1.01F : 1;
      sums_.d_sinks.as<float>()[head_.h] -= gain * std::exp(head_.sink - lse) * delta;
    }
  }

  const Head& head_;
  const Variant& variant_;
  const Sums& sums_;
  Grid d_out_, v_columns_, d_q_, d_k_, d_v_;
};

void write_keep(const Head& head) {
  const AttentionProblem& problem = head.problem;
  const AttentionOptions& options = problem.args.options;
  Floats keep = read(head.own_rows(problem.by_score(problem.args.keep)));
  for (Index i = 0; !problem.args.keep && i < head.q.rows; ++i) {
    for (Index j = 0; j < problem.longest_keys; ++j) {
      const std::uint64_t stream = options.offset + head.b * problem.query_heads + head.h;
      keep.push_back(reference::dropout_keeps(options.dropout_p, options.seed, stream, i, j) ? 1
                                                                                             : 0);
    }
  }
  write(head.own_rows(problem.by_score(problem.args.keep_out)), keep);
}

void run_head(const Head& head, const Sums& sums, bool reverse_keys) {
  const AttentionProblem& problem = head.problem;
  const Variant& variant = head.variant;
  Grid out(head.q.rows, head.v.width);
  Floats lse(head.q.rows);
  for (Index i = 0; i < head.q.rows; ++i) lse[i] = forward_row(head, i, out[i]);
  write(head.own_rows(problem.by_head(problem.args.out)), out.values, variant.is("out_truncated"));
  if (problem.args.d_out) Backward(head, sums).run(out, lse, reverse_keys);
  if (problem.args.keep_out) write_keep(head);
  for (float& value : lse) value *= variant.is("lse_base_2") ? 1.442695F : 1;
  const TensorView& target = problem.args.lse;
  write(head.own_rows(
            problem.by_row(variant.is("lse_assumed_dense") ? assumed_dense(target) : target)),
        lse);
}

// A packed copy of K is kept for as long as the shape stays the same.
TensorView cached_keys(const TensorView& keys) {
  static Tensor cache;
  if (cache.shape != keys.shape || cache.dtype != keys.dtype) cache = Tensor::dense_copy(keys);
  return cache;
}

void attention(const Case& call, const Variant& variant) {
  AttentionArgs args = attention_args(call);
  if (variant.is("stale_packed_keys")) args.k = cached_keys(args.k);
  const AttentionProblem problem = validate(args);
  if (problem.longest_queries * problem.longest_keys > Index{1} << 26) {
    throw Unsupported("the small kernel is too slow for more than 2^26 scores a head");
  }
  const auto zeros = [&](const TensorView& like) {
    return args.d_out && like ? Tensor::zeros(DType::f32, like.shape) : Tensor();
  };
  const Sums sums{zeros(args.k), zeros(args.v), zeros(args.bias), zeros(args.sinks)};
  const bool reverse_keys = variant.is("d_q_order_varies") && scheduled_in_reverse();
  for (Index b = 0; b < problem.batch; ++b) {
    const Index heads = variant.is("grid_stops_at_65535_heads")
                            ? std::min<Index>(problem.query_heads, 65535)
                            : problem.query_heads;
    for (Index h = 0; h < heads; ++h) run_head(Head(problem, variant, b, h), sums, reverse_keys);
  }
  write(args.d_v, read(sums.d_v));
  write(args.d_bias, read(sums.d_bias));
  write(args.d_sinks, read(sums.d_sinks));
  for (Index b = 0; args.d_k && b < problem.batch; ++b) {
    const Sequence s = problem.sequence(b);
    const auto rows = [&](const TensorView& like_k) {
      return problem.by_head(like_k).at(0, b).slice(
          1, s.first_key, variant.is("padding_gradient_unwritten") ? s.used_keys : s.keys);
    };
    write(rows(args.d_k), read(rows(sums.d_k)));
  }
}

}  // namespace

SmallKernel attention_small_kernel() {
  return {attention,
          {{"Empty rows and tiles", "attention.nan_from_masked_first_tile", "empty row as NaN",
            Fault::Needs::nothing, true},
           {"Empty rows and tiles", "attention.empty_row_averages_v", "empty row as V's mean"},
           {"Empty rows and tiles", "attention.empty_row_gradient_nan", "empty row as NaN",
            Fault::Needs::nothing, true},
           {"Alignment, windows", "attention.always_top_left", "the other causal alignment"},
           {"Alignment, windows", "attention.window_too_wide", "window off by one"},
           {"Alignment, windows", "attention.window_too_narrow", "window off by one"},
           {"Alignment, windows", "attention.backward_skips_diagonal"},
           {"Alignment, windows", "attention.diagonal_ignores_padding"},
           {"Tail tiles", "attention.zero_padding_in_denominator", "padding keys in the softmax"},
           {"Tail tiles", "attention.lone_last_key_dropped", "dropped tail"},
           {"Tail tiles", "attention.delta_misses_last_tile"},
           {"Head sizes", "attention.only_64_channels", "dropped tail"},
           {"Head sizes", "attention.v_bounded_by_d"},
           {"Head sizes", "attention.odd_channel_dropped", "dropped tail"},
           {"Head sizes", "attention.scale_from_value_size", "scale from Dv"},
           {"GQA", "attention.kv_head_by_modulo", "head mapping"},
           {"GQA", "attention.d_k_not_summed_over_group"},
           {"Strides, state", "attention.lse_assumed_dense", "strides mishandled"},
           {"Strides, state", "attention.d_out_assumed_dense", "strides mishandled"},
           {"Strides, state", "attention.stale_packed_keys", "stale state"},
           {"32-bit offsets", "attention.q_offset_in_int32", "32-bit offset", Fault::Needs::large},
           {"Dirty memory", "attention.padding_times_zero"},
           {"Dirty memory", "attention.padding_gradient_unwritten", "output not overwritten"},
           {"Dropout", "attention.backward_dropout_restarts_each_tile"},
           {"Dropout", "attention.heads_share_dropout"},
           {"Dropout", "attention.dropout_scaled_by_p", "dropout's factor"},
           {"Dropout", "attention.seed_cut_to_32_bits", "32-bit seed", Fault::Needs::nothing, true},
           {"Dropout", "attention.dropout_before_denominator", "dropout before the denominator",
            Fault::Needs::nothing, true},
           {"Bias, ALiBi", "attention.d_bias_not_reduced"},
           {"Bias, ALiBi", "attention.bias_batch_stride_ignored", "batch stride ignored",
            Fault::Needs::nothing, true},
           {"Bias, ALiBi", "attention.slopes_for_2n_heads"},
           {"Bias, ALiBi", "attention.alibi_ignores_offset"},
           {"Soft-cap, sinks", "attention.softcap_after_mask", "soft-cap after the mask",
            Fault::Needs::nothing, true},
           {"Soft-cap, sinks", "attention.softcap_derivative_missing"},
           {"Soft-cap, sinks", "attention.lse_base_2", "base-2 lse"},
           {"Soft-cap, sinks", "attention.sink_missing_from_lse", "sink missing from lse"},
           {"Soft-cap, sinks", "attention.sink_scaled", "sink scaled"},
           {"Soft-cap, sinks", "attention.d_sinks_one_percent_off"},
           {"Extreme scores", "attention.no_running_maximum", "no running maximum"},
           {"Extreme scores", "attention.maximum_starts_at_0", "maximum starts at 0"},
           {"Online softmax", "attention.out_not_rescaled", "missing rescale"},
           {"Online softmax", "attention.exp2_without_log2e", "mixed log bases"},
           {"Extreme scores", "attention.minus_5e4_for_hidden", "empty row as V's mean",
            Fault::Needs::nothing, true},
           {"Extreme scores", "attention.maximum_starts_at_minus_1e4"},
           {"Accumulation", "attention.d_v_summed_in_bf16", "16-bit accumulator"},
           {"Accumulation", "attention.out_summed_in_bf16", "16-bit accumulator"},
           {"Rounding", "attention.out_truncated", "truncation", Fault::Needs::sixteen_bits},
           {"Rounding", "attention.p_truncated_to_bf16", "truncation", Fault::Needs::nothing, true},
           {"Rounding", "attention.long_cache_in_f16", "", Fault::Needs::f32},
           {"Approximations", "attention.coarse_exp"},
           {"FP8 scales", "attention.v_scale_inverted", "inverse scale"},
           {"Pages", "attention.pages_taken_as_consecutive", "pages taken as consecutive",
            Fault::Needs::nothing, true},
           {"Pages", "attention.first_row_of_the_table", "batch stride ignored",
            Fault::Needs::nothing, true},
           {"Pages", "attention.page_looked_up_once_a_tile"},
           {"Pages", "attention.page_size_taken_as_2n"},
           {"Races", "attention.d_q_order_varies"},
           {"Real sizes", "attention.keys_past_16384_dropped", "dropped tail"},
           {"Real sizes", "attention.grid_stops_at_65535_heads", "output not overwritten"},
           {"Fast paths", "attention.aligned_decode_skips_last_tile", "dropped tail"}}};
}

}  // namespace kernvet::faults
