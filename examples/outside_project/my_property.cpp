// A RapidCheck property of one's own kernel, on kernvet's cases. RapidCheck shrinks a failure.
#include <gtest/gtest.h>
#include <kernvet/judge.h>
#include <kernvet/rapidcheck.h>
#include <rapidcheck/gtest.h>

#include <cmath>

namespace {

// It takes eight values at a time, as a SIMD loop would.
void my_swiglu(const float* gate, const float* up, float* out, kernvet::Index count) {
  for (kernvet::Index first = 0; first + 8 <= count; first += 8) {
    for (kernvet::Index i = first; i < first + 8; ++i)
      out[i] = gate[i] / (1 + std::exp(-gate[i])) * up[i];
  }
}

}  // namespace

RC_GTEST_PROP(MySwiGlu, IsRight, ()) {
  const kernvet::Descriptor descriptor =
      *kernvet::gen::descriptors("swiglu", "dtype=f32 backward=false F=8:4096:8");
  kernvet::Case call = kernvet::generate(descriptor);
  const kernvet::Tensor &gate = call.tensors["gate"], &up = call.tensors["up"];
  const kernvet::Tensor out = call.tensors["out"] = kernvet::Tensor::zeros(gate.dtype, gate.shape);
  my_swiglu(gate.as<float>(), up.as<float>(), out.as<float>(), out.elements());
  if (!kernvet::judge(call).ok()) RC_FAIL(kernvet::describe(kernvet::diagnose(call), ""));
}
