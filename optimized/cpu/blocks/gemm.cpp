#include "optimized/cpu/blocks/gemm.h"

#include <algorithm>
#include <cmath>

#include "optimized/cpu/blocks/gemm_task.h"
#include "optimized/cpu/blocks/tile_product.h"

namespace kernvet::cpu {
namespace {

constexpr Index kMostSharedFloats = Index{1} << 25;
constexpr Index kLeastPairedRows = 2;  // memory bounds a product of one row anyway

void fold_scales(Gemm& product) {
  product.alpha *= product.a.take_uniform_scale() * product.b.take_uniform_scale();
}

// An A that is slow to read, and that many tasks would read, is converted once for them all.
Index shared_stride(const Gemm& product, const GemmPlan& plan) {
  const MatrixView& a = product.a;
  const Index stride = round_up(a.columns(), 32) + kLanePad;
  const bool pays = plan.method == GemmMethod::pack_b && plan.column_blocks > 2 &&
                    (a.lies_by_column() || a.is_scaled());
  return pays && a.rows() <= kMostSharedFloats / stride ? stride : 0;
}

MatrixView shared_copy(const MatrixView& a, float* copy, Index stride, float* scratch,
                       Index floats_each, Index workers) {
  constexpr Index kRows = 256, kColumns = 64;
  const Index across = ceil_div(a.columns(), kColumns), blocks = ceil_div(a.rows(), kRows) * across;
  // Only `workers` threads have scratch.
  const Index tasks = workers == threads() ? blocks : std::min(blocks, workers);
  parallel_for(tasks, [&](Index task, int worker) {
    for (Index block = task; block < blocks; block += tasks) {
      const Index row = block / across * kRows, column = block % across * kColumns;
      a.load({row, std::min(kRows, a.rows() - row)},
             {column, std::min(kColumns, a.columns() - column)}, copy + row * stride + column,
             stride, scratch + worker * floats_each);
    }
  });
  return MatrixView(TensorView{copy, DType::f32, {a.rows(), a.columns()}, {stride, 1}});
}

void run_whole(const Gemm& product, std::atomic<bool>* met_subnormal, Workspace& workspace) {
  const Index m = product.c.rows(), n = product.c.columns(), k = product.a.columns();
  GemmPart whole{product, {0, m}, {0, k}, met_subnormal};
  const GemmPlan plan(whole, threads());
  const PerWorker<GemmTask, GemmPlan> workers(plan, plan.tasks());
  const Index stride = shared_stride(product, plan), count = workers_for(plan.tasks());
  float* scratch = workspace.reserve(workers.floats() + m * stride);
  if (stride > 0) {
    whole.product.a = shared_copy(product.a, scratch + workers.floats(), stride, scratch,
                                  workers.floats() / count, count);
  }
  parallel_for(plan.tasks(), work_of(m, n, k),
               [&](Index task, int worker) { workers.make(scratch, worker).run(whole, task); });
}

// Rows of bf16 as f32 rows of half the length; absent if they do not lie so.
MatrixView as_pairs(const MatrixView& matrix) {
  const Rows rows = matrix.stored();
  if (rows.dtype != DType::bf16 || rows.stride != 1 || matrix.is_scaled()) return {};
  if (matrix.columns() % 2 != 0 || rows.row_stride % 2 != 0 ||
      reinterpret_cast<std::uintptr_t>(rows.data) % sizeof(float) != 0)
    return {};
  return MatrixView(TensorView{
      rows.data, DType::f32, {matrix.rows(), matrix.columns() / 2}, {rows.row_stride / 2, 1}});
}

// False if the product is still to be done. Products of bf16 are exact in f32, so without
// subnormal operands the dot instruction is as precise as widening.
bool run_in_pairs(Gemm product, Workspace& workspace) {
  if (product.c.rows() < kLeastPairedRows || product.addend || !multiplies_pairs()) return false;
  product.a = as_pairs(product.a);
  product.b = as_pairs(product.b.transposed()).transposed();
  if (!product.a || !product.b || product.a.columns() < kLanePad) return false;
  std::atomic<bool> met_subnormal = false;
  run_whole(product, &met_subnormal, workspace);
  return !met_subnormal;
}

}  // namespace

void gemm(Gemm product, Workspace& workspace) {
  if (product.c.rows() == 0 || product.c.columns() == 0) return;
  fold_scales(product);
  if (!run_in_pairs(product, workspace)) run_whole(product, nullptr, workspace);
}

void gemm_parts(std::vector<GemmPart> parts, Workspace& workspace) {
  struct Task {
    Index part, block;
    double work;
  };
  const auto work_in = [](const GemmPart& part) {
    return work_of(part.rows.count, part.product.c.columns(), part.depth.count);
  };
  std::erase_if(parts, [](const GemmPart& part) { return part.rows.count == 0; });
  double total = 0;
  for (const GemmPart& part : parts) total += work_in(part);
  std::vector<GemmPlan> plans;
  std::vector<Task> tasks;
  Index floats_each = 0;
  for (GemmPart& part : parts) {
    fold_scales(part.product);
    // Only a part that is much of a thread's share is cut up further than the caches need.
    const auto shares = static_cast<Index>(std::ceil(4 * threads() * work_in(part) / total));
    const GemmPlan& plan = plans.emplace_back(part, std::min<Index>(shares, threads()));
    floats_each = std::max(floats_each, PerWorker<GemmTask, GemmPlan>(plan, 1).floats());
    for (Index block = 0; block < plan.tasks(); ++block)
      tasks.push_back({std::ssize(plans) - 1, block, work_in(part) / plan.tasks()});
  }
  std::ranges::sort(tasks, std::greater(), &Task::work);
  float* scratch = workspace.reserve(floats_each * workers_for(std::ssize(tasks)));
  parallel_for(std::ssize(tasks), total, [&](Index index, int worker) {
    const Task& task = tasks[index];
    Carver own(scratch + worker * floats_each);
    GemmTask(plans[task.part], own).run(parts[task.part], task.block);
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
