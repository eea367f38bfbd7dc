#include "properties/ops/attention/pages.h"

#include "properties/judge/judge.h"
#include "properties/op/values.h"
#include "reference/numerics/number_format.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

TEST(Pages, GiveTheAnswerOfContiguousKeys) {
  for (const std::string layout : {"bhsd", "bshd", "thd"}) {
    const Case call = inputs_of(
        "attention B=3 Hq=4 Hkv=2 Sq=2 Sk=11 D=3 Dv=2 paged=true page=4 "
        "seqlens_k=9,0,11 shared_pages=true causal=true bias=QK layout=" +
        layout);
    const reference::Expectations plain =
        run_reference(without_pages(call), reference::values_only());
    for (const auto& [name, expected] : run_reference(call, reference::values_only()))
      EXPECT_EQ(bits_of(expected.value), bits_of(plain.at(name).value)) << layout << " " << name;
  }
}

TEST(Pages, ThatNoQuerySeesMayBeFreed) {
  for (const std::string rest : {"Sq=1 window=9,0 page=4",
                                 "Sq=20 window=5,2 page=3 dropout_p=0.25 layout=thd lengths_q=20,3",
                                 "Sq=3 causal=true align=top_left page=8 layout=bshd"}) {
    const std::string text =
        "attention B=2 Hq=2 Sk=70 D=16 Dv=16 paged=true seqlens_k=70,45 " + rest;
    const Case freed = inputs_of(text + " freed_pages=true"), whole = inputs_of(text);
    EXPECT_TRUE(has_freed_page(freed) && !has_freed_page(whole)) << rest;
    EXPECT_EQ(bits_of(expectations_of(freed).at("out").value),
              bits_of(expectations_of(whole).at("out").value))
        << rest;
    EXPECT_TRUE(judge(on_cpu(freed)).ok()) << rest;
  }
}

TEST(Pages, AreFilledAgainUnderConventionsThatReadThem) {
  for (const std::string convention : {"finite_padding", "top_left"}) {
    Case call = inputs_of("attention Sk=70 paged=true freed_pages=true window=9,0 conventions=" +
                          convention);
    EXPECT_TRUE(call.op->suit_conventions(call).starts_with(convention));
    EXPECT_FALSE(has_freed_page(call));
  }
}

TEST(Pages, KeepBroadcastHeadsAlikeWhenTheyAreFilled) {
  Case call = inputs_of(
      "attention Hq=2 Hkv=2 Sk=7 paged=true conventions=finite_padding strides.v=broadcast1");
  call.op->suit_conventions(call);
  EXPECT_EQ(reference::read_all(call["v"].at(1, 0)), reference::read_all(call["v"].at(1, 1)));
}

TEST(Pages, NameBadInput) {
  const auto refusal = [](const char* name, const Tensor& tensor) {
    Case call = inputs_of("attention B=2 Sk=7 paged=true page=4 seqlens_k=7,3 fp8_cache=true");
    call.tensors["block_table"] =
        tabulate(DType::i32, {2, 2}, [](Index i) { return i < 3 ? i : -9; });
    call.tensors[name] = tensor;
    if (!tensor) call.tensors.erase(name);
    return rejection([&] { call.op->plan(call); });
  };
  EXPECT_THAT(refusal("seqlens_k", integer_tensor({7, 5})),
              HasSubstr("block_table[1,1] is -9, outside the pool of 4 pages"));
  EXPECT_THAT(refusal("seqlens_k", integer_tensor({9, 3})),
              HasSubstr("seqlens_k[0] is 9, expected 0 to 8"));
  EXPECT_THAT(refusal("seqlens_k", {}), HasSubstr("seqlens_k is missing"));
  EXPECT_THAT(refusal("block_table", integer_tensor({0, 1})), HasSubstr("[B,pages]"));
  EXPECT_THAT(refusal("k_scale", doubles({2, 1}, {1, 1})), HasSubstr("[1,Hkv]"));
  EXPECT_THAT(refusal("d_out", doubles({2, 1, 1, 1}, {1, 1})), HasSubstr("forward only"));
}

TEST(Pages, OfFp8AreJudgedInTheQueriesType) {
  Case call = on_cpu(inputs_of(
      "attention dtype=f16 Hq=4 Sk=200 D=16 Dv=16 paged=true fp8_cache=true values=flat"));
  EXPECT_TRUE(judge(call).ok());
  const std::vector<double> out = reference::read_all(call["out"]);
  call.tensors["out"] =
      tabulate(DType::f16, call["out"].shape, [&](Index i) { return 1.01 * out[i]; });
  EXPECT_FALSE(judge(call).ok());
}

}  // namespace
}  // namespace kernvet::testing
