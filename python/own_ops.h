// What kernvet._own needs of the C++ side.
#pragma once

#include <nanobind/nanobind.h>

namespace kernvet {

void define_own_ops(nanobind::module_& module);

}  // namespace kernvet
