// Each rule against a kernel that really rounds: in f32, and to the operand type where it may. The
// bound must hold for every element, and be nearly reached by some.
#include "reference/bounds/bounded.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "reference/bounds/products.h"
#include "reference/numerics/number_format.h"

namespace kernvet::reference {
namespace bounded_test {

struct Setting {
  const char* presets;
  DType operands;
};

class Rules : public ::testing::TestWithParam<Setting> {
 protected:
  static Matrix rounded(DType dtype, const Matrix& values) {
    return values.unaryExpr([=](double value) { return round_to(dtype, value); });
  }
  static Matrix f32(const Matrix& values) { return rounded(DType::f32, values); }
  Matrix narrow(const Matrix& values) const { return rounded(precision.intermediate, values); }
  // A result that a later operation reads.
  Matrix step(const Matrix& values) const {
    return precision.rounds_scores ? narrow(f32(values)) : f32(values);
  }
  Bounded exact(const Matrix& values) const { return given(values, precision); }

  Matrix draw(Index rows, Index columns, double mean = 0, double spread = 1) {
    std::normal_distribution<double> normal(mean, spread);
    Matrix values(rows, columns);
    for (double& value : values.reshaped()) value = normal(engine);
    return narrow(values);
  }

  // In f32, from the front.
  static Matrix summed_by_row(const Matrix& terms) {
    Matrix sums = Matrix::Zero(terms.rows(), 1);
    for (Index c = 0; c < terms.cols(); ++c) sums = f32(sums + terms.col(c));
    return sums;
  }

  static void expect_within(const Matrix& got, const Expected& expected, double reached) {
    const Matrix allowed = kDeviations * load(expected.variance).sqrt() + load(expected.drift);
    const Matrix error = (got - load(expected.value)).abs();
    const double worst = (error == 0).select(0, error / allowed).maxCoeff();
    EXPECT_LE(worst, 1);
    EXPECT_GE(worst, reached);
  }

  Precision precision = precision_of(GetParam().presets, GetParam().operands, DType::f32);
  std::mt19937_64 engine{1};
};

TEST_P(Rules, ProductsAddTheirRoundings) {
  const Matrix a = draw(100, 100), b = draw(100, 100), c = draw(100, 100);
  expect_within(f32(narrow(f32(a * b)) * c), expect(may_round(exact(a) * exact(b)) * exact(c)),
                0.5);
}

TEST_P(Rules, AnEagerKernelRoundsEachStep) {
  const Matrix a = draw(100, 100), b = draw(100, 100), c = draw(100, 100, 0, 1.7);
  expect_within(f32(step(step(a * b) * c) * c), expect(exact(a) * exact(b) * exact(c) * exact(c)),
                0.3);
}

TEST_P(Rules, ADifferenceKeepsTheErrorsOfItsTerms) {
  const Matrix a = draw(100, 100, 3, 0.1), b = draw(100, 100, 3, 0.1), c = draw(100, 100, 3, 0.1);
  expect_within(f32(narrow(f32(a * b)) - narrow(f32(a * c))),
                expect(may_round(exact(a) * exact(b)) - may_round(exact(a) * exact(c))), 0.3);
}

TEST_P(Rules, AnOptionIsRoundedToo) {
  const Matrix a = draw(100, 100, -0.1, 0.01);
  expect_within(f32(a + static_cast<float>(0.1)), expect(exact(a) + 0.1), 0.05);
}

TEST_P(Rules, InverseRootHalvesTheRelativeError) {
  const Matrix a = draw(10000, 1, 5), b = draw(10000, 1, 5);
  expect_within(f32(1 / f32(narrow(f32(a * b)).sqrt())),
                expect(inverse_root(may_round(exact(a) * exact(b)))), 0.25);
}

TEST_P(Rules, SigmoidAndItsComplement) {
  const Matrix x = draw(100, 100, 0, 10);
  const Matrix power = f32(-x * static_cast<float>(1 / std::log(2.0)));
  const Matrix got = f32(1 / f32(1 + f32(power.unaryExpr([](double z) { return std::exp2(z); }))));
  const Sigmoid expected = sigmoid(x, precision);
  expect_within(got, expect(expected.value), precision.rounds_scores ? 0.1 : 0.2);
  expect_within(f32(1 - step(got)), expect(expected.complement), 0.1);
}

TEST_P(Rules, RowMeansOfVariedAndOfRepeatedTerms) {
  for (const double spread : {1.0, 0.0001}) {
    const Matrix a = draw(300, 600, 1.3, spread), b = draw(300, 600, 1.3, spread);
    expect_within(f32(summed_by_row(narrow(f32(a * b))) / 600),
                  expect(row_mean(may_round(exact(a) * exact(b)))), 0.02);
  }
}

TEST_P(Rules, WhatARowSharesScalesItsMean) {
  const Matrix a = draw(2000, 1), b = draw(2000, 1), x = draw(2000, 8, 5);
  const Matrix factor = across(Column(narrow(f32(a * b)).col(0)), 8);
  const Bounded shared = across(may_round(exact(a) * exact(b)), 8);
  expect_within(f32(summed_by_row(step(x * factor)) / 8), expect(row_mean(exact(x) * shared)), 0.1);
}

TEST_P(Rules, ColumnSums) {
  const Matrix a = draw(600, 300), b = draw(600, 300);
  expect_within(summed_by_row(narrow(f32(a * b)).transpose()).transpose(),
                expect_column_sums(may_round(exact(a) * exact(b))), 0.05);
}

TEST_P(Rules, AMatrixProductThatStartsFromItsBias) {
  const Matrix a = draw(40, 64), b = draw(64, 40), bias = draw(1, 40, 0, 30);
  Matrix got = down(bias, 40);
  for (Index k = 0; k < 64; ++k)
    got = f32(got + f32(across(Column(a.col(k)), 40) * down(b.row(k), 40)));
  const Precision in_f32 = precision_of("f32", GetParam().operands, DType::f32);
  expect_within(got, expect(matmul(a, as_is(b), in_f32) + bias), 0.03);
}

INSTANTIATE_TEST_SUITE_P(
    Precisions, Rules,
    ::testing::Values(Setting{"default", DType::f32}, Setting{"default", DType::bf16},
                      Setting{"default", DType::f16}, Setting{"eager", DType::bf16}),
    [](const auto& each) {
      return each.param.presets + ("_" + std::string(name_of(each.param.operands)));
    });

}  // namespace bounded_test
}  // namespace kernvet::reference
