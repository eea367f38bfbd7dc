// Where in an output the wrong elements lie.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "properties/diagnosis/diagnosis.h"
#include "reference/numerics/number_format.h"

namespace kernvet {
namespace {

std::vector<Axis> axes_of(const Case& call, std::string_view output) {
  std::vector<Axis> axes = call.op->axes ? call.op->axes(call, output) : std::vector<Axis>();
  const int rank = call[output].rank();
  if (std::ssize(axes) == rank) return axes;
  // Nothing says what the outer axes are. They may be sequences, heads, channels or experts.
  static const std::vector<std::string> numbered = [] {
    std::vector<std::string> names(kMaxRank);
    for (std::size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("axis {}, index", i);
    return names;
  }();
  axes.resize(rank);
  for (int axis = 0; axis < rank; ++axis) axes[axis] = {numbered.at(axis)};
  if (rank >= 1) axes[rank - 1] = {rank == 1 ? "element" : "column"};
  if (rank >= 2) axes[rank - 2] = {"row"};
  return axes;
}

std::string listed(const Axis& axis, const std::set<Index>& wrong) {
  const Index first = *wrong.begin(), last = *wrong.rbegin();
  if (first == last) return fmt::format("{} {}", axis.name, first);
  if (wrong.size() <= 4 && last - first >= std::ssize(wrong))
    return fmt::format("{} {}", axis.name, fmt::join(wrong, ", "));
  return fmt::format("{} {} to {}", axis.name, first, last);
}

// Nothing if the errors are all over this axis.
std::string along(const Axis& axis, Index size, const std::set<Index>& wrong,
                  Index wrong_elements) {
  const Index first = *wrong.begin(), last = *wrong.rbegin();
  if (size == 1) return {};
  const auto in_first_place = [&](Index head) { return head % axis.group == first % axis.group; };
  if (axis.group > 1 && wrong.size() > 1 && std::ranges::all_of(wrong, in_first_place)) {
    return fmt::format("only head {} of each group of {}", first % axis.group, axis.group);
  }
  // The smallest tile whose remainder holds all the errors.
  for (Index tile = 8; tile < size && !contains({"batch", "head", "axis 0, index"}, axis.name);
       tile *= 2) {
    const Index start = size / tile * tile;
    if (start > first || start == size || (wrong_elements < 2 && size - start > 1)) continue;
    while (2 * tile < size && size / (2 * tile) * (2 * tile) == start) tile *= 2;
    return fmt::format("only the last partial tile of {} ({})", tile, listed(axis, wrong));
  }
  const bool narrow = last - first + 1 < size && (size < 16 || 4 * (last - first + 1) <= 3 * size);
  const bool few = wrong.size() <= 4 && std::ssize(wrong) < size;
  return narrow || few ? "only " + listed(axis, wrong) : "";
}

bool is_poison(const TensorView& dense, Index i) {
  const std::byte* first = dense.address(i);
  return std::all_of(first, first + size_of(dense.dtype),
                     [](std::byte b) { return b == std::byte{0xFF}; });
}

}  // namespace

void ErrorPlaces::add(const Evidence& evidence, const Shape& shape) {
  const Tensor& got = evidence.got;
  const std::vector<double> ratios = ratios_of(got, evidence.piece.expected),
                            values = reference::read_all(got);
  const double* exact = evidence.piece.expected.value.as<double>();
  const Index width = std::ssize(evidence.piece.columns);
  // Of a row that sees nothing, or of a key that nothing sees.
  const auto in_empty_row = [&](Index i) {
    const double* row = exact + i / width * width;
    return std::isinf(exact[i]) ||
           (exact[i] == 0 && std::all_of(row, row + width, [](double x) { return x == 0; }));
  };
  while (std::ssize(wrong_) < shape.rank())
    wrong_.emplace_back(shape[static_cast<int>(wrong_.size())]);
  for (Index i = 0; i < std::ssize(values); ++i) {
    if (ratios[i] <= 1) continue;
    const Shape position = shape.position_of(evidence.piece.offset_of(i));
    for (int axis = 0; axis < shape.rank(); ++axis) wrong_[axis][position[axis]] = true;
    in_empty_rows_ = in_empty_rows_ && in_empty_row(i);
    untouched_ = untouched_ && is_poison(got, i);
    not_numbers_ = not_numbers_ && std::isnan(values[i]);
    zeros_ = zeros_ && values[i] == 0;
  }
}

std::vector<std::string> ErrorPlaces::describe(const Case& call,
                                               const OutputVerdict& output) const {
  if (output.wrong == 0) return {};
  std::vector<std::string> places;
  if (in_empty_rows_ && !output.exact) places.emplace_back("only in empty rows");
  const std::vector<Axis> axes = axes_of(call, output.name);
  // Where most of a sample is wrong, its few indices are no pattern.
  const bool everywhere =
      output.unjudged > 0 && 10 * output.wrong > 9 * (output.elements - output.unjudged);
  for (std::size_t axis = 0; axis < wrong_.size() && !everywhere; ++axis) {
    std::set<Index> indices;
    for (Index i = 0; i < std::ssize(wrong_[axis]); ++i) {
      if (wrong_[axis][i]) indices.insert(indices.end(), i);
    }
    std::string place = along(axes[axis], std::ssize(wrong_[axis]), indices, output.wrong);
    if (!place.empty()) places.push_back(std::move(place));
  }
  if (places.empty() && output.elements > 1) places.push_back("all over " + output.name);
  if (untouched_) {
    places.emplace_back("never written, or computed from memory that was not");
  } else if (not_numbers_ || zeros_) {
    places.push_back(fmt::format("every wrong element is {}", zeros_ ? "0" : "NaN"));
  }
  if (output.unjudged > 0 && !places.empty()) places[0] = "in the sample, " + places[0];
  return places;
}

}  // namespace kernvet
