// Options that several ops share, and how they become typed arguments.
#pragma once

#include <optional>

#include "properties/op/schema_defaults.h"
#include "reference/spec/layout.h"
#include "reference/spec/scaling.h"

namespace kernvet {

OptionSpec layout_option();
Layout layout_of(const Options& options);

// Names the FP8 format of an input that is stored as U8.
OptionSpec format_option(std::string_view name, std::string_view fallback = "e4m3");
// Names an output's type; `auto` leaves it to the op.
OptionSpec dtype_option(std::string_view name);
DType dtype_of(const Options& options, std::string_view name, DType automatic = DType::none);

OptionSpec block_option(std::string_view name);
Block block_of(const Options& options, std::string_view name);

// The block of the operand `name`: its option, or one row if its scales show that there is one to a
// row. `row_axis` is 1 for a stack of matrices.
Block block_of(const Case& call, const std::string& name, int row_axis = 0);
// The formats and blocks of x, weight and d_out, and the type of out.
OptionSpecs fp8_product_options();

OptionSpec signed_option(std::string_view name);  // an integer; 0 by default
std::optional<Index> optional_integer(const Options& options, std::string_view name);

}  // namespace kernvet
