#include "reference/ops/layer.h"

#include <string>

#include "reference/bounds/noise.h"
#include "reference/ops/attention.h"
#include "reference/ops/linear.h"
#include "reference/ops/rmsnorm.h"
#include "reference/ops/rope.h"
#include "reference/ops/swiglu.h"

namespace kernvet::reference {
namespace {

// Of dense tensors.
Tensor reshaped(const Tensor& tensor, const Shape& shape) {
  return tensor ? tensor.viewed_as(TensorView::dense(tensor.data, tensor.dtype, shape)) : Tensor();
}

Expected reshaped(const Expected& e, const Shape& shape) {
  return {reshaped(e.value, shape), reshaped(e.variance, shape), reshaped(e.drift, shape)};
}

// [...,F] and [...,F] as [...,2F].
Expected side_by_side(const Expected& left, const Expected& right) {
  const Index width = left.value.shape[-1];
  Expected both = Expected::zeros(left.value.shape.with(-1, 2 * width));
  for (Tensor Expected::*part : {&Expected::value, &Expected::variance, &Expected::drift}) {
    copy_elements(left.*part, (both.*part).slice(-1, 0, width));
    copy_elements(right.*part, (both.*part).slice(-1, width, width));
  }
  return both;
}

// One pass through the layer. Each op is called again in backward, this time with its d_out.
class Pass {
 public:
  Pass(const LayerArgs& args, const LayerProblem& problem, const Precision& precision, Noise& noise)
      : args_(args), problem_(problem), precision_(precision), noise_(noise) {}

  Expectations run() {
    const LayerWeights& w = args_.weights;
    const LayerStages& stored = args_.stages;
    const Tensor ln1_out =
        stage("ln1_out", norm("ln1", args_.input, w.ln1_gamma)["out"], stored.ln1_out);
    const Tensor q = stage("q", rotated(project("q", ln1_out, w.wq, w.bq)["out"]), stored.q);
    const Tensor k = stage("k", rotated(project("k", ln1_out, w.wk, w.bk)["out"]), stored.k);
    const Tensor v = stage("v", project("v", ln1_out, w.wv, w.bv)["out"], stored.v);
    const Tensor attn_out = stage("attn_out", attend(q, k, v)["out"], stored.attn_out);
    const Residual middle = residual("residual1", args_.input,
                                     project("o", attn_out, w.wo, w.bo)["out"], stored.residual1);
    const Tensor& residual1 = middle.rounded;
    const Tensor ln2_out =
        stage("ln2_out", norm("ln2", residual1, w.ln2_gamma)["out"], stored.ln2_out);
    const Tensor fc1_out =
        stage("fc1_out", project("1", ln2_out, w.w1, w.b1)["out"], stored.fc1_out);
    const Tensor swiglu_out = stage("swiglu_out", activate(fc1_out)["out"], stored.swiglu_out);
    results_["out"] = plus(middle, project("2", swiglu_out, w.w2, w.b2)["out"], precision_);
    if (!args_.d_out) return results_;

    const LayerStages& d = args_.stage_gradients;
    const Tensor d_swiglu_out = stage(
        "d_swiglu_out", project("2", swiglu_out, w.w2, w.b2, args_.d_out)["d_x"], d.swiglu_out);
    Expectations halves = activate(fc1_out, d_swiglu_out);
    const Tensor d_fc1_out =
        stage("d_fc1_out", side_by_side(halves["d_gate"], halves["d_up"]), d.fc1_out);
    const Tensor d_ln2_out =
        stage("d_ln2_out", project("1", ln2_out, w.w1, w.b1, d_fc1_out)["d_x"], d.ln2_out);
    const Residual d_middle =
        residual("d_residual1", args_.d_out, norm("ln2", residual1, w.ln2_gamma, d_ln2_out)["d_x"],
                 d.residual1);
    const Tensor& d_residual1 = d_middle.rounded;
    const Tensor d_attn_out =
        stage("d_attn_out", project("o", attn_out, w.wo, w.bo, d_residual1)["d_x"], d.attn_out);
    Expectations heads = attend(q, k, v, d_attn_out);
    const Tensor d_q = unrotated(stage("d_q", heads["d_q"], d.q));
    const Tensor d_k = unrotated(stage("d_k", heads["d_k"], d.k));
    const Tensor d_v = stage("d_v", heads["d_v"], d.v);
    Expected sum = project("q", ln1_out, w.wq, w.bq, d_q)["d_x"];
    sum = add(hidden(sum), project("k", ln1_out, w.wk, w.bk, d_k)["d_x"]);
    sum = add(hidden(sum), project("v", ln1_out, w.wv, w.bv, d_v)["d_x"]);
    const Tensor d_ln1_out = stage("d_ln1_out", sum, d.ln1_out);
    results_["d_input"] =
        plus(d_middle, norm("ln1", args_.input, w.ln1_gamma, d_ln1_out)["d_x"], precision_);
    return results_;
  }

 private:
  Tensor stage(const std::string& name, const Expected& expected, const TensorView& stored) {
    results_[name] = expected;
    return noise_.carry(expected, stored);
  }
  Residual residual(const std::string& name, const TensorView& base, const Expected& branch,
                    const TensorView& stored) {
    return noise_.carry(base, branch, results_[name] = add(base, branch), stored);
  }

  // An intermediate that has no name.
  Tensor hidden(const Expected& expected) { return noise_.carry(expected, {}); }
  Expected add(const TensorView& a, const Expected& b) const { return plus(a, b, precision_); }

  Expectations norm(const std::string& name, const TensorView& x, const TensorView& gamma,
                    const TensorView& d_out = {}) {
    Expectations e = rmsnorm(
        {.x = x, .gamma = gamma, .d_out = d_out, .options = {args_.options.eps}}, precision_);
    results_[name + "_rstd"] = e["rstd"];
    if (d_out) results_["d_" + name + "_gamma"] = e["d_gamma"];
    return e;
  }

  // `name` follows the w and the b of the weight and the bias.
  Expectations project(const std::string& name, const TensorView& x, const TensorView& weight,
                       const TensorView& bias, const TensorView& d_out = {}) {
    const Index inputs = x.shape[-1], outputs = weight.elements() / inputs;
    const Tensor dense = weight.is_dense() ? Tensor{weight} : Tensor::dense_copy(weight);
    const Tensor matrix = reshaped(dense, {outputs, inputs});
    const Tensor row = bias ? reshaped(Tensor::dense_copy(bias), {outputs}) : Tensor();
    Expectations e = linear({.x = x, .weight = matrix, .bias = row, .d_out = d_out}, precision_);
    if (d_out) results_["d_w" + name] = reshaped(e["d_weight"], weight.shape);
    if (d_out && bias) results_["d_b" + name] = reshaped(e["d_bias"], bias.shape);
    return e;
  }

  // [...,T,heads·D] as [B,T,heads,D], and back.
  Tensor by_head(const Tensor& rows) const {
    if (!rows) return {};
    return reshaped(rows, {problem_.batch, problem_.tokens, rows.shape[-1] / problem_.head_dim,
                           problem_.head_dim});
  }
  Expected by_row(const Expected& heads) const {
    return reshaped(heads, args_.input.shape.with(-1, heads.value.shape[2] * problem_.head_dim));
  }

  Expectations rope_of(const Tensor& x, const Tensor& d_out) const {
    return rope({.x = by_head(x),
                 .cos = args_.rope_cos,
                 .sin = args_.rope_sin,
                 .d_out = by_head(d_out),
                 .options = {.layout = Layout::bshd, .pos_offset = args_.options.pos_offset}},
                precision_);
  }
  Expected rotated(const Expected& x) {
    return args_.rope_cos ? by_row(rope_of(hidden(x), {})["out"]) : x;
  }
  Tensor unrotated(const Tensor& d_out) {
    return args_.rope_cos ? hidden(by_row(rope_of(d_out, d_out)["d_x"])) : d_out;
  }

  Expectations attend(const Tensor& q, const Tensor& k, const Tensor& v,
                      const Tensor& d_out = {}) const {
    Expectations e = attention({.q = by_head(q),
                                .k = by_head(k),
                                .v = by_head(v),
                                .d_out = by_head(d_out),
                                .options = {.layout = Layout::bshd, .causal = true}},
                               precision_);
    e.erase("lse");
    for (auto& [name, expected] : e) expected = by_row(expected);
    return e;
  }

  Expectations activate(const Tensor& fc1_out, const Tensor& d_out = {}) const {
    const Index width = problem_.intermediate;
    return swiglu({.gate = fc1_out.slice(-1, 0, width),
                   .up = fc1_out.slice(-1, width, width),
                   .d_out = d_out},
                  precision_);
  }

  const LayerArgs& args_;
  const LayerProblem& problem_;
  const Precision& precision_;
  Noise& noise_;
  Expectations results_;
};

}  // namespace

Expectations layer(const LayerArgs& args, const Precision& precision) {
  const LayerProblem problem = validate(args);
  return with_spread(precision,
                     [&](Noise& noise) { return Pass(args, problem, precision, noise).run(); });
}

Expectations layer_values(const LayerArgs& args) { return layer(args, values_only()); }

}  // namespace kernvet::reference
