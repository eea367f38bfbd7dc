#pragma once

#include <string_view>

#include "reference/spec/tensor.h"

namespace kernvet {

// The order of the batch, head, sequence and channel axes. `thd` packs all sequences end to end.
enum class Layout { bhsd, bshd, thd };

constexpr int rank_of(Layout layout) { return layout == Layout::thd ? 3 : 4; }

// Of a pool of pages, in which a page takes the place of a sequence.
constexpr Layout pool_layout(Layout layout) {
  return layout == Layout::thd ? Layout::bshd : layout;
}

// A view as [B,H,S,D]. Packed tensors become [batch,H,T,D], with all T rows in every batch entry.
inline TensorView as_bhsd(const TensorView& view, Layout layout, Index batch = 1) {
  if (layout == Layout::bhsd) return view;
  return (layout == Layout::thd ? view.with_axis(0, batch) : view).transposed(1, 2);
}

inline Shape shape_in(Layout layout, Index batch, Index heads, Index rows, Index width) {
  if (layout == Layout::bhsd) return {batch, heads, rows, width};
  if (layout == Layout::bshd) return {batch, rows, heads, width};
  return {rows, heads, width};
}

}  // namespace kernvet
