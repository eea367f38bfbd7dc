#include "reference/ops/cross_entropy.h"

#include <cmath>

#include "properties/judge/judge.h"
#include "properties/op/values.h"
#include "reference/numerics/number_format.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

TEST(CrossEntropy, MatchesRowsWorkedByHand) {
  // The probabilities are 1/4 and 3/4, and the second row is ignored.
  const Tensor logits = doubles({2, 2}, {0, std::log(3), 5, 6}), d_out = doubles({}, {2});
  const reference::Expectations exact = reference::cross_entropy(
      {.logits = logits, .target = integer_tensor({0, -100}), .d_out = d_out});
  EXPECT_NEAR(*exact.at("out").value.as<double>(), std::log(4), 1e-15);
  EXPECT_THAT(reference::read_all(exact.at("d_logits").value),
              Pointwise(DoubleNear(1e-15), {-1.5, 1.5, 0.0, 0.0}));
}

TEST(CrossEntropy, JudgesNoIgnoredRowsLseAndTakesNaNForNoRowsOnlyByConvention) {
  Case call = inputs_of("cross_entropy T=2 V=3 ignored=all");
  call.tensors["lse"] = doubles({2}, {NAN, 1e9});
  call.tensors["out"] = doubles({}, {0});
  EXPECT_TRUE(judge(call).ok());
  call.tensors["out"] = doubles({}, {NAN});
  EXPECT_FALSE(judge(call).ok());
  call.options.set("conventions", std::string("empty_nan"));
  EXPECT_TRUE(judge(call).ok());
}

TEST(CrossEntropy, NamesBadInput) {
  Case call = inputs_of("cross_entropy T=2 V=4");
  call.tensors["target"] = integer_tensor({3, 4});
  EXPECT_THAT(rejection([&] { call.op->plan(call); }),
              HasSubstr("target[1] is 4, outside the vocabulary of 4"));
  call.tensors["target"] = integer_tensor({-1, 0});
  EXPECT_THAT(rejection([&] { call.op->plan(call); }), HasSubstr("target[0] is -1"));
  EXPECT_THAT(rejection([] { inputs_of("cross_entropy label_smoothing=1.5"); }),
              HasSubstr("label_smoothing"));
}

}  // namespace
}  // namespace kernvet::testing
