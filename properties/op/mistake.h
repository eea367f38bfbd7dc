// A known way to get an op wrong, which the diagnosis tries on a wrong result.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "properties/op/case.h"

namespace kernvet {

// What a mistake makes of one output element.
struct Prediction {
  enum class Kind : std::uint8_t {
    value,
    plain_value,   // one that many other mistakes give too, such as 0, so a match says nothing
    lost,          // it overflows or underflows, and cannot be right
    perhaps_lost,  // it may do so
    lost_anyhow,   // it may, but under other mistakes too
    unknown,       // the mistake does not speak of this output
  };
  Kind kind = Kind::unknown;
  double value = 0;
};
using Predictor =
    std::function<Prediction(std::string_view output, const Shape& position, double exact)>;

// A computation that a kernel might do by accident. Several may share a name.
struct Mistake {
  std::string name;
  std::string explanation;
  Case instead;             // the case whose right answer it is, unless it has `predict`
  std::string declaration;  // KEY=VALUE, for a kernel that means to do this
  Predictor predict;
};

}  // namespace kernvet
