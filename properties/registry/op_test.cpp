#include "properties/op/case.h"

#include "properties/judge/judge.h"
#include "reference/numerics/number_format.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

// out = x and copy = x, each with an upstream gradient of its own. No string outlives the call.
Op fork_definition(const std::string& width) {
  return {
      .name = "fork" + width,
      .schema = {input("x", "... " + width).as_operand(),
                 input("unused_scale", width).optional("with_" + width),
                 upstream_gradient("at_out", "out"), upstream_gradient("at_copy", "copy"),
                 output("out", "... " + width), output("copy", "... " + width),
                 output("d_model", ""), gradient("slope", "x")},
      .reference = [](const Case& call, const reference::Precision&) {
        const auto exactly = [](const TensorView& view) {
          reference::Expected expected = reference::Expected::zeros(view.shape);
          expected.value = reference::converted(view, DType::f64);
          return expected;
        };
        return reference::Expectations{{"out", exactly(call["x"])}, {"copy", exactly(call["x"])}};
      }};
}

Case fork_inputs(const Op& op, const Names& fields) {
  Descriptor descriptor(op);
  for (const std::string_view field : fields) {
    const Names parts = split(field, "=");
    descriptor.set_text(parts[0], parts[1]);
  }
  return generate(descriptor);
}

TEST(Definition, GivesFieldsInputsAndOutputsFromTheSchema) {
  const Op op = make_op(fork_definition("width"));
  Case call =
      fork_inputs(op, {"dtype=bf16", "B=2", "T=3", "width=5", "backward=true", "with_width=true"});
  EXPECT_EQ(call["at_copy"].shape, (Shape{2, 3, 5}));
  EXPECT_EQ(call["unused_scale"].shape, Shape{5});
  std::vector<std::string> slots;
  for (const OutputSlot& slot : op.plan(call)) slots.push_back(slot.name + to_string(slot.shape));
  const std::string full = to_string(Shape{2, 3, 5});
  EXPECT_THAT(slots, ElementsAre("out" + full, "copy" + full, "d_model" + to_string(Shape{}),
                                 "slope" + full));

  call.tensors["out"] = Tensor::dense_copy(call["x"]);
  EXPECT_TRUE(judge(call).ok());
  call.tensors["out"] = Tensor::dense_copy(call["at_out"]);
  EXPECT_FALSE(judge(call).ok());
}

TEST(Definition, ReadsNoRoleFromAName) {
  const Op op = make_op(fork_definition("W"));
  Case call = fork_inputs(op, {"with_W=true", "conventions=inverse_scale"});
  EXPECT_EQ(bits_of(with_plain_scales(call)["unused_scale"]), bits_of(call["unused_scale"]));
  call.tensors["d_model"] = Tensor::zeros(DType::f32, {});
  EXPECT_FALSE(call.has_gradients());
  call.tensors["slope"] = Tensor::dense_copy(call["x"]);
  EXPECT_TRUE(call.has_gradients());
}

TEST(Definition, ValidatesFromTheSchema) {
  const Op op = make_op(fork_definition("W"));
  const auto problem = [&](const char* name, const Tensor& tensor) {
    Case call = fork_inputs(op, {"T=3", "W=5"});
    call.tensors[name] = tensor;
    return rejection([&] { op.plan(call); });
  };
  EXPECT_THAT(problem("unused_scale", Tensor::zeros(DType::f32, {4})),
              HasSubstr("unused_scale has shape"));
  EXPECT_THAT(problem("out", Tensor::zeros(DType::f32, {2, 5})), HasSubstr("[...,W]"));
  EXPECT_THAT(problem("x", Tensor::zeros(DType::i32, {3, 5})), HasSubstr("i32"));
  EXPECT_THAT(problem("x", Tensor::zeros(DType::f32, {})), HasSubstr("[...,W]"));
  EXPECT_THAT(problem("slope", Tensor::zeros(DType::f32, {3, 5})),
              HasSubstr("slope needs at_out or at_copy"));
}

TEST(Definition, AMistypedNameIsAnError) {
  EXPECT_THROW(inputs_of("rmsnorm")["gama"], std::logic_error);
  EXPECT_THAT(rejection([] {
                Schema({input("x", "E"), gradient("d_x", "y")});
              }),
              HasSubstr("d_x refers to y"));
  EXPECT_THAT(rejection([] { Schema({input("x", "E"), output("x", "E")}); }), HasSubstr("x twice"));
  Op definition = fork_definition("W");
  definition.model_sizes = {{"E", ModelSize::hidden}};
  EXPECT_THAT(rejection([&] { make_op(definition); }), HasSubstr("'E' is used but not declared"));
  definition = fork_definition("W");
  definition.generate = [](const Descriptor&, Case& call) { call.tensors["y"] = {}; };
  EXPECT_THROW(fork_inputs(make_op(definition), {}), std::logic_error);
}

TEST(Registry, RefusesANameThatIsTaken) {
  Op definition = fork_definition("W");
  definition.name = "rope";
  EXPECT_THAT(rejection([&] { register_op(definition); }), HasSubstr("already an op named rope"));
}

TEST(Registry, EveryOpHasItsExamples) {
  for (const Op* op : all_ops()) {
    SCOPED_TRACE(op->name);
    const Op& definition = *op;
    const Examples& examples = definition.examples;
    EXPECT_THAT(examples.fixtures,
                ::testing::Contains(::testing::Field(&Examples::Named::name, "plain")));
    EXPECT_FALSE(examples.workload.fields.empty() || examples.benchmarks.empty() ||
                 definition.model_sizes.empty());
    EXPECT_NO_THROW(parse_descriptor(definition.name + " " + examples.workload.fields));
    for (const Examples::Named& benchmark : examples.benchmarks)
      EXPECT_NO_THROW(parse_descriptor(definition.name + " " + benchmark.fields));
  }
}

TEST(Registry, ValuesAloneAreThoseThatComeWithAllowances) {
  for (const Op* op : all_ops()) {
    const Case call = inputs_of(std::string(op->name) + " " + op->examples.fixture_fields);
    const reference::Expectations full = run_reference(call, reference::float64_precision());
    const reference::Expectations alone = run_reference(call, reference::values_only());
    ASSERT_EQ(alone.size(), full.size());
    for (const auto& [name, expected] : full)
      EXPECT_TRUE(bits_of(alone.at(name).value) == bits_of(expected.value))
          << op->name << " " << name;
  }
}

}  // namespace
}  // namespace kernvet::testing
