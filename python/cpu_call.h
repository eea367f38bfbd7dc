// How kernvet.torch reaches the CPU kernels: a CpuCall is kept for each kind of call.
#pragma once

#include <nanobind/nanobind.h>

namespace kernvet {

void define_cpu_call(nanobind::module_& module);

}  // namespace kernvet
