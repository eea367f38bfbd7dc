#pragma once

#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/spec/attention.h"

namespace kernvet::reference {

// Returns `out` and `lse`; every gradient if `d_out` is given; and `keep_out` if that is given.
// Output views are validated, but neither read nor written. Memory is linear in sequence length.
//
// With `sample_rows`, `out` and `lse` are worked out for about that many rows of each sequence, and
// for those whose d_out is not zero. The others' drift is infinite. Gradients are always whole.
Expectations attention(const AttentionArgs& args, const Precision& precision = float64_precision(),
                       Index sample_rows = 0);

// The part of the outputs to work out.
struct AttentionSelection {
  Indices sequences, heads;              // with d_out, a head brings the rest of its group
  std::function<Indices(Index b)> rows;  // those whose d_out is not zero come too
  std::function<Indices(Index b)> keys;  // of d_k and d_v
  // d_bias and d_sinks, which are right only if every sequence and head is chosen.
  bool shared_gradients = true;

  // Everything, or what `sample_rows` asks for. It refers to the problem.
  static AttentionSelection of(const AttentionProblem& problem, Index sample_rows = 0);
};

void attention_pieces(const AttentionProblem& problem, const Precision& precision,
                      const AttentionSelection& selection, const PieceVisitor& visit);

// Bool, in the full shape that bias broadcasts to.
Tensor attention_visible(const AttentionArgs& args);

// Whether query i of head h in sequence b sees no key.
bool is_empty_row(const AttentionProblem& problem, Index b, Index h, Index i);

bool is_sampled_row(Index row, Index rows, Index sample_rows);

}  // namespace kernvet::reference
