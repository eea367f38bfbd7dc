// Every call that calls.txt lists exists, so that any program loads. One that no other file defines
// is a gap once it is reached. This file is compiled apart, since a weak definition gives way only
// to one in another object file.
#include <string_view>

#include "emulator/runtime/stand_in/calls.h"
#include "lists/cuda_calls.h"

namespace kernvet::cuda::ptx {
namespace {

[[gnu::noinline]] int refuse_call(const char* call) {
  constexpr int kNotSupportedByCublas = 15;
  const std::string_view name = call;
  const Error error = lack(call);
  if (name.starts_with("cublas")) return kNotSupportedByCublas;
  return static_cast<int>(name.starts_with("cuda") ? remembered(error) : error);
}

}  // namespace

#define KERNVET_LACKS(name) \
  extern "C" [[gnu::weak]] int name() { return refuse_call(#name); }
KERNVET_CUDA_CALLS(KERNVET_LACKS)  // NOLINT(bugprone-reserved-identifier)

}  // namespace kernvet::cuda::ptx
