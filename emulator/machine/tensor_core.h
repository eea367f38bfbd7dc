// Where mma.sync keeps each element, and a warp's product of fragments.
#pragma once

#include <span>

#include "emulator/ptx/lanes.h"
#include "emulator/ptx/types.h"

namespace kernvet::cuda::ptx {

struct Cell {
  int row, column;
  bool operator==(const Cell&) const = default;
};

// A lane's i-th element, with `per_word` of them to a register: 1 of tf32, 2, or 4 of FP8.
constexpr Cell a_cell(int lane, int i, int per_word) {  // [m][k]
  const int word = i / per_word;
  return {lane / 4 + word % 2 * 8, (word / 2 * 4 + lane % 4) * per_word + i % per_word};
}
constexpr Cell b_cell(int lane, int i, int per_word) {  // [n][k]
  return {lane / 4, (i / per_word * 4 + lane % 4) * per_word + i % per_word};
}
constexpr Cell c_cell(int lane, int i) { return {lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2}; }

struct ProductTypes {
  Format a_type, b_type;   // f32 stands for tf32
  bool saturates = false;  // .satfinite, for integer sums
};

// The registers of a product's operand a. Each has a word for every lane.
struct Fragments : ProductTypes {
  int b_words;  // 1 or 2, and twice as many of a
  const Word* a[4];
  bool is_wgmma = false;  // whose registers are laid out as for mma.sync
};
// The registers of eight columns, of which mma.sync has one group and wgmma many.
struct Columns {
  const Word* b[2];
  const Word* before[4];  // the sums, as f32, or as integers for i8 and u8
  Word* after[4];
};
void multiply_fragments(int arch, const Fragments& fragments, std::span<const Columns> groups);

}  // namespace kernvet::cuda::ptx
