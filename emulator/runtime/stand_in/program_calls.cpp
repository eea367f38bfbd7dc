// The calls that load code, and find its kernels and variables.
#include <algorithm>
#include <fstream>
#include <sstream>

#include "emulator/runtime/stand_in/device.h"

namespace kernvet::cuda::ptx {

extern "C" {

// NOLINTBEGIN(bugprone-reserved-identifier): the code that nvcc generates calls these
Program* __cudaRegisterFatBinary(const void* wrapper) { return &device().programs.add(wrapper); }
void __cudaRegisterFatBinaryEnd(Program*) {}
void __cudaUnregisterFatBinary(Program*) {}
char __cudaInitModule(Program*) { return 1; }
void __cudaRegisterFunction(Program* program, const void* stub, char*, const char* name) {
  device().programs.name(stub, {program, name}, true);
}
void __cudaRegisterVar(Program* program, const void* shadow, char*, const char* name) {
  device().programs.name(shadow, {program, name}, true);
}
void __cudaRegisterManagedVar(Program* program, Address* pointer, char*, const char* name) {
  guarded([&] { *pointer = program->variable(name, true).begin; });
}
void __cudaRegisterHostVar() {}
Error __cudaGetKernel(const void** kernel, const void* stub) { return give(kernel, stub); }
// NOLINTEND(bugprone-reserved-identifier)

Error cudaGetKernel(const void** kernel, const void* stub) { return give(kernel, stub); }
Error cudaGetFuncBySymbol(const void** kernel, const void* stub) { return give(kernel, stub); }

Error cuModuleLoadData(Program** to, const void* image) {
  if (to == nullptr || image == nullptr) return Error::invalid_value;
  *to = &device().programs.add(image);
  (*to)->load();
  return Error::none;
}
Error cuModuleLoad(Program** to, const char* path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return Error::file_not_found;
  return cuModuleLoadData(to, (std::ostringstream() << file.rdbuf()).str().c_str());
}
Error cuModuleUnload(Program* program) {
  return program == nullptr ? Error::invalid_handle : guarded([&] { program->unload(); });
}

Error cuModuleGetFunction(const void** to, Program* program, const char* name) {
  if (program == nullptr) return Error::invalid_handle;
  try {
    if (std::ranges::count(program->module().kernel_names(), name) == 0) return Error::not_found;
  } catch (const Error error) {
    return error;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a gap only if it is launched
  }
  const char* kept = program->keep_name(name);
  device().programs.name(kept, {program, kept}, false);
  return give(to, kept);
}
Error cuModuleGetGlobal_v2(Address* begin, Index* bytes, Program* program, const char* name) {
  if (program == nullptr) return Error::invalid_handle;
  return guarded([&] {
    const Buffer variable = program->variable(name);
    give(begin, variable.begin);
    give(bytes, variable.bytes);
  });
}
Error cuModuleGetLoadingMode(int* mode) { return give(mode, 2); }  // lazy

// The further arguments of these are options for the driver's compiler.
Error cuModuleLoadDataEx(Program** to, const void* image) { return cuModuleLoadData(to, image); }
Error cuModuleLoadFatBinary(Program** to, const void* image) { return cuModuleLoadData(to, image); }
Error cuLibraryLoadData(Program** to, const void* image) { return cuModuleLoadData(to, image); }
Error cuLibraryLoadFromFile(Program** to, const char* path) { return cuModuleLoad(to, path); }
Error cudaLibraryLoadData(Program** to, const void* image) {
  return remembered(cuModuleLoadData(to, image));
}
Error cudaLibraryLoadFromFile(Program** to, const char* path) {
  return remembered(cuModuleLoad(to, path));
}

// With one device, a library is a module, and its kernel is a function.
Error cuLibraryGetModule(Program** to, Program* library) { return give(to, library); }
Error cuKernelGetFunction(const void** to, const void* kernel) { return give(to, kernel); }
Error cuLibraryUnload(Program* library) { return cuModuleUnload(library); }
Error cuLibraryGetKernel(const void** to, Program* library, const char* name) {
  return cuModuleGetFunction(to, library, name);
}
Error cuLibraryGetGlobal(Address* begin, Index* bytes, Program* library, const char* name) {
  return cuModuleGetGlobal_v2(begin, bytes, library, name);
}
Error cuLibraryGetKernelCount(unsigned* to, Program* library) {
  if (library == nullptr) return Error::invalid_handle;
  return guarded([&] { give(to, library->module().kernel_names().size()); });
}
Error cuLibraryEnumerateKernels(const void** to, unsigned room, Program* library) {
  if (library == nullptr) return Error::invalid_handle;
  return guarded([&] {
    const std::vector<std::string> names = library->module().kernel_names();
    for (std::size_t i = 0; i < room && i < names.size(); ++i)
      cuModuleGetFunction(to + i, library, names[i].c_str());
  });
}
Error cudaLibraryGetKernelCount(unsigned* to, Program* library) {
  return remembered(cuLibraryGetKernelCount(to, library));
}
Error cudaLibraryUnload(Program* library) { return remembered(cuModuleUnload(library)); }
Error cudaLibraryGetKernel(const void** to, Program* library, const char* name) {
  return remembered(cuModuleGetFunction(to, library, name));
}
Error cudaLibraryGetGlobal(Address* begin, Index* bytes, Program* library, const char* name) {
  return remembered(cuModuleGetGlobal_v2(begin, bytes, library, name));
}

}  // extern "C"

}  // namespace kernvet::cuda::ptx
