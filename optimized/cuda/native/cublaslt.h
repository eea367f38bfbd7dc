// cuBLASLt, loaded at run time, for the products that it takes: plain aligned matrices of one type,
// or FP8 with both operands along K and one scale each.
#pragma once

#include <memory>

#include "optimized/cuda/runtime/device.h"

namespace kernvet::cuda {

class CublasLt {
 public:
  static constexpr Index kWorkspaceBytes = 32 << 20;

  static std::unique_ptr<CublasLt> load();  // null if the library is not installed
  ~CublasLt();

  // False, with nothing launched, if it has no algorithm for the product. Throws DeviceError.
  bool multiply(const GemmParams& params, Scratch scratch, void* stream) const;

 private:
  struct Api;
  std::unique_ptr<Api> api_;
};

}  // namespace kernvet::cuda
