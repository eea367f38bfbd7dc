#include <set>

#include "properties/draw/schedule.h"
#include "properties/judge/judge.h"
#include "properties/op/case.h"
#include "reference/ops/swiglu.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

// SwiGLU again, with nothing but a schema and a reference.
Op bare_definition() {
  return {.name = "bare",
          .schema = {input("gate", "... W").as_operand(), input("up", "... W"),
                     input("spare", "W").optional("spare"), upstream_gradient("d_out", "out"),
                     output("out", "... W"), gradient("d_gate", "gate"), gradient("d_up", "up")},
          .sheets = [](const Case& call, const reference::Precision& precision) {
            return reference::swiglu_sheets({call["gate"], call["up"], call["d_out"]}, precision);
          }};
}

TEST(DefaultGenerator, DrawsValidCasesOfEveryKind) {
  const Op op = make_op(bare_definition());
  const Schedule schedule(op, {}, 1);
  std::set<std::string> seen;
  for (Index i = 0; i < 600; ++i) {
    const Descriptor d = schedule.at(i);
    for (const char* field : {"B", "spare", "backward", "values"}) {
      if (!d.fields.is_default(field)) seen.insert(field);
    }
    if (!d.strides.empty()) seen.insert("strides");
    if (d.size("W") > 65536) seen.insert("wide");
    if (d.size("T") > 65536) seen.insert("tall");
    Case call = generate(d);
    if (i % 20 != 0) continue;
    Case as_swiglu(op_named("swiglu"));
    as_swiglu.tensors = call.tensors;
    as_swiglu.tensors.erase("spare");
    call.tensors.merge(on_cpu(as_swiglu).tensors);
    EXPECT_TRUE(judge(call).ok()) << to_string(d);
  }
  EXPECT_THAT(seen, ElementsAre("B", "backward", "spare", "strides", "tall", "values", "wide"));
}

// In a process of its own, since an op cannot be taken off the list.
TEST(DefaultGenerator, ARegisteredOpIsFoundByName) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto width_drawn = [] {
    register_op(bare_definition());
    return static_cast<int>(inputs_of("bare T=2 W=7")["up"].shape[-1]);
  };
  EXPECT_EXIT(std::exit(width_drawn()), ::testing::ExitedWithCode(7), "");
}

}  // namespace
}  // namespace kernvet::testing
