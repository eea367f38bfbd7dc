#include <cmath>
#include <numbers>
#include <random>

#include "emulator/runtime/test_kernels.h"
#include "reference/numerics/number_format.h"

namespace kernvet::cuda::ptx {
namespace {

// The body turns each input, in %r1, into %r0.
std::vector<Word> mapped(const std::string& body, std::vector<Word> inputs,
                         std::uint64_t seed = 1) {
  TestKernel kernel{"mad.wide.u32 %own, %b, 128, %own; ld.global.u32 %r1, [%own];" + body +
                        " st.global.u32 [%own], %r0;",
                    32, static_cast<Word>(inputs.size() / 32), "", std::move(inputs)};
  kernel.run(seed);
  return kernel.memory;
}

// Every bf16, and beside each some f32 values at and around the ties of narrower formats.
std::vector<Word> floats_near_ties() {
  std::vector<Word> inputs;
  for (Word high = 0; high < 1 << 16; ++high) {
    for (const Word low : {0x0, 0x1, 0x1000, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF})
      inputs.push_back(high << 16 | low);
  }
  return inputs;
}

// Each expectation is what ptxas 13.0 makes of that code for sm_80. %r1 squared is 1 + 2^-11 +
// 2^-24.
TEST(PtxInstructions, AMulAndAnAddAreFusedWherePtxasFusesThem) {
  const auto result = [](const std::string& body) {
    return float_of(result_of("mov.f32 %r1, 0f3F800800; mul.rn.f32 %r2, %r1, %r1;" + body));
  };
  constexpr float kLost = 0x1p-24F;
  EXPECT_EQ(result("mul.f32 %r3, %r1, %r1; sub.f32 %r0, %r3, %r2;"), kLost);
  EXPECT_EQ(result("mul.f32 %r3, %r1, %r1; sub.f32 %r0, %r2, %r3;"), -kLost);
  EXPECT_EQ(result("mul.f32 %r3, %r1, %r1; neg.f32 %r4, %r3; add.f32 %r0, %r2, %r4;"), -kLost);
  EXPECT_EQ(result("mul.f32 %r3, %r1, %r1; mul.f32 %r4, %r1, %r1; sub.f32 %r0, %r4, %r3;"), kLost);
  for (const char* unfused :
       {"mul.rn.f32 %r3, %r1, %r1; sub.f32 %r0, %r3, %r2;",
        "mul.f32 %r3, %r1, %r1; sub.rn.f32 %r0, %r3, %r2;",
        "mul.ftz.f32 %r3, %r1, %r1; sub.f32 %r0, %r3, %r2;",
        "mul.f32 %r3, %r1, %r1; mov.f32 %r1, 0f00000000; sub.f32 %r0, %r3, %r2;",
        "mul.f32 %r3, %r1, %r1; sub.f32 %r0, %r3, %r2; st.global.f32 [%own+4], %r3;"})
    EXPECT_EQ(result(unfused), 0) << unfused;
  EXPECT_EQ(result_of("mov.b32 %r1, 0x3C013C01; mul.rn.f16x2 %r2, %r1, %r1;"
                      "{ mul.f16x2 %r3, %r1, %r1; } { sub.f16x2 %r0, %r3, %r2; }"),
            0x00100010);
}

TEST(PtxInstructions, GiveTheIsasResultsAtTheEdges) {
  const std::pair<const char*, Word> cases[] = {
      {"mul.hi.s32 %r0, -2, 3;", 0xFFFFFFFF},
      {"mul.hi.u32 %r0, -2, 3;", 2},
      {"mul.wide.s16 %r0, 0xFFFF, 7;", -7},
      {"mul.hi.u64 %d0, -1, 5; cvt.u32.u64 %r0, %d0;", 4},
      {"div.s32 %r0, 0x80000000, -1;", 0x80000000},
      {"rem.s32 %r0, -7, 2;", -1},
      {"min.s16 %h0, 0x8000, 1; cvt.s32.s16 %r0, %h0;", -32768},
      {"add.s16 %h0, 0xFFFF, 2; cvt.u32.u16 %r0, %h0;", 1},
      {"shr.s32 %r0, -8, 40;", -1},
      {"shl.b32 %r0, 1, 32;", 0},
      {"add.cc.u32 %r1, -1, 1; addc.u32 %r0, 4, 5;", 10},
      {"sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 3;", 1},
      {"bfe.s32 %r0, 0xF0, 4, 4;", -1},
      {"bfe.u32 %r0, 0xF0000000, 30, 8;", 3},
      {"bfi.b32 %r0, 0xFF, 0, 28, 8;", 0xF0000000},
      {"bfind.s32 %r0, -1;", -1},
      {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x7418;", 0x774411FF},
      {"lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x1E;", 0x1E},
      {"shf.r.wrap.b32 %r0, 0x10, 1, 36;", 0x10000001},
      {"dp4a.s32.u32 %r0, 0x000002FF, 0x000003FF, 1;", -248},
      {"mov.b64 %d0, {1, 2}; mov.b64 {_, %r0}, %d0;", 2},
      {"cvt.sat.u8.s32 %r0, -5;", 0},
      {"cvt.sat.s8.u32 %r0, 200;", 127},
      {"cvt.rni.s32.f32 %r0, 2.5;", 2},
      {"cvt.rmi.s32.f32 %r0, -0.25;", -1},
      {"cvt.rzi.s32.f32 %r0, 1e20;", 0x7FFFFFFF},
      {"cvt.rzi.u32.f32 %r0, 0f7FC00000;", 0},
      {"cvt.rz.f32.u32 %r0, 0xFFFFFFFF;", 0x4F7FFFFF},
      {"cvt.rn.bf16.s32 %h0, 0x01010001; cvt.u32.u16 %r0, %h0;", 0x4B81},
      {"cvt.rna.tf32.f32 %r0, 0f3F801000;", 0x3F802000},
      {"cvt.rn.relu.f16x2.f32 %r0, 1.0, -1.0;", 0x3C000000},
      {"add.rp.f32 %r0, 1.0, 1e-30;", 0x3F800001},
      {"fma.rm.f32 %r0, 1.0, 1.0, -1e-30;", 0x3F7FFFFF},
      {"add.sat.f32 %r0, 0f7FC00000, 1.0;", 0},
      {"mul.ftz.f32 %r0, 0f80000001, 2.0;", 0x80000000},
      {"sub.f32 %r0, 0f7F800000, 0f7F800000;", 0x7FFFFFFF},
      {"max.f32 %r0, 0f7FC00000, 1.0;", 0x3F800000},
      {"max.NaN.f32 %r0, 0f7FC00000, 1.0;", 0x7FFFFFFF},
      {"min.f32 %r0, 0.0, -0.0;", 0x80000000},
      {"copysign.f32 %r0, -1.0, 2.0;", 0xC0000000},
      // 1.5 × (1 + 2^-7) is a tie in bf16, which only the tiny addend breaks.
      {"fma.rn.bf16x2 %r0, 0x3FC03FC0, 0x3F813F81, 0x80010000;", 0x3FC13FC2},
      {"setp.ne.f32 %p0|%p1, 0f7FC00000, 1.0; selp.u32 %r0, 1, 2, %p1;", 1},
      {"setp.gtu.f32 %p0, 0f7FC00000, 1.0; selp.u32 %r0, 1, 2, !%p0;", 2},
      {"setp.eq.u32 %p0, 0, 0; @%p0 setp.ne.u32 %p0|%p1, 0, 0; selp.u32 %r0, 1, 2, %p1;", 1},
      {"set.lt.f16x2.f16x2 %r0, 0x3C004000, 0x40003C00;", 0x3C000000},
      {"st.shared.u8 [tile], 200; ld.shared.s8 %r0, [tile];", -56},
      {"div.approx.f32 %r0, 1.0, 2e38;", 0},
      {"ex2.approx.f32 %r0, 0.0;", 0x3F800000},
      {"sub.cc.u32 %r1, 0, 1; addc.u32 %r0, 0, 0;", 0},
      {"sub.cc.u32 %r1, 7, 0; addc.u32 %r0, 0, 0;", 1},
      {"add.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 3;", 1},
      {"sub.cc.u64 %d0, 0, 1; subc.cc.u64 %d0, 1, 1; subc.u32 %r0, 5, 3;", 1},
      {"add.sat.s32 %r0, 0x7FFFFFFF, 1;", 0x7FFFFFFF},
      {"sub.sat.s32 %r0, -2, 0x7FFFFFFF;", 0x80000000},
      {"mad.hi.sat.s32 %r0, 0x40000000, 8, 0x7FFFFFFE;", 0x7FFFFFFF},
      {"mul24.lo.s32 %r0, 0x01FFFFFE, 3;", -6},
      {"mul24.hi.u32 %r0, 0x01FFFFFF, 0xFFFFFF;", 0xFFFFFE00},
      {"mad24.hi.s32 %r0, 0x800000, 2, 1;", -255},
      {"mad24.lo.u32 %r0, 0x01000002, 3, 1;", 7},
      {"sad.s32 %r0, -3, 4, 10;", 17},
      {"sad.u32 %r0, -3, 4, 10;", 3},
      {"min.relu.s32 %r0, -3, 4;", 0},
      {"mov.u32 %r1, 5; add.u32 %r0, %r1 + 2, 1;", 8},
      {"add.u16x2 %r0, 0x0001FFFF, 0x00020002;", 0x00030001},
      {"min.s16x2 %r0, 0x80000005, 0x00010003;", 0x80000003},
      {"max.u16x2 %r0, 0x80000005, 0x00010003;", 0x80000005},
      {"max.s16x2.relu %r0, 0x80000005, 0xFFFF0003;", 5},
      {"dp2a.lo.s32.u32 %r0, 0xFFFF0002, 0x010203FF, 1;", 508},
      {"dp2a.hi.u32.s32 %r0, 0xFFFF0002, 0xFF020304, 1;", -65530},
      {"cvt.pack.sat.s16.s32 %r0, -40000, 40000;", 0x80007FFF},
      {"cvt.pack.sat.u8.s32.b32 %r0, -1, 300, 0x12345678;", 0x567800FF},
      {"cvt.pack.sat.s4.s32.b32 %r0, -9, 3, 0x12345678;", 0x34567883},
      {"cvt.pack.sat.u2.s32.b32 %r0, 2, 9, 1;", 0x1B},
      {"prmt.b32.f4e %r0, 0x33221100, 0x77665544, 7;", 0x66554433},
      {"prmt.b32.b4e %r0, 0x33221100, 0x77665544, 1;", 0x66770011},
      {"prmt.b32.rc8 %r0, 0x33221100, 0x77665544, 2;", 0x22222222},
      {"prmt.b32.ecl %r0, 0x33221100, 0x77665544, 1;", 0x33221111},
      {"prmt.b32.ecr %r0, 0x33221100, 0x77665544, 2;", 0x22221100},
      {"prmt.b32.rc16 %r0, 0x33221100, 0x77665544, 3;", 0x33223322},
      {"bmsk.clamp.b32 %r0, 4, 40;", 0xFFFFFFF0},
      {"bmsk.clamp.b32 %r0, 32, 1;", 0},
      {"bmsk.wrap.b32 %r0, 36, 40;", 0xFF0},
      {"szext.wrap.s32 %r0, 0x1A, 36;", -6},
      {"szext.wrap.u32 %r0, -1, 32;", 0},
      {"szext.clamp.s32 %r0, 0x8000001A, 36;", 0x8000001A},
      {"fns.b32 %r0, 0xAAAAAAAA, 3, 2;", 5},
      {"fns.b32 %r0, 0xAAAAAAAA, 2, -1;", 1},
      {"fns.b32 %r0, 0xAAAAAAAA, 2, -2;", -1},
      {"fns.b32 %r0, 0xAAAAAAAA, 2, 0;", -1},
      {"vsub.u32.u32.u32.sat %r0, 1, 2;", 0},
      {"vabsdiff.s32.s32.u32.add %r0, -1, 5, 10;", 16},
      {"vmax.s32.s32.s32.min %r0, -5, 3, -1;", -1},
      {"vshr.s32.s32.u32.clamp %r0, -8, 40;", -1},
      {"vshl.u32.u32.u32.wrap.add %r0, 3, 33, 1;", 7},
      {"vset.s32.u32.lt %r0, -1, -1;", 1},
      {"mov.b32 %r1, 0x0180FF02; vadd.s32.s32.u32 %r0, %r1.b2, %r1.h0;", 0xFE82},
      {"vadd4.u32.u32.u32.sat %r0, 0x01FF8010, 0x01028001, 0;", 0x02FFFF11},
      {"vsub2.s32.s32.s32.sat %r0, 0x80000001, 0x00010002, 0;", 0x8000FFFF},
      {"vavrg2.s32.s32.s32 %r0, 0xFFFF0001, 0xFFFE0002, 0;", 0xFFFE0002},
      {"vabsdiff4.u32.u32.u32.add %r0, 0x01FF0510, 0x02000A10, 1;", 262},
      {"vset4.s32.s32.ge %r0, 0x80010203, 0x00010300, 0;", 0x00010001},
      {"mov.b32 %r1, 0x04030201; vmin4.u32.u32.u32 %r0.b20, %r1.b0123, 0x03030303, -1;",
       0xFF02FF03},
      {"max.xorsign.abs.f32 %r0, -1.0, 2.0;", 0xC0000000},
      {"min.xorsign.abs.f32 %r0, -3.0, -2.0;", 0x40000000},
      {"min.xorsign.abs.f32 %r0, 0fFFC00000, 2.0;", 0xC0000000},
      {"min.NaN.xorsign.abs.f32 %r0, 0f7FC00000, -2.0;", 0x7FFFFFFF},
      {"mov.b32 %r1, 0xC2003C00; min.xorsign.abs.f16x2 %r0, %r1, 0x40004000;", 0xC0003C00},
      {"div.full.f32 %r0, 7.0, 0.25;", 0x41E00000},
      {"div.full.f32 %r0, 0f7F000000, 0f7F000000;", 0x3F800000},
      {"div.full.f32 %r0, 0f00000003, 0f00000001;", 0x40400000},
      {"div.full.f32 %r0, -1.0, 0.0;", 0xFF800000},
      {"sin.approx.f32 %r0, -0.0;", 0x80000000},
      {"cos.approx.f32 %r0, 0f40490FDB;", 0xBF800000},
      {"sin.approx.f32 %r0, 0f7F800000;", 0x7FFFFFFF},
      {"st.global.u32 [%own], 5; atom.global.inc.u32 %r1, [%own], 5; ld.u32 %r0, [%own];", 0},
      {"red.global.add.f32 [%own], 0f00000001; ld.u32 %r0, [%own];", 0}};
  for (const auto& [body, expected] : cases) EXPECT_EQ(result_of(body), expected) << body;
}

TEST(PtxInstructions, NarrowAndWidenAsTheReferenceDoes) {
  const std::vector<Word> inputs = floats_near_ties();
  for (const DType type : {DType::f16, DType::bf16, DType::e4m3, DType::e5m2}) {
    const std::string name(name_of(type));
    const std::vector<Word> results = mapped(
        is_fp8(type)
            ? fmt::format("cvt.rn.satfinite.{0}x2.f32 %h0, %r1, 0.0; cvt.rn.f16x2.{0}x2 %r2, %h0;"
                          "mov.b32 {{%h1, %h2}}, %r2; cvt.f32.f16 %r0, %h2;",
                          name)
            : fmt::format("cvt.rn.{0}.f32 %h0, %r1; cvt.f32.{0} %r0, %h0;", name),
        inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto expected = static_cast<float>(
          reference::decode(type, reference::encode(type, float_of(inputs[i]), is_fp8(type))));
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(float_of(results[i]))
                                       : results[i] == bits_of(expected))
          << name << ' ' << std::hex << inputs[i];
    }
  }
}

TEST(PtxInstructions, RoundInEachDirection) {
  const std::vector<Word> inputs = floats_near_ties();
  const auto rounded = [&](const char* mode) {
    return mapped(fmt::format("cvt.{}.f16.f32 %h0, %r1; cvt.f32.f16 %r0, %h0;", mode), inputs);
  };
  const std::vector<Word> down = rounded("rm"), up = rounded("rp"), to_zero = rounded("rz");
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const double value = float_of(inputs[i]), low = float_of(down[i]), high = float_of(up[i]);
    if (std::isnan(value)) continue;
    const int apart = std::abs(
        static_cast<int>(reference::encode(DType::f16, low) - reference::encode(DType::f16, high)));
    ASSERT_TRUE(low <= value && value <= high && apart == (low == value || high == value ? 0 : 1))
        << value;
    ASSERT_EQ(to_zero[i], std::signbit(value) ? up[i] : down[i]) << value;
  }
}

TEST(PtxInstructions, ApproximateWithinTheirBoundsBySeed) {
  std::mt19937 random(1);
  std::vector<Word> inputs(4096);
  for (Word& input : inputs) input = bits_of(std::uniform_real_distribution(0.01F, 6.0F)(random));
  const auto worst = [&](const std::string& opcode, double (*exact)(double),
                         double (*unit)(double)) {
    const std::string body = opcode + ".approx.f32 %r0, %r1;";
    const std::vector<Word> results = mapped(body, inputs);
    EXPECT_EQ(results, mapped(body, inputs));
    EXPECT_NE(results, mapped(body, inputs, 2));
    double largest = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const double value = exact(float_of(inputs[i]));
      largest = std::max(largest, std::abs(float_of(results[i]) - value) / unit(value));
    }
    return largest;
  };
  const auto ulp = [](double value) { return reference::spacing_at(DType::f32, value); };
  const auto relative = [](double value) { return value; };
  const auto near = [](double bound) {
    return AllOf(::testing::Le(bound), ::testing::Gt(bound / 2));
  };
  EXPECT_THAT(worst("ex2", std::exp2, ulp), near(2));
  EXPECT_THAT(worst(
                  "rcp", [](double a) { return 1 / a; }, ulp),
              near(1));
  EXPECT_THAT(worst("sqrt", std::sqrt, relative), near(0x1p-23));
  EXPECT_THAT(worst(
                  "rsqrt", [](double a) { return 1 / std::sqrt(a); }, relative),
              near(std::exp2(-22.9)));
  EXPECT_THAT(worst("tanh", std::tanh, relative), near(0x1p-11));
  EXPECT_THAT(worst("sin", std::sin, [](double) { return 1.0; }), near(std::exp2(-20.5)));
}

TEST(PtxInstructions, DivideByMultiplyingWithTheReciprocal) {
  std::vector<Word> inputs(4096);
  for (Word i = 0; i < inputs.size(); ++i) inputs[i] = bits_of(1.0F + i);
  for (const std::string divide : {"div.full.f32", "div.approx.f32"}) {
    const std::vector<Word> ones = mapped(divide + " %r0, %r1, %r1;", inputs),
                            others = mapped(divide + " %r0, 1.9375, %r1;", inputs);
    EXPECT_LT(std::ranges::count(ones, bits_of(1)), 4000);
    EXPECT_EQ(ones, mapped("rcp.approx.f32 %r2, %r1; mul.rn.f32 %r0, %r1, %r2;", inputs));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const double exact = 1.9375 / float_of(inputs[i]);
      ASSERT_NEAR(float_of(others[i]), exact, 2 * reference::spacing_at(DType::f32, exact));
    }
  }
}

TEST(PtxInstructions, LoseMoreOfAWaveAsItsAngleGrows) {
  const auto worst_up_to = [](double most) {
    std::vector<Word> angles(8192);
    for (Word i = 0; i < angles.size(); ++i) angles[i] = bits_of(most * i / angles.size());
    const std::vector<Word> sines = mapped("sin.approx.f32 %r0, %r1;", angles),
                            cosines = mapped("cos.approx.f32 %r0, %r1;", angles);
    double largest = 0;
    for (std::size_t i = 0; i < angles.size(); ++i) {
      const double angle = float_of(angles[i]);
      largest = std::max({largest, std::abs(float_of(sines[i]) - std::sin(angle)),
                          std::abs(float_of(cosines[i]) - std::cos(angle))});
    }
    return largest;
  };
  EXPECT_LE(worst_up_to(2 * std::numbers::pi), std::exp2(-20.5));
  EXPECT_NEAR(worst_up_to(100 * std::numbers::pi), std::exp2(-14.7) - 2e-6, 2e-6);
  EXPECT_NEAR(worst_up_to(1e5), 0.01, 0.002);
}

TEST(PtxInstructions, ApproximateHalvesWithinTheirOwnBounds) {
  for (const auto& [type, bound] :
       {std::pair{DType::f16, std::exp2(-9.9)}, {DType::bf16, 0x1p-7}}) {
    std::vector<Word> inputs(128);
    for (Word i = 0; i < inputs.size(); ++i) inputs[i] = reference::encode(type, i / 128.0);
    const std::vector<Word> results =
        mapped(fmt::format("ex2.approx{}.{}x2 %r0, %r1;", type == DType::bf16 ? ".ftz" : "",
                           name_of(type)),
               inputs);
    int misrounded = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const double exact = std::exp2(i / 128.0);
      EXPECT_NEAR(reference::decode(type, results[i] & 0xFFFF), exact, bound * exact);
      EXPECT_EQ(reference::decode(type, results[i] >> 16), 1);
      misrounded += (results[i] & 0xFFFF) != reference::encode(type, exact) ? 1 : 0;
    }
    EXPECT_GT(misrounded, 16);
  }
}

TEST(PtxInstructions, AreLackingWherePtxasDepartsFromTheIsa) {
  for (const char* body :
       {"vadd.s32.s32.s32 %r0.h1, %t, %t, %t;", "vadd.u32.u32.u32.min %r0, %t, %t, %t;"})
    EXPECT_THAT(TestKernel{body}.objection(), HasSubstr("lacking: "));
}

TEST(PtxInstructions, ShuffleAndVote) {
  EXPECT_THAT(results_of("shfl.sync.up.b32 %r0, %t, 1, 0x1C00, -1;", 8),
              testing::ElementsAre(0, 0, 1, 2, 4, 4, 5, 6));
  EXPECT_THAT(results_of("shfl.sync.idx.b32 %r0, %t, 6, 0x1C1F, -1;", 8),
              testing::ElementsAre(2, 2, 2, 2, 6, 6, 6, 6));
  EXPECT_THAT(results_of("setp.lt.u32 %p0, %t, 3; vote.sync.ballot.b32 %r0, %p0, -1;"), Each(7));
  EXPECT_THAT(results_of("sub.s32 %r1, %t, 4; redux.sync.min.s32 %r0, %r1, -1;"), Each(Word(-4)));
  EXPECT_THAT(results_of("and.b32 %r1, %t, 1; match.any.sync.b32 %r0, %r1, 15;", 4),
              testing::ElementsAre(5, 10, 5, 10));
  EXPECT_THAT(results_of("setp.lt.u32 %p0, %t, 40; bar.red.popc.u32 %r0, 0, %p0;", 96), Each(40));
}

TEST(PtxInstructions, StoreMatricesAsTheyLoadThem) {
  const std::string rows =
      "mov.u32 %r9, tile; mad.lo.u32 %r9, %t, 16, %r9; mad.lo.u32 %r1, %t, 0x20002, 0x10000;";
  const std::vector<Word> transposed =
      results_of(rows +
                 "stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r9], {%r1}; bar.warp.sync -1;"
                 "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r0}, [%r9];");
  EXPECT_EQ(transposed[0], 8 << 16);
  EXPECT_EQ(transposed[5], 25 << 16 | 17);
  EXPECT_EQ(transposed,
            results_of(rows + "stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r9], {%r1};"
                              "bar.warp.sync -1; ld.shared.u32 %r0, [%slot];"));
}

TEST(PtxInstructions, CallFunctionsWithLocalAndConstantMemory) {
  const std::string twice_plus_table =
      ".const .align 4 .u32 table[2] = {100, 200}; .func (.param .b32 y) f(.param .b32 x) {"
      ".local .align 4 .b8 stack[8]; .reg .b32 %r<3>; .reg .b64 %a; ld.param.b32 %r0, [x];"
      "mov.u64 %a, stack; cvta.local.u64 %a, %a; st.u32 [%a+4], %r0; ld.local.u32 %r1, [stack+4];"
      "ld.const.u32 %r2, [table+4]; mad.lo.u32 %r1, %r1, 2, %r2; st.param.b32 [y], %r1; ret; }";
  EXPECT_THAT(
      results_of("setp.ne.u32 %p0, %t, 1; { .param .b32 a; .param .b32 b; st.param.b32 [a], %t;"
                 "st.param.b32 [b], 7; @%p0 call (b), f, (a); ld.param.b32 %r0, [b]; }",
                 3, twice_plus_table),
      testing::ElementsAre(200, 7, 204));
}

TEST(PtxInstructions, CallFunctionsWithRegistersByValue) {
  const std::string twice_plus_one =
      ".func (.reg .b32 y) f(.reg .b32 x) { mov.u32 y, 1; add.u32 x, x, x; add.u32 y, y, x; }";
  EXPECT_THAT(results_of("call (%r0), f, (%t); call (%r0), f, (%r0); add.u32 %r0, %r0, %t;", 3,
                         twice_plus_one),
              testing::ElementsAre(3, 8, 13));
}

TEST(PtxInstructions, BranchByIndex) {
  EXPECT_THAT(results_of("targets: .branchtargets one, two; mov.u32 %r0, 0; brx.idx %t, targets;"
                         "one: add.u32 %r0, %r0, 1; two: add.u32 %r0, %r0, 2;",
                         2),
              testing::ElementsAre(3, 2));
}

TEST(PtxInstructions, AreCounted) {
  TestKernel kernel{
      "mad.lo.u32 %r1, %t, 28, %slot; st.shared.u32 [%r1], %t; st.global.u32 [%own], %t;", 32};
  kernel.run();
  EXPECT_EQ(kernel.counts.instructions, 9);
  EXPECT_EQ(kernel.counts.bank_conflicts, 7);
  EXPECT_EQ(kernel.counts.global_sectors,
            reinterpret_cast<std::uintptr_t>(kernel.memory.data()) % 32 == 0 ? 4 : 5);
}

}  // namespace
}  // namespace kernvet::cuda::ptx
