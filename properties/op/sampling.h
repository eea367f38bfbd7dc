// A large case can be judged on a sample of its rows and columns. The sample holds the first and
// last of each axis, the edges of tiles, a spread of others, and whatever a scan of the whole
// output finds suspect, so an element that is not finite or was never written is always judged.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>

#include "reference/bounds/piece.h"

namespace kernvet {

struct Case;

struct Sampling {
  // About how long the reference may take over each group of outputs, on one core.
  double seconds = std::numeric_limits<double>::infinity();
  std::uint64_t seed = 0;
  // By output: elements, in row-major order, that are judged whatever else is.
  std::map<std::string, reference::Indices, std::less<>> suspects;

  bool is_whole() const { return seconds == std::numeric_limits<double>::infinity(); }
};

// For a stored case whose owner asks for a sample.
inline const Sampling kRequestedSample{.seconds = 2};

// About `count` indices below `size`, and those of `also` that are, in order.
reference::Indices sample_indices(Index size, Index count, std::uint64_t seed,
                                  const reference::Indices& also = {});

// Cuts down the count that is furthest above its least until `seconds` of them fits the sampling.
void fit_counts(reference::Indices& counts, const reference::Indices& least,
                const Sampling& sampling, const std::function<double()>& seconds);

// Of a dense output: the largest magnitude in each quarter, where NaN counts as the largest of all,
// and the first run of zeros.
reference::Indices suspects_in(const TensorView& output);

// The sampled pieces of the sheets whose outputs the case holds.
void visit_sheets(const std::vector<reference::Sheet>& sheets, const Case& call,
                  const Sampling& sampling, const reference::PieceVisitor& visit);

}  // namespace kernvet
