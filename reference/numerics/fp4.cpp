#include "reference/numerics/fp4.h"

#include <array>
#include <cmath>

#include "reference/numerics/number_format.h"

namespace kernvet::reference {

double decode_fp4(unsigned code) {
  constexpr std::array<double, 8> kMagnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return (code & kFp4Sign) != 0 ? -kMagnitudes[code % 8] : kMagnitudes[code % 8];
}

unsigned encode_fp4(double value, Ties ties) {
  constexpr unsigned kLargestCode = 7;
  if (std::isnan(value)) return kLargestCode;
  unsigned code = 0;
  for (; code < kLargestCode; ++code) {
    const double middle = (decode_fp4(code) + decode_fp4(code + 1)) / 2;
    const bool tie_stays = ties == Ties::to_even ? code % 2 == 0 : ties == Ties::toward_zero;
    if (std::abs(value) < middle || (std::abs(value) == middle && tie_stays)) break;
  }
  return std::signbit(value) ? code | kFp4Sign : code;
}

Tensor unpacked(const TensorView& codes) {
  if (codes.dtype != DType::e2m1) return {codes};
  std::array<std::uint8_t, 16> as_e4m3{};
  for (unsigned code = 0; code < 16; ++code) as_e4m3[code] = encode(DType::e4m3, decode_fp4(code));
  const Tensor pairs = Tensor::dense_copy(codes);
  Tensor values = Tensor::zeros(DType::e4m3, codes.shape.with(-1, 2 * codes.shape[-1]));
  for (Index i = 0, count = values.elements(); i < count; ++i)
    values.as<std::uint8_t>()[i] = as_e4m3[pairs.as<std::uint8_t>()[i / 2] >> (i % 2 * 4) & 15];
  return values;
}

}  // namespace kernvet::reference
