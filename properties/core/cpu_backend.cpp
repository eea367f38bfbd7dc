#include "properties/core/cpu_backend.h"

#include <fmt/core.h>

#include "optimized/cpu/attention.h"
#include "properties/core/ops/attention.h"
#include "reference/spec/error.h"

namespace kernvet {
namespace {

void attention(const Case& call) {
  const AttentionArgs args = attention_args(call);
  cpu::attention_forward(args);
  cpu::thread_workspace().poison();
  if (args.d_out) cpu::attention_backward(args);
}

Kernel checked(void (*kernel)(const Case&)) {
  return [kernel](const Case& call) {
    for (const std::string_view convention : split(call.options.word("conventions"), "+")) {
      // These two only change an option's default.
      if (convention != "top_left" && convention != "no_saturate") {
        throw Unsupported(
            fmt::format("the CPU kernels do not follow the convention {}", convention));
      }
    }
    cpu::thread_workspace().poison();
    kernel(call);
  };
}

}  // namespace

Backend cpu_backend(std::string_view name, std::string_view simd_target) {
  cpu::use_simd_target(simd_target);
  Backend backend{{.name = std::string(name),
                   .summary = fmt::format("f32, f16, bf16; {}, {} thread{}", simd_target,
                                          cpu::threads(), cpu::threads() == 1 ? "" : "s"),
                   .declared_options = R"({"precision":"f32","deterministic":true})"}};
  backend.add("attention", checked(attention));
  return backend;
}

}  // namespace kernvet
