// This folder is a stand-in for CUDA's libraries. It is built as one library, libcuda.so.1, which
// has the calls of the driver, the runtime and cuBLAS under their own names. A process that loads
// it first binds those calls to it, and so sees the emulated GPU as its only CUDA device.
//
// It is built without CUDA's headers, so its types only have the layouts of theirs. Device memory
// is the host's, and all work has ended when its call returns.
#pragma once

#include <functional>
#include <string>

namespace kernvet::cuda::ptx {

// The driver and the runtime give these the same numbers.
enum class Error {
  none = 0,
  invalid_value = 1,
  out_of_memory = 2,
  invalid_configuration = 9,
  invalid_pitch = 12,
  invalid_symbol = 13,
  invalid_function = 98,
  invalid_device = 101,
  file_not_found = 301,
  invalid_handle = 400,
  not_found = 500,
  not_ready = 600,
  illegal_address = 700,
  launch_failed = 719,
  not_supported = 801,
};

// Runs the body of a call, since no exception may reach the caller. A Fault goes to the ledger as a
// finding, and any other exception as a gap. A thrown Error is only returned: a GPU would return it
// too, and the program may expect it.
Error guarded(const std::function<void()>& body);

// Keeps the error for cudaGetLastError, as the runtime's calls do.
Error remembered(Error error);
void forget_last_error();

// Records that the emulator lacks something, such as "clusters".
Error lack(const std::string& what);

template <class T, class Value>
Error give(T* to, const Value& value) {
  if (to == nullptr) return Error::invalid_value;
  *to = static_cast<T>(value);
  return Error::none;
}

}  // namespace kernvet::cuda::ptx
