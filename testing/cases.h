#pragma once

#include "properties/op/descriptor.h"
#include "properties/worker/backend.h"
#include "testing/helpers.h"

namespace kernvet::testing {

inline Case inputs_of(std::string_view descriptor) {
  return generate(parse_descriptor(descriptor));
}

// The case with a backend's outputs, computed in this process.
inline Case with_outputs(Case call, const Backend& backend, bool extras = false) {
  add_outputs(call, backend.info, extras);
  backend.kernels.find(call.op->name)->second(call);
  return call;
}

inline Case on_cpu(const Case& call, bool extras = false) {
  return with_outputs(call, load_builtin_backend("cpu"), extras);
}

inline std::string bits_of(const TensorView& view) {
  const Tensor dense = Tensor::dense_copy(view);
  return {dense.as<char>(), static_cast<std::size_t>(dense.elements() * size_of(dense.dtype))};
}

}  // namespace kernvet::testing
