#include "reference/spec/checks.h"

#include <cmath>
#include <cstring>

namespace kernvet {
namespace {

// How many of the first scales are surely valid. A weight has up to one scale for 16 elements, and
// reading them one by one would take far longer than multiplying by it.
Index valid_first_scales(const TensorView& view, bool zero) {
  if (view.dtype != DType::f32 || !view.is_dense()) return 0;
  constexpr Index kRun = 256;  // a fixed length lets the compiler use vectors
  constexpr std::uint32_t kLargestFinite = 0x7F7FFFFF;
  const std::uint32_t least = zero ? 0 : 1;
  Index valid = 0;
  for (const Index count = view.elements(); valid + kRun <= count; valid += kRun) {
    std::uint32_t borrows = 0;
    for (Index i = 0; i < kRun; ++i) {
      std::uint32_t bits = 0;
      std::memcpy(&bits, static_cast<const float*>(view.data) + valid + i, sizeof(bits));
      borrows |= (bits - least) | (kLargestFinite - bits);
    }
    if (borrows >> 31 != 0) break;
  }
  return valid;
}

}  // namespace

void Checks::present(std::string_view name, const TensorView& view) const {
  if (!view) fail("tensor '{}' is missing", name);
}

void Checks::holds(std::string_view name, const TensorView& view, Holds kind) const {
  if (!view) return;
  if (view.strides.rank() != view.rank()) {
    fail("{} has {} axes but {} strides", name, view.rank(), view.strides.rank());
  }
  for (const Index size : view.shape) {
    if (size < 0) fail("{} has shape {}, with a negative size", name, to_string(view.shape));
  }
  if (view.data == nullptr && view.elements() > 0) fail("{} has a null data pointer", name);
  const DType type = view.dtype;
  const auto expect = [&](bool ok, std::string_view expected) {
    if (!ok) fail("{} is {}, expected {}", name, name_of(type), expected);
  };
  switch (kind) {
    case Holds::floats: return expect(is_float(type) && !is_fp8(type), "f64, f32, f16 or bf16");
    case Holds::wide_floats: return expect(type == DType::f32 || type == DType::f64, "f32");
    case Holds::floats_or_fp8: return expect(is_float(type), "a floating-point type");
    case Holds::fp8: return expect(is_fp8(type), "FP8 codes");
    case Holds::codes: return expect(is_code(type), "FP8 codes, or FP4 codes with the format e2m1");
    case Holds::integers: return expect(is_integer(type), "an integer type");
    case Holds::flags: return expect(type == DType::boolean || type == DType::u8, "bool or u8");
  }
}

void Checks::rows(std::string_view name, const TensorView& view, Holds kind) const {
  present(name, view);
  holds(name, view, kind);
  positive(name, view, -1, "width");
}

void Checks::rank(std::string_view name, const TensorView& view, int rank,
                  std::string_view axes) const {
  if (view && view.rank() != rank) {
    fail("{} has shape {}, expected {} {}: {}", name, to_string(view.shape), rank,
         rank == 1 ? "axis" : "axes", axes);
  }
}

void Checks::shape(std::string_view name, const TensorView& view, const Shape& expected,
                   std::string_view axes, Holds kind) const {
  holds(name, view, kind);
  if (view && view.shape != expected) {
    fail("{} has shape {}, expected {} = {}", name, to_string(view.shape), axes,
         to_string(expected));
  }
}

void Checks::broadcasts(std::string_view name, const TensorView& view, const Shape& target,
                        std::string_view axes, Holds kind) const {
  holds(name, view, kind);
  if (view && !broadcasts_to(view.shape, target)) {
    fail("{} has shape {}, which does not broadcast to {} = {}", name, to_string(view.shape), axes,
         to_string(target));
  }
}

void Checks::positive(std::string_view name, const TensorView& view, int axis,
                      std::string_view what) const {
  if (view && (view.rank() == 0 || view.shape[axis] < 1)) {
    fail("{} has shape {}, but its {} must be at least 1", name, to_string(view.shape), what);
  }
}

void Checks::needs(std::string_view name, const TensorView& view, std::string_view other_name,
                   const TensorView& other) const {
  if (view && !other) fail("{} is given, but {} is missing", name, other_name);
}

void Checks::gradient(std::string_view name, const TensorView& view, const TensorView& of,
                      const TensorView& d_out) const {
  needs(name, view, name.substr(2), of);
  needs(name, view, "d_out", d_out);
  holds(name, view, Holds::floats);
  if (view && view.shape != of.shape) {
    fail("{} has shape {}, expected that of {}, {}", name, to_string(view.shape), name.substr(2),
         to_string(of.shape));
  }
}

void Checks::scales(std::string_view name, const TensorView& view) const {
  scales_from(false, name, view);
}

void Checks::scales_or_zeros(std::string_view name, const TensorView& view) const {
  scales_from(true, name, view);
}

void Checks::scales_from(bool zero, std::string_view name, const TensorView& view) const {
  if (!view) return;
  holds(name, view, Holds::wide_floats);
  if (memory_ == Memory::device) return;
  for (Index i = valid_first_scales(view, zero), count = view.elements(); i < count; ++i) {
    const Shape position = view.shape.position_of(i);
    const double value = read_real(view, position);
    if (!((value > 0 || (zero && value == 0)) && std::isfinite(value))) {
      fail("{}{} is {}, but a scale must be {} and finite", name, to_string(position), value,
           zero ? "0 or more" : "positive");
    }
  }
}

void Checks::scaled_if_fp8(std::string_view name, const TensorView& view,
                           std::string_view scale_name, const TensorView& scale) const {
  if (is_fp8(view.dtype) && !scale) {
    fail("{} is {}, so it needs the tensor {}", name, name_of(view.dtype), scale_name);
  }
  needs(scale_name, scale, name, view);
  if (scale && !is_fp8(view.dtype)) {
    fail("{} is given, but {} is {}, not FP8", scale_name, name, name_of(view.dtype));
  }
  scales(scale_name, scale);
}

void Checks::finite(std::string_view option, double value) const {
  if (!std::isfinite(value)) fail("option {} is {}, expected a finite number", option, value);
}

void Checks::not_negative(std::string_view option, double value) const {
  finite(option, value);
  if (value < 0) fail("option {} is {}, expected 0 or more", option, value);
}

}  // namespace kernvet
