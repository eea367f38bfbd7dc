#include "properties/ops/swiglu/op.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "properties/diagnosis/diagnosis.h"
#include "properties/ops/common/common_inputs.h"
#include "reference/numerics/number_format.h"
#include "reference/ops/swiglu.h"

namespace kernvet {
namespace ops::swiglu {
namespace {

// `sweep`: every finite 16-bit value once in 65,536 elements. `edges`: where exp's result is lost
// beside 1, overflows, and leaves the subnormals. `wide`: a spread of 10.
Tensor draw_gate(const Descriptor& d, const Shape& shape) {
  const Stream stream(d, "gate");
  if (d.family() == "sweep") {
    const DType swept = d.dtype() == DType::f16 ? DType::f16 : DType::bf16;
    // A sound kernel may form g², g³ or alpha · g, so those stay in range.
    const bool is_linear =
        d.is_default("alpha") && contains({"silu", "gelu"}, d.options.word("activation"));
    const double bound = is_linear ? HUGE_VAL : swept == DType::f16 ? 0x1p7 : 0x1p40;
    return tabulate(d.dtype(), shape, [&](Index i) {
      const double value = reference::decode(swept, (stream.bits(0) + 40503 * i) % 65536);
      return std::abs(value) < bound ? value : 0;
    });
  }
  if (d.family() == "edges") {
    constexpr std::array<double, 6> kEdges{-104, -88, -18, 18, 88, 104};
    return tabulate(d.dtype(), shape,
                    [&](Index i) { return kEdges[stream.below(~i, 6)] + stream.normal(i); });
  }
  return draw_tensor(d, "gate", d.dtype(), shape,
                     d.family() == "wide" ? Distribution{.spread = 10} : common_family(d.family()));
}

void generate_inputs(const Descriptor& d, Case& call) {
  const Shape shape = rows_shape(d, d.size("F"));
  // Beside the largest gates, the other factors stay below 1 so that no product overflows.
  const Distribution others =
      d.family() == "sweep" ? Distribution{.spread = 0.25} : common_family(d.family());
  call.tensors["gate"] = draw_gate(d, shape);
  call.tensors["up"] = draw_tensor(d, "up", d.dtype(), shape, others);
  if (d.fields.flag("backward"))
    call.tensors["d_out"] = draw_tensor(d, "d_out", d.dtype(), shape, others);
}

std::vector<Mistake> mistakes(const Case& call) {
  Mistake swapped{"gate and up swapped", "the activation is applied to up", call};
  TensorMap& tensors = swapped.instead.tensors;
  std::swap(tensors["gate"], tensors["up"]);
  std::swap(tensors["d_gate"], tensors["d_up"]);
  std::erase_if(tensors, [](const auto& named) { return !named.second; });
  std::vector<Mistake> all{swapped};
  // The default one is among every op's mistakes.
  for (const char* other : {"gelu", "gelu_tanh", "relu2"}) {
    if (call.options.word("activation") != other)
      all.push_back(declarable(call, "another activation",
                               std::string("the activation is ") + other, "activation",
                               std::string(other)));
  }
  if (const double limit = call.options.real("limit"); limit > 0) {
    const std::vector<double> gate = reference::read_all(call["gate"]);
    all.push_back({"gate clamped from below", "gate is held to -limit too, as up is", call});
    all.back().instead.tensors["gate"] = tabulate(
        call["gate"].dtype, call["gate"].shape, [&](Index i) { return std::max(gate[i], -limit); });
  }
  return all;
}

}  // namespace
}  // namespace ops::swiglu

SwiGluArgs swiglu_args(const Case& call) {
  const Options& options = call.options;
  const Names& activations = options.spec("activation").choices;
  const auto chosen = std::ranges::find(activations, options.word("activation"));
  return {.gate = call["gate"],
          .up = call["up"],
          .d_out = call["d_out"],
          .out = call["out"],
          .d_gate = call["d_gate"],
          .d_up = call["d_up"],
          .options = {static_cast<Activation>(chosen - activations.begin()), options.real("alpha"),
                      options.real("limit"), options.real("up_offset")}};
}

Op swiglu_definition() {
  using namespace ops::swiglu;
  return {
      .name = "swiglu",
      .schema = {input("gate", "... F").as_operand(), input("up", "... F").as_operand(),
                 upstream_gradient("d_out", "out"), output("out", "... F"),
                 gradient("d_gate", "gate"), gradient("d_up", "up")},
      .options = {OptionSpec::word("activation", {"silu", "gelu", "gelu_tanh", "relu2"}).added(),
                  OptionSpec::real("alpha", 1.0).added(), OptionSpec::real("limit", 0.0).added(),
                  OptionSpec::real("up_offset", 0.0).added()},
      .fields = with_common_fields({batch_field(), count_field("T"), width_field("F")},
                                   with_common_families({"wide", "edges", "sweep"})),
      .sheets =
          [](const Case& call, const reference::Precision& precision) {
            return reference::swiglu_sheets(swiglu_args(call), precision);
          },
      .validate = [](const Case& call) { validate(swiglu_args(call)); },
      .generate = generate_inputs,
      .mistakes = mistakes,
      .examples = swiglu_examples(),
      .model_sizes = {{"F", ModelSize::mlp_width}},
      .python = {.guessed_first = true}};
}

}  // namespace kernvet
