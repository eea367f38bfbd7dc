#include "optimized/layer_steps.h"

namespace kernvet {
namespace {

struct Projection {
  TensorView LayerWeights::*weight;
  TensorView LayerWeights::*bias;

  // Only wo splits its columns; the others split their rows.
  LinearMap in(const LayerWeights& group) const {
    return {group.*weight, group.*bias, weight == &LayerWeights::wo ? group.wo.rank() - 1 : 1};
  }
};

constexpr Projection kQuery{&LayerWeights::wq, &LayerWeights::bq};
constexpr Projection kKey{&LayerWeights::wk, &LayerWeights::bk};
constexpr Projection kValue{&LayerWeights::wv, &LayerWeights::bv};
constexpr Projection kOutput{&LayerWeights::wo, &LayerWeights::bo};
constexpr Projection kUp{&LayerWeights::w1, &LayerWeights::b1};
constexpr Projection kDown{&LayerWeights::w2, &LayerWeights::b2};

struct Layer {
  const LayerArgs& args;
  const LayerProblem& problem;
  const LayerPlan& plan;
  LayerKernels& kernels;

  void forward() const {
    const LayerStages& s = plan.stages;
    normalize(args.weights.ln1_gamma, args.input, s.ln1_out, plan.ln1_rstd);
    project(kQuery, s.ln1_out, s.q);
    project(kKey, s.ln1_out, s.k);
    project(kValue, s.ln1_out, s.v);
    rotate_in_place(s, false);
    kernels.run(attention(false));
    project(kOutput, s.attn_out, s.residual1, args.input);
    normalize(args.weights.ln2_gamma, s.residual1, s.ln2_out, plan.ln2_rstd);
    project(kUp, s.ln2_out, s.fc1_out);
    kernels.run(
        SwiGluArgs{.gate = half(s.fc1_out, 0), .up = half(s.fc1_out, 1), .out = s.swiglu_out});
    project(kDown, s.swiglu_out, args.out, s.residual1);

    for (const auto& stage : kLayerStages)
      kernels.add(s.*stage.member, {}, args.stages.*stage.member);
    kernels.add(plan.ln1_rstd, {}, args.ln1_rstd);
    kernels.add(plan.ln2_rstd, {}, args.ln2_rstd);
  }

  void backward() const {
    const LayerStages &s = plan.stages, &d = plan.gradients;
    unproject(kDown, s.swiglu_out, args.d_out, d.swiglu_out);
    kernels.run(SwiGluArgs{.gate = half(s.fc1_out, 0),
                           .up = half(s.fc1_out, 1),
                           .d_out = d.swiglu_out,
                           .d_gate = half(d.fc1_out, 0),
                           .d_up = half(d.fc1_out, 1)});
    unproject(kUp, s.ln2_out, d.fc1_out, d.ln2_out);
    unnormalize(&LayerWeights::ln2_gamma, s.residual1, plan.ln2_rstd, d.ln2_out);
    kernels.add(plan.partial, args.d_out, d.residual1);
    unproject(kOutput, s.attn_out, d.residual1, d.attn_out);
    kernels.run(attention(true));
    // Before they are rotated back in place.
    kernels.add(d.q, {}, args.stage_gradients.q);
    kernels.add(d.k, {}, args.stage_gradients.k);
    rotate_in_place(d, true);
    unproject(kQuery, s.ln1_out, d.q, plan.partial);
    unproject(kKey, s.ln1_out, d.k, plan.partial, plan.partial);
    unproject(kValue, s.ln1_out, d.v, d.ln1_out, plan.partial);
    unnormalize(&LayerWeights::ln1_gamma, args.input, plan.ln1_rstd, d.ln1_out);
    kernels.add(plan.partial, d.residual1, args.d_input);

    for (const auto& stage : kLayerStages) {
      if (stage.member == &LayerStages::q || stage.member == &LayerStages::k) continue;
      kernels.add(d.*stage.member, {}, args.stage_gradients.*stage.member);
    }
  }

  TensorView half(const TensorView& both, Index which) const {
    return both.slice(-1, which * problem.intermediate, problem.intermediate);
  }
  TensorView by_head(const TensorView& rows) const {
    const TensorView batched = rows.rank() == 2 ? rows.with_axis(0) : rows;
    return batched.split(-1, rows.shape[-1] / problem.head_dim, problem.head_dim);
  }

  void project(const Projection& map, const TensorView& x, const TensorView& out,
               const TensorView& addend = {}) const {
    kernels.project(map.in(args.weights), x, out, addend);
  }
  void unproject(const Projection& map, const TensorView& x, const TensorView& d_out,
                 const TensorView& d_x, const TensorView& addend = {}) const {
    kernels.unproject(map.in(args.weights), map.in(args.gradients), x, d_out, d_x, addend);
  }

  void normalize(const TensorView& gamma, const TensorView& x, const TensorView& out,
                 const TensorView& rstd) const {
    kernels.run(RmsNormArgs{
        .x = x, .gamma = gamma, .out = out, .rstd = rstd, .options = {args.options.eps}});
  }
  // Leaves d_x in plan.partial.
  void unnormalize(TensorView LayerWeights::*gamma, const TensorView& x, const TensorView& rstd,
                   const TensorView& d_out) const {
    kernels.run(RmsNormArgs{.x = x,
                            .gamma = args.weights.*gamma,
                            .d_out = d_out,
                            .rstd = rstd,
                            .d_x = plan.partial,
                            .d_gamma = args.gradients.*gamma});
  }

  void rotate_in_place(const LayerStages& group, bool gradient) const {
    if (!args.rope_cos) return;
    for (const TensorView& rows : {group.q, group.k}) {
      RopeArgs rope{.x = by_head(rows),
                    .cos = args.rope_cos,
                    .sin = args.rope_sin,
                    .options = {.layout = Layout::bshd, .pos_offset = args.options.pos_offset}};
      if (gradient) {
        rope.d_out = rope.d_x = rope.x;
      } else {
        rope.out = rope.x;
      }
      kernels.run(rope);
    }
  }

  AttentionArgs attention(bool gradients) const {
    const LayerStages &s = plan.stages, &d = plan.gradients;
    AttentionArgs call{.q = by_head(s.q),
                       .k = by_head(s.k),
                       .v = by_head(s.v),
                       .out = by_head(s.attn_out),
                       .lse = plan.lse,
                       .options = {.layout = Layout::bshd, .causal = true}};
    if (gradients) {
      call.d_out = by_head(d.attn_out);
      call.d_q = by_head(d.q);
      call.d_k = by_head(d.k);
      call.d_v = by_head(d.v);
    }
    return call;
  }
};

}  // namespace

LayerPlan::LayerPlan(const LayerArgs& args, const LayerProblem& problem,
                     const std::function<void*(Index)>& take) {
  const auto tensor = [&](DType dtype, const Shape& shape) {
    return TensorView::dense(take(shape.elements() * size_of(dtype)), dtype, shape);
  };
  const Shape& rows = args.input.shape;
  ln1_rstd = tensor(DType::f32, rows.without(-1));
  ln2_rstd = tensor(DType::f32, rows.without(-1));
  lse = tensor(DType::f32, {problem.batch, problem.heads, problem.tokens});
  for (LayerStages* group : {&stages, &gradients}) {
    for (const auto& stage : kLayerStages)
      group->*stage.member =
          tensor(args.input.dtype, rows.with(-1, problem.width_of(stage.member)));
  }
  partial = tensor(DType::f32, rows);
}

void run_layer_forward(const LayerArgs& args, const LayerProblem& problem, const LayerPlan& plan,
                       LayerKernels& kernels) {
  Layer{args, problem, plan, kernels}.forward();
}

void run_layer_backward(const LayerArgs& args, const LayerProblem& problem, const LayerPlan& plan,
                        LayerKernels& kernels) {
  Layer{args, problem, plan, kernels}.backward();
}

}  // namespace kernvet
