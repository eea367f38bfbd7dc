#include "properties/ops/swiglu/op.h"

#include <array>
#include <cmath>

#include "properties/diagnosis/diagnosis.h"
#include "properties/op/sampling.h"
#include "properties/ops/common/binding.h"
#include "properties/ops/common/common_inputs.h"
#include "reference/numerics/number_format.h"
#include "reference/ops/swiglu.h"

namespace kernvet {
namespace ops::swiglu {
namespace {

std::vector<OutputSlot> plan(const Case& call) {
  const SwiGluArgs args = swiglu_args(call);
  validate(args);
  std::vector<OutputSlot> slots{{"out", args.gate.dtype, args.gate.shape}};
  add_gradient_slots(call, {"gate", "up"}, slots);
  return slots;
}

// `sweep`: every finite 16-bit value once in 65,536 elements. `edges`: where exp's result is lost
// beside 1, overflows, and leaves the subnormals. `wide`: a spread of 10.
Tensor draw_gate(const Descriptor& d, const Shape& shape) {
  const Stream stream(d, "gate");
  if (d.family() == "sweep") {
    const DType swept = d.dtype() == DType::f16 ? DType::f16 : DType::bf16;
    return tabulate(d.dtype(), shape, [&](Index i) {
      const double value = reference::decode(swept, (stream.bits(0) + 40503 * i) % 65536);
      return std::isfinite(value) ? value : 0;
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
  return {swapped};
}

}  // namespace
}  // namespace ops::swiglu

SwiGluArgs swiglu_args(const Case& call) {
  return {call["gate"], call["up"], call["d_out"], call["out"], call["d_gate"], call["d_up"]};
}

const Op& swiglu_op() {
  using namespace ops::swiglu;
  static const Op op{
      .name = "swiglu",
      .inputs = {"gate", "up", "d_out"},
      .outputs = {"out", "d_gate", "d_up"},
      .operands = {"gate", "up"},
      .options = with_kernel_options({}),
      .fields = with_common_fields({batch_field(), count_field("T"), width_field("F")},
                                   with_common_families({"wide", "edges", "sweep"})),
      .plan = plan,
      .reference =
          [](const Case& call, const reference::Precision& precision) {
            return reference::swiglu(swiglu_args(call), precision);
          },
      .generate = generate_inputs,
      .mistakes = mistakes,
      .pieces =
          [](const Case& call, const reference::Precision& precision, const Sampling& sampling,
             const reference::PieceVisitor& visit) {
            visit_sheets(reference::swiglu_sheets(swiglu_args(call), precision), call, sampling,
                         visit);
          }};
  return op;
}

}  // namespace kernvet
