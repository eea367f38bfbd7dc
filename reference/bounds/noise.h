// A layer's allowance. Each stage has its op's own, from the stage before it. What earlier stages
// pass on is measured instead: the reference is run again with seeded noise of each stage's
// predicted size, and the spread of the results counts as variance.
#pragma once

#include <cstdint>
#include <functional>

#include "reference/bounds/expected.h"
#include "reference/bounds/precision.h"

namespace kernvet::reference {

// A sum on the residual stream. The later sums pass its rounding on unchanged, so that is added to
// their drift once, in place of the noise that would count it several times over.
struct Residual {
  Tensor rounded;  // for the next norm to read
  Tensor skip;     // for the next sum, without the noise of its own rounding
};

// Hands one stage's result on to the next.
class Noise {
 public:
  Noise(const Precision& precision, std::uint32_t seed) : precision_(precision), seed_(seed) {}

  // The kernel's own result if it is `stored`, else the reference's. Seed 0 adds no noise.
  Tensor carry(const Expected& expected, const TensorView& stored);
  // The same for base + branch, whose result is `sum`.
  Residual carry(const TensorView& base, const Expected& branch, const Expected& sum,
                 const TensorView& stored);

 private:
  const Precision& precision_;
  std::uint32_t seed_;
  std::uint32_t stage_ = 0;
};

Expectations with_spread(const Precision& precision,
                         const std::function<Expectations(Noise&)>& run);

// a + b, where a kernel may round b to the operand type first.
Expected plus(const TensorView& a, const Expected& b, const Precision& precision);

Expected plus(const Residual& a, const Expected& b, const Precision& precision);

}  // namespace kernvet::reference
