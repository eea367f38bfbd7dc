// Backends that misbehave in ways whose smallest case is known.
#pragma once

#include <unistd.h>

#include <csignal>
#include <stdexcept>

#include "properties/ops/attention/op.h"
#include "properties/worker/backend.h"
#include "reference/numerics/number_format.h"
#include "support/error.h"

namespace kernvet::testing {

inline void misbehave(std::string_view how, const Case& call) {
  static int calls = 0;
  const AttentionArgs args = attention_args(call);
  const AttentionProblem problem = validate(args);
  if (how == "picky") throw Unsupported("not today");
  if (how == "choosy" && !args.options.causal) throw Unsupported("only causal");
  if (args.out.elements() == 0) return;
  const bool many_keys = problem.longest_keys >= 37;
  const auto spoil = [&](Index offset) {
    reference::write_element(args.out.dtype, args.out.address(offset), 1e4);
  };
  if (how == "wrong" && many_keys && args.options.causal && problem.group() > 1) spoil(0);
  if (how == "crash" && many_keys) std::raise(SIGSEGV);
  if (how == "hang" && many_keys) pause();
  if (how == "throw" && many_keys) throw std::runtime_error("out of ideas");
  if (how == "overrun" && many_keys) spoil(-1);
  if (how == "stateful" && ++calls >= 3) spoil(0);
}

inline Backend load_test_backend(std::string_view name) {
  if (!name.starts_with("test:")) return load_builtin_backend(name);
  Backend backend = load_builtin_backend("cpu");
  backend.add("attention", [how = std::string(name.substr(5)),
                            sound = backend.kernels["attention"]](Case& call) {
    sound(call);
    misbehave(how, call);
  });
  return backend;
}

}  // namespace kernvet::testing
