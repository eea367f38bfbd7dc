// What the stand-in for the CUDA runtime (stand_in.cuh) asks of the emulator (runtime.h). The two
// are built apart, the first with the user's own CUDA headers.
#pragma once

#include <cstddef>
#include <cstdint>

struct kernvet_host {
  int arch, multiprocessors, shared_per_block, shared_per_multiprocessor;

  void* (*allocate)(std::size_t bytes, const char* name);  // null if there is no room
  bool (*release)(void* memory);                           // false if it was not allocated
  // Returns false, and records a finding, unless the whole range is device memory.
  bool (*check_range)(const void* memory, std::size_t bytes, const char* call);
  void (*lack)(const char* what);  // reports a missing feature, so the case is NOT CHECKED
  // Takes what cuTensorMapEncodeTiled does. False if that would refuse it.
  bool (*encode_tensor_map)(void* map, int type, int rank, const void* address,
                            const std::uint64_t* sizes, const std::uint64_t* strides,
                            const unsigned* box, const unsigned* steps, int interleave, int swizzle,
                            int fill);
  void* (*variable)(const char* name);
  std::size_t (*static_shared_bytes)(const char* kernel);
  // `opted_in` is the dynamic shared memory that cudaFuncSetAttribute allowed the kernel, or -1.
  void (*launch)(const char* kernel, const unsigned* blocks, const unsigned* threads,
                 std::size_t shared_bytes, int opted_in, void** arguments);
};
