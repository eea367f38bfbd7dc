// Views carry their type and 64-bit strides at run time, so no kernel is a template over layouts,
// and they hold no heap memory, so slicing one inside a kernel costs no allocation.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>

#include "reference/spec/dtype.h"

namespace kernvet {

inline constexpr int kMaxRank = 8;

// Where an op's tensors lie. Validation reads no value of those on a device.
enum class Memory { host, device };

// One number per axis: sizes, strides or a position. A negative axis counts from the end.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<Index> values);

  int rank() const { return rank_; }
  Index operator[](int axis) const { return values_[axis < 0 ? axis + rank_ : axis]; }
  Index& operator[](int axis) { return values_[axis < 0 ? axis + rank_ : axis]; }
  const Index* begin() const { return values_.data(); }
  const Index* end() const { return values_.data() + rank_; }
  bool operator==(const Shape& other) const;

  void push_back(Index value);
  Index elements() const;
  Shape with(int axis, Index value) const;
  Shape without(int axis) const;
  Shape inserted(int axis, Index value) const;
  Shape dense_strides() const;
  Shape position_of(Index flat) const;  // of the flat-th element in row-major order

 private:
  std::array<Index, kMaxRank> values_{};
  int rank_ = 0;
};

std::string to_string(const Shape& shape);  // "[2,3]"

// Memory that someone else owns. A default view stands for an absent tensor.
struct TensorView {
  void* data = nullptr;
  DType dtype = DType::none;
  Shape shape;
  Shape strides;  // in elements

  static TensorView dense(const void* data, DType dtype, const Shape& shape);

  explicit operator bool() const { return dtype != DType::none; }
  int rank() const { return shape.rank(); }
  Index elements() const { return shape.elements(); }
  bool is_dense() const;
  std::byte* address(Index element_offset) const;
  std::byte* address(const Shape& position) const;

  // Other views of the same memory. Each leaves an absent view absent.
  TensorView at(int axis, Index index) const;  // drops the axis
  TensorView slice(int axis, Index first, Index count) const;
  TensorView transposed(int axis_a, int axis_b) const;
  TensorView with_axis(int axis, Index size = 1) const;  // a new axis of stride 0
  TensorView split(int axis, Index outer, Index inner) const;
  TensorView broadcast_to(const Shape& target) const;  // NumPy's rule
  TensorView retyped(DType same_size) const;
};

bool broadcasts_to(const Shape& shape, const Shape& target);

// Calls `visit` with the position of the first element of each run along the last axis.
void for_each_row(const Shape& shape, const std::function<void(const Shape&)>& visit);

// Copies bits between views of one shape and element size.
void copy_elements(const TensorView& from, const TensorView& to);

// Element `offset` of an integer or bool tensor. A u64 beyond 2^63 reads as negative.
Index read_integer(const TensorView& view, Index element_offset);

// An element of an f32 or f64 tensor.
double read_real(const TensorView& view, const Shape& position);

// A view that keeps its memory alive. Copies share that memory.
struct Tensor : TensorView {
  std::shared_ptr<void> owner;

  static Tensor zeros(DType type, const Shape& sizes);
  static Tensor dense_copy(const TensorView& source);
  Tensor viewed_as(const TensorView& view) const { return {view, owner}; }
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

}  // namespace kernvet
