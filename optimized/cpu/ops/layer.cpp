#include "optimized/cpu/ops/layer.h"

#include "optimized/cpu/blocks/gemm.h"
#include "optimized/cpu/blocks/row_math.h"
#include "optimized/cpu/blocks/row_tasks.h"
#include "optimized/cpu/ops/attention.h"
#include "optimized/cpu/ops/rmsnorm.h"
#include "optimized/cpu/ops/rope.h"
#include "optimized/cpu/ops/swiglu.h"
#include "optimized/layer_steps.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

LayerPlan plan_in(Workspace& memory, const LayerArgs& args, const LayerProblem& problem) {
  Carver carver;
  const auto take = [&](Index bytes) { return carver.take(ceil_div(bytes, 4)); };
  [[maybe_unused]] const LayerPlan measured(args, problem, take);
  carver = Carver(memory.reserve(carver.used()));
  return {args, problem, take};
}

class Kernels : public LayerKernels {
 public:
  explicit Kernels(Workspace& scratch) : scratch_(scratch) {}

  void run(const RmsNormArgs& args) override {
    (args.d_out ? rmsnorm_backward : rmsnorm_forward)(args, scratch_);
  }
  void run(const RopeArgs& args) override {
    (args.d_out ? rope_backward : rope_forward)(args, scratch_);
  }
  void run(const AttentionArgs& args) override {
    (args.d_out ? attention_backward : attention_forward)(args, scratch_);
  }
  void run(const SwiGluArgs& args) override {
    (args.d_out ? swiglu_backward : swiglu_forward)(args, scratch_);
  }

  void project(const LinearMap& map, const TensorView& x, const TensorView& out,
               const TensorView& addend) override {
    gemm({.a = MatrixView(x),
          .b = weight_of(map).transposed(),
          .c = MatrixView(out),
          .bias = bias_of(map),
          .addend = MatrixView(addend)},
         scratch_);
  }

  void unproject(const LinearMap& map, const LinearMap& gradients, const TensorView& x,
                 const TensorView& d_out, const TensorView& d_x,
                 const TensorView& addend) override {
    linear_gradients({MatrixView(x), weight_of(map), MatrixView(d_out), MatrixView(d_x),
                      weight_of(gradients), bias_of(gradients), MatrixView(addend)},
                     scratch_);
  }

  void add(const TensorView& from, const TensorView& addend, const TensorView& to) override {
    if (!to || to.elements() == 0) return;
    const MatrixView source(from), target(to), other(addend);
    const Index width = source.columns();
    const RowTasks tasks(source.rows(), width, 2);
    tasks.run(scratch_.reserve(tasks.floats()), [&](Index r, float* buffers) {
      const float* row = read_row(source.row(r), width, buffers);
      if (other)
        cpu::add(row, read_row(other.row(r), width, buffers + tasks.stride()), width, buffers);
      narrow(other ? buffers : row, 0, 1, width, target.row(r));
    });
  }

 private:
  static MatrixView weight_of(const LinearMap& map) {
    return MatrixView(map.weight, map.column_axes);
  }
  static MatrixView bias_of(const LinearMap& map) { return MatrixView(map.bias, map.bias.rank()); }

  Workspace& scratch_;
};

}  // namespace

void layer_forward(const LayerArgs& args, LayerWorkspace& workspace) {
  const LayerProblem problem = validate(args);
  refuse_f64(args);
  Checks("layer").present("out", args.out);
  workspace.problem.reset();
  Kernels kernels(workspace.scratch);
  run_layer_forward(args, problem, plan_in(workspace.stages, args, problem), kernels);
  workspace.problem = problem;
  workspace.dtype = args.input.dtype;
}

void layer_backward(const LayerArgs& args, LayerWorkspace& workspace) {
  const LayerProblem problem = validate(args);
  refuse_f64(args);
  const Checks check("layer backward");
  check.present("d_out", args.d_out);
  if (workspace.problem != problem || workspace.dtype != args.input.dtype) {
    check.fail("the workspace holds no forward call of these sizes and this type");
  }
  Kernels kernels(workspace.scratch);
  run_layer_backward(args, problem, plan_in(workspace.stages, args, problem), kernels);
}

}  // namespace kernvet::cpu
