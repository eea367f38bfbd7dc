// The PTX executor, as kernvet._emulated uses it.
#pragma once

#include <nanobind/nanobind.h>

namespace kernvet {

void define_executor(nanobind::module_& module);

}  // namespace kernvet
