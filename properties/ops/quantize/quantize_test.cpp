#include "properties/op/values.h"
#include "reference/numerics/number_format.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

std::vector<double> quantized(const std::string& options, const Tensor& x, const char* output) {
  Case call = inputs_of("quantize C=2 format=e2m1 " + options);
  call.tensors["x"] = reference::converted(x, DType::f32);
  std::vector<double> exact =
      reference::read_all(run_reference(call, reference::values_only()).at(output).value);
  if (call.options.is_default("conventions")) {
    EXPECT_EQ(reference::read_all(on_cpu(call)[output]), exact);
  }
  return exact;
}

TEST(Fp4, MxMatchesBlocksWorkedByHand) {
  // amax is 14, so the scale is 2^(3 - 2), and the quotients are 7, -0.25, 2.5 and 0.75.
  const Tensor x = doubles({2, 4}, {14, -0.5, 5, 1.5, 0, -0.0, 0, 0});
  EXPECT_THAT(quantized("scale_rule=mx", x, "scale"), ElementsAre(2, 0x1p-127));
  EXPECT_THAT(quantized("scale_rule=mx", x, "codes"), ElementsAre(0x87, 0x24, 0x80, 0));
  EXPECT_THAT(quantized("scale_rule=mx conventions=ties_away", x, "codes"),
              ElementsAre(0x97, 0x25, 0x80, 0));
  EXPECT_THAT(quantized("scale_rule=mx conventions=scale_even+zero_scale:1", x, "scale"),
              ElementsAre(4, 1));
}

TEST(Fp4, NvMatchesBlocksWorkedByHand) {
  // The gain is 2688 / 1344. The second block's 6.3 / 6 · 2 rounds to 2, and the third's to 0.
  const Tensor x = doubles({3, 2}, {1344, -448, 6.3, 2.6, 0, 1e-3});
  EXPECT_THAT(quantized("scale_rule=nvfp4", x, "global_scale"), ElementsAre(0.5));
  EXPECT_THAT(quantized("scale_rule=nvfp4", x, "scale"), ElementsAre(448, 2, 0));
  EXPECT_THAT(quantized("scale_rule=nvfp4", x, "codes"), ElementsAre(0xC7, 0x57, 0x70));
}

TEST(Fp4, NamesBadInput) {
  const auto refusal = [](const char* text) { return rejection([&] { inputs_of(text); }); };
  EXPECT_THAT(refusal("quantize C=7 format=e2m1"), HasSubstr("x has the odd width 7"));
  EXPECT_THAT(refusal("quantize C=8 format=e2m1 block=1,3"),
              HasSubstr("block has the odd width 3"));
  EXPECT_THAT(refusal("quantize scale_rule=nvfp4"), HasSubstr("needs format e2m1"));
  EXPECT_THAT(refusal("scaled_matmul K=7 b_format=e2m1"), HasSubstr("b has the odd width 7"));
}

}  // namespace
}  // namespace kernvet::testing
