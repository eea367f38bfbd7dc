// The calls by which a program finds the driver's other calls.
#include <dlfcn.h>
#include <execinfo.h>
#include <fmt/core.h>

#include <filesystem>

#include "emulator/ptx/kernel.h"
#include "emulator/runtime/stand_in/calls.h"

namespace kernvet::cuda::ptx {
namespace {

// Of a call with several versions, we define at most the second. `newest` is its suffix, or empty.
void* own_call(const std::string& name, const char* newest, bool is_per_thread) {
  static void* const library = [] {
    Dl_info own;
    dladdr(reinterpret_cast<void*>(&lack), &own);
    return dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  }();
  for (const std::string version : {newest, ""}) {
    for (const std::string stream : {"_ptsz", "_ptds", ""}) {
      void* call = dlsym(library, fmt::format("{}{}{}", name, version, stream).c_str());
      if (call != nullptr && (is_per_thread || stream.empty())) return call;
    }
  }
  return nullptr;
}

}  // namespace

extern "C" {

Error cuGetProcAddress_v2(const char* name, void** to, int version, std::uint64_t flags,
                          int* is_missing) {
  constexpr std::uint64_t kPerThread = 2;
  // The second version of this call has one more argument, and came with CUDA 12.5.
  const bool wants_first = name == std::string_view("cuStreamGetCtx") && version < 12050;
  *to = own_call(name, wants_first ? "" : "_v2", (flags & kPerThread) != 0);
  give(is_missing, *to == nullptr ? 1 : 0);
  return Error::none;
}
Error cuGetProcAddress(const char* name, void** to, int version, std::uint64_t flags) {
  cuGetProcAddress_v2(name, to, version, flags, nullptr);
  return *to == nullptr ? Error::not_found : Error::none;
}
Error cudaGetDriverEntryPointByVersion(const char* name, void** to, int version,
                                       std::uint64_t flags, int* is_missing) {
  return cuGetProcAddress_v2(name, to, version, flags, is_missing);
}
Error cudaGetDriverEntryPoint(const char* name, void** to, std::uint64_t flags, int* is_missing) {
  return cuGetProcAddress_v2(name, to, 0, flags, is_missing);
}

// A copy of the runtime that is linked statically, as in cuFFT and cuDNN, starts by asking for
// tables that NVIDIA does not document. The gap is named after the call that led there.
Error cuGetExportTable() {
  constexpr int kMostFrames = 64;
  void* frames[kMostFrames];
  const int depth = backtrace(frames, kMostFrames);
  Dl_info caller{}, outermost{};
  dladdr(__builtin_return_address(0), &caller);
  for (int i = 0; i < depth; ++i) {
    Dl_info frame;
    if (dladdr(frames[i], &frame) != 0 && frame.dli_fbase == caller.dli_fbase &&
        frame.dli_sname != nullptr)
      outermost = frame;
  }
  const std::string file =
      caller.dli_fname != nullptr ? std::filesystem::path(caller.dli_fname).filename() : "";
  if (file.starts_with("libnvrtc")) return Error::not_supported;  // it then does without a cache
  const std::string call = outermost.dli_sname != nullptr
                               ? short_name(demangled(outermost.dli_sname))
                               : "the CUDA calls";
  const bool is_nvidias =
      file.starts_with("libcu") || file.starts_with("libnccl") || file.starts_with("libnv");
  return lack(fmt::format(
      "{} of {}, which has CUDA's runtime linked in statically{}", call, file,
      is_nvidias ? "" : ": build it under kernvet emulate, or with nvcc -cudart shared"));
}

}  // extern "C"

}  // namespace kernvet::cuda::ptx
