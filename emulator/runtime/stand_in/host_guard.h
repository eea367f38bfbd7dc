// Host code that touches device memory crashes, as it would on a GPU; see machine/address.h. The
// guard turns that crash into a finding, and then lets the access go through, so that the program
// goes on. It does the same for the pages that host_watch.h protects.
#pragma once

#include <cstddef>

namespace kernvet::cuda::ptx {

// Takes over the signals of such a crash. Only the first access after each call is reported.
void start_host_guard();
// Takes the signals back, in case the program has set a handler of its own since.
void catch_bad_accesses();

// Reports a system call's race on these bytes, and keeps their pages open while it lives.
class FileAccess {
 public:
  FileAccess(const void* data, std::size_t bytes, bool is_write);
  FileAccess(const FileAccess&) = delete;
  ~FileAccess();

 private:
  bool is_pausing_ = false;
};

}  // namespace kernvet::cuda::ptx
