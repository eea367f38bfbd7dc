// The decoder layer as a sequence of other ops, for any device that has them.
#pragma once

#include <functional>

#include "reference/spec/attention.h"
#include "reference/spec/layer.h"
#include "reference/spec/rmsnorm.h"
#include "reference/spec/rope.h"
#include "reference/spec/swiglu.h"

namespace kernvet {

// A weight and its bias, or their gradients. Either may have an axis in two parts.
struct LinearMap {
  TensorView weight, bias;
  int column_axes = 1;  // of the weight
};

// Where the stages lie. Forward alone never touches the gradients' memory.
struct LayerPlan {
  LayerStages stages, gradients;
  TensorView ln1_rstd, ln2_rstd, lse;
  TensorView partial;  // f32 [...,T,E]: a term of a gradient, before the others join it

  // take(bytes) deals out aligned memory.
  LayerPlan(const LayerArgs& args, const LayerProblem& problem,
            const std::function<void*(Index)>& take);
};

class LayerKernels {
 public:
  virtual ~LayerKernels() = default;

  // An op runs backward if its arguments have d_out.
  virtual void run(const RmsNormArgs& args) = 0;
  virtual void run(const RopeArgs& args) = 0;
  virtual void run(const AttentionArgs& args) = 0;
  virtual void run(const SwiGluArgs& args) = 0;
  // out = x weightᵀ + bias + addend
  virtual void project(const LinearMap& map, const TensorView& x, const TensorView& out,
                       const TensorView& addend) = 0;
  // d_x = d_out weight + addend, and each of `gradients` that is given.
  virtual void unproject(const LinearMap& map, const LinearMap& gradients, const TensorView& x,
                         const TensorView& d_out, const TensorView& d_x,
                         const TensorView& addend) = 0;
  // to = from + addend; `to` and `addend` may be absent.
  virtual void add(const TensorView& from, const TensorView& addend, const TensorView& to) = 0;
};

void run_layer_forward(const LayerArgs& args, const LayerProblem& problem, const LayerPlan& plan,
                       LayerKernels& kernels);
void run_layer_backward(const LayerArgs& args, const LayerProblem& problem, const LayerPlan& plan,
                        LayerKernels& kernels);

}  // namespace kernvet
