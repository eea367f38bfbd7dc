// A tensor crosses to and from Python as (array, dtype name). The array holds its bits as integers
// of the same size, which DLPack carries without a copy whatever the type.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <vector>

#include "reference/spec/checks.h"
#include "reference/spec/tensor.h"

namespace kernvet {

namespace nb = nanobind;

using Given = std::map<std::string, std::pair<nb::ndarray<nb::ro, nb::device::cpu>, std::string>>;
using Returned = std::map<std::string, std::pair<nb::ndarray<nb::numpy>, std::string_view>>;

// The tensors borrow the caller's memory.
inline TensorMap borrowed(const Given& given) {
  TensorMap tensors;
  for (const auto& [name, typed] : given) {
    const auto& array = typed.first;
    if (array.ndim() > kMaxRank)
      reject("{} has {} axes, and the limit is {}", name, array.ndim(), kMaxRank);
    Tensor& tensor =
        tensors[name] = {{const_cast<void*>(array.data()), dtype_named(typed.second).value()}};
    for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
      tensor.shape.push_back(static_cast<Index>(array.shape(axis)));
      tensor.strides.push_back(array.stride(axis));
    }
  }
  return tensors;
}

// Keeps the tensor's memory alive.
inline nb::capsule keeping(const Tensor& tensor) {
  return {new std::shared_ptr<void>(tensor.owner),
          [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); }};
}

inline void add(const std::string& name, const Tensor& tensor, Returned& to) {
  const std::vector<std::size_t> shape(tensor.shape.begin(), tensor.shape.end());
  const nb::dlpack::dtype bits{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Int),
                               static_cast<std::uint8_t>(8 * size_of(tensor.dtype)), 1};
  to[name] = {nb::ndarray<nb::numpy>(tensor.data, shape.size(), shape.data(), keeping(tensor),
                                     tensor.strides.begin(), bits),
              name_of(tensor.dtype == DType::e2m1 ? DType::u8 : tensor.dtype)};
}

}  // namespace kernvet
