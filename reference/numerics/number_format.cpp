#include "reference/numerics/number_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "reference/spec/checks.h"

namespace kernvet::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

enum class Specials {
  ieee,  // the top exponent holds Inf and NaN
  fn,    // no Inf; all ones is NaN
  fnuz,  // no Inf; the code of -0 is the only NaN
};

struct Format {
  int exponent_bits;
  int fraction_bits;
  int bias;
  Specials specials;
  double largest;

  int least_exponent() const { return 1 - bias; }
  std::uint32_t sign_bit() const { return 1U << (exponent_bits + fraction_bits); }
  std::uint32_t top_exponent() const { return sign_bit() - (1U << fraction_bits); }
  std::uint32_t nan() const { return specials == Specials::fnuz ? sign_bit() : sign_bit() - 1; }
};

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::f64: return {11, 52, 1023, Specials::ieee, std::numeric_limits<double>::max()};
    case DType::f32: return {8, 23, 127, Specials::ieee, std::numeric_limits<float>::max()};
    case DType::f16: return {5, 10, 15, Specials::ieee, 65504};
    case DType::bf16: return {8, 7, 127, Specials::ieee, 0x1.FEp127};
    case DType::e4m3: return {4, 3, 7, Specials::fn, 448};
    case DType::e5m2: return {5, 2, 15, Specials::ieee, 57344};
    case DType::e4m3fnuz: return {4, 3, 8, Specials::fnuz, 240};
    case DType::e5m2fnuz: return {5, 2, 16, Specials::fnuz, 57344};
    case DType::e2m1: return {2, 1, 1, Specials::fn, 6};  // for its sizes; fp4.h has its codes
    default: reject("{} is not a floating-point type", name_of(dtype));
  }
}

double power_of_two(int exponent) {
  if (exponent < -1022) return std::ldexp(1.0, exponent);
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

// floor(log2 |value|), but no less than that of the smallest normal number.
int exponent_in(const Format& format, double value) {
  const int exponent = static_cast<int>(std::bit_cast<std::uint64_t>(value) >> 52 & 0x7FF) - 1023;
  return std::max(exponent, format.least_exponent());
}

[[gnu::always_inline]] inline std::uint32_t encode_in(const Format& format, double value,
                                                      bool saturate) {
  if (std::isnan(value)) return format.nan();
  const std::uint32_t sign = format.sign_bit() * static_cast<std::uint32_t>(std::signbit(value));
  // Any magnitude of twice the largest overflows alike, Inf included.
  const double magnitude = std::min(std::abs(value), format.largest * (saturate ? 1 : 2));
  const int exponent = exponent_in(format, magnitude);
  const double step = power_of_two(exponent - format.fraction_bits);
  // An integer, ties to even.
  const double steps = magnitude * power_of_two(format.fraction_bits - exponent) + 0x1p52 - 0x1p52;
  if (steps * step > format.largest) {
    return format.specials == Specials::ieee ? sign | format.top_exponent() : sign | format.nan();
  }
  if (steps == 0 && format.specials == Specials::fnuz) return 0;
  // Codes count steps upward from zero, 2^fraction_bits to each binade.
  const auto binades = static_cast<std::uint32_t>(exponent - format.least_exponent());
  return sign | ((binades << format.fraction_bits) + static_cast<std::uint32_t>(steps));
}

template <class T>
T read_bits(const std::byte* address) {
  T bits;
  std::memcpy(&bits, address, sizeof bits);
  return bits;
}

template <class T>
void write_bits(std::byte* address, T bits) {
  std::memcpy(address, &bits, sizeof bits);
}

// `decode`, worked out once for every code.
template <DType kType>
const double* decoded_values() {
  static const std::vector<double> values = [] {
    std::vector<double> all(std::size_t{1} << 8 * size_of(kType));
    for (std::uint32_t bits = 0; bits < all.size(); ++bits) all[bits] = decode(kType, bits);
    return all;
  }();
  return values.data();
}

const double* decoded_values(DType dtype) {
  switch (dtype) {
    case DType::f16: return decoded_values<DType::f16>();
    case DType::bf16: return decoded_values<DType::bf16>();
    case DType::e4m3: return decoded_values<DType::e4m3>();
    case DType::e5m2: return decoded_values<DType::e5m2>();
    case DType::e4m3fnuz: return decoded_values<DType::e4m3fnuz>();
    default: return decoded_values<DType::e5m2fnuz>();
  }
}

}  // namespace

double unit_roundoff(DType dtype) { return power_of_two(-format_of(dtype).fraction_bits - 1); }

double smallest_step(DType dtype) { return spacing_at(dtype, 0); }

double largest_value(DType dtype) { return format_of(dtype).largest; }

double spacing_at(DType dtype, double value) {
  const Format format = format_of(dtype);
  return power_of_two(exponent_in(format, value) - format.fraction_bits);
}

std::uint32_t encode(DType dtype, double value, bool saturate) {
  // The two commonest formats are worth compiling on their own.
  if (dtype == DType::bf16) return encode_in(format_of(DType::bf16), value, saturate);
  if (dtype == DType::f16) return encode_in(format_of(DType::f16), value, saturate);
  return encode_in(format_of(dtype), value, saturate);
}

double decode(DType dtype, std::uint32_t bits) {
  const Format format = format_of(dtype);
  const double sign = (bits & format.sign_bit()) != 0 ? -1 : 1;
  const std::uint32_t magnitude = bits & (format.sign_bit() - 1);
  if (format.specials == Specials::ieee && magnitude >= format.top_exponent()) {
    return magnitude == format.top_exponent() ? sign * kInfinity : kNaN;
  }
  if ((format.specials == Specials::fnuz ? bits : magnitude) == format.nan()) return kNaN;
  const int field = static_cast<int>(magnitude >> format.fraction_bits);
  const std::uint32_t one = 1U << format.fraction_bits;
  const std::uint32_t significand = magnitude % one + (field > 0 ? one : 0);
  return sign * significand * power_of_two(std::max(field, 1) - format.bias - format.fraction_bits);
}

double round_to(DType dtype, double value) {
  if (dtype == DType::f64) return value;
  if (dtype == DType::f32) return static_cast<float>(value);
  return decode(dtype, encode(dtype, value));
}

double truncate_to(DType dtype, double value) {
  if (!std::isfinite(value)) return round_to(dtype, value);
  const double step = spacing_at(dtype, value);
  return std::clamp(std::trunc(value / step) * step, -largest_value(dtype), largest_value(dtype));
}

double read_element(DType dtype, const std::byte* address) {
  if (dtype == DType::f64) return read_bits<double>(address);
  if (dtype == DType::f32) return read_bits<float>(address);
  if (is_fp8(dtype)) return decode(dtype, read_bits<std::uint8_t>(address));
  if (dtype == DType::f16) return decoded_values<DType::f16>()[read_bits<std::uint16_t>(address)];
  if (dtype == DType::bf16) return decoded_values<DType::bf16>()[read_bits<std::uint16_t>(address)];
  return static_cast<double>(read_integer(TensorView::dense(address, dtype, {}), 0));
}

void write_element(DType dtype, std::byte* address, double value) {
  if (dtype == DType::f64) return write_bits(address, value);
  if (dtype == DType::f32) return write_bits(address, static_cast<float>(value));
  // Little-endian: a narrower type takes the low bytes.
  const Index bits = is_float(dtype) ? encode(dtype, value) : static_cast<Index>(value);
  switch (size_of(dtype)) {
    case 1: return write_bits(address, static_cast<std::uint8_t>(bits));
    case 2: return write_bits(address, static_cast<std::uint16_t>(bits));
    case 4: return write_bits(address, static_cast<std::uint32_t>(bits));
    default: return write_bits(address, bits);
  }
}

void read_chosen(DType dtype, const std::byte* first, Index stride,
                 const std::vector<Index>& chosen, double* values) {
  const Index step = stride * size_of(dtype);
  // One loop for each type, so that the choice is not made for every element.
  const auto each = [&](auto read) {
    for (const Index index : chosen) *values++ = read(first + index * step);
  };
  if (dtype == DType::f64) return each([](const std::byte* at) { return read_bits<double>(at); });
  if (dtype == DType::f32) return each([](const std::byte* at) { return read_bits<float>(at); });
  if (!is_float(dtype)) return each([&](const std::byte* at) { return read_element(dtype, at); });
  const double* table = decoded_values(dtype);
  if (is_fp8(dtype))
    return each([&](const std::byte* at) { return table[read_bits<std::uint8_t>(at)]; });
  each([&](const std::byte* at) { return table[read_bits<std::uint16_t>(at)]; });
}

std::vector<double> read_all(const TensorView& view) {
  const TensorView rows = view.rank() == 0 ? view.with_axis(0) : view;
  std::vector<double> values(view.elements());
  std::vector<Index> columns(values.empty() ? 0 : rows.shape[-1]);
  std::iota(columns.begin(), columns.end(), 0);
  double* next = values.data();
  for_each_row(rows.shape, [&](const Shape& row) {
    read_chosen(view.dtype, rows.address(row), rows.strides[-1], columns, next);
    next += columns.size();
  });
  return values;
}

void write_all(const TensorView& view, const double* values) {
  if (view.dtype == DType::f64)
    return copy_elements(TensorView::dense(values, DType::f64, view.shape), view);
  const TensorView rows = view.rank() == 0 ? view.with_axis(0) : view;
  const Index step = rows.strides[-1] * size_of(view.dtype), width = rows.shape[-1];
  for_each_row(rows.shape, [&](const Shape& row) {
    std::byte* first = rows.address(row);
    for (Index i = 0; i < width; ++i) write_element(view.dtype, first + i * step, *values++);
  });
}

Tensor converted(const TensorView& view, DType dtype) {
  Tensor result = Tensor::zeros(dtype, view.shape);
  write_all(result, read_all(view).data());
  return result;
}

}  // namespace kernvet::reference
