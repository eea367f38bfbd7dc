// Random values for descriptors. Each is a pure function of (seed, tensor name, index), in integer
// and exactly rounded arithmetic only. Released descriptors depend on every constant here.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "properties/op/descriptor.h"

namespace kernvet {

class Stream {
 public:
  Stream(const Descriptor& descriptor, std::string_view name);
  Stream(std::uint64_t seed, std::string_view name);

  Stream child(std::string_view name) const { return {key_, name}; }
  std::uint64_t bits(Index i) const;
  Index below(Index i, Index count) const { return static_cast<Index>(bits(i) % count); }
  double uniform(Index i) const { return static_cast<double>(bits(i) >> 11) * 0x1p-53; }  // [0,1)
  bool chance(Index i, double probability) const { return uniform(i) < probability; }
  double normal(Index i) const;  // mean 0, variance 1, within ±3.5

 private:
  std::uint64_t key_;
};

double two_to(Index exponent);

// Element i, in row-major order, is value(i) rounded to `dtype`. Finite values stay finite.
Tensor tabulate(DType dtype, const Shape& shape, const std::function<double(Index)>& value);

// The `bulk` families fill a large tensor with runs copied from random places in a pool of values,
// which is as fast as memory. In any other, this is `tabulate`.
bool is_bulk(std::string_view family);
// In the bulk family `hollow`, a tensor with more elements than this is zeros that take no memory,
// and the case is not judged; see draw/hollow.h.
inline constexpr Index kMostFilledInHollow = Index{1} << 22;
bool is_hollow(const Descriptor& descriptor);
Tensor untouched_zeros(DType dtype, const Shape& shape);
Tensor fill(const Descriptor& descriptor, std::string_view name, DType dtype, const Shape& shape,
            const std::function<double(Index)>& value);

// mean + spread · normal; or with `constant`, one positive value throughout.
struct Distribution {
  double mean = 0;
  double spread = 1;
  bool outliers = false;  // 1% are ten times as far out
  bool constant = false;

  double operator()(const Stream& stream, Index i) const;
};

Tensor draw_tensor(const Descriptor& descriptor, std::string_view name, DType dtype,
                   const Shape& shape, const Distribution& distribution = {});

Tensor integer_tensor(const Integers& values);  // i32

// The families that mean the same for every op: normal, offset, outliers, small and constant.
// bulk_offset is offset, and any other is normal here.
Distribution common_family(std::string_view family);

}  // namespace kernvet
