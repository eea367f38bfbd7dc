#include <kernvet/cpu_kernels.h>
#include <kernvet/gtest.h>

#include <cmath>
#include <vector>

namespace {

using kernvet::IsWithinAllowance;

class SwiGlu : public testing::Test {
 protected:
  static kernvet::TensorView view(const std::vector<float>& values) {
    return kernvet::TensorView::dense(values.data(), kernvet::DType::f32, {2, 3});
  }
  void my_kernel(const std::vector<float>& first, const std::vector<float>& second) {
    for (std::size_t i = 0; i < out.size(); ++i)
      out[i] = first[i] / (1 + std::exp(-first[i])) * second[i];
  }
  IsWithinAllowance is_right() const {
    return {"swiglu", "out", {{"gate", view(gate)}, {"up", view(up)}}};
  }

  std::vector<float> gate{-3, -0.5, 0, 0.25, 2, 9}, up{1, -2, 3, 0.5, 7, -1}, out{0, 0, 0, 0, 0, 0};
};

TEST_F(SwiGlu, MineIsRight) {
  my_kernel(gate, up);
  EXPECT_THAT(view(out), is_right());
}

TEST_F(SwiGlu, KernvetsIsRight) {
  kernvet::cpu::swiglu_forward({.gate = view(gate), .up = view(up), .out = view(out)});
  EXPECT_THAT(view(out), is_right());
}

TEST_F(SwiGlu, AMistakeIsNamed) {
  my_kernel(up, gate);
  testing::StringMatchResultListener explanation;
  EXPECT_FALSE(testing::ExplainMatchResult(is_right(), view(out), &explanation));
  EXPECT_THAT(explanation.str(), testing::HasSubstr("swapped"));
}

}  // namespace
