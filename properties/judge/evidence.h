// A case's outputs beside the reference's, a piece at a time, so that memory stays near the size of
// the case. A small case comes as one piece for each output.
#pragma once

#include "properties/op/case.h"
#include "properties/op/sampling.h"

namespace kernvet {

struct Evidence {
  reference::Piece piece;
  Tensor got;  // dense, as piece.expected

  static Evidence whole(std::string_view output, const TensorView& got,
                        const reference::Expected& expected);
};

// Is never called on two threads at once.
using EvidenceVisitor = std::function<void(const Evidence&)>;

// Whether the case is small enough for expectations_of, and to be judged whole.
bool comes_whole(const Case& call, const Sampling& sampling);

void for_each_evidence(const Case& call, const reference::Precision& precision,
                       const Sampling& sampling, const EvidenceVisitor& visit);

}  // namespace kernvet
