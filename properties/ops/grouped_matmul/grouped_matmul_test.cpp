#include "reference/ops/grouped_matmul.h"

#include "properties/op/values.h"
#include "reference/numerics/number_format.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

TEST(GroupedMatmul, MatchesGroupsWorkedByHand) {
  // The middle group is empty.
  const Tensor x = doubles({3, 1}, {1, 2, 3}), weight = doubles({3, 1, 1}, {10, 20, 30});
  const reference::Expectations exact = reference::grouped_matmul(
      {.x = x, .weight = weight, .offsets = integer_tensor({0, 2, 2, 3}), .d_out = x});
  EXPECT_THAT(reference::read_all(exact.at("out").value), ElementsAre(10, 20, 90));
  EXPECT_THAT(reference::read_all(exact.at("d_weight").value), ElementsAre(5, 0, 9));
}

TEST(GroupedMatmul, NamesBadInput) {
  const auto refusal = [](const Integers& offsets) {
    Case call = inputs_of("grouped_matmul G=3 T=5");
    call.tensors["offsets"] = integer_tensor(offsets);
    return rejection([&] { call.op->plan(call); });
  };
  EXPECT_THAT(refusal({0, 4, 2, 5}), HasSubstr("offsets[2] is 2, below the 4"));
  EXPECT_THAT(refusal({1, 2, 3, 5}), HasSubstr("offsets[0] is 1"));
  EXPECT_THAT(refusal({0, 2, 3, 4}), HasSubstr("offsets[3] is 4, expected T"));
  EXPECT_THAT(refusal({2, 3, 5}), HasSubstr("[G+1]"));
  Case call = inputs_of("grouped_matmul G=3 T=5 fp8=true");
  call.tensors["weight_scale"] = doubles({1}, {1});
  EXPECT_THAT(rejection([&] { call.op->plan(call); }),
              HasSubstr("a leading axis for the 3 groups"));
}

}  // namespace
}  // namespace kernvet::testing
