#include "reference/bounds/precision.h"

#include <algorithm>
#include <array>

#include "reference/numerics/number_format.h"
#include "reference/spec/checks.h"

namespace kernvet::reference {
namespace {

constexpr std::array<PrecisionPreset, 12> kPresets{{
    {"default", "f32 sums; intermediates such as P and dS may be rounded to the operand type"},
    {"f32", "nothing but the outputs is rounded below f32"},
    {"prescaled_q", "q * scale is rounded to the operand type"},
    {"eager", "every step's result, scores included, is rounded to the operand type"},
    {"rearranged",
     "another algorithm, whose terms cancel: Winograd, a chunked scan, folded weights"},
    {"tf32", "matrix products cut f32 operands to 10 fraction bits"},
    {"f64_angles", "RoPE's angles are computed in float64"},
    {"reciprocal", "FP8 scaling multiplies by 1/scale"},
    {"fp8_sums", "up to 128 FP8 products at a time are summed with 13 fraction bits, truncated"},
    {"truncating_sums", "matrix products are summed in f32, truncated, as on tensor cores"},
    {"rounded_dp",
     "attention's dP is rounded to the operand type, as autodiff does through P's cast"},
    {"tanh_sigmoid", "sigmoid is computed through tanh, so its error is absolute"},
}};

void apply(std::string_view preset, DType operands, Precision& precision) {
  if (preset == "f32") {
    precision.intermediate = DType::f32;
    precision.tanh_error = precision.exp_error;
    precision.rounds_as_written = false;
  } else if (preset == "prescaled_q") {
    precision.rounds_scaled_q = true;
  } else if (preset == "eager") {
    precision.rounds_scores = precision.rounds_scaled_q = true;
  } else if (preset == "rearranged") {
    precision.rearranged = true;
  } else if (preset == "tf32") {
    precision.tf32 = true;
  } else if (preset == "truncating_sums") {
    precision.truncating_sums = true;
  } else if (preset == "rounded_dp") {
    precision.rounds_d_p = true;
  } else if (preset == "tanh_sigmoid") {
    precision.sigmoid_by_tanh = true;
  } else if (preset == "f64_angles") {
    precision.rope_angles = DType::f64;
  } else if (preset == "reciprocal") {
    precision.fp8_by_reciprocal = true;
  } else if (preset == "fp8_sums") {
    precision.fp8_sums = is_fp8(operands);
  } else if (preset != "default") {
    reject("option precision has the unknown preset '{}'", preset);
  }
}

}  // namespace

double Precision::roundoff() const {
  // In float64 the reference rounds as much as the kernel does.
  return unit_roundoff(accumulator) * (accumulator == DType::f64 ? 2 : 1);
}

double Precision::saved_roundoff() const { return systematic_only ? 0 : unit_roundoff(saved); }

double Precision::intermediate_roundoff() const {
  if (systematic_only && !rounds_scaled_q) return 0;
  return intermediate == accumulator ? 0 : unit_roundoff(intermediate);
}

// Tensor cores truncate, so each operand is off by up to a whole step of 2^-10. A rearranged kernel
// may compute new operands, such as a folded weight, and round them to a 16-bit type.
double Precision::operand_roundoff() const {
  const double folded =
      rearranged ? std::min(intermediate_roundoff(), unit_roundoff(DType::bf16)) : 0;
  return 2 * std::max(tf32 ? 0x1p-10 : 0, folded);
}

double Precision::step_roundoff() const { return rounds_scores ? intermediate_roundoff() : 0; }

double Precision::accumulator_underflow() const {
  return accumulator == DType::f64 ? 0x1p-1000 : kFlushedBelow;
}

double Precision::underflow() const {
  return std::max(smallest_step(intermediate) / 2, accumulator_underflow());
}

Accumulator Precision::of_products() const {
  const bool on_tensor_cores = truncating_sums || tf32 || fp8_sums || size_of(intermediate) < 4;
  return {roundoff(), of_plain_sums().errs_independently && !on_tensor_cores};
}

Accumulator Precision::of_plain_sums() const {
  constexpr double kRearrangedTerms = 4;  // times as large as the reference's
  return {roundoff() * (rearranged ? kRearrangedTerms : 1), accumulator == DType::f32};
}

std::span<const PrecisionPreset> precision_presets() { return kPresets; }

Precision precision_of(std::string_view presets, DType operands, DType result) {
  Precision precision;
  precision.intermediate = coarser(operands, DType::f32);
  precision.saved = coarser(coarser(result, DType::f32), is_fp8(operands) ? result : operands);
  // The documented errors of ex2.approx (2 ulp) and of tanh.approx, which 16-bit kernels use.
  precision.exp_error = 0x1p-22;
  precision.tanh_error = precision.intermediate == DType::f32 ? precision.exp_error : 0x1p-11;
  while (!presets.empty()) {
    const std::size_t end = std::min(presets.find('+'), presets.size());
    apply(presets.substr(0, end), operands, precision);
    presets.remove_prefix(std::min(end + 1, presets.size()));
  }
  return precision;
}

Precision float64_precision() {
  return {.accumulator = DType::f64,
          .intermediate = DType::f64,
          .saved = DType::f64,
          .rope_angles = DType::f64,
          .exp_error = 0x1p-50,
          .tanh_error = 0x1p-50,
          .rounds_as_written = false};
}

Precision values_only() {
  Precision precision = float64_precision();
  precision.values_only = true;
  return precision;
}

DType coarser(DType a, DType b) {
  if (!is_float(a)) return b;
  if (!is_float(b)) return a;
  return unit_roundoff(a) >= unit_roundoff(b) ? a : b;
}

}  // namespace kernvet::reference
