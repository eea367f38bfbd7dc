// Cases with answers worked by hand. gradient_test.cpp checks gradients by finite differences.
#include "reference/ops/attention.h"

#include <cmath>

#include "reference/numerics/number_format.h"
#include "testing/helpers.h"

namespace kernvet::testing {
namespace {

// With q = 0 and one-hot v, `out` is the matrix of probabilities.
class Probabilities : public ::testing::Test {
 protected:
  std::vector<double> result(const char* name = "out") {
    return reference::read_all(reference::attention(args).at(name).value);
  }
  static auto near(const std::vector<double>& values) {
    return Pointwise(DoubleNear(1e-15), values);
  }

  Tensor q = Tensor::zeros(DType::f64, {1, 1, 2, 1});
  Tensor k = doubles({1, 1, 3, 1}, {1, 2, 3});
  Tensor v = doubles({1, 1, 3, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1});
  AttentionArgs args{.q = q, .k = k, .v = v};
};

TEST_F(Probabilities, CausalAlignsBottomRightOrTopLeft) {
  args.options.causal = true;
  EXPECT_THAT(result(), near({0.5, 0.5, 0, 1. / 3, 1. / 3, 1. / 3}));
  args.options.align = Align::top_left;
  EXPECT_THAT(result(), near({1, 0, 0, 0.5, 0.5, 0}));
}

TEST_F(Probabilities, WindowIncludesBothEnds) {
  args.options = {.window_left = 0, .window_right = 1};
  EXPECT_THAT(result(), near({0, 0.5, 0.5, 0, 0, 1}));
}

TEST_F(Probabilities, EmptyRowGivesZeroAndMinusInfinity) {
  const std::int64_t used = 1;
  args.seqlens_k = TensorView::dense(&used, DType::i64, {1});
  args.options.causal = true;
  EXPECT_THAT(result(), near({0, 0, 0, 1, 0, 0}));
  EXPECT_THAT(result("lse"), ElementsAre(-INFINITY, 0));
}

TEST_F(Probabilities, SinkTakesAShare) {
  const Tensor sinks = doubles({1}, {std::log(5.0)});
  args.sinks = sinks;
  EXPECT_THAT(result(), near(std::vector(6, 0.125)));
  EXPECT_THAT(result("lse"), near({std::log(8.0), std::log(8.0)}));
}

TEST_F(Probabilities, AlibiCountsDistanceFromTheDiagonal) {
  const Tensor slopes = doubles({1}, {std::log(2.0)});
  args.alibi_slopes = slopes;
  EXPECT_THAT(result(), near({0.25, 0.5, 0.25, 1. / 7, 2. / 7, 4. / 7}));
}

TEST_F(Probabilities, SoftCapComesBeforeBias) {
  const Tensor bias = doubles({3}, {10, -INFINITY, -INFINITY});
  q.as<double>()[0] = 4;
  args.bias = bias;
  args.options.softcap = 2;
  EXPECT_THAT(result("lse"), near({2 * std::tanh(2.0) + 10, 10}));
}

}  // namespace
}  // namespace kernvet::testing
