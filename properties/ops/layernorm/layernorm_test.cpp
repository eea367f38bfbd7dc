#include "reference/ops/layernorm.h"

#include "properties/op/values.h"
#include "reference/numerics/number_format.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

TEST(LayerNorm, MatchesARowWorkedByHand) {
  const auto row = [](std::vector<double> values) {
    return tabulate(DType::f64, {std::ssize(values)}, [&](Index i) { return values[i]; });
  };
  // The mean is 3, and the variance is (9 + 1 + 1 + 9) / 4 = 5, so rstd is 1 / √(5 + 11).
  const Tensor x = row({0, 2, 4, 6}), gamma = row({4, 4, 8, 8}), beta = row({1, 1, 1, -1});
  const reference::Expectations exact =
      reference::layernorm({.x = x, .gamma = gamma, .beta = beta, .options = {.eps = 11}});
  EXPECT_THAT(reference::read_all(exact.at("mean").value), ElementsAre(3));
  EXPECT_THAT(reference::read_all(exact.at("rstd").value), ElementsAre(0.25));
  EXPECT_THAT(reference::read_all(exact.at("out").value), ElementsAre(-2, 0, 3, 5));
}

TEST(LayerNorm, NamesBadInput) {
  Case call = inputs_of("layernorm T=2 E=4 gamma=true backward=true");
  call.tensors["d_beta"] = Tensor::zeros(DType::f32, {4});
  EXPECT_THAT(rejection([&] { call.op->plan(call); }), HasSubstr("d_beta"));
  call.tensors["beta"] = Tensor::zeros(DType::f32, {5});
  EXPECT_THAT(rejection([&] { call.op->plan(call); }), HasSubstr("beta has shape [5]"));
  EXPECT_THAT(rejection([] { inputs_of("layernorm eps=-1"); }), HasSubstr("eps"));
}

}  // namespace
}  // namespace kernvet::testing
