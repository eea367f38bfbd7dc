// How an op's cpu.cpp hands its CPU kernels to the backend: it defines NAME_cpu_passes().
#pragma once

#include <cstring>

#include "optimized/cpu/runtime/runtime.h"
#include "properties/backends/cpu_backend.h"

namespace kernvet {

// A kernel's arguments travel as words, so that one class can hold those of any op.
struct CpuPass {
  std::vector<std::uintptr_t> (*bind)(const Case&) = nullptr;
  void (*run)(const std::uintptr_t* arguments, cpu::LayerWorkspace& saved) = nullptr;
};

struct CpuPasses {
  CpuPass forward, backward;
};

// Throws Unsupported if there is no such kernel for the case.
const CpuPass& cpu_pass_for(const Case& call, bool backward);

// `bind` makes the kernel's arguments from a case. It copies views, and reads no element.
template <auto bind, auto kernel, class Args = decltype(bind(std::declval<Case>()))>
constexpr CpuPass cpu_pass{
    [](const Case& call) {
      static_assert(std::is_trivially_copyable_v<Args> && alignof(Args) == sizeof(std::uintptr_t));
      const Args args = bind(call);
      std::vector<std::uintptr_t> words(sizeof(Args) / sizeof(std::uintptr_t));
      std::memcpy(words.data(), &args, sizeof(Args));
      return words;
    },
    [](const std::uintptr_t* arguments, [[maybe_unused]] cpu::LayerWorkspace& saved) {
      alignas(Args) std::byte copy[sizeof(Args)];
      const Args& args = *static_cast<Args*>(std::memcpy(copy, arguments, sizeof(Args)));
      if constexpr (std::is_invocable_v<decltype(kernel), Args, cpu::LayerWorkspace&>) {
        kernel(args, saved);
      } else {
        kernel(args, cpu::thread_workspace());
      }
    }};

}  // namespace kernvet
