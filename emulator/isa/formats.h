// The steps that instructions on real numbers share. Narrow formats are widened to f32, worked on
// there, and narrowed again.
#pragma once

#include <functional>

#include "emulator/isa/decoder.h"
#include "emulator/isa/lanewise.h"
#include "emulator/machine/encodings.h"

namespace kernvet::cuda::ptx {

// Takes .rn, .rz, .rm, .rp or .rna.
std::optional<Rounding> take_rounding(Decoder& d);

// A GPU's f32 arithmetic gives only the NaN 0x7FFFFFFF. That matters to code that adds to the bits.
[[gnu::always_inline]] inline Word canonical(float value) {
  return value != value ? 0x7FFFFFFF : bits_of(value);
}
[[gnu::always_inline]] inline Wide canonical(double value) { return std::bit_cast<Wide>(value); }

// Rounds an inexact value to its neighbour with an odd last bit, so that rounding it again to fewer
// bits is as good as rounding once.
float rounded_to_odd(double value);

// For one value of f16 or bf16.
float value_of_half(Word code, Format format);
Word half_nearest(float value, Format format);

// Element `half` of a packed type, as an f32. An f32 or f64 stays as it is.
Operand widened(Decoder& d, const Operand& value, const Type& type, int half = 0);
// Rounds an f32 to the bits of one element of the type.
Operand narrowed(Decoder& d, const Operand& value, const Type& type, Rounding rounding,
                 bool is_finite = false);
Operand packed(Decoder& d, const Operand& low, const Operand& high, int bits_each);
// Each returns the value itself unless `is_wanted`.
Operand flushed(Decoder& d, const Operand& value, bool is_wanted, Format format = Format::f32);
Operand saturated(Decoder& d, const Operand& value, bool is_wanted);  // to [0, 1]
Operand rectified(Decoder& d, const Operand& value, bool is_wanted);  // negatives to 0

// The CPU rounds in this direction while the map runs.
Operand compute_rounded(Decoder& d, Rounding rounding, Map map, const std::vector<Operand>& sources,
                        bool is_wide);

// Decodes `result = f(sources...)` for each element, with .ftz, .sat and .relu. `compute` gets and
// gives f32, or f64.
void decode_elementwise(Decoder& d, const Type& type, int sources,
                        const std::function<Operand(const std::vector<Operand>&)>& compute);

}  // namespace kernvet::cuda::ptx
