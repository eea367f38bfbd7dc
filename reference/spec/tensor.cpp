#include "reference/spec/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

#include "reference/spec/checks.h"

namespace kernvet {
namespace {

template <class T>
T read_as(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <int kSize>
void copy_run(const std::byte* from, Index from_stride, std::byte* to, Index to_stride, Index n) {
  for (Index i = 0; i < n; ++i) {
    std::memcpy(to + i * to_stride * kSize, from + i * from_stride * kSize, kSize);
  }
}

}  // namespace

Shape::Shape(std::initializer_list<Index> values) {
  for (const Index value : values) push_back(value);
}

bool Shape::operator==(const Shape& other) const {
  return std::equal(begin(), end(), other.begin(), other.end());
}

void Shape::push_back(Index value) {
  if (rank_ == kMaxRank) reject("a tensor may have at most {} axes", kMaxRank);
  values_[rank_++] = value;
}

Index Shape::elements() const {
  if (std::find(begin(), end(), 0) != end()) return 0;
  Index product = 1;
  for (const Index size : *this) {
    if (__builtin_mul_overflow(product, size, &product)) {
      reject("shape {} has more than 2^63 elements", to_string(*this));
    }
  }
  return product;
}

Shape Shape::with(int axis, Index value) const {
  Shape result = *this;
  result[axis] = value;
  return result;
}

Shape Shape::without(int axis) const {
  Shape result;
  for (int i = 0; i < rank_; ++i) {
    if (i != axis && i != axis + rank_) result.push_back(values_[i]);
  }
  return result;
}

Shape Shape::inserted(int axis, Index value) const {
  Shape result;
  for (int i = 0; i <= rank_; ++i) {
    if (i == axis) result.push_back(value);
    if (i < rank_) result.push_back(values_[i]);
  }
  return result;
}

Shape Shape::dense_strides() const {
  Shape strides = *this;
  Index stride = 1;
  for (int axis = rank_ - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    if (__builtin_mul_overflow(stride, std::max<Index>(values_[axis], 1), &stride)) {
      reject("shape {} spans more than 2^63 elements", to_string(*this));
    }
  }
  return strides;
}

Shape Shape::position_of(Index flat) const {
  Shape position = *this;
  for (int axis = rank_ - 1; axis >= 0; --axis) {
    position[axis] = flat % values_[axis];
    flat /= values_[axis];
  }
  return position;
}

std::string to_string(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape.begin(), shape.end(), ","));
}

TensorView TensorView::dense(const void* data, DType dtype, const Shape& shape) {
  return {const_cast<void*>(data), dtype, shape, shape.dense_strides()};
}

bool TensorView::is_dense() const {
  const Shape dense = shape.dense_strides();
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

std::byte* TensorView::address(Index element_offset) const {
  // An empty tensor may have no memory, and null plus an offset is undefined.
  if (data == nullptr) return nullptr;
  return static_cast<std::byte*>(data) + element_offset * size_of(dtype);
}

std::byte* TensorView::address(const Shape& position) const {
  Index offset = 0;
  for (int axis = 0; axis < rank(); ++axis) offset += position[axis] * strides[axis];
  return address(offset);
}

TensorView TensorView::at(int axis, Index index) const {
  if (!*this) return {};
  return {address(index * strides[axis]), dtype, shape.without(axis), strides.without(axis)};
}

TensorView TensorView::slice(int axis, Index first, Index count) const {
  if (!*this) return {};
  return {address(first * strides[axis]), dtype, shape.with(axis, count), strides};
}

TensorView TensorView::transposed(int axis_a, int axis_b) const {
  if (!*this) return {};
  TensorView result = *this;
  std::swap(result.shape[axis_a], result.shape[axis_b]);
  std::swap(result.strides[axis_a], result.strides[axis_b]);
  return result;
}

TensorView TensorView::with_axis(int axis, Index size) const {
  if (!*this) return {};
  return {data, dtype, shape.inserted(axis, size), strides.inserted(axis, 0)};
}

TensorView TensorView::split(int axis, Index outer, Index inner) const {
  if (!*this) return {};
  if (axis < 0) axis += rank();
  return {data, dtype, shape.with(axis, inner).inserted(axis, outer),
          strides.inserted(axis, strides[axis] * inner)};
}

TensorView TensorView::broadcast_to(const Shape& target) const {
  if (!*this) return {};
  TensorView result = *this;
  while (result.rank() < target.rank()) result = result.with_axis(0);
  for (int axis = 0; axis < target.rank(); ++axis) {
    if (result.shape[axis] != target[axis]) result.strides[axis] = 0;
  }
  result.shape = target;
  return result;
}

TensorView TensorView::retyped(DType same_size) const {
  if (!*this) return {};
  return {data, same_size, shape, strides};
}

bool broadcasts_to(const Shape& shape, const Shape& target) {
  if (shape.rank() > target.rank()) return false;
  for (int axis = -1; axis >= -shape.rank(); --axis) {
    if (shape[axis] != 1 && shape[axis] != target[axis]) return false;
  }
  return true;
}

void for_each_row(const Shape& shape, const std::function<void(const Shape&)>& visit) {
  if (shape.elements() == 0) return;
  Shape position = shape.position_of(0);
  while (true) {
    visit(position);
    int axis = shape.rank() - 2;
    while (axis >= 0 && ++position[axis] == shape[axis]) position[axis--] = 0;
    if (axis < 0) return;
  }
}

void copy_elements(const TensorView& from, const TensorView& to) {
  const Index size = size_of(from.dtype);
  if (from.elements() == 0) return;
  if (from.is_dense() && to.is_dense()) {
    std::memcpy(to.data, from.data, from.elements() * size);
    return;
  }
  const auto run = size == 1   ? copy_run<1>
                   : size == 2 ? copy_run<2>
                   : size == 4 ? copy_run<4>
                               : copy_run<8>;
  for_each_row(from.shape, [&](const Shape& row) {
    run(from.address(row), from.strides[-1], to.address(row), to.strides[-1], from.shape[-1]);
  });
}

Index read_integer(const TensorView& view, Index element_offset) {
  const std::byte* address = view.address(element_offset);
  switch (view.dtype) {
    case DType::boolean:
    case DType::e2m1:
    case DType::u8: return read_as<std::uint8_t>(address);
    case DType::i8: return read_as<std::int8_t>(address);
    case DType::u16: return read_as<std::uint16_t>(address);
    case DType::i16: return read_as<std::int16_t>(address);
    case DType::u32: return read_as<std::uint32_t>(address);
    case DType::i32: return read_as<std::int32_t>(address);
    case DType::u64:
    case DType::i64: return read_as<std::int64_t>(address);
    default: reject("expected integers, got {}", name_of(view.dtype));
  }
}

double read_real(const TensorView& view, const Shape& position) {
  const std::byte* address = view.address(position);
  return view.dtype == DType::f32 ? read_as<float>(address) : read_as<double>(address);
}

Tensor Tensor::zeros(DType type, const Shape& sizes) {
  void* memory = std::calloc(std::max<Index>(sizes.elements(), 1), size_of(type));
  if (memory == nullptr) throw std::bad_alloc();
  std::shared_ptr<void> keeper(memory, std::free);
  return {dense(memory, type, sizes), std::move(keeper)};
}

Tensor Tensor::dense_copy(const TensorView& source) {
  Tensor copy = zeros(source.dtype, source.shape);
  copy_elements(source, copy);
  return copy;
}

}  // namespace kernvet
