#pragma once

#include <cmath>
#include <vector>

#include "reference/numerics/number_format.h"

namespace kernvet::testing {

// Every f16 and bf16 value, every tie between two codes of `dtype`, and the ties' neighbours.
inline std::vector<float> hard_cast_inputs(DType dtype) {
  std::vector<float> inputs;
  for (std::uint32_t code = 0; code < 65536; ++code) {
    inputs.push_back(static_cast<float>(reference::decode(DType::f16, code)));
    inputs.push_back(static_cast<float>(reference::decode(DType::bf16, code)));
    const double value = code >> 8 * size_of(dtype) == 0 ? reference::decode(dtype, code) : NAN;
    if (!std::isfinite(value)) continue;
    const auto tie =
        static_cast<float>(value + std::copysign(reference::spacing_at(dtype, value) / 2, value));
    inputs.insert(inputs.end(), {tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
  }
  return inputs;
}

}  // namespace kernvet::testing
