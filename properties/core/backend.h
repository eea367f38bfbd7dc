// A backend is a table of kernels and what it declares about them. Ours are checked through the
// same interface as anyone's.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "properties/core/op.h"

namespace kernvet {

// Reads the case's inputs and writes every output that it holds. May throw Unsupported.
using Kernel = std::function<void(const Case&)>;

// What the driver knows of a backend that runs in another process.
struct BackendInfo {
  std::string name;
  std::string summary;
  std::vector<std::string> ops;
  std::string declared_options = "{}";  // JSON: precision, conventions, deterministic
  bool writes_f64 = false;
};

struct Backend {
  BackendInfo info;
  std::map<std::string, Kernel, std::less<>> kernels;

  void add(std::string_view op, Kernel kernel);
};

// Throws InvalidInput for an unknown name, and Unsupported for one that cannot run here.
using BackendLoader = std::function<Backend(std::string_view name)>;

Names builtin_backend_names();
// "cpu:TARGET" is the cpu backend on one SIMD target, which it sets for the whole process.
Backend load_builtin_backend(std::string_view name);

// The outputs to ask of a backend: the usual ones, and the extras that `wanted` accepts.
std::vector<OutputSlot> slots_for(const Case& inputs, const BackendInfo& backend,
                                  const std::function<bool(std::string_view)>& wanted);

}  // namespace kernvet
