// The <kernvet/...> headers are enough to run a kernel and judge it.
#include <gtest/gtest.h>
#include <kernvet/cpu_kernels.h>
#include <kernvet/cuda_kernels.h>
#include <kernvet/judge.h>
#include <kernvet/reference.h>
#include <kernvet/tensor.h>

#include "optimized/cpu/swiglu.h"

namespace kernvet {
namespace {

struct PublicApi : ::testing::Test {
  Case call = generate(parse_descriptor("swiglu dtype=f32 T=3 F=40"));
  Tensor out = call.tensors["out"] = Tensor::zeros(DType::f32, call["gate"].shape);
  SwiGluArgs args{.gate = call["gate"], .up = call["up"], .out = out};
};

TEST_F(PublicApi, RunsTheCpuKernelAndTheReference) {
  EXPECT_FALSE(judge(call).ok());
  cpu::swiglu_forward(args);
  EXPECT_TRUE(judge(call).ok());
  EXPECT_TRUE(judge_output("out", out, reference::swiglu(args, precision_of(call)).at("out")).ok());
}

TEST_F(PublicApi, RunsTheCudaKernelOnTheEmulator) {
  cuda::Emulator emulator(cuda::gpu_named("sm_80"));
  cuda::swiglu_forward(args, cuda::Queue(emulator, nullptr, {}));
  EXPECT_TRUE(judge(call).ok());
}

TEST_F(PublicApi, NamesItsErrors) { EXPECT_THROW(cpu::swiglu_forward({}), InvalidInput); }

}  // namespace
}  // namespace kernvet
