#include "optimized/cuda/kernels/ptx_device.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "emulator/machine/tensor_map.h"
#include "lists/cuda_files.h"
#include "lists/hopper_files.h"
#include "optimized/cuda/kernels/table.h"

namespace kernvet::cuda {
namespace {

std::string without_all(std::string text, std::string_view part) {
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string::npos;)
    text.erase(at, part.size());
  return text;
}

// The two builds of a kernel differ in their namespace.
std::string in_either_build(const std::string& type) {
  return without_all(without_all(without_all(type, "native::"), "emulated::"), " ");
}

// Of "void entry<Kernel>(Kernel::Params)".
std::string kernel_type_in(const std::string& entry) {
  const std::size_t first = entry.find('<') + 1;
  return entry.substr(first, entry.rfind(">(") - first);
}

}  // namespace

PtxDevice::PtxDevice(ptx::Executor& executor) : executor_(executor) {
  namespace fs = std::filesystem;
  const char* named = std::getenv("KERNVET_PTX");
  const fs::path folder =
      named != nullptr
          ? named
          : fs::canonical("/proc/self/exe").parent_path().parent_path() / "share/kernvet/ptx";
#define KERNVET_FILE_NAME(name) #name ".ptx",
  for (const char* file :
       {KERNVET_EACH_CUDA_FILE(KERNVET_FILE_NAME) KERNVET_EACH_HOPPER_FILE(KERNVET_FILE_NAME)}) {
    if (!fs::exists(folder / file)) {
      throw Unsupported(
          fmt::format("the kernels' PTX is not in {}; building it takes nvcc 12.4 or later "
                      "(cuda-emulated needs "
                      "none)",
                      folder.string()));
    }
    ptx::Module& module = modules_.emplace_back(ptx::read_ptx(folder / file));
    for (const std::string& name : module.kernel_names())
      kernels_[in_either_build(kernel_type_in(ptx::demangled(name)))] = {&module, name};
  }
}

void PtxDevice::launch(const Launch& launch, const void* params, void* /*stream*/) {
  static const KernelTable table = emulated::all_kernels();
  const auto built = std::ranges::find(table, launch.kernel, &KernelEntry::id);
  // Hopper's kernels have no build for the host, and go by their struct's name.
  const std::string type =
      built != table.end()
          ? ptx::demangled(std::string("_Z") + built->type_name)
          : fmt::format("kernvet::cuda::{}<{}>", launch.kernel.name, launch.kernel.variant);
  const auto found = kernels_.find(in_either_build(type));
  if (found == kernels_.end()) throw DeviceError("the PTX has no kernel " + type);
  executor_.launch(*found->second.first, found->second.second,
                   {.blocks = {static_cast<Word>(launch.blocks), 1, 1},
                    .threads = {static_cast<Word>(launch.threads), 1, 1},
                    .shared_bytes = launch.shared_bytes,
                    .arguments = {params},
                    .buffers = buffers});
}

TensorMap PtxDevice::tensor_map(const TensorMapRequest& request) const {
  const auto map = emulated::TensorMap::of_driver(
      request.kType, 4, request.data, request.sizes.data(), request.strides.data(),
      request.box().data(), request.kSteps.data(), 0, request.kSwizzle, 0);
  if (const std::string objection = map.objection(); !objection.empty())
    throw DeviceError("CUDA would refuse a tensor map: " + objection);
  return {map.bytes()};
}

void PtxDevice::clear(Scratch memory, void* /*stream*/) {
  std::memset(memory.data, 0, memory.bytes);
}

}  // namespace kernvet::cuda
