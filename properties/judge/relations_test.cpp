#include "properties/judge/relations.h"

#include <algorithm>

#include "testing/cases.h"

namespace kernvet::testing {
namespace {

class Relations : public ::testing::TestWithParam<std::pair<const char*, const char*>> {};

TEST_P(Relations, HoldOnTheCpuAndCanBreak) {
  const auto [name, descriptor] = GetParam();
  const Case inputs =
      inputs_of(std::string("attention B=2 Hq=4 Hkv=2 Sq=20 Sk=23 D=8 Dv=8 deterministic=true ") +
                descriptor);
  const std::vector<Relation> relations = relations_of(*inputs.op);
  const Relation& relation = *std::ranges::find(relations, std::string_view(name), &Relation::name);
  std::vector<Case> others = relation.calls(inputs);
  for (Case& other : others) other = on_cpu(other);
  EXPECT_EQ(violation_of(relation, on_cpu(inputs), others), "");

  const Tensor out = others.back().tensors["out"];
  for (Index i = 0; i < out.elements(); ++i) out.as<float>()[i] *= 1.001F;
  EXPECT_THAT(violation_of(relation, on_cpu(inputs), others),
              HasSubstr(std::string(relation.claim)));
}

INSTANTIATE_TEST_SUITE_P(
    Attention, Relations,
    ::testing::Values(std::pair("hidden_keys", "causal=true window=5,0"),
                      std::pair("decode", "causal=true layout=bshd alibi=H"),
                      std::pair("packed", "layout=thd lengths_q=20,3 lengths_k=9,23 causal=true"),
                      std::pair("gqa", "dropout_p=0.2 backward=true"),
                      std::pair("halves", "softcap=2"), std::pair("repeat", "")),
    [](const auto& each) { return each.param.first; });

}  // namespace
}  // namespace kernvet::testing
