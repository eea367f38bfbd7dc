#include <numeric>

#include "testing/helpers.h"

namespace kernvet::testing {
namespace {

std::vector<std::int32_t> elements_of(const TensorView& view) {
  const Tensor copy = Tensor::dense_copy(view);
  return {copy.as<std::int32_t>(), copy.as<std::int32_t>() + copy.elements()};
}

class Views : public ::testing::Test {
 protected:
  Views() { std::iota(memory.begin(), memory.end(), 0); }
  std::array<std::int32_t, 6> memory{};
  TensorView view = TensorView::dense(memory.data(), DType::i32, {2, 3});
};

TEST_F(Views, SelectTheRightElements) {
  EXPECT_THAT(elements_of(view.at(0, 1)), ElementsAre(3, 4, 5));
  EXPECT_THAT(elements_of(view.at(-1, 2)), ElementsAre(2, 5));
  EXPECT_THAT(elements_of(view.slice(1, 1, 2)), ElementsAre(1, 2, 4, 5));
  EXPECT_THAT(elements_of(view.transposed(0, 1)), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(elements_of(view.at(1, 0).with_axis(1).broadcast_to({2, 2})),
              ElementsAre(0, 0, 3, 3));
  EXPECT_THAT(
      elements_of(TensorView::dense(memory.data(), DType::i32, {6}).split(0, 3, 2).at(1, 1)),
      ElementsAre(1, 3, 5));
}

TEST_F(Views, OfAnAbsentTensorAreAbsent) {
  EXPECT_FALSE(TensorView().at(0, 1).slice(0, 0, 1).transposed(0, 1).broadcast_to({2}));
}

TEST(Shape, BroadcastsByNumPysRule) {
  EXPECT_TRUE(broadcasts_to({3, 1}, {2, 3, 4}));
  EXPECT_TRUE(broadcasts_to({}, {2}));
  EXPECT_FALSE(broadcasts_to({2, 1}, {2, 3, 4}));
  EXPECT_FALSE(broadcasts_to({1, 1}, {4}));
}

TEST(Shape, RefusesOverflow) {
  const Shape huge{Index{1} << 40, Index{1} << 40};
  EXPECT_THAT(rejection([&] { huge.elements(); }), HasSubstr("more than 2^63"));
  EXPECT_EQ(huge.inserted(2, 0).elements(), 0);
}

}  // namespace
}  // namespace kernvet::testing
