#include "optimized/cpu/layer.h"

#include "optimized/cpu/attention.h"
#include "optimized/cpu/gemm.h"
#include "optimized/cpu/rmsnorm.h"
#include "optimized/cpu/rope.h"
#include "optimized/cpu/row_math.h"
#include "optimized/cpu/row_tasks.h"
#include "optimized/cpu/swiglu.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

// Where everything lies in the workspace. Forward alone never touches the gradients' pages.
struct Plan {
  LayerStages stages, gradients;
  TensorView ln1_rstd, ln2_rstd, lse;
  TensorView partial;  // f32 [...,T,E]: a term of a gradient, before the others join it

  Plan(const LayerArgs& args, const LayerProblem& problem, Carver& memory) {
    const auto take = [&](DType dtype, const Shape& shape) {
      return TensorView::dense(memory.take(ceil_div(shape.elements() * size_of(dtype), 4)), dtype,
                               shape);
    };
    const Shape& rows = args.input.shape;
    ln1_rstd = take(DType::f32, rows.without(-1));
    ln2_rstd = take(DType::f32, rows.without(-1));
    lse = take(DType::f32, {problem.batch, problem.heads, problem.tokens});
    for (LayerStages* group : {&stages, &gradients}) {
      for (const auto& stage : kLayerStages) {
        group->*stage.member =
            take(args.input.dtype, rows.with(-1, problem.width_of(stage.member)));
      }
    }
    partial = take(DType::f32, rows);
  }
};

Plan plan_in(Workspace& memory, const LayerArgs& args, const LayerProblem& problem) {
  Carver counter;
  [[maybe_unused]] const Plan measured(args, problem, counter);
  Carver carver(memory.reserve(counter.used()));
  return {args, problem, carver};
}

LayerProblem accept(const LayerArgs& args) {
  const LayerProblem problem = validate(args);
  refuse_f64("layer", {&args.input, &args.rope_cos, &args.rope_sin, &args.d_out, &args.out,
                       &args.d_input, &args.ln1_rstd, &args.ln2_rstd});
  for (const auto& each : kLayerWeights) {
    refuse_f64("layer", {&(args.weights.*each.member), &(args.gradients.*each.member)});
  }
  for (const auto& each : kLayerStages) {
    refuse_f64("layer", {&(args.stages.*each.member), &(args.stage_gradients.*each.member)});
  }
  return problem;
}

// One of the layer's linear maps, and the gradients wanted of it.
struct Projection {
  TensorView LayerWeights::*weight;
  TensorView LayerWeights::*bias;

  // Only wo splits its columns; the others split their rows.
  MatrixView matrix(const LayerWeights& group) const {
    const TensorView& view = group.*weight;
    return MatrixView(view, weight == &LayerWeights::wo ? view.rank() - 1 : 1);
  }
  MatrixView row(const LayerWeights& group) const {
    return MatrixView(group.*bias, (group.*bias).rank());
  }
};

constexpr Projection kQuery{&LayerWeights::wq, &LayerWeights::bq};
constexpr Projection kKey{&LayerWeights::wk, &LayerWeights::bk};
constexpr Projection kValue{&LayerWeights::wv, &LayerWeights::bv};
constexpr Projection kOutput{&LayerWeights::wo, &LayerWeights::bo};
constexpr Projection kUp{&LayerWeights::w1, &LayerWeights::b1};
constexpr Projection kDown{&LayerWeights::w2, &LayerWeights::b2};

class Layer {
 public:
  Layer(const LayerArgs& args, const LayerProblem& problem, LayerWorkspace& workspace)
      : args_(args),
        problem_(problem),
        scratch_(workspace.scratch),
        plan_(plan_in(workspace.stages, args, problem)) {}

  void forward() {
    const LayerWeights& w = args_.weights;
    const LayerStages& s = plan_.stages;
    const RmsNormOptions eps{args_.options.eps};
    rmsnorm_forward({.x = args_.input,
                     .gamma = w.ln1_gamma,
                     .out = s.ln1_out,
                     .rstd = plan_.ln1_rstd,
                     .options = eps},
                    scratch_);
    project(kQuery, s.ln1_out, s.q);
    project(kKey, s.ln1_out, s.k);
    project(kValue, s.ln1_out, s.v);
    if (args_.rope_cos) {
      rope_forward(rope_in_place(s.q, false), scratch_);
      rope_forward(rope_in_place(s.k, false), scratch_);
    }
    attention_forward(attention(false), scratch_);
    project(kOutput, s.attn_out, s.residual1, args_.input);
    rmsnorm_forward({.x = s.residual1,
                     .gamma = w.ln2_gamma,
                     .out = s.ln2_out,
                     .rstd = plan_.ln2_rstd,
                     .options = eps},
                    scratch_);
    project(kUp, s.ln2_out, s.fc1_out);
    swiglu_forward({.gate = half(s.fc1_out, 0), .up = half(s.fc1_out, 1), .out = s.swiglu_out},
                   scratch_);
    project(kDown, s.swiglu_out, args_.out, s.residual1);

    for (const auto& stage : kLayerStages) copy_out(s.*stage.member, args_.stages.*stage.member);
    copy_out(plan_.ln1_rstd, args_.ln1_rstd);
    copy_out(plan_.ln2_rstd, args_.ln2_rstd);
  }

  void backward() {
    const LayerStages &s = plan_.stages, &d = plan_.gradients;
    unproject(kDown, s.swiglu_out, args_.d_out, d.swiglu_out);
    swiglu_backward({.gate = half(s.fc1_out, 0),
                     .up = half(s.fc1_out, 1),
                     .d_out = d.swiglu_out,
                     .d_gate = half(d.fc1_out, 0),
                     .d_up = half(d.fc1_out, 1)},
                    scratch_);
    unproject(kUp, s.ln2_out, d.fc1_out, d.ln2_out);
    unnormalize(&LayerWeights::ln2_gamma, s.residual1, plan_.ln2_rstd, d.ln2_out);
    copy_out(plan_.partial, d.residual1, args_.d_out);
    unproject(kOutput, s.attn_out, d.residual1, d.attn_out);
    attention_backward(attention(true), scratch_);
    // Before they are rotated back in place.
    copy_out(d.q, args_.stage_gradients.q);
    copy_out(d.k, args_.stage_gradients.k);
    if (args_.rope_cos) {
      rope_backward(rope_in_place(d.q, true), scratch_);
      rope_backward(rope_in_place(d.k, true), scratch_);
    }
    unproject(kQuery, s.ln1_out, d.q, plan_.partial);
    unproject(kKey, s.ln1_out, d.k, plan_.partial, plan_.partial);
    unproject(kValue, s.ln1_out, d.v, d.ln1_out, plan_.partial);
    unnormalize(&LayerWeights::ln1_gamma, args_.input, plan_.ln1_rstd, d.ln1_out);
    copy_out(plan_.partial, args_.d_input, d.residual1);

    for (const auto& stage : kLayerStages) {
      if (stage.member == &LayerStages::q || stage.member == &LayerStages::k) continue;
      copy_out(d.*stage.member, args_.stage_gradients.*stage.member);
    }
  }

 private:
  TensorView half(const TensorView& both, Index which) const {
    return both.slice(-1, which * problem_.intermediate, problem_.intermediate);
  }
  TensorView by_head(const TensorView& rows) const {
    const TensorView batched = rows.rank() == 2 ? rows.with_axis(0) : rows;
    return batched.split(-1, rows.shape[-1] / problem_.head_dim, problem_.head_dim);
  }

  void project(const Projection& map, const TensorView& x, const TensorView& out,
               const TensorView& addend = {}) {
    gemm({.a = MatrixView(x),
          .b = map.matrix(args_.weights).transposed(),
          .c = MatrixView(out),
          .bias = map.row(args_.weights),
          .addend = MatrixView(addend)},
         scratch_);
  }

  void unproject(const Projection& map, const TensorView& x, const TensorView& d_out,
                 const TensorView& d_x, const TensorView& addend = {}) {
    linear_gradients({MatrixView(x), map.matrix(args_.weights), MatrixView(d_out), MatrixView(d_x),
                      map.matrix(args_.gradients), map.row(args_.gradients), MatrixView(addend)},
                     scratch_);
  }

  // Leaves d_x in plan_.partial.
  void unnormalize(TensorView LayerWeights::*gamma, const TensorView& x, const TensorView& rstd,
                   const TensorView& d_out) {
    rmsnorm_backward({.x = x,
                      .gamma = args_.weights.*gamma,
                      .d_out = d_out,
                      .rstd = rstd,
                      .d_x = plan_.partial,
                      .d_gamma = args_.gradients.*gamma},
                     scratch_);
  }

  RopeArgs rope_in_place(const TensorView& rows, bool gradient) const {
    RopeArgs rope{.x = by_head(rows),
                  .cos = args_.rope_cos,
                  .sin = args_.rope_sin,
                  .options = {.layout = Layout::bshd, .pos_offset = args_.options.pos_offset}};
    if (gradient) {
      rope.d_out = rope.d_x = rope.x;
    } else {
      rope.out = rope.x;
    }
    return rope;
  }

  AttentionArgs attention(bool gradients) const {
    const LayerStages &s = plan_.stages, &d = plan_.gradients;
    AttentionArgs call{.q = by_head(s.q),
                       .k = by_head(s.k),
                       .v = by_head(s.v),
                       .out = by_head(s.attn_out),
                       .lse = plan_.lse,
                       .options = {.layout = Layout::bshd, .causal = true}};
    if (gradients) {
      call.d_out = by_head(d.attn_out);
      call.d_q = by_head(d.q);
      call.d_k = by_head(d.k);
      call.d_v = by_head(d.v);
    }
    return call;
  }

  // to = from + addend, if `to` is given.
  void copy_out(const TensorView& from, const TensorView& to, const TensorView& addend = {}) {
    if (!to || to.elements() == 0) return;
    const MatrixView source(from), target(to), other(addend);
    const Index width = source.columns();
    const RowTasks tasks(source.rows(), width, 2);
    tasks.run(scratch_.reserve(tasks.floats()), [&](Index r, float* buffers) {
      const float* row = read_row(source.row(r), width, buffers);
      if (other) add(row, read_row(other.row(r), width, buffers + tasks.stride()), width, buffers);
      narrow(other ? buffers : row, 0, 1, width, target.row(r));
    });
  }

  const LayerArgs& args_;
  const LayerProblem& problem_;
  Workspace& scratch_;
  Plan plan_;
};

}  // namespace

void layer_forward(const LayerArgs& args, LayerWorkspace& workspace) {
  const LayerProblem problem = accept(args);
  Checks("layer").present("out", args.out);
  workspace.problem.reset();
  Layer(args, problem, workspace).forward();
  workspace.problem = problem;
  workspace.dtype = args.input.dtype;
}

void layer_backward(const LayerArgs& args, LayerWorkspace& workspace) {
  const LayerProblem problem = accept(args);
  const Checks check("layer backward");
  check.present("d_out", args.d_out);
  if (workspace.problem != problem || workspace.dtype != args.input.dtype) {
    check.fail("the workspace holds no forward call of these sizes and this type");
  }
  Layer(args, problem, workspace).backward();
}

}  // namespace kernvet::cpu
