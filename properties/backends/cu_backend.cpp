#include "properties/backends/cu_backend.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "emulator/runtime/runtime.h"
#include "properties/backends/device_copy.h"
#include "properties/backends/plugin_backend.h"
#include "properties/backends/ptx_calls.h"
#include "properties/worker/process.h"
#include "reference/spec/checks.h"
#include "support/machine.h"

namespace kernvet {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPluginHeader =
#include "lists/plugin_h.inc"
    ;
constexpr const char* kHostHeader =
#include "lists/host_h.inc"
    ;
constexpr const char* kStandIn =
#include "lists/stand_in_cuh.inc"
    ;

std::string variable_or(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

fs::path nvcc_path() {
  const std::string folders = fmt::format("{}:{}/bin", variable_or("PATH", ""),
                                          variable_or("CUDA_HOME", "/usr/local/cuda"));
  for (const fs::path folder : split(folders, ":")) {
    if (access((folder / "nvcc").c_str(), X_OK) == 0) return folder / "nvcc";
  }
  throw Unsupported("building a .cu file takes nvcc, which is not in PATH or $CUDA_HOME/bin");
}

void write_text(const fs::path& path, const char* text) {
  fs::create_directories(path.parent_path());
  std::ofstream(path) << text;
}

// Builds a shared library, unless an earlier process of this run has.
void build_library(const fs::path& library, const fs::path& source,
                   std::vector<std::string> options) {
  if (fs::exists(library)) return;
  options.insert(options.begin(),
                 {nvcc_path(), source, "-o", library, "-I", library.parent_path(), "-shared",
                  "-Xcompiler", "-fPIC", "-std=c++20", "--expt-relaxed-constexpr"});
  if (const std::optional<std::string> output = failure_of(std::move(options)))
    reject("nvcc could not build {}:\n{}", fs::canonical(source).string(), *output);
}

void* open_library(const fs::path& library, int scope) {
  constexpr std::string_view kUndefined = "undefined symbol: ";
  void* opened = dlopen(library.c_str(), RTLD_NOW | scope);
  if (opened != nullptr) return opened;
  const std::string_view reason = dlerror();
  const std::size_t at = reason.find(kUndefined);
  if (at == std::string_view::npos) reject("cannot load the plug-in: {}", reason);
  throw Unsupported(
      fmt::format("NOT CHECKED: the plug-in calls {}, which is not linked in; the emulator has "
                  "only the common calls of the CUDA runtime",
                  cuda::ptx::demangled(std::string(reason.substr(at + kUndefined.size())))));
}

struct EmulatedPlugin {
  cuda::ptx::Executor executor;
  cuda::ptx::Runtime runtime;

  EmulatedPlugin(const cuda::Gpu& gpu, std::string ptx)
      : executor(gpu), runtime(executor, std::move(ptx)) {}
};

Backend emulated_backend(const std::string& path, const fs::path& source, const fs::path& folder,
                         const cuda::Gpu& gpu) {
  const fs::path stand_in = folder / "stand_in", kept = folder / "kept";
  write_text(stand_in / "emulator/runtime/host.h", kHostHeader);
  write_text(stand_in / "stand_in.cpp", kStandIn);
  fs::create_directories(kept);
  // ptxas runs too, and refuses what the GPU does not have.
  build_library(
      folder / "plugin.so", source,
      {"-cudart", "none", "-lineinfo", "--keep", "--keep-dir", kept, "-gencode",
       fmt::format("arch=compute_{0}{1},code=sm_{0}{1}", gpu.arch, gpu.arch == 90 ? "a" : "")});
  build_library(stand_in / "stand_in.so", stand_in / "stand_in.cpp", {"-cudart", "none"});
  const auto plugin = std::make_shared<EmulatedPlugin>(
      gpu, cuda::ptx::read_ptx(kept / source.filename().replace_extension(".ptx")));
  plugin->runtime.serve(*static_cast<kernvet_host*>(
      dlsym(open_library(stand_in / "stand_in.so", RTLD_GLOBAL), "kernvet_host_of_stand_in")));
  Backend backend = plugin_backend(
      path, open_library(folder / "plugin.so", RTLD_LOCAL),
      [plugin](const Case* on_device, const std::function<void()>& call) {
        run_ptx_call(plugin->executor, [&] {
          plugin->runtime.call(
              on_device != nullptr ? buffers_of(*on_device) : std::vector<cuda::ptx::Buffer>(),
              call);
        });
      });
  declare_emulated(backend, plugin->executor);
  backend.info.summary += fmt::format("; its PTX on this CPU, as an sm_{}; not a GPU", gpu.arch);
  return backend;
}

}  // namespace

Backend cu_backend(const std::string& path) {
  if (!fs::is_regular_file(path)) reject("there is no file {}", path);
  const std::string device = variable_or(kDeviceVariable, "cuda");
  const std::string given = variable_or(kBuildFolderVariable, "");
  const std::shared_ptr<const std::string> own = given.empty() ? temporary_folder() : nullptr;
  const fs::path folder = own ? *own : given;
  write_text(folder / "kernvet/plugin.h", kPluginHeader);
  const fs::path source = fs::absolute(path);
  if (device != "cuda") return emulated_backend(path, source, folder, emulated_gpu_named(device));
  try {
    DeviceCopy::require_device();
  } catch (const Unsupported& reason) {
    throw Unsupported(fmt::format("{}; with no GPU, pass --device emulated", reason.what()));
  }
  // `native` leaves out wgmma.
  const bool is_hopper = DeviceCopy::compute_capability() == 90;
  build_library(folder / "plugin.so", source,
                {is_hopper ? "-gencode=arch=compute_90a,code=sm_90a" : "-arch=native"});
  return plugin_backend(path, open_library(folder / "plugin.so", RTLD_LOCAL), nullptr);
}

}  // namespace kernvet
