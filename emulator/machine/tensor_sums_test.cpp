#include "emulator/machine/tensor_sums.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "emulator/ptx/lanes.h"
#include "fixtures/io/tensor_file.h"
#include "testing/helpers.h"

namespace kernvet::cuda::ptx {
namespace {

// The products go to every cell, which must all agree.
float tensor_sum(int arch, Format type, std::vector<float> a_row, std::vector<float> b_row,
                 float c) {
  const SumRule rule = sum_rule(arch, type);
  const int depth = static_cast<int>(round_up(std::ssize(a_row), rule.block));
  a_row.resize(depth);
  b_row.resize(depth);
  Factors<16> a{type, {}};
  Factors<8> b{type, {}};
  alignas(64) Sums sums;
  for (int k = 0; k < depth; ++k) {
    for (int m = 0; m < 16; ++m) a.values[Factors<16>::place_of(k, m)] = a_row[k];
    for (int n = 0; n < 8; ++n) b.values[Factors<8>::place_of(k, n)] = b_row[k];
  }
  for (auto& row : sums) std::ranges::fill(row, c);
  Multiplier(rule, depth, a).add_products(b, sums);
  EXPECT_EQ(bits_of(sums[0][0]), bits_of(sums[7][15]));
  return sums[0][0];
}

// Khattak and Mikaitis recorded these on GPUs. They are kept beside the checkout.
TEST(TensorSums, EqualThoseOfRealGpusToTheBit) {
  const std::filesystem::path folder = KERNVET_SOURCE_DIR "/../shared/tensor_cores";
  if (!exists(folder)) GTEST_SKIP() << folder << " is not here";
  Index compared = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() != ".safetensors") continue;
    const std::string name = entry.path().stem(), gpu = name.substr(0, 4), word = name.substr(5);
    const int arch = gpu == "A100" ? 80 : gpu == "L40S" ? 89 : 90;
    const Format type = type_named(word)->format;
    const auto tensors = io::read_tensors(entry.path(), "").tensors;
    const auto floats = [&](const char* key) { return static_cast<float*>(tensors.at(key).data); };
    const Index rows = tensors.at("a").shape[0], depth = tensors.at("a").shape[1];
    const auto row_of = [&](const char* key, Index row) {
      return std::vector(floats(key) + row * depth, floats(key) + (row + 1) * depth);
    };
    const bool started_from_zero = arch == 90 && is_fp8(type);
    for (Index row = 0; row < rows; ++row, ++compared) {
      const float sum = tensor_sum(arch, type, row_of("a", row), row_of("b", row),
                                   started_from_zero ? 0 : floats("c")[row]);
      ASSERT_EQ(bits_of(sum), bits_of(floats("d")[row])) << name << ", row " << row;
    }
  }
  EXPECT_EQ(compared, 13000);
}

// One huge value, in a row of its own, sends a block down the general path.
TEST(TensorSums, AreTheSameOnTheFastPath) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 600; ++trial) {
    const int spread = std::array{1, 12, 48}[trial % 3];
    const auto draw = [&](int bits) {
      const auto significand =
          static_cast<float>(static_cast<int>(random() % (2 << bits)) - (1 << bits));
      return std::ldexp(random() % 8 == 0 ? 0 : significand,
                        static_cast<int>(random() % (2 * spread)) - spread - bits + 1);
    };
    const SumRule rule =
        sum_rule(trial % 2 == 0 ? 80 : 90, trial % 5 == 0 ? Format::e4m3 : Format::bf16);
    Factors<16> a{Format::bf16, {}};
    Factors<8> b{Format::bf16, {}};
    alignas(64) Sums fast, general;
    std::ranges::generate(a.values, [&] { return draw(8); });
    std::ranges::generate(b.values, [&] { return draw(8); });
    for (auto& row : fast) std::ranges::generate(row, [&] { return draw(24); });
    std::memcpy(general, fast, sizeof fast);
    Multiplier(rule, 32, a).add_products(b, fast);
    general[0][15] = 0x1p120F;
    Multiplier(rule, 32, a).add_products(b, general);
    for (int i = 0; i < 15 * 8; ++i)
      ASSERT_EQ(bits_of(fast[i % 8][i / 8]), bits_of(general[i % 8][i / 8])) << trial;
  }
}

TEST(TensorSums, KeepATinyTotalThroughABlockOfZeros) {
  const float x = 0x1p-49F, above = x * (1 + 0x1p-7F);
  EXPECT_EQ(tensor_sum(80, Format::bf16, {above, -x, 0, 0, 0, 0, 0, 0, 0},
                       {above, x, 0, 0, 0, 0, 0, 0, 0}, 0),
            0x1p-104F + 0x1p-112F);
}

TEST(TensorSums, KeepOneBitMoreOnHopper) {
  const std::vector<float> a(4, 0x1p-12F), b(4, 0x1p-13F);
  EXPECT_EQ(tensor_sum(80, Format::f16, a, b, 1), 1);
  EXPECT_EQ(tensor_sum(90, Format::f16, a, b, 1), 1 + 0x1p-23F);
}

TEST(TensorSums, AlignToProductsThatAreNotNormalized) {
  // 1.5 × 1.5 counts as 2.25 × 2^0, and 1 × 2.25 as 1.125 × 2^1.
  const auto after = [](float x, float y) {
    return tensor_sum(80, Format::f16, {x, -x, 0x1p-12F}, {y, y, 0x1p-12F}, 0);
  };
  EXPECT_EQ(after(1.5F, 1.5F), 0x1p-24F);
  EXPECT_EQ(after(1, 2.25F), 0);
}

TEST(TensorSums, DoNotAlignToAZeroProduct) {
  EXPECT_EQ(tensor_sum(80, Format::bf16, {0, 0x1p-60F}, {0x1p120F, 0x1p-60F}, 0), 0x1p-120F);
}

TEST(TensorSums, HoldTheLargestTerms) {
  const std::vector<float> most(16, 2 - 0x1p-10F);
  EXPECT_EQ(tensor_sum(90, Format::f16, most, most, 1.5F), 65.5F - 0x1p-4F + 0x1p-16F);
}

TEST(TensorSums, ReachBothEndsOfF32) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_EQ(tensor_sum(80, Format::bf16, {0x1.Cp-75F}, {0x1p-74F}, 0), 0x1p-149F);
  EXPECT_EQ(tensor_sum(80, Format::bf16, {0x1p127F, -0x1p127F}, {0x1p127F, 0x1p127F}, 0), 0);
  EXPECT_EQ(tensor_sum(80, Format::bf16, {0x1p127F}, {-2}, 0), -kInfinity);
  EXPECT_EQ(tensor_sum(80, Format::f16, {kInfinity, 1}, {-1, 1}, 1), -kInfinity);
  EXPECT_EQ(tensor_sum(80, Format::f16, {1}, {1}, kInfinity), kInfinity);
  EXPECT_TRUE(std::isnan(tensor_sum(80, Format::f16, {kInfinity}, {0}, 1)));
  EXPECT_TRUE(std::isnan(tensor_sum(80, Format::f16, {kInfinity}, {1}, -kInfinity)));
}

}  // namespace
}  // namespace kernvet::cuda::ptx
