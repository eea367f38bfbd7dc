#include "properties/ops/attention/faults/head.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include <numbers>
#include "reference/numerics/philox.h"

namespace kernvet::faults {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

float head_value(const TensorView& view, const Shape& shape, Index b, Index head, float absent) {
  return view ? read(view.broadcast_to(shape).at(0, b).slice(0, head, 1))[0] : absent;
}

}  // namespace

Head::Head(const AttentionProblem& of, const Variant& as, Index sequence_index, Index query_head)
    : problem(of),
      variant(as),
      b(sequence_index),
      h(query_head),
      kv_head(as.is("kv_head_by_modulo") ? h % of.kv_heads : h / of.group()),
      sequence(of.sequence(b)),
      operands(of.args.q.dtype),
      scale(static_cast<float>(of.scale)) {
  const AttentionArgs& args = problem.args;
  const Shape heads{problem.batch, problem.query_heads}, kv_heads{problem.batch, problem.kv_heads};
  if (variant.is("scale_from_value_size") && !args.options.scale)
    scale = 1 / std::sqrt(static_cast<float>(problem.value_dim));
  sink = head_value(args.sinks, heads, b, h, kHidden);
  const Index slope_count =
      variant.is("slopes_for_2n_heads") ? std::bit_floor<std::uint64_t>(heads[1]) : heads[1];
  slope = head_value(args.alibi_slopes, heads, b, h % slope_count, 0);

  const Index used = sequence.used_keys;
  const float v_scale = head_value(args.v_scale, kv_heads, b, kv_head, 1);
  q = Grid(own_rows(problem.by_head(args.q)), head_value(args.q_scale, heads, b, h, 1));
  if (variant.is("q_offset_in_int32")) {
    const TensorView all = problem.by_head(args.q);
    const Floats wrapped = read_wrapped(all, true);
    q = Grid(own_rows(TensorView::dense(wrapped.data(), DType::f32, all.shape)),
             head_value(args.q_scale, heads, b, h, 1));
  }
  k = Grid(used_keys(args.k), head_value(args.k_scale, kv_heads, b, kv_head, 1));
  v = Grid(used_keys(args.v), variant.is("v_scale_inverted") ? 1 / v_scale : v_scale);
  if (variant.is("long_cache_in_f16") && used > 8192) {
    for (Grid* grid : {&k, &v}) {
      for (float& value : grid->values) value = round_as(DType::f16, value);
    }
  }
  for (Grid* grid : {&k, &v}) {
    if (!problem.paged() || !args.k_scale || args.q_scale) break;
    for (float& value : grid->values) value = variant.intermediate(value, operands);
  }
  k_columns_ = k.transposed();
}

TensorView Head::own_rows(const TensorView& by_head) const {
  return by_head.at(0, b).at(0, h).slice(0, sequence.first_query, sequence.queries);
}

TensorView Head::own_keys(const TensorView& like_k) const {
  return problem.by_head(like_k)
      .at(0, b)
      .at(0, kv_head)
      .slice(0, sequence.first_key, sequence.keys);
}

Tensor Head::used_keys(const TensorView& like_k) const {
  if (!problem.paged()) return {own_keys(like_k).slice(0, 0, sequence.used_keys)};
  const TensorView pool = problem.by_page(like_k).at(1, kv_head);
  const Index page = problem.page, count = pool.shape[0];
  Tensor keys = Tensor::zeros(pool.dtype, {sequence.used_keys, pool.shape[2]});
  for (Index j = 0; j < sequence.used_keys; ++j) {
    Index entry = problem.page_of(variant.is("first_row_of_the_table") ? 0 : b, j), slot = j % page;
    if (variant.is("pages_taken_as_consecutive")) entry = problem.page_of(b, 0) + j / page;
    if (variant.is("page_looked_up_once_a_tile")) entry = problem.page_of(b, j / 16 * 16);
    if (variant.is("page_size_taken_as_2n")) slot = j & (page - 1);
    copy_elements(pool.at(0, std::clamp<Index>(entry, 0, count - 1)).at(0, slot), keys.at(0, j));
  }
  return keys;
}

// The coarse one fits a parabola to the fraction of the power of two, and is up to 3% off.
float Head::exp(float x) const {
  if (!variant.is("coarse_exp") || x < -80) return std::exp(x);
  const float power = x * 1.442695F, whole = std::floor(power), fraction = power - whole;
  return std::ldexp(1 + fraction * (0.8F + 0.2F * fraction), static_cast<int>(whole));
}

Index Head::diagonal(Index i) const {
  if (problem.args.options.align == Align::top_left || variant.is("always_top_left")) return i;
  return i + (variant.is("diagonal_ignores_padding") ? sequence.keys : sequence.used_keys) -
         sequence.queries;
}

Floats Head::dots(Index i) const {
  Index channels = problem.head_dim;
  if (variant.is("only_64_channels")) channels = std::min<Index>(channels, 64);
  if (variant.is("odd_channel_dropped")) channels -= channels % 2;
  Floats sums(k.rows);
  for (Index n = 0; n < channels; ++n) {
    const Index c = variant.style == Style::split_keys ? channels - 1 - n : n;
    add_scaled(q[i][c], k_columns_[c], k.rows, sums.data());
  }
  return sums;
}

Floats Head::score_input(const TensorView& like_bias, Index i) const {
  TensorView all = problem.by_score(like_bias);
  if (all && variant.is("bias_batch_stride_ignored")) all.strides[0] = 0;
  return read(own_rows(all).at(0, i).slice(0, 0, k.rows));
}

Floats Head::dropout_row(Index i, bool backward) const {
  const AttentionOptions& options = problem.args.options;
  const auto p = static_cast<float>(options.dropout_p);
  const float kept = variant.is("dropout_scaled_by_p") && p > 0
                         ? 1 / p
                         : static_cast<float>(1 / (1 - options.dropout_p));
  Floats row = problem.args.keep ? score_input(problem.args.keep, i) : Floats(k.rows, 1);
  const std::uint64_t stream =
      options.offset + b * problem.query_heads + (variant.is("heads_share_dropout") ? 0 : h);
  const std::uint64_t seed =
      variant.is("seed_cut_to_32_bits") ? options.seed & 0xFFFFFFFF : options.seed;
  const bool restarts = backward && variant.is("backward_dropout_restarts_each_tile");
  for (Index j = 0; j < k.rows; ++j) {
    if (!problem.args.keep && p > 0) {
      row[j] = reference::dropout_keeps(options.dropout_p, seed, stream, i, restarts ? j % 64 : j)
                   ? 1
                   : 0;
    }
    row[j] = row[j] != 0 ? kept : 0;
  }
  return row;
}

ScoreRow Head::scores(Index i, bool backward) const {
  const AttentionArgs& args = problem.args;
  const AttentionOptions& options = args.options;
  const Index n = k.rows, centre = diagonal(i);
  Index left = options.window_left, right = options.causal ? 0 : options.window_right;
  if (left >= 0 && variant.is("window_too_wide")) ++left;
  if (right > 0 && variant.is("window_too_narrow")) --right;
  const Index first = left < 0 ? 0 : centre - left;
  Index last = right < 0 ? n : centre + right;
  if (backward && options.causal && variant.is("backward_skips_diagonal")) --last;
  if (variant.is("lone_last_key_dropped") && n > 1 && n % 32 == 1) last = std::min(last, n - 2);

  if (variant.is("keys_past_16384_dropped")) last = std::min<Index>(last, 16383);
  if (variant.is("aligned_decode_skips_last_tile") && q.rows == 1 && n % 256 == 0 && q.width == 256)
    last = std::min(last, n - 65);

  ScoreRow row{dots(i), Floats(n, 1), dropout_row(i, backward)};
  const Floats bias = score_input(args.bias, i), mask = score_input(args.mask, i);
  const auto cap = static_cast<float>(options.softcap);
  const bool caps_last = variant.is("softcap_after_mask");
  const Index alibi_centre = variant.is("alibi_ignores_offset") ? i : centre;
  const float hidden = variant.is("minus_5e4_for_hidden") ? -5e4F : kHidden;
  for (Index j = 0; j < n; ++j) {
    float s = variant.step(variant.step(row.s[j], eager_type()) * scale, eager_type());
    if (cap > 0 && !caps_last) {
      const float t = std::tanh(s / cap);
      row.cap_slope[j] = 1 - t * t;
      s = cap * t;
    }
    if (!bias.empty()) s = variant.step(s + bias[j], eager_type());
    s -= slope * static_cast<float>(std::abs(alibi_centre - j));
    if (variant.is("exp2_without_log2e")) s *= std::numbers::ln2_v<float>;
    if (j < first || j > last || (!mask.empty() && mask[j] == 0)) s = hidden;
    row.s[j] = cap > 0 && caps_last ? cap * std::tanh(s / cap) : s;
  }
  return row;
}

}  // namespace kernvet::faults
