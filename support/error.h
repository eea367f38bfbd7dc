#pragma once

#include <stdexcept>

namespace kernvet {

// The caller's arguments, options or file break the contract. The message names the cause.
class InvalidInput : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

// The request is valid, but this backend cannot run it. Nothing falls back silently.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace cuda {

// A CUDA call failed, or the emulator saw what is undefined on a GPU.
class DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace cuda
}  // namespace kernvet
