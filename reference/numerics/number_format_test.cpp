#include "reference/numerics/number_format.h"

#include <cmath>

#include "testing/helpers.h"

namespace kernvet::testing {
namespace {

using namespace reference;

constexpr std::array kSmallTypes{DType::f16,  DType::bf16,     DType::e4m3,
                                 DType::e5m2, DType::e4m3fnuz, DType::e5m2fnuz};

TEST(NumberFormat, KnownCodes) {
  EXPECT_EQ(decode(DType::f16, 0x3C00), 1);
  EXPECT_EQ(decode(DType::f16, 0x0001), 0x1p-24);
  EXPECT_EQ(decode(DType::f16, 0xFC00), -INFINITY);
  EXPECT_EQ(decode(DType::bf16, 0xC049), -3.140625);
  EXPECT_EQ(decode(DType::e4m3, 0x7E), 448);
  EXPECT_EQ(decode(DType::e4m3, 0x01), 0x1p-9);
  EXPECT_EQ(decode(DType::e5m2, 0x7B), 57344);
  EXPECT_EQ(decode(DType::e4m3fnuz, 0x7F), 240);
  EXPECT_EQ(decode(DType::e5m2fnuz, 0xFF), -57344);
  EXPECT_TRUE(std::isnan(decode(DType::e4m3, 0xFF)));
  EXPECT_TRUE(std::isnan(decode(DType::e4m3fnuz, 0x80)));
}

TEST(NumberFormat, EveryCodeRoundTripsAndEveryTieGoesToEven) {
  for (const DType dtype : kSmallTypes) {
    for (std::uint32_t code = 0; code < 1U << 8 * size_of(dtype); ++code) {
      const double value = decode(dtype, code);
      if (std::isnan(value)) continue;
      ASSERT_EQ(encode(dtype, value), code) << name_of(dtype);
      if (std::abs(value) >= largest_value(dtype)) continue;
      const double tie = (value + decode(dtype, code + 1)) / 2;
      ASSERT_EQ(encode(dtype, tie), code + code % 2) << name_of(dtype);
      ASSERT_EQ(encode(dtype, tie * (1 + 1e-12)), code + 1) << name_of(dtype);
      ASSERT_EQ(encode(dtype, tie * (1 - 1e-12)), code) << name_of(dtype);
    }
  }
}

TEST(NumberFormat, Overflow) {
  EXPECT_EQ(round_to(DType::f16, 65519), 65504);
  EXPECT_EQ(round_to(DType::f16, 65520), INFINITY);
  EXPECT_EQ(round_to(DType::e4m3, 464), 448);
  EXPECT_TRUE(std::isnan(round_to(DType::e4m3, 465)));
  EXPECT_TRUE(std::isnan(round_to(DType::e5m2fnuz, -61440)));
  EXPECT_EQ(round_to(DType::e5m2, -61440), -INFINITY);
  for (const DType dtype : kSmallTypes) {
    EXPECT_EQ(decode(dtype, encode(dtype, -INFINITY, true)), -largest_value(dtype));
    EXPECT_TRUE(std::isnan(decode(dtype, encode(dtype, NAN, true))));
  }
}

TEST(NumberFormat, ZeroKeepsItsSignExceptInFnuz) {
  EXPECT_EQ(encode(DType::e4m3, -1e-9), 0x80U);
  EXPECT_EQ(encode(DType::e4m3fnuz, -1e-9), 0U);
}

TEST(NumberFormat, Truncates) { EXPECT_EQ(truncate_to(DType::bf16, -1.0078), -1); }

}  // namespace
}  // namespace kernvet::testing
