#include "optimized/cpu/blocks/gemm.h"

#include <algorithm>

#include "optimized/cpu/blocks/tile_product.h"
#include "optimized/cpu/runtime/parallel.h"

namespace kernvet::cpu {
namespace {

// An element's sum depends on kDepth alone, so the other sizes may follow the thread count.
constexpr Index kDepth = 256;
constexpr Index kPanel = 64;             // columns of B that are packed at a time
constexpr Index kAStride = kDepth + 16;  // not a power of two, or rows would share cache sets
constexpr Index kMostRows = 528;         // a block of A then fills about half of a 1 MB L2
constexpr Index kMostColumns = 1024;

// A task packs its own blocks of A and B, so larger and squarer blocks repeat less packing.
struct Blocking {
  Index rows = 0, columns = 0;
  Index row_blocks, column_blocks;

  Blocking(Index m, Index n, Index k, Index threads)
      : row_blocks(ceil_div(m, kMostRows)), column_blocks(ceil_div(n, kMostColumns)) {
    const bool worth_sharing = static_cast<double>(m) * static_cast<double>(n * k) > 2e5;
    const Index workers = worth_sharing ? threads : 1;
    while (true) {
      rows = round_up(ceil_div(m, row_blocks), kMicroRows);
      columns = round_up(ceil_div(n, column_blocks), kPanel);
      const bool balanced = tasks() % workers == 0 || tasks() >= 8 * workers;
      if (balanced || (rows <= 4 * kMicroRows && columns <= kPanel)) break;
      ++(columns > kPanel && (columns >= rows || rows <= 4 * kMicroRows) ? column_blocks
                                                                         : row_blocks);
    }
    row_blocks = ceil_div(m, rows);
    column_blocks = ceil_div(n, columns);
  }
  Index tasks() const { return row_blocks * column_blocks; }
};

class BlockWorker {
 public:
  BlockWorker(const Blocking& blocking, Carver& scratch)
      : a_(scratch.take(blocking.rows * kAStride)),
        b_(scratch.take(kDepth * kPanel)),
        sums_(scratch.take(blocking.rows * blocking.columns)),
        loading_(scratch.take(MatrixView::kLoadScratch)) {}

  void run(const Gemm& product, Range rows, Range columns, Range all_depth) {
    const Index k = all_depth.count;
    for (Index first = 0; first == 0 || first < k; first += kDepth) {
      const Range depth{all_depth.first + first, std::min(kDepth, k - first)};
      product.a.load(rows, depth, a_, kAStride, loading_);
      for (Index column = 0; column < columns.count; column += kPanel) {
        const Range panel{columns.first + column, std::min(kPanel, columns.count - column)};
        float* sums = sums_ + column * rows.count;  // [row][kPanel]
        if (panel.count < kPanel) std::fill_n(b_, depth.count * kPanel, 0.0F);
        product.b.load(depth, panel, b_, kPanel, loading_);
        multiply({.a = a_,
                  .a_row_stride = kAStride,
                  .a_depth_stride = 1,
                  .b = b_,
                  .b_stride = kPanel,
                  .c = sums,
                  .c_stride = kPanel,
                  .rows = rows.count,
                  .columns = round_up(panel.count, kLanePad),
                  .depth = depth.count,
                  .accumulate = first > 0});
        if (first + kDepth >= k) finish(product, rows, panel, sums);
      }
    }
  }

 private:
  void finish(const Gemm& product, Range rows, Range panel, float* sums) {
    const auto update = [&](Index first, Index count, const auto& function) {
      for (Index r = 0; r < count; ++r) {
        float* row = sums + (first + r) * kPanel;
        for (Index c = 0; c < panel.count; ++c) row[c] = function(row[c], r, c);
      }
    };
    if (product.alpha != 1) {
      // In float64, since folded scales need not fit f32 for the result to.
      update(0, rows.count, [alpha = product.alpha](float sum, Index, Index) {
        return static_cast<float>(alpha * sum);
      });
    }
    const float* loaded = b_;
    if (product.bias) {
      product.bias.load({0, 1}, panel, b_, kPanel, loading_);
      update(0, rows.count, [loaded](float sum, Index, Index c) { return sum + loaded[c]; });
    }
    for (Index first = 0; product.addend && first < rows.count; first += kDepth) {
      const Index count = std::min(kDepth, rows.count - first);
      product.addend.load({rows.first + first, count}, panel, b_, kPanel, loading_);
      update(first, count,
             [loaded](float sum, Index r, Index c) { return sum + loaded[r * kPanel + c]; });
    }
    product.c.store(rows, panel, sums, kPanel);
  }

  float* a_;  // [row][kAStride]
  float* b_;  // [depth][kPanel]
  float* sums_;
  float* loading_;
};

}  // namespace

void gemm(Gemm product, Workspace& workspace) {
  const Index m = product.c.rows(), n = product.c.columns();
  if (m == 0 || n == 0) return;
  product.alpha *= product.a.take_uniform_scale() * product.b.take_uniform_scale();
  const Blocking blocking(m, n, product.a.columns(), threads());
  const PerWorker<BlockWorker, Blocking> workers(blocking, blocking.tasks());
  float* scratch = workspace.reserve(workers.floats());
  parallel_for(blocking.tasks(), [&](Index task, int worker) {
    const Index row = task / blocking.column_blocks * blocking.rows;
    const Index column = task % blocking.column_blocks * blocking.columns;
    workers.make(scratch, worker)
        .run(product, {row, std::min(blocking.rows, m - row)},
             {column, std::min(blocking.columns, n - column)}, {0, product.a.columns()});
  });
}

void gemm_parts(std::vector<GemmPart> parts, Workspace& workspace) {
  struct Task {
    const GemmPart* part;
    Range rows, columns;
    double work() const { return 1.0 * rows.count * columns.count * (part->depth.count + 1); }
  };
  std::erase_if(parts, [](const GemmPart& part) { return part.rows.count == 0; });
  double total = 0;
  for (const GemmPart& part : parts)
    total += Task{&part, part.rows, {0, part.product.c.columns()}}.work();
  std::vector<Task> tasks;
  Blocking largest(1, 1, 1, 1);
  for (GemmPart& part : parts) {
    Gemm& product = part.product;
    product.alpha *= product.a.take_uniform_scale() * product.b.take_uniform_scale();
    const Index m = part.rows.count, n = product.c.columns();
    // Only a part that is much of a thread's share is cut up further than the caches need.
    const bool is_large = Task{&part, part.rows, {0, n}}.work() * 4 * threads() > total;
    const Blocking blocking(m, n, part.depth.count, is_large ? threads() : 1);
    largest.rows = std::max(largest.rows, blocking.rows);
    largest.columns = std::max(largest.columns, blocking.columns);
    for (Index row = 0; row < m; row += blocking.rows) {
      for (Index column = 0; column < n; column += blocking.columns) {
        tasks.push_back({&part,
                         {part.rows.first + row, std::min(blocking.rows, m - row)},
                         {column, std::min(blocking.columns, n - column)}});
      }
    }
  }
  std::ranges::sort(tasks, std::greater(), &Task::work);
  const PerWorker<BlockWorker, Blocking> workers(largest, std::ssize(tasks));
  float* scratch = workspace.reserve(workers.floats());
  parallel_for(std::ssize(tasks), [&](Index index, int worker) {
    const auto& [part, rows, columns] = tasks[index];
    workers.make(scratch, worker).run(part->product, rows, columns, part->depth);
  });
}

void linear_gradients(const LinearGradients& views, Workspace& workspace) {
  if (views.d_x) {
    gemm({.a = views.d_out, .b = views.weight, .c = views.d_x, .addend = views.d_x_addend},
         workspace);
  }
  if (views.d_weight)
    gemm({.a = views.d_out.transposed(), .b = views.x, .c = views.d_weight}, workspace);
  if (views.d_bias) {
    const float one = 1;
    const MatrixView ones(
        TensorView::dense(&one, DType::f32, {}).broadcast_to({1, views.d_out.rows()}));
    gemm({.a = ones, .b = views.d_out, .c = views.d_bias}, workspace);
  }
}

}  // namespace kernvet::cpu
