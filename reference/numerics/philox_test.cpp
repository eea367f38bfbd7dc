#include "reference/numerics/philox.h"

#include <Random123/philox.h>

#include "testing/helpers.h"

namespace kernvet::testing {
namespace {

using reference::philox;

// From Random123's kat_vectors.
TEST(Philox, KnownAnswers) {
  EXPECT_THAT(philox({0, 0, 0, 0}, {0, 0}),
              ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox({~0U, ~0U, ~0U, ~0U}, {~0U, ~0U}),
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Philox, DropoutReadsRandom123AsTheContractSays) {
  const std::uint64_t seed = 0x0123456789ABCDEF, stream = 0xFEDCBA9876543210;
  for (std::uint32_t i = 0; i < 20; ++i) {
    for (std::uint32_t j = 0; j < 100; ++j) {
      const auto words =
          r123::Philox4x32()({{j / 8, i, 0x76543210, 0xFEDCBA98}}, {{0x89ABCDEF, 0x01234567}});
      const std::uint32_t number = words[j % 8 / 2] >> (j % 2 * 16) & 0xFFFF;
      ASSERT_TRUE(reference::dropout_keeps(number / 65536.0, seed, stream, i, j));
      ASSERT_FALSE(reference::dropout_keeps((number + 1) / 65536.0, seed, stream, i, j));
      ASSERT_EQ(reference::dropout_keeps((number + 0.5) / 65536, seed, stream, i, j),
                number % 2 == 0);
    }
  }
}

}  // namespace
}  // namespace kernvet::testing
