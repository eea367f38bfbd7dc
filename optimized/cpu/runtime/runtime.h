// What the CPU kernels run on: a SIMD target, threads and scratch memory.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "reference/spec/dtype.h"

namespace kernvet::cpu {

// The targets that this build and this machine share, best first, such as "avx512" and "avx2".
std::vector<std::string> simd_targets();
// Applies to the whole process; call it while no kernel runs. Throws Unsupported.
void use_simd_target(std::string_view name);

// OpenMP's thread count for the calling thread. No result depends on it.
int threads();
void set_threads(int count);

// For fresh memory that is about to be filled, where page faults can cost more than the kernel.
void prefer_huge_pages(void* memory, Index bytes);

// Scratch memory that only grows, so repeated calls allocate nothing. One kernel at a time.
class Workspace {
 public:
  // 64-byte aligned. The contents are unspecified, and earlier pointers become invalid.
  float* reserve(Index floats);
  Index bytes() const { return capacity_ * static_cast<Index>(sizeof(float)); }
  // Fills it with NaN, now and whenever it grows, to expose a read before a write.
  void poison();

 private:
  std::shared_ptr<float> memory_;
  Index capacity_ = 0;
  bool poisoned_ = false;
};

// The default of every kernel: one per calling thread, held until the thread ends.
Workspace& thread_workspace();

}  // namespace kernvet::cpu
