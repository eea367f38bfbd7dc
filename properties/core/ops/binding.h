// From a case's names to an op's typed arguments.
#pragma once

#include "properties/core/op.h"
#include "reference/spec/layout.h"

namespace kernvet {

OptionSpec layout_option();
Layout layout_of(const Options& options);

// An option that names an FP8 format, e4m3 by default.
OptionSpec format_option(std::string_view name);
// An option that names an output's type; `auto` leaves it to the op.
OptionSpec dtype_option(std::string_view name);
DType dtype_of(const Options& options, std::string_view name, DType automatic = DType::none);

// A tensor that may hold FP8 codes as U8, in the format that an option names.
TensorView codes_of(const Case& call, std::string_view tensor, std::string_view format);

}  // namespace kernvet
