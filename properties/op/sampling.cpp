#include "properties/op/sampling.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "properties/op/case.h"
#include "properties/op/values.h"

namespace kernvet {
namespace {

using reference::Indices;

// The reference's time, in seconds: for an element, a term of its sum, and a factor that is loaded.
constexpr double kPerElement = 100e-9, kPerTerm = 0.6e-9, kPerFactor = 10e-9;

template <class Bits>
Indices suspects_among(const Bits* elements, Index count, Bits nan_without_magnitude) {
  constexpr Index kRun = 32, kParts = 4;
  // Without its sign, a float's bits order its magnitudes, then Inf, then NaN.
  const auto size = [&](Bits bits) -> Bits {
    return bits != 0 && bits == nan_without_magnitude ? ~Bits{0} : bits << 1;
  };
  Indices suspects;
  bool seen_zeros = false;
  for (Index part = 0; part < kParts; ++part) {
    const Index end = count * (part + 1) / kParts;
    Index best_run = -1;
    Bits best = 0;
    for (Index first = count * part / kParts; first < end; first += kRun) {
      Bits largest = 0;
      for (Index i = first; i < std::min(first + kRun, end); ++i)
        largest = std::max(largest, size(elements[i]));
      if (largest == 0 && !std::exchange(seen_zeros, true)) suspects.push_back(first);
      if (largest > best) best_run = first;
      best = std::max(best, largest);
    }
    if (best_run < 0) continue;
    while (size(elements[best_run]) != best) ++best_run;
    suspects.push_back(best_run);
  }
  return suspects;
}

}  // namespace

Indices sample_indices(Index size, Index count, std::uint64_t seed, const Indices& also) {
  if (count >= size) return reference::indices_below(size);
  std::set<Index> chosen{0, size - 1};
  const auto add_edge = [&](Index first_of_tile) {
    if (first_of_tile > 0 && std::ssize(chosen) < count / 2)
      chosen.insert({first_of_tile - 1, first_of_tile});
  };
  for (const Index tile : {64, 16, 128, 256, 32, 8}) add_edge((size - 1) / tile * tile);
  for (Index power = std::bit_floor<std::uint64_t>(size - 1); power >= 8; power /= 2)
    add_edge(power);

  // One from each of equal stretches, so that no long stretch goes unseen.
  const Stream stream(seed + size, "sample");
  const Index stretches = count - std::ssize(chosen);
  for (Index i = 0; i < stretches; ++i) {
    const Index first = size * i / stretches;
    chosen.insert(first + stream.below(i, size * (i + 1) / stretches - first));
  }
  for (const Index index : also) {
    if (index < size) chosen.insert(index);
  }
  return {chosen.begin(), chosen.end()};
}

void fit_counts(Indices& counts, const Indices& least, const Sampling& sampling,
                const std::function<double()>& seconds) {
  while (seconds() > sampling.seconds) {
    std::size_t axis = 0;
    for (std::size_t i = 1; i < counts.size(); ++i) {
      if (counts[i] * least[axis] > counts[axis] * least[i]) axis = i;
    }
    if (counts[axis] <= least[axis]) return;
    counts[axis] = std::max(counts[axis] * 3 / 4, least[axis]);
  }
}

Indices suspects_in(const TensorView& output) {
  const Index count = output.elements();
  const bool fnuz = output.dtype == DType::e4m3fnuz || output.dtype == DType::e5m2fnuz;
  const auto among = [&]<class Bits>(Bits nan) {
    return suspects_among(static_cast<const Bits*>(output.data), count, nan);
  };
  switch (size_of(output.dtype)) {
    case 1: return among(static_cast<std::uint8_t>(fnuz ? 0x80 : 0));
    case 2: return among(std::uint16_t{0});
    case 4: return among(std::uint32_t{0});
    default: return among(std::uint64_t{0});
  }
}

void visit_sheets(const std::vector<reference::Sheet>& sheets, const Case& call,
                  const Sampling& sampling, const reference::PieceVisitor& visit) {
  for (const reference::Sheet& sheet : sheets) {
    double held = 0;
    Indices suspect_rows, suspect_columns;
    for (const auto& [name, shape] : sheet.outputs) {
      if (!call.has(name) || shape.elements() == 0) continue;
      const Index width = shape.elements() / sheet.rows;
      held += width == sheet.columns ? 1 : 0.1;
      const auto suspects = sampling.suspects.find(name);
      for (const Index offset :
           suspects == sampling.suspects.end() ? Indices() : suspects->second) {
        suspect_rows.push_back(offset / width);
        suspect_columns.push_back(offset % width);
      }
    }
    if (held == 0) continue;

    Indices counts{sheet.rows, sheet.columns};
    const auto depth = static_cast<double>(sheet.depth);
    fit_counts(counts, {12, sheet.whole_rows ? sheet.columns : 16}, sampling, [&] {
      return static_cast<double>(counts[0] * counts[1]) * (held * kPerElement + depth * kPerTerm) +
             static_cast<double>(counts[0] + counts[1]) * depth * kPerFactor;
    });
    for_each_piece(sheet, sample_indices(sheet.rows, counts[0], sampling.seed, suspect_rows),
                   sample_indices(sheet.columns, counts[1], ~sampling.seed, suspect_columns),
                   visit);
  }
}

}  // namespace kernvet
