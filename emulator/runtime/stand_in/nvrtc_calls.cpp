// NVRTC needs no GPU, so the real library does its work. Only this call passes through here, so
// that the PTX has source lines, and is at hand if the program loads the cubin in its place.
#include <dlfcn.h>

#include <algorithm>
#include <vector>

#include "emulator/runtime/stand_in/calls.h"
#include "emulator/runtime/stand_in/cubin.h"
#include "support/names.h"

namespace kernvet::cuda::ptx {
namespace {

void* library_at(const void* address) {
  Dl_info place;
  return dladdr(address, &place) == 0 ? nullptr : dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
}

// The copy of NVRTC that the caller's other calls reach, or null.
void* nvrtc_of(const void* caller) {
  void* create = dlsym(RTLD_DEFAULT, "nvrtcCreateProgram");
  if (create == nullptr) create = dlsym(library_at(caller), "nvrtcCreateProgram");
  return library_at(create);
}

template <class... Arguments>
int call_nvrtc(void* nvrtc, const std::string& name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(nvrtc, name.c_str()))(arguments...);
}

// `kind` is "PTX" or "CUBIN". It is empty if the options asked for none.
std::string nvrtc_output(void* nvrtc, void* program, const std::string& kind) {
  std::size_t bytes = 0;
  call_nvrtc(nvrtc, "nvrtcGet" + kind + "Size", program, &bytes);
  std::string output(bytes, '\0');
  if (bytes > 0) call_nvrtc(nvrtc, "nvrtcGet" + kind, program, output.data());
  return output;
}

}  // namespace

extern "C" int nvrtcCompileProgram(void* program, int count, const char* const* given) {
  constexpr int kInvalidInput = 3, kInternalError = 11;
  void* nvrtc = nvrtc_of(__builtin_return_address(0));
  if (nvrtc == nullptr) {
    lack("a way to find the NVRTC library that this program uses");
    return kInternalError;
  }
  if (count < 0 || (count > 0 && given == nullptr)) return kInvalidInput;
  std::vector<const char*> options(given, given + count);
  if (std::ranges::none_of(options, [](const char* option) {
        return contains({"-G", "--device-debug", "-lineinfo", "--generate-line-info"}, option);
      }))
    options.push_back("-lineinfo");
  const int result = call_nvrtc(nvrtc, "nvrtcCompileProgram", program,
                                static_cast<int>(options.size()), options.data());
  if (const std::string cubin = result == 0 ? nvrtc_output(nvrtc, program, "CUBIN") : "";
      is_cubin(cubin.c_str()))
    guarded([&] { remember_ptx_of(cubin.data(), nvrtc_output(nvrtc, program, "PTX").c_str()); });
  return result;
}

}  // namespace kernvet::cuda::ptx
