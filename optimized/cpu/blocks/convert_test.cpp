// The kernels' conversions against the reference's, which share no code.
#include "optimized/cpu/blocks/convert.h"

#include <cmath>
#include <numeric>

#include "optimized/cpu/ops/quantize/blocks.h"
#include "optimized/cpu/runtime/runtime.h"
#include "reference/numerics/number_format.h"
#include "testing/cast_inputs.h"
#include "testing/helpers.h"

namespace kernvet::testing {
namespace {

bool same(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

class Convert : public ::testing::TestWithParam<std::string> {
 protected:
  Convert() { cpu::use_simd_target(GetParam()); }
  static constexpr std::array kTypes{DType::f16,  DType::bf16,     DType::e4m3,
                                     DType::e5m2, DType::e4m3fnuz, DType::e5m2fnuz};
};

TEST_P(Convert, WidensEveryCode) {
  for (const DType dtype : kTypes) {
    std::vector<std::uint16_t> codes(Index{1} << 8 * size_of(dtype));
    std::iota(codes.begin(), codes.end(), 0);
    std::vector<float> wide(codes.size());
    const TensorView view{codes.data(), dtype, {std::ssize(codes)}, {2 / size_of(dtype)}};
    cpu::widen(cpu::Rows(view), 1, view.elements(), wide.data());
    for (const std::uint16_t code : codes) {
      ASSERT_TRUE(same(wide[code], reference::decode(dtype, code)))
          << name_of(dtype) << " " << code;
    }
  }
}

TEST_P(Convert, NarrowsToNearestEven) {
  for (const DType dtype : kTypes) {
    const std::vector<float> inputs = hard_cast_inputs(dtype);
    const Tensor codes = Tensor::zeros(dtype, {std::ssize(inputs)});
    const auto expect_nearest = [&](bool saturate) {
      const std::vector<double> got = reference::read_all(codes);
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        ASSERT_TRUE(
            same(got[i], reference::decode(dtype, reference::encode(dtype, inputs[i], saturate))))
            << name_of(dtype) << " of " << inputs[i] << " gave " << got[i];
      }
    };
    cpu::narrow(inputs.data(), 0, 1, codes.elements(), cpu::Rows(codes), 1.0F);
    expect_nearest(false);
    cpu::narrow(inputs.data(), 0, 1, codes.elements(), cpu::Rows(codes), cpu::Streaming{});
    expect_nearest(false);
    if (!is_fp8(dtype)) continue;
    const cpu::Rows row(TensorView::dense(inputs.data(), DType::f32, codes.shape));
    const float one = 1;
    for (const bool saturate : {false, true}) {
      cpu::encode_row({row, codes.elements(), codes.elements()}, &one, {saturate},
                      cpu::Rows(codes));
      expect_nearest(saturate);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, Convert, ::testing::ValuesIn(cpu::simd_targets()),
                         [](const auto& target) { return target.param; });

}  // namespace
}  // namespace kernvet::testing
