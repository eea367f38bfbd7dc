#pragma once

#include <map>
#include <string>

#include "reference/spec/tensor.h"

namespace kernvet {

using NamedViews = std::map<std::string, TensorView>;

// What is wrong with one output of an op, with a diagnosis; empty if nothing is. `options` is a
// JSON object. Throws InvalidInput.
std::string mismatch_of(std::string_view op, std::string_view output, const TensorView& got,
                        const NamedViews& inputs, std::string_view options);

}  // namespace kernvet
