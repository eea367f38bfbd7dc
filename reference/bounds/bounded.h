// Exact values that carry how far a sound kernel may be from them. Write an op's equations over
// these, and its allowance follows: each operation below states its own rounding once, and the
// equations only add the places where a kernel may round to the operand type.
//
//   const Bounded x = given(load(args.x), precision);
//   const Bounded rstd = inverse_root(row_mean(x * x) + eps);
//   return expect(may_round(x * across(rstd, width)) * weight);
//
// An error has three parts, since each reaches a sum differently. A value that is used twice is
// taken to err twice, which is safe, and loose only where those errors would cancel.
#pragma once

#include "reference/bounds/rounding_model.h"

namespace kernvet::reference {

// In unit roundoffs. GPUs document 2 ulp for their fast division and rsqrt.
inline constexpr double kOneRounding = 1;
inline constexpr double kTwoUlp = 4;

struct Bounded {
  const Precision* precision;
  Matrix value;
  // Relative, from roundings of each element on its own: their sum, and the sum of their squares.
  double rounding = 0, rounding_squares = 0;
  Column of_row;    // relative, and the same throughout a row
  Matrix absolute;  // whatever is not relative to the value, such as what is left by cancellation
  // It is an operation's result, which an `eager` kernel rounds before it uses it.
  bool is_step = false;

  Matrix bound() const;
};

// An input, which the kernel has exactly. The result refers to `precision`.
Bounded given(Matrix value, const Precision& precision);
// The kernel has it to within `error`, in the accumulator's type.
Bounded within(Matrix value, const Matrix& error, const Precision& precision);

// Elementwise, on equal shapes.
Bounded operator*(const Bounded& a, const Bounded& b);
Bounded operator+(const Bounded& a, const Bounded& b);
Bounded operator-(const Bounded& a, const Bounded& b);
Bounded operator+(const Bounded& a, double option);  // which the kernel holds in f32
Bounded operator*(const Bounded& a, double option);

// The kernel may round this to the operand type before it goes on.
Bounded may_round(Bounded a);
// The same, for a value that it also stores in this type, and may read back.
Bounded may_store_as(DType stored, Bounded a);
// Where `is_shared` is 1, many elements have one value, so `may_round` can bias a whole output.
Bounded with_shared_rounding(Bounded a, const Matrix& is_shared);
// An output that later steps read, so an `eager` kernel has rounded it as it does those.
Bounded as_used(Bounded a);
// The kernel may reach this by a route of `count` more steps.
Bounded with_more_steps(Bounded a, int count);

Bounded inverse_root(const Bounded& a);
struct Sigmoid {
  Bounded value, complement;  // the second is 1 minus the first
};
Sigmoid sigmoid(const Matrix& x, const Precision& precision);  // of an input
Sigmoid sigmoid(const Bounded& x);
// The same where the definition itself is (1 + tanh(x/2)) / 2.
Sigmoid sigmoid_from_tanh(const Bounded& x);

// Of the standard normal distribution.
struct Normal {
  Bounded cumulative, density;
};
Normal normal(const Bounded& x);

Bounded row_mean(const Bounded& a);                  // [rows, 1]
Bounded across(const Bounded& column, Index width);  // each row's value, repeated
Bounded down(const Bounded& row, Index height);      // one row, repeated
// Of values with one column each.
Bounded stacked(const std::vector<Bounded>& columns);

// As an output. The judge adds its last rounding, to the output's type.
Expected expect(const Bounded& a);
Expected expect_column_sums(const Bounded& terms);  // [1, columns]

}  // namespace kernvet::reference
