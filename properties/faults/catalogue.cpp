#include "properties/faults/catalogue.h"

#include <fmt/core.h>

#include <algorithm>

#include "properties/faults/small_kernels.h"
#include "support/error.h"

namespace kernvet::faults {
namespace {

using Needs = Fault::Needs;

constexpr Fault kFaults[] = {
    {"Empty rows and tiles", "attention.nan_from_masked_first_tile"},
    {"Empty rows and tiles", "attention.empty_row_averages_v"},
    {"Empty rows and tiles", "attention.empty_row_gradient_nan"},
    {"Alignment, windows", "attention.always_top_left", "the other causal alignment"},
    {"Alignment, windows", "attention.window_too_wide", "window off by one"},
    {"Alignment, windows", "attention.window_too_narrow", "window off by one"},
    {"Alignment, windows", "attention.backward_skips_diagonal"},
    {"Alignment, windows", "attention.diagonal_ignores_padding"},
    {"Tail tiles", "attention.zero_padding_in_denominator"},
    {"Tail tiles", "attention.lone_last_key_dropped"},
    {"Tail tiles", "attention.delta_misses_last_tile"},
    {"Tail tiles", "linear.k_tail_skipped"},
    {"Tail tiles", "rmsnorm.tail_left_out_of_mean"},
    {"Head sizes", "attention.only_64_channels"},
    {"Head sizes", "attention.v_bounded_by_d"},
    {"Head sizes", "attention.odd_channel_dropped"},
    {"Head sizes", "attention.scale_from_value_size"},
    {"GQA", "attention.kv_head_by_modulo", "head mapping"},
    {"GQA", "attention.d_k_not_summed_over_group"},
    {"GQA", "layer.kv_head_by_modulo", "head mapping"},
    {"Strides, state", "attention.lse_assumed_dense"},
    {"Strides, state", "attention.d_out_assumed_dense"},
    {"Strides, state", "attention.stale_packed_keys"},
    {"Strides, state", "linear.last_stride_assumed_1"},
    {"Strides, state", "linear.base_rounded_down_to_16_bytes"},
    {"Strides, state", "layer.head_padding_ignored"},
    {"Strides, state", "rmsnorm.eps_cached_by_shape"},
    {"Strides, state", "linear.plan_cached_without_bias"},
    {"32-bit offsets", "attention.q_offset_in_int32", "", Needs::large},
    {"32-bit offsets", "rmsnorm.x_offset_in_int32", "", Needs::large},
    {"32-bit offsets", "linear.out_offset_in_uint32", "", Needs::large},
    {"Dirty memory", "attention.padding_times_zero"},
    {"Dirty memory", "attention.padding_gradient_unwritten"},
    {"Dirty memory", "linear.out_read_at_beta_0"},
    {"Dirty memory", "swiglu.last_vector_overruns"},
    {"Dirty memory", "rope.rotates_its_input_too"},
    {"Dirty memory", "layer.bias_gradient_accumulates"},
    {"Dropout", "attention.backward_dropout_restarts_each_tile"},
    {"Dropout", "attention.heads_share_dropout"},
    {"Dropout", "attention.dropout_scaled_by_p"},
    {"Dropout", "attention.seed_cut_to_32_bits"},
    {"Dropout", "attention.dropout_before_denominator"},
    {"Bias, ALiBi", "attention.d_bias_not_reduced"},
    {"Bias, ALiBi", "attention.bias_batch_stride_ignored"},
    {"Bias, ALiBi", "attention.slopes_for_2n_heads"},
    {"Bias, ALiBi", "attention.alibi_ignores_offset"},
    {"Soft-cap, sinks", "attention.softcap_after_mask"},
    {"Soft-cap, sinks", "attention.softcap_derivative_missing"},
    {"Soft-cap, sinks", "attention.lse_base_2", "base-2 lse"},
    {"Soft-cap, sinks", "attention.sink_missing_from_lse"},
    {"Soft-cap, sinks", "attention.sink_scaled"},
    {"Soft-cap, sinks", "attention.d_sinks_one_percent_off"},
    {"Extreme scores", "attention.no_running_maximum"},
    {"Extreme scores", "attention.minus_5e4_for_hidden"},
    {"Extreme scores", "attention.maximum_starts_at_minus_1e4"},
    {"Accumulation", "attention.d_v_summed_in_bf16", "16-bit accumulator"},
    {"Accumulation", "attention.out_summed_in_bf16", "16-bit accumulator"},
    {"Accumulation", "rmsnorm.d_gamma_summed_in_bf16", "16-bit accumulator"},
    {"Accumulation", "linear.summed_in_bf16", "16-bit accumulator"},
    {"Accumulation", "scaled_matmul.summed_in_bf16", "16-bit accumulator"},
    {"Rounding", "attention.out_truncated", "truncation", Needs::sixteen_bits},
    {"Rounding", "attention.p_truncated_to_bf16"},
    {"Rounding", "rmsnorm.out_truncated", "truncation", Needs::sixteen_bits},
    {"Rounding", "swiglu.out_truncated", "truncation", Needs::sixteen_bits},
    {"Rounding", "linear.out_truncated", "truncation", Needs::sixteen_bits},
    {"Rounding", "linear.long_sums_in_f16", "", Needs::f32},
    {"Rounding", "attention.long_cache_in_f16", "", Needs::f32},
    {"Approximations", "attention.coarse_exp"},
    {"Approximations", "swiglu.linear_exp"},
    {"Approximations", "swiglu.sigmoid_clamped_at_18"},
    {"Approximations", "swiglu.exp_overflows"},
    {"RoPE", "rope.position_in_bf16"},
    {"RoPE", "rope.other_pairing", "RoPE pairing"},
    {"RoPE", "rope.one_table_for_the_batch"},
    {"RoPE", "rope.frequencies_over_whole_head"},
    {"RoPE", "rope.backward_rotates_forward"},
    {"RoPE", "layer.other_pairing", "RoPE pairing"},
    {"RoPE", "layer.pos_offset_ignored", "pos_offset ignored"},
    {"RMSNorm", "rmsnorm.square_in_f16"},
    {"RMSNorm", "rmsnorm.eps_outside_root"},
    {"RMSNorm", "rmsnorm.one_plus_gamma", "1 + gamma"},
    {"RMSNorm", "layer.one_plus_gamma", "1 + gamma"},
    {"FP8 casts", "quantize.top_binade_collapses"},
    {"FP8 casts", "quantize.subnormals_halved"},
    {"FP8 casts", "quantize.zero_block_divides_by_0"},
    {"FP8 casts", "quantize.ties_away_from_zero"},
    {"FP8 casts", "quantize.rounded_twice_through_f16"},
    {"FP8 casts", "quantize.always_saturates", "saturate ignored"},
    {"FP8 casts", "scaled_matmul.fnuz_read_as_fn"},
    {"FP8 scales", "quantize.returns_inverse_scale", "inverse scale"},
    {"FP8 scales", "quantize.margin_ignored", "margin ignored"},
    {"FP8 scales", "quantize.power_of_two_rounded_down"},
    {"FP8 scales", "scaled_matmul.inverse_scales", "inverse scale"},
    {"FP8 scales", "scaled_matmul.partial_block_scale_skipped"},
    {"FP8 scales", "linear.first_row_scale_for_all"},
    {"FP8 scales", "attention.v_scale_inverted", "inverse scale"},
    {"Races", "attention.d_q_order_varies"},
    {"Races", "rmsnorm.d_gamma_order_varies"},
    {"Real sizes", "attention.keys_past_16384_dropped"},
    {"Real sizes", "attention.grid_stops_at_65535_heads"},
    {"Real sizes", "rmsnorm.width_4096_reads_one_warp_short"},
    {"Real sizes", "swiglu.columns_past_8192_unwritten"},
    {"Real sizes", "linear.panels_past_2048_reused"},
    {"Fast paths", "linear.aligned_path_loses_ragged_row"},
    {"Fast paths", "attention.aligned_decode_skips_last_tile"},
};

struct Control {
  std::string_view name;
  Style style;
  std::string_view precision;
};

constexpr Control kControls[] = {{"sound:tensor_core", Style::tensor_core, "default"},
                                 {"sound:two_pass", Style::two_pass, "f32"},
                                 {"sound:split_keys", Style::split_keys, "default+reciprocal"},
                                 {"sound:eager", Style::eager, "eager"}};

// With every op, or with `only` that one.
Backend small_backend(std::string_view name, const Control& control, std::string_view fault,
                      const Op* only) {
  static const std::vector<std::pair<std::string_view, void (*)(const Case&, const Variant&)>>
      kernels{{"attention", attention},
              {"rmsnorm", rmsnorm},
              {"rope", rope},
              {"swiglu", swiglu},
              {"linear", linear},
              {"quantize", quantize},
              {"scaled_matmul", scaled_matmul},
              {"layer", layer}};
  Backend backend{
      {.name = std::string(name),
       .summary = fault.empty() ? "a small sound kernel" : "a small kernel with a planted fault",
       .declared_options =
           fmt::format(R"({{"precision":"{}","deterministic":true}})", control.precision)}};
  for (const auto& [op, kernel] : kernels) {
    if (only != nullptr && only->name != op) continue;
    backend.add(op, [run = kernel, variant = Variant{control.style, fault}](const Case& call) {
      const auto is_f64 = [](const auto& named) { return named.second.dtype == DType::f64; };
      if (std::ranges::any_of(call.tensors, is_f64))
        throw Unsupported("the small kernels sum in f32");
      run(call, variant);
    });
  }
  return backend;
}

}  // namespace

std::span<const Fault> catalogue() { return kFaults; }

Names sound_backend_names() {
  Names names;
  for (const Control& control : kControls) names.push_back(control.name);
  return names;
}

Backend load_backend(std::string_view name) {
  for (const Control& control : kControls) {
    if (name == control.name) return small_backend(name, control, {}, nullptr);
  }
  if (name.starts_with("sound:")) reject_unknown("backend", name, sound_backend_names());
  if (!name.starts_with("fault:")) return load_builtin_backend(name);
  Names known;
  for (const Fault& fault : kFaults) {
    if (name.substr(6) == fault.name) {
      return small_backend(name, kControls[0], fault.name.substr(fault.name.find('.') + 1),
                           &fault.op());
    }
    known.push_back(fault.name);
  }
  throw InvalidInput(
      fmt::format("unknown fault {}; the nearest is '{}' (`kernvet faults --list` names them all)",
                  in_quotes(name.substr(6)), nearest_name(name.substr(6), known)));
}

}  // namespace kernvet::faults
