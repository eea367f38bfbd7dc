#include "properties/draw/limits.h"

#include <set>

#include "include/kernvet/rapidcheck.h"
#include "properties/draw/fitting.h"
#include "properties/draw/narrow.h"
#include "properties/draw/schedule.h"
#include "properties/op/op.h"
#include "testing/helpers.h"

namespace kernvet::testing {
namespace {

Limits limits_in(std::string_view words) {
  Limits limits;
  for (const std::string_view word : split(words, " ")) {
    const Names parts = split(word, "=");
    limits.pinned[std::string(parts[0])].emplace_back(parts[1]);
  }
  return limits;
}

// A whole round. The small cases are made too, which validates them.
std::vector<Descriptor> round_of(const Op& op, const Limits& limits) {
  const Schedule schedule(op, limits, 3);
  std::vector<Descriptor> cases;
  for (Index i = 0; i < schedule.round(); ++i) {
    const Descriptor& each = cases.emplace_back(schedule.at(i));
    EXPECT_TRUE(is_within(each, limits)) << to_string(each);
    if (work_of(each) < 1e6) generate(each);
  }
  return cases;
}

TEST(Limits, RangesAndTiesSteerEveryCase) {
  std::set<Index> lengths, heads;
  for (const Descriptor& each :
       round_of(op_named("attention"), limits_in("Sq=64:4096:64 Sk=Sq Hkv=Hq D=16:128:16"))) {
    ASSERT_TRUE(each.size("Sq") % 64 == 0 && each.size("Sq") >= 64 && each.size("Sq") <= 4096 &&
                each.size("Sk") == each.size("Sq") && each.size("Hkv") == each.size("Hq") &&
                each.size("D") % 16 == 0 && each.size("Dv") == each.size("D"))
        << to_string(each);
    EXPECT_THAT(each.fields.word("relation"), ::testing::AnyOf("", "repeat", "hidden_keys"));
    EXPECT_LT(work_of(each), 10 * kRealWork) << to_string(each);
    lengths.insert(each.size("Sq"));
    heads.insert(each.size("Hq"));
  }
  EXPECT_GT(lengths.size(), 15U);
  EXPECT_EQ(*lengths.rbegin(), 4096);
  EXPECT_GT(heads.size(), 8U);
}

TEST(Limits, SizesThatMustAgreeDo) {
  for (const auto& [op, words] : std::vector<std::pair<const char*, const char*>>{
           {"attention", "Hq=1 Hq=2 Hkv=1 Hkv=2"},
           {"attention", "Hq=8:64:8 Hkv=3:7 Sq=1 Sq=Sk"},
           {"attention", "Hq=Hkv Hkv=Hq Dv=8:64:8 D=Dv Sq=Sk"},
           {"rope", "rotary_dim=64"},
           {"rope", "D=3:99 rotary_dim=null"},
           {"layer", "num_heads=2 num_heads=3 num_kv_heads=1:3 D=2:8 pairs=3"},
           {"linear", "K=128:8192:128 N=K B=2:3"}}) {
    round_of(op_named(op), limits_in(words));
  }
}

TEST(Limits, ContradictionsAreNamed) {
  const auto refusal = [](const char* op, const char* words) {
    return rejection([&] { gen::descriptors(op, words); });
  };
  EXPECT_THAT(refusal("attention", "Hq=3 Hq=5 Hkv=2:4:2"),
              HasSubstr("Hq=3 or 5 and Hkv=2:4:2 contradict each other"));
  EXPECT_THAT(refusal("rope", "D=8:32 rotary_dim=64"), HasSubstr("D=8:32 and rotary_dim=64"));
  EXPECT_THAT(refusal("attention", "Sq=9:3"), HasSubstr("FIRST at most LAST"));
  EXPECT_THAT(refusal("attention", "Sk=Sz"), HasSubstr("Sk is tied to 'Sz'"));
  EXPECT_THAT(refusal("attention", "D=0:8"), HasSubstr("at least 1"));

  BackendInfo kernel;
  kernel.support["attention"].fixed = {{"Sq", {"64:4096:64"}}, {"Sk", {"Sq"}}};
  const auto narrow = [&](const char* words) {
    return narrowed(limits_in(words), op_named("attention"), kernel);
  };
  EXPECT_THAT(narrow("Sk=100:400:4").pinned.at("Sq"), ElementsAre("128:384:64"));
  EXPECT_THAT(rejection([&] { narrow("Sk=100"); }),
              HasSubstr("Sk=100 contradicts the kernel's Sk=Sq"));
}

TEST(Limits, EveryOptionalInputCanBeRequired) {
  for (const Op* op : all_ops()) {
    for (const TensorSpec& input : op->schema) {
      if (!input.is_input() || !input.is_optional) continue;
      std::vector<std::string> everything(op->schema.inputs().begin(), op->schema.inputs().end());
      for (const OptionSpec& option : op->options) everything.emplace_back(option.name);
      BackendInfo kernel;
      kernel.support[std::string(op->name)] = {.accepts = everything, .required = {input.name}};
      const Schedule schedule(*op, narrowed({.small = true}, *op, kernel), 1);
      for (Index i = 0; i < 24; ++i)
        ASSERT_TRUE(generate(schedule.at(i)).has(input.name))
            << input.name << ": " << to_string(schedule.at(i));
    }
  }
}

TEST(Generators, ShrinkToTheLeastAllowedCase) {
  const rc::Gen<Descriptor> cases = gen::descriptors("attention", "Sq=32:512:32 Sk=Sq dtype=bf16");
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    rc::Shrinkable<Descriptor> tree = cases(rc::Random(seed), rc::kNominalSize);
    while (const auto simpler = tree.shrinks().next()) tree = *simpler;
    EXPECT_EQ(to_string(tree.value()), "attention dtype=bf16 Sq=32 Sk=32");
  }
}

}  // namespace
}  // namespace kernvet::testing
