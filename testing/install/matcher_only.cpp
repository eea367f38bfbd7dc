#include <kernvet/gtest.h>
#include <kernvet/judge.h>

namespace kernvet {
namespace {

TEST(Matcher, JudgesWithNoKernelLinked) {
  const float x[] = {1, 2}, weight[] = {3, 4}, right = 11, wrong = 11.01F;
  const NamedViews inputs{{"x", TensorView::dense(x, DType::f32, {1, 2})},
                          {"weight", TensorView::dense(weight, DType::f32, {1, 2})}};
  const IsWithinAllowance is_product("linear", "out", inputs);
  EXPECT_THAT(TensorView::dense(&right, DType::f32, {1, 1}), is_product);
  EXPECT_THAT(TensorView::dense(&wrong, DType::f32, {1, 1}), ::testing::Not(is_product));
}

}  // namespace
}  // namespace kernvet
