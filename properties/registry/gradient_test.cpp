// Every gradient of the reference against central differences of Σ out · d_out.
#include <numeric>

#include "reference/numerics/number_format.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

double loss_of(Case call) {
  const std::vector<double> d_out = reference::read_all(call["d_out"]);
  call.tensors.erase("d_out");
  const Tensor out = call.op->reference(call, reference::float64_precision()).at("out").value;
  return std::inner_product(d_out.begin(), d_out.end(), out.as<double>(), 0.0);
}

class Gradients : public ::testing::TestWithParam<const char*> {};

TEST_P(Gradients, MatchFiniteDifferences) {
  Case call = inputs_of(std::string(GetParam()) + " dtype=f64 backward=true");
  const reference::Expectations exact = call.op->reference(call, reference::float64_precision());
  int checked = 0;
  for (auto& [name, tensor] : call.tensors) {
    const auto gradient = exact.find("d_" + name);
    if (gradient == exact.end()) continue;
    tensor = reference::converted(tensor, DType::f64);
    const Index step = tensor.elements() / 150 + 1;
    for (Index i = 0; i < tensor.elements(); i += step, ++checked) {
      constexpr double kNudge = 1e-5;
      double& element = tensor.as<double>()[i];
      const double original = element;
      element = original + kNudge;
      const double above = loss_of(call);
      element = original - kNudge;
      const double slope = (above - loss_of(call)) / (2 * kNudge);
      element = original;
      ASSERT_NEAR(gradient->second.value.as<double>()[i], slope, 1e-7 * (1 + std::abs(slope)))
          << "d_" << name << " element " << i;
    }
  }
  EXPECT_GT(checked, 10);
}

INSTANTIATE_TEST_SUITE_P(
    Attention, Gradients,
    ::testing::Values(
        "attention B=2 Hq=4 Hkv=2 Sq=3 Sk=5 D=3 Dv=2",
        "attention Hq=2 Sq=70 Sk=67 D=2 Dv=2 causal=true window=9,0 layout=bshd",
        "attention B=2 Hq=2 Sq=4 Sk=5 D=3 Dv=3 softcap=0.8 bias=H1K bias_hides=inf alibi=BH "
        "scale=-0.7",
        "attention B=2 Hq=3 Sq=4 Sk=5 D=2 Dv=3 sinks=true bias=B1Q1 mask=QK hide=rows "
        "seqlens_k=3,0",
        "attention Hq=2 Sq=4 Sk=11 D=2 Dv=2 dropout_p=0.3 seed=5 sinks=true",
        "attention B=3 Hq=2 Sq=4 Sk=5 D=2 Dv=2 layout=thd lengths_q=4,0,2 lengths_k=3,5,1 bias=HQK "
        "keep=HQK dropout_p=0.4 align=top_left window=1,1"));

INSTANTIATE_TEST_SUITE_P(
    LayerOps, Gradients,
    ::testing::Values("rmsnorm B=2 T=3 E=7 gamma_offset=1 eps=0.1", "swiglu T=4 F=5 values=wide",
                      "rope B=2 H=2 S=3 D=7 rotary_dim=4 pos_offset=9",
                      "rope B=2 H=2 S=3 D=6 interleaved=true layout=thd positions=9 tables=f32",
                      "linear B=2 T=3 K=5 N=4 bias=true",
                      "layer B=2 T=3 E=5 D=4 F=3 pairs=2 pos_offset=2 num_heads=4 num_kv_heads=2 "
                      "biases=q+k+v+o+1+2",
                      "layer T=4 E=4 D=3 F=2 num_heads=2 split=true biases=q+1"));

TEST(Fp8Gradients, AreThoseOfTheDequantizedValues) {
  const Case codes = inputs_of("linear T=3 K=5 N=4 fp8=true backward=true scales=spread");
  Case values(*codes.op);
  for (const std::string name : {"x", "weight", "d_out"}) {
    const Tensor tensor = values.tensors[name] = reference::converted(codes[name], DType::f64);
    for (Index i = 0; i < tensor.elements(); ++i)
      tensor.as<double>()[i] *= read_real(codes[name + "_scale"], {0, 0});
  }
  const reference::Expectations got = run_reference(codes, reference::float64_precision());
  for (const auto& [name, expected] : run_reference(values, reference::float64_precision())) {
    EXPECT_EQ(reference::read_all(got.at(name).value), reference::read_all(expected.value)) << name;
  }
}

}  // namespace
}  // namespace kernvet::testing
