// A program written against release 0.1.0. It must build and pass in every later release, so add to
// it, and change nothing that is here.
#include <kernvet/gtest.h>
#include <kernvet/plugin.h>

#include <filesystem>

#include "fixtures/io/files.h"
#include "fixtures/io/json.h"
#include "fixtures/io/npy.h"
#include "fixtures/io/safetensors.h"
#include "fixtures/io/tensor_file.h"
#include "optimized/cpu/attention.h"
#include "optimized/cpu/layer.h"
#include "optimized/cpu/linear.h"
#include "optimized/cpu/quantize.h"
#include "optimized/cpu/rmsnorm.h"
#include "optimized/cpu/rope.h"
#include "optimized/cpu/runtime.h"
#include "optimized/cpu/scaled_matmul.h"
#include "optimized/cpu/swiglu.h"
#include "optimized/cuda/attention.h"
#include "optimized/cuda/device.h"
#include "optimized/cuda/emulator/emulator.h"
#include "optimized/cuda/gemm.h"
#include "optimized/cuda/gemm_params.h"
#include "optimized/cuda/gpu.h"
#include "optimized/cuda/layer.h"
#include "optimized/cuda/linear.h"
#include "optimized/cuda/minifloat.h"
#include "optimized/cuda/native/gpu_device.h"
#include "optimized/cuda/quantize.h"
#include "optimized/cuda/rmsnorm.h"
#include "optimized/cuda/rope.h"
#include "optimized/cuda/scaled_matmul.h"
#include "optimized/cuda/swiglu.h"
#include "optimized/cuda/tile_plan.h"
#include "optimized/cuda/tiles.h"
#include "optimized/cuda/views.h"
#include "properties/core/backend.h"
#include "properties/core/case_file.h"
#include "properties/core/descriptor.h"
#include "properties/core/diagnosis.h"
#include "properties/core/judge.h"
#include "properties/core/mismatch.h"
#include "properties/core/names.h"
#include "properties/core/op.h"
#include "properties/core/options.h"
#include "properties/core/statistics.h"
#include "reference/attention.h"
#include "reference/expected.h"
#include "reference/layer.h"
#include "reference/linear.h"
#include "reference/precision.h"
#include "reference/quantize.h"
#include "reference/rmsnorm.h"
#include "reference/rope.h"
#include "reference/scaled_matmul.h"
#include "reference/spec/attention.h"
#include "reference/spec/checks.h"
#include "reference/spec/dtype.h"
#include "reference/spec/error.h"
#include "reference/spec/layer.h"
#include "reference/spec/layout.h"
#include "reference/spec/linear.h"
#include "reference/spec/quantize.h"
#include "reference/spec/rmsnorm.h"
#include "reference/spec/rope.h"
#include "reference/spec/scaled_matmul.h"
#include "reference/spec/scaling.h"
#include "reference/spec/swiglu.h"
#include "reference/spec/tensor.h"
#include "reference/swiglu.h"

namespace kernvet {
namespace {

// Pointers of these exact types, which an added parameter or overload would break.
template <class Args>
struct Signatures {
  using Reference = reference::Expectations (*)(const Args&, const reference::Precision&);
  using Cuda = void (*)(const Args&, cuda::Queue);
};

[[maybe_unused]] const Signatures<RmsNormArgs>::Reference kRmsNorm = reference::rmsnorm;
[[maybe_unused]] const Signatures<RopeArgs>::Reference kRope = reference::rope;
[[maybe_unused]] const Signatures<SwiGluArgs>::Reference kSwiGlu = reference::swiglu;
[[maybe_unused]] const Signatures<LinearArgs>::Reference kLinear = reference::linear;
[[maybe_unused]] const Signatures<RmsNormArgs>::Cuda kCudaRmsNorm = cuda::rmsnorm_backward;
[[maybe_unused]] const Signatures<SwiGluArgs>::Cuda kCudaSwiGlu = cuda::swiglu_backward;

Case rmsnorm_case() {
  Case call = generate(parse_descriptor("rmsnorm dtype=f32 T=3 E=40 data=7"));
  call.tensors["out"] = Tensor::zeros(DType::f32, call["x"].shape);
  return call;
}

RmsNormArgs args_of(const Case& call) {
  return {.x = call["x"], .gamma = call["gamma"], .out = call["out"], .options = {1e-6, 0}};
}

TEST(Released, CallsACpuKernelAndJudgesIt) {
  const Case call = rmsnorm_case();
  cpu::Workspace workspace;
  cpu::set_threads(1);
  cpu::rmsnorm_forward(args_of(call), workspace);
  const Verdict verdict = judge(call, expectations_of(call));
  EXPECT_TRUE(verdict.ok() && verdict.telling());
  EXPECT_EQ(verdict.closest()->name, "out");
  EXPECT_THAT(call["out"],
              IsWithinAllowance("rmsnorm", "out", {{"x", call["x"]}, {"gamma", call["gamma"]}}));

  const reference::Expected out = reference::rmsnorm(args_of(call), precision_of(call)).at("out");
  EXPECT_EQ(allowance_of(out, DType::f32).shape, call["x"].shape);
  EXPECT_TRUE(judge_output("out", call["out"], out).ok());
}

TEST(Released, CallsACudaKernelOnTheEmulator) {
  const Case call = rmsnorm_case();
  cuda::Emulator emulator(cuda::gpu_named("sm_80"));
  cuda::rmsnorm_forward(args_of(call), cuda::Queue(emulator, nullptr, {}));
  EXPECT_GT(emulator.counts.launches, 0);
  EXPECT_TRUE(judge(call).ok());
}

TEST(Released, DiagnosesAWrongOutput) {
  const Case call = rmsnorm_case();
  RmsNormArgs args = args_of(call);
  args.options.gamma_offset = 1;
  cpu::rmsnorm_forward(args);
  EXPECT_EQ(judge(call).first_failure()->name, "out");
  EXPECT_THAT(describe(diagnose(call), ""), ::testing::HasSubstr("gamma_offset=1"));
}

TEST(Released, RunsEveryOpThroughABackend) {
  const Backend backend = load_builtin_backend("cpu");
  for (const char* name :
       {"attention", "rmsnorm", "rope", "swiglu", "linear", "quantize", "scaled_matmul", "layer"}) {
    Case call = generate(Descriptor(op_named(name)));
    add_outputs(call, backend.info);
    backend.kernels.at(name)(call);
    EXPECT_TRUE(judge(call).ok()) << name;
  }
}

TEST(Released, StoresACase) {
  const Case call = rmsnorm_case();
  cpu::rmsnorm_forward(args_of(call));
  const std::filesystem::path path = "released_api.safetensors";
  write_case(path, call);
  EXPECT_EQ(read_case(path).contents.op->name, "rmsnorm");
  EXPECT_TRUE(judge(read_case(path).contents).ok());
  std::filesystem::remove(path);
  EXPECT_THROW(read_case(path), InvalidInput);
}

TEST(Released, JudgesAnOpOfItsOwn) {
  const Op copy{.name = "copy",
                .inputs = {"x"},
                .outputs = {"out"},
                .operands = {"x"},
                .options = with_kernel_options({}),
                .fields = with_common_fields({}, {"normal"}),
                .plan =
                    [](const Case& call) {
                      return std::vector<OutputSlot>{{"out", DType::f64, call["x"].shape}};
                    },
                .reference =
                    [](const Case& call, const reference::Precision&) {
                      const reference::Expected out = reference::Expected::zeros(call["x"].shape);
                      copy_elements(call["x"], out.value);
                      return reference::Expectations{{"out", out}};
                    }};
  Case call(copy);
  call.tensors["x"] = Tensor::zeros(DType::f64, {2});
  call.tensors["x"].as<double>()[1] = 3;
  call.tensors["out"] = Tensor::zeros(DType::f64, {2});
  EXPECT_FALSE(judge(call).ok());
  call.tensors["out"].as<double>()[1] = 3;
  EXPECT_TRUE(judge(call).ok());
}

}  // namespace
}  // namespace kernvet
