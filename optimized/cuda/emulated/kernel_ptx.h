// Finds the PTX of our kernels. It is kept in files, so that the command can be built without nvcc
// and get them later. The first of these that exists is used:
//   1. the folder that KERNVET_PTX names;
//   2. the copy inside a program that links an installed kernvet::emulator;
//   3. ../share/kernvet/ptx, from the program's own folder.
// Parsing is slow, so a file is parsed only when one of its kernels is first launched.
#pragma once

#include <deque>
#include <optional>

#include "emulator/runtime/executor.h"
#include "optimized/cuda/runtime/device.h"

namespace kernvet::cuda {

class KernelPtx {
 public:
  KernelPtx();  // throws Unsupported, saying how to get the PTX

  // The kernel's module, and its name in there. Throws Unsupported if no file has it.
  std::pair<ptx::Module&, std::string> find(const KernelId& kernel);

 private:
  struct File {
    std::string text;
    std::optional<ptx::Module> module;
  };
  struct Entry {
    KernelId id;
    std::string_view name;  // this and the id point into the file's text
    File* file;
  };

  void add_file(std::string text);

  std::deque<File> files_;
  std::vector<Entry> entries_;
};

}  // namespace kernvet::cuda
