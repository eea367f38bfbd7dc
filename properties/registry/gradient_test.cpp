// Every gradient of the reference against central differences of Σ out · d_out.
#include <numeric>
#include <set>

#include "properties/op/case.h"
#include "reference/numerics/number_format.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

// The sum over the upstream gradients of each one's product with its output.
double loss_of(const Case& call) {
  const reference::Expectations values =
      run_reference(without_unused_backward(call), reference::values_only());
  double loss = 0;
  for (const TensorSpec& tensor : call.op->schema) {
    if (tensor.role != Role::upstream_gradient || !call.has(tensor.name)) continue;
    const std::vector<double> upstream = reference::read_all(call[tensor.name]);
    const double* output = values.at(tensor.gradient_of).value.as<double>();
    loss = std::inner_product(upstream.begin(), upstream.end(), output, loss);
  }
  return loss;
}

void compare_with_differences(Case& call, const TensorSpec& gradient, const Tensor& exact) {
  constexpr double kNudge = 1e-5;
  const Tensor input = call.tensors[gradient.gradient_of] =
      reference::converted(call[gradient.gradient_of], DType::f64);
  for (Index i = 0; i < input.elements(); i += input.elements() / 150 + 1) {
    double& element = input.as<double>()[i];
    const double original = element;
    element = original + kNudge;
    const double above = loss_of(call);
    element = original - kNudge;
    const double slope = (above - loss_of(call)) / (2 * kNudge);
    element = original;
    ASSERT_NEAR(exact.as<double>()[i], slope, 1e-7 * (1 + std::abs(slope)))
        << gradient.name << " element " << i;
  }
}

class Gradients : public ::testing::TestWithParam<const Op*> {};

TEST_P(Gradients, MatchFiniteDifferences) {
  const Op& op = *GetParam();
  std::set<std::string> unchecked;
  for (const TensorSpec& tensor : op.schema) {
    if (tensor.role == Role::gradient && !tensor.is_extra) unchecked.insert(tensor.name);
  }
  for (const std::string& fields : op.examples.gradient_checks) {
    SCOPED_TRACE(fields);
    Case call = inputs_of(std::string(op.name) + " " + fields + " dtype=f64 backward=true");
    const reference::Expectations exact = run_reference(call, reference::float64_precision());
    for (const TensorSpec& tensor : op.schema) {
      if (tensor.role != Role::gradient || !call.has(tensor.gradient_of)) continue;
      compare_with_differences(call, tensor, exact.at(tensor.name).value);
      unchecked.erase(tensor.name);
    }
  }
  EXPECT_THAT(unchecked, ::testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Ops, Gradients, ::testing::ValuesIn(all_ops()),
                         [](const auto& each) { return std::string(each.param->name); });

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
