#include "properties/faults/small_kernels.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "lists/ops.h"
#include "reference/numerics/number_format.h"

namespace kernvet::faults {
namespace {

std::byte* wrapped_row(const TensorView& view, const Shape& row, bool is_signed) {
  const Index offset = (view.address(row) - view.address(0)) / size_of(view.dtype);
  return view.address(is_signed ? Index{static_cast<std::int32_t>(offset)}
                                : Index{static_cast<std::uint32_t>(offset)});
}

TensorView row_at(const TensorView& view, std::byte* first) {
  return {first, view.dtype, {view.shape[-1]}, {view.strides[-1]}};
}

}  // namespace

float round_as(DType dtype, float value) {
  if (dtype == DType::bf16 && std::isfinite(value)) {  // the common case, quickly
    const auto bits = std::bit_cast<std::uint32_t>(value);
    return std::bit_cast<float>((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
  }
  return dtype == DType::f32 ? value : static_cast<float>(reference::round_to(dtype, value));
}

float Variant::intermediate(float value, DType operands) const {
  if (style == Style::two_pass) return value;
  // A sound kernel does not round where that would overflow, since no precision allows it.
  const float rounded = round_as(operands, value);
  return std::isinf(rounded) ? value : rounded;
}

float Variant::step(float value, DType operands) const {
  return style == Style::eager ? round_as(operands, value) : value;
}

float Variant::sum(const Floats& terms) const {
  if (style == Style::two_pass) return std::accumulate(terms.begin(), terms.end(), 0.0F);
  if (style == Style::split_keys) return std::accumulate(terms.rbegin(), terms.rend(), 0.0F);
  float total = 0;
  for (auto first = terms.begin(); first != terms.end();) {
    const auto end = first + std::min<Index>(16, terms.end() - first);
    total += std::accumulate(first, end, 0.0F);
    first = end;
  }
  return total;
}

Floats read(const TensorView& view) {
  if (!view) return {};
  const std::vector<double> values = reference::read_all(view);
  return {values.begin(), values.end()};
}

void write(const TensorView& view, const Floats& values, bool truncate) {
  if (!view) return;
  std::vector<double> wide(values.begin(), values.end());
  for (double& value : wide) value = truncate ? reference::truncate_to(view.dtype, value) : value;
  reference::write_all(view, wide.data());
}

TensorView assumed_dense(const TensorView& view) {
  return view ? TensorView::dense(view.data, view.dtype, view.shape) : view;
}

Floats read_wrapped(const TensorView& view, bool is_signed) {
  Floats values;
  for_each_row(view.shape, [&](const Shape& row) {
    const Floats own = read(row_at(view, wrapped_row(view, row, is_signed)));
    values.insert(values.end(), own.begin(), own.end());
  });
  return values;
}

void write_wrapped(const TensorView& view, const Floats& values, bool is_signed) {
  auto next = values.begin();
  for_each_row(view.shape, [&](const Shape& row) {
    write(row_at(view, wrapped_row(view, row, is_signed)), {next, next + view.shape[-1]});
    next += view.shape[-1];
  });
}

bool scheduled_in_reverse() {
  static int calls = 0;
  return ++calls % 2 == 0;
}

#define KERNVET_DECLARE(op) SmallKernel op##_small_kernel();
KERNVET_EACH_OP(KERNVET_DECLARE)
#undef KERNVET_DECLARE

const std::map<std::string_view, SmallKernel>& small_kernels() {
#define KERNVET_ENTRY(op) {#op, op##_small_kernel()},
  static const std::map<std::string_view, SmallKernel> kernels{KERNVET_EACH_OP(KERNVET_ENTRY)};
#undef KERNVET_ENTRY
  return kernels;
}

}  // namespace kernvet::faults
