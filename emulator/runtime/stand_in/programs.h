// The code that a process has handed to CUDA. PyTorch alone registers tens of thousands of kernels
// that never run here, so a fat binary is not opened until something in it is needed.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <set>
#include <unordered_map>

#include "emulator/runtime/executor.h"
#include "emulator/runtime/stand_in/images.h"

namespace kernvet::cuda::ptx {

// A CUmodule, a CUlibrary, or a fat binary that nvcc's code registered.
class Program {
 public:
  explicit Program(const void* image) : image_(image) {}

  // Reads the image, which may then be freed. If that fails, `module` will say why.
  void load();
  void unload();
  Module& module();  // throws Lacking or Error
  bool is_from_triton() const { return is_from_triton_; }
  bool has_register_counts() const { return !registers_.empty(); }
  // Of each of the kernel's threads, or kAssumedRegisters if no machine code tells.
  int registers_of(std::string_view kernel);
  // The variable is device memory from then on. Throws Error::not_found.
  Buffer variable(const std::string& name, bool is_managed = false);
  // A copy of the name, whose address serves as the kernel's handle.
  const char* keep_name(const char* name);

 private:
  const void* image_;
  std::mutex mutex_;
  std::unique_ptr<Module> module_;
  std::exception_ptr failure_;
  bool is_from_triton_ = false;
  RegisterCounts registers_;
  std::set<std::string> names_;
  std::set<Address> lent_;
};

// A kernel or a variable of a program.
struct ProgramSymbol {
  Program* program;
  const char* name;
  int opted_in = -1;  // the dynamic shared memory that the program allowed the kernel, if it did
  bool allows_large_clusters = false;

  const Kernel& kernel() const;  // throws Lacking
  int registers() const { return program->registers_of(name); }
  Index most_dynamic_shared() const;
};

class Programs {
 public:
  Program& add(const void* image);
  // A handle is the address of the host's stub or shadow, or one that the driver gave out.
  void name(const void* handle, const ProgramSymbol& symbol, bool replaces);
  ProgramSymbol* find(const void* handle);

 private:
  std::mutex mutex_;
  std::list<Program> programs_;
  std::unordered_map<const void*, ProgramSymbol> symbols_;
};

}  // namespace kernvet::cuda::ptx
