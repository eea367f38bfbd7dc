#include "optimized/cuda/ops/layer.h"

#include "optimized/cuda/blocks/elementwise.h"
#include "optimized/cuda/blocks/gemm.h"
#include "optimized/cuda/ops/attention.h"
#include "optimized/cuda/ops/rmsnorm.h"
#include "optimized/cuda/ops/rope.h"
#include "optimized/cuda/ops/swiglu.h"
#include "optimized/layer_steps.h"
#include "optimized/limits.h"
#include "reference/spec/checks.h"

namespace kernvet::cuda {
namespace {

class Kernels : public LayerKernels {
 public:
  Kernels(Queue queue, bool deterministic) : queue_(queue), deterministic_(deterministic) {}

  void run(const RmsNormArgs& args) override {
    (args.d_out ? rmsnorm_backward : rmsnorm_forward)(args, queue_);
  }
  void run(const RopeArgs& args) override {
    (args.d_out ? rope_backward : rope_forward)(args, queue_);
  }
  void run(const SwiGluArgs& args) override {
    (args.d_out ? swiglu_backward : swiglu_forward)(args, queue_);
  }
  void run(const AttentionArgs& args) override {
    (args.d_out ? attention_backward : attention_forward)(args, queue_,
                                                          {.deterministic = deterministic_});
  }

  void project(const LinearMap& map, const TensorView& x, const TensorView& out,
               const TensorView& addend) override {
    gemm({.a = {Matrix::of(x)},
          .b = {weight_of(map)},
          .c = Matrix::of(out),
          .bias = bias_of(map),
          .addend = Matrix::of(addend)},
         queue_);
  }

  void unproject(const LinearMap& map, const LinearMap& gradients, const TensorView& x,
                 const TensorView& d_out, const TensorView& d_x,
                 const TensorView& addend) override {
    linear_gradients({{Matrix::of(x)},
                      {weight_of(map)},
                      {Matrix::of(d_out)},
                      Matrix::of(d_x),
                      weight_of(gradients),
                      bias_of(gradients),
                      Matrix::of(addend)},
                     queue_);
  }

  void add(const TensorView& from, const TensorView& addend, const TensorView& to) override {
    cuda::add(from, addend, to, queue_);
  }

 private:
  static Matrix weight_of(const LinearMap& map) { return Matrix::of(map.weight, map.column_axes); }
  static Matrix bias_of(const LinearMap& map) { return Matrix::of(map.bias, map.bias.rank()); }

  Queue queue_;
  bool deterministic_;
};

void run_pass(const LayerArgs& args, const Queue& given, bool backward, bool deterministic) {
  const LayerProblem problem = validate(args);
  refuse_f64(args);
  Checks("layer").present(backward ? "d_out" : "out", backward ? args.d_out : args.out);
  const auto steps = [&](Queue queue) {
    const LayerPlan plan(args, problem, [&](Index bytes) { return queue.take(bytes).data; });
    Kernels kernels(queue, deterministic);
    (backward ? run_layer_backward : run_layer_forward)(args, problem, plan, kernels);
  };
  given.rehearse(steps);
  steps(given);
}

}  // namespace

void layer_forward(const LayerArgs& args, Queue queue) { run_pass(args, queue, false, false); }

void layer_backward(const LayerArgs& args, Queue queue, bool deterministic) {
  run_pass(args, queue, true, deterministic);
}

}  // namespace kernvet::cuda
