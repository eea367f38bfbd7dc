#include "optimized/cpu/blocks/gemm_plan.h"

#include <algorithm>

#include "optimized/cpu/blocks/tile_product.h"
#include "optimized/cpu/runtime/parallel.h"

namespace kernvet::cpu {
namespace {

constexpr Index kMostUnpairedThinRows = 12;
constexpr Index kMostPackedRows = 256;
constexpr Index kMostStreamed = 2048;  // bounds a task's sums
constexpr Index kMostPackedDepth = 4 * kSumDepth;

GemmMethod method_of(const GemmPart& part) {
  const Gemm& product = part.product;
  const Index m = part.rows.count, k = part.depth.count;
  if (!product.b.lies_by_column() || k == 0) return GemmMethod::pack_b;
  // Pairs of bf16 halve a thin product's arithmetic, so it beats packing for longer.
  if (m <= (part.met_subnormal != nullptr ? kMostThinRows : kMostUnpairedThinRows))
    return GemmMethod::thin;
  return m <= kMostPackedRows && 4 * m <= product.c.columns() ? GemmMethod::pack_a
                                                              : GemmMethod::pack_b;
}

// An axis of C, cut into equal blocks.
struct Cut {
  Index length, unit, wanted;

  Index each() const { return round_up(ceil_div(length, wanted), unit); }
  Index blocks() const { return ceil_div(length, each()); }
};

}  // namespace

GemmPlan::GemmPlan(const GemmPart& part, Index threads) : method(method_of(part)) {
  const Index m = part.rows.count, n = part.product.c.columns(), k = part.depth.count;
  const Index workers = work_of(m, n, k) >= kLeastSharedWork ? threads : 1;
  if (method == GemmMethod::thin) {
    // Each task widens A, so there are only enough to even the threads out.
    const Cut cut{n, kLanePad, workers == 1 ? 1 : workers * std::clamp<Index>(n * k >> 20, 1, 4)};
    rows = m;
    columns = cut.each();
    depth = k;
    row_blocks = 1;
    column_blocks = cut.blocks();
    return;
  }
  // A packed panel fills half of L2, and each task packs its own.
  const Index panel_floats = second_cache_bytes() / 2 / Index{sizeof(float)};
  const bool swaps = method == GemmMethod::pack_a;
  Cut streamed{swaps ? n : m, kMicroRows, ceil_div(swaps ? n : m, kMostStreamed)};
  Cut packed{swaps ? m : n, strip_width(), ceil_div((swaps ? m : n) * kSumDepth, panel_floats)};
  while (true) {
    const Index count = streamed.blocks() * packed.blocks();
    const bool can_narrow = packed.each() > 64, can_shorten = streamed.each() > 4 * kMicroRows;
    if (count % workers == 0 || count >= 8 * workers || !(can_narrow || can_shorten)) break;
    // Shorter blocks repeat the packing, which costs more than streaming again.
    ++(can_narrow && (!can_shorten || 4 * packed.each() > streamed.each()) ? packed : streamed)
          .wanted;
  }
  depth =
      std::clamp(panel_floats / packed.each() / kSumDepth * kSumDepth, kSumDepth, kMostPackedDepth);
  const Cut &down = swaps ? packed : streamed, &across = swaps ? streamed : packed;
  rows = down.each();
  columns = across.each();
  row_blocks = down.blocks();
  column_blocks = across.blocks();
}

}  // namespace kernvet::cpu
