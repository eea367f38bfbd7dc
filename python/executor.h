// The PTX executor, as kernvet._gpu uses it.
#pragma once

#include <nanobind/nanobind.h>

namespace kernvet {

void define_executor(nanobind::module_& module);

}  // namespace kernvet
