#include "python/executor.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "emulator/machine/tensor_map.h"
#include "properties/backends/ptx_calls.h"

namespace kernvet {
namespace {

namespace nb = nanobind;
using cuda::ptx::Executor;
using cuda::ptx::Fault;
using cuda::ptx::Module;

// Returns a finding's kind and text, if there is one.
std::optional<std::pair<std::string, nb::bytes>> launch(
    Executor& executor, Module& module, const std::string& kernel, const cuda::ptx::Extent& blocks,
    cuda::ptx::Word threads, Index shared_bytes, const std::vector<nb::bytes>& arguments,
    const std::vector<std::tuple<std::string, std::uintptr_t, Index>>& buffers) {
  cuda::ptx::KernelLaunch request{blocks, {threads, 1, 1}, shared_bytes};
  request.is_from_triton = true;
  if (!std::ranges::equal(arguments, parameter_sizes(module.kernel(kernel)), {},
                          [](const nb::bytes& each) { return static_cast<Index>(each.size()); }))
    throw cuda::ptx::Lacking("the emulator cannot pass these arguments to " + kernel);
  for (const nb::bytes& argument : arguments) request.arguments.push_back(argument.c_str());
  for (const auto& [name, begin, bytes] : buffers) request.buffers.push_back({name, begin, bytes});
  executor.while_running = [] {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  try {
    const nb::gil_scoped_release released;
    executor.launch(module, kernel, request);
  } catch (const Fault& fault) {
    return std::pair(
        std::array{"memory", "race", "exception", "hang"}[static_cast<int>(fault.kind)],
        nb::bytes(fault.what()));
  }
  return std::nullopt;
}

// Axes are innermost first, and the codes are the driver's.
nb::bytes encode_tensor_map(int type, std::uintptr_t address,
                            const std::vector<std::uint64_t>& sizes,
                            const std::vector<std::uint64_t>& strides,
                            const std::vector<cuda::ptx::Word>& box, int swizzle,
                            bool fills_with_nan) {
  if (box.size() != sizes.size() || strides.size() + 1 != sizes.size())
    throw InvalidInput("a tensor descriptor's shape, strides and block differ in rank");
  const std::vector<cuda::ptx::Word> steps(sizes.size(), 1);
  const auto map = cuda::ptx::TensorMap::of_driver(
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      type, static_cast<int>(sizes.size()), reinterpret_cast<const void*>(address), sizes.data(),
      strides.data(), box.data(), steps.data(), 0, swizzle, fills_with_nan ? 1 : 0);
  if (const std::string objection = map.objection(); !objection.empty())
    throw InvalidInput("CUDA would refuse this tensor descriptor: " + objection);
  return nb::bytes(map.bytes().data(), map.kBytes);
}

}  // namespace

void define_executor(nb::module_& module) {
  const nb::exception<cuda::ptx::Lacking> lacking(module, "Lacking", module.attr("Unsupported"));
  module.def("encode_tensor_map", encode_tensor_map);
  nb::class_<Module>(module, "PtxModule").def(nb::init<std::string>());
  nb::class_<Executor>(module, "Executor")
      .def("__init__",
           [](Executor* self, const std::string& device, std::uint64_t seed) {
             new (self) Executor(emulated_gpu_named(device), seed);
           })
      .def_prop_ro("arch", [](const Executor& self) { return self.gpu().arch; })
      .def_prop_ro("multiprocessors",
                   [](const Executor& self) { return self.gpu().multiprocessors; })
      .def_prop_ro("shared_per_block",
                   [](const Executor& self) { return self.gpu().shared_per_block; })
      .def("counts", [](const Executor& self) { return self.counts.by_name(); })
      .def("clear_counts", [](Executor& self) { self.counts = {}; })
      .def("launch", launch);
}

}  // namespace kernvet
