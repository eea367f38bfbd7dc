// The roundings that a kernel admits to. Allowances follow from these, never from a tolerance.
#pragma once

#include <span>
#include <string_view>

#include "reference/spec/dtype.h"

namespace kernvet::reference {

// What a sum is added up in.
struct Accumulator {
  double roundoff;
  // False if it truncates, which always errs the same way; and in float64, which has bits to spare.
  bool errs_independently;
};

struct Precision {
  DType accumulator = DType::f32;
  // What a kernel may round an intermediate to before it goes on: P and dS as they enter their
  // products, a normalized row before gamma, a layer's stages.
  DType intermediate = DType::f32;
  // The type of the forward results that backward reads.
  DType saved = DType::f32;
  DType rope_angles = DType::f32;
  bool rounds_scores = false;      // every product's result is rounded to `intermediate`
  bool rounds_scaled_q = false;    // q * scale is rounded to `intermediate`
  bool tf32 = false;               // f32 operands of matrix products keep 10 fraction bits
  bool fp8_sums = false;           // runs of FP8 products are summed with 13 fraction bits
  bool fp8_by_reciprocal = false;  // quantize multiplies by 1/scale
  double exp_error = 0;            // relative
  double tanh_error = 0;           // relative; an absolute 4 roundoffs come on top

  // Leaves out the default roundings of intermediates and saved results, which average to zero, so
  // that the drift is only what can bias a whole output.
  bool systematic_only = false;
  // Matrix products are summed as on tensor cores, which truncate where they would round.
  bool truncating_sums = false;
  // Only the exact values are wanted, and every allowance may come back as 0.
  bool values_only = false;
  bool rounds_d_p = false;       // attention's dP is rounded to `intermediate`
  bool sigmoid_by_tanh = false;  // sigmoid(x) = (1 + tanh(x/2)) / 2
  bool rounds_cache = false;     // attention's dequantized k and v are rounded to `intermediate`
  // A user's function may be rounded wherever it casts to 16 bits, or computes in such a type.
  bool rounds_as_written = true;
  bool rearranged = false;  // the kernel's algorithm may have terms that cancel

  double saved_roundoff() const;
  double roundoff() const;               // of one operation in the accumulator
  double intermediate_roundoff() const;  // 0 if that is the accumulator's type
  double operand_roundoff() const;       // of a product's two operands together; mostly 0
  double step_roundoff() const;          // that a kernel of separate steps adds to each; else 0
  double accumulator_underflow() const;
  double underflow() const;         // the absolute error of an intermediate that is tiny
  Accumulator of_products() const;  // matrix products, and attention's other sums
  Accumulator of_plain_sums() const;
};

struct PrecisionPreset {
  std::string_view name;
  std::string_view meaning;
};

std::span<const PrecisionPreset> precision_presets();

// `presets` is one or more names joined by '+'. `operands` is the coarsest type among the op's
// inputs, and `result` the type of its `out`.
Precision precision_of(std::string_view presets, DType operands, DType result);

// For outputs that are all float64.
Precision float64_precision();

// For the exact values alone, which are several times quicker to work out.
Precision values_only();

// The type with the larger unit roundoff. `none` is finer than any.
DType coarser(DType a, DType b);

// The contract lets a value below this be flushed to zero.
inline constexpr double kFlushedBelow = 0x1p-120;

}  // namespace kernvet::reference
