#include "properties/backends/cu_backend.h"

#include <dlfcn.h>

#include "emulator/runtime/environment.h"
#include "emulator/runtime/stand_in/control.h"
#include "properties/backends/cu_build.h"
#include "properties/backends/device_copy.h"
#include "properties/backends/plugin_backend.h"
#include "properties/backends/ptx_calls.h"
#include "reference/spec/checks.h"
#include "support/machine.h"

namespace kernvet {
namespace {

void* open_library(const std::filesystem::path& library, int scope) {
  constexpr std::string_view kUndefined = "undefined symbol: ";
  void* opened = dlopen(library.c_str(), RTLD_NOW | scope);
  if (opened != nullptr) return opened;
  const std::string_view reason = dlerror();
  const std::size_t at = reason.find(kUndefined);
  if (at == std::string_view::npos) reject("cannot load the plug-in: {}", reason);
  throw Unsupported(
      fmt::format("NOT CHECKED: the plug-in calls {}, which is not linked in; name its library in "
                  "NVCC_APPEND_FLAGS",
                  cuda::ptx::demangled(std::string(reason.substr(at + kUndefined.size())))));
}

// The driver reads the findings and the counts from its ledger, so they outlive a plug-in that
// exits on a CUDA error.
Backend emulated_backend(const std::string& path, const cuda::Gpu& gpu) {
  // ptxas runs too, and refuses what the GPU does not have.
  const std::filesystem::path library =
      built_library(path, {"-cudart", "none", "-lineinfo", "-Xcompiler", "-g1", "-gencode",
                           fmt::format("arch=compute_{0}{1},code=[sm_{0}{1},compute_{0}{1}]",
                                       gpu.arch, gpu.arch >= 90 ? "a" : "")});
  void* stand_in = open_library(cuda::ptx::stand_in_library(), RTLD_GLOBAL);
#define KERNVET_STAND_IN_CALL(name) reinterpret_cast<decltype(&(name))>(dlsym(stand_in, #name))
  const auto choose = [call = KERNVET_STAND_IN_CALL(kernvet_choose),
                       name = gpu.name()](std::uint64_t seed) { call(name.c_str(), seed, false); };
  choose(1);
  const auto is_hollow = std::make_shared<bool>();
  const auto emulate = [is_hollow, skim = KERNVET_STAND_IN_CALL(kernvet_skim),
                        start_afresh = KERNVET_STAND_IN_CALL(kernvet_start_afresh),
                        lend = KERNVET_STAND_IN_CALL(kernvet_lend),
                        take_back = KERNVET_STAND_IN_CALL(kernvet_take_back)](
                           const Case* on_device, const std::function<void()>& call) {
    auto buffers = on_device != nullptr ? buffers_of(*on_device) : std::vector<cuda::ptx::Buffer>();
    for (auto& each : buffers)
      lend(each.name.c_str(), each.begin |= cuda::ptx::kDeviceBit, each.bytes);
    const std::shared_ptr<void> at_end(nullptr, [&](void*) {
      for (const auto& each : buffers) take_back(each.begin);
    });
    std::vector<std::uint64_t> inputs;
    for (const auto& each : buffers) {
      if (!contains(on_device->stored_outputs(), each.name)) inputs.push_back(each.begin);
    }
    skim(*is_hollow, inputs.data(), static_cast<int>(inputs.size()));
    start_afresh();
    call();
    skim(false, nullptr, 0);
  };
  Backend backend = plugin_backend(path, open_library(library, RTLD_LOCAL), emulate);
  declare_emulated(backend);
  backend.prepare = [is_hollow, choose](const CallContext& context) {
    *is_hollow = context.is_hollow;
    choose(context.seed);
  };
  backend.info.summary += fmt::format("; its PTX on this CPU, as an sm_{}; not a GPU", gpu.arch);
  return backend;
}

}  // namespace

Backend cu_backend(const std::string& path) {
  if (!std::filesystem::is_regular_file(path)) reject("there is no file {}", path);
  const std::string device = variable_or(kDeviceVariable, "cuda");
  if (device != "cuda") return emulated_backend(path, emulated_gpu_named(device));
  try {
    DeviceCopy::require_device();
  } catch (const Unsupported& reason) {
    throw Unsupported(fmt::format("{}; with no GPU, pass --device emulated", reason.what()));
  }
  const int arch = DeviceCopy::compute_capability();
  const std::string code =
      fmt::format("-gencode=arch=compute_{0}{1},code=sm_{0}{1}", arch, arch >= 90 ? "a" : "");
  return plugin_backend(path, open_library(built_library(path, {code}), RTLD_LOCAL), nullptr);
}

}  // namespace kernvet
