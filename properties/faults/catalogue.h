// The planted faults, and the backends that carry them: `fault:OP.NAME`, and `sound:STYLE` for the
// same small kernels with no fault.
#pragma once

#include <span>
#include <string_view>

#include "properties/worker/backend.h"

namespace kernvet::faults {

struct Fault {
  enum class Needs {
    nothing,
    large,         // shows only under --large
    sixteen_bits,  // in f32 it is no larger than a rounding
    f32            // and this one is no larger than a 16-bit rounding
  };

  std::string_view kind;
  std::string_view name;  // OP.NAME
  // The known mistake that it is, if any. Only tests read this: diagnosis sees data alone.
  std::string_view cause = {};
  Needs needs = Needs::nothing;

  const Op& op() const { return op_named(name.substr(0, name.find('.'))); }
};

std::span<const Fault> catalogue();

Names sound_backend_names();

// Also loads the built-in backends.
Backend load_backend(std::string_view name);

}  // namespace kernvet::faults
