#include <cmath>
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
