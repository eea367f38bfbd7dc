#include "properties/op/layouts.h"

#include "reference/spec/checks.h"

namespace kernvet {

bool marks_axis(const Names& words, std::string_view prefix, int axis) {
  return contains(words, fmt::format("{}{}", prefix, axis));
}

void check_layout(std::string_view tensor, std::string_view layout, bool is_output) {
  static const Names known{"dense",      "permuted",   "swapped",    "transposed",
                           "padded",     "sliced",     "spaced",     "unaligned",
                           "broadcast0", "broadcast1", "broadcast2", "broadcast3",
                           "far0",       "far1",       "far2",       "far3"};
  for (const std::string_view word : split(layout, "+")) {
    if (!contains(known, word)) reject_unknown("layout", word, known);
    if (is_output && word.starts_with("broadcast")) {
      reject("{} is an output, so its layout cannot be {}", tensor, word);
    }
  }
}

void repeat_along_broadcast_axes(Tensor& tensor, std::string_view layout) {
  TensorView repeated = tensor;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (marks_axis(split(layout, "+"), "broadcast", axis)) repeated.strides[axis] = 0;
  }
  if (repeated.strides != tensor.strides) tensor = Tensor::dense_copy(repeated);
}

}  // namespace kernvet
