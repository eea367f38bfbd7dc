#include "reference/spec/layer.h"

#include "reference/spec/checks.h"

namespace kernvet {

const std::array<NamedMember<LayerWeights>, 14> kLayerWeights{{
    {"ln1_gamma", "d_ln1_gamma", &LayerWeights::ln1_gamma},
    {"wq", "d_wq", &LayerWeights::wq},
    {"bq", "d_bq", &LayerWeights::bq},
    {"wk", "d_wk", &LayerWeights::wk},
    {"bk", "d_bk", &LayerWeights::bk},
    {"wv", "d_wv", &LayerWeights::wv},
    {"bv", "d_bv", &LayerWeights::bv},
    {"wo", "d_wo", &LayerWeights::wo},
    {"bo", "d_bo", &LayerWeights::bo},
    {"ln2_gamma", "d_ln2_gamma", &LayerWeights::ln2_gamma},
    {"w1", "d_w1", &LayerWeights::w1},
    {"b1", "d_b1", &LayerWeights::b1},
    {"w2", "d_w2", &LayerWeights::w2},
    {"b2", "d_b2", &LayerWeights::b2},
}};

const std::array<NamedMember<LayerStages>, 9> kLayerStages{{
    {"ln1_out", "d_ln1_out", &LayerStages::ln1_out},
    {"q", "d_q", &LayerStages::q},
    {"k", "d_k", &LayerStages::k},
    {"v", "d_v", &LayerStages::v},
    {"attn_out", "d_attn_out", &LayerStages::attn_out},
    {"residual1", "d_residual1", &LayerStages::residual1},
    {"ln2_out", "d_ln2_out", &LayerStages::ln2_out},
    {"fc1_out", "d_fc1_out", &LayerStages::fc1_out},
    {"swiglu_out", "d_swiglu_out", &LayerStages::swiglu_out},
}};

namespace {

const Checks check_layer("layer");

LayerProblem read_sizes(const LayerArgs& args) {
  const LayerWeights& w = args.weights;
  check_layer.rows("input", args.input);
  if (args.input.rank() != 2) check_layer.rank("input", args.input, 3, "[B,T,E], or [T,E]");
  for (const auto& weight : kLayerWeights) {
    if (!weight.name.starts_with('b')) check_layer.rows(weight.name, w.*weight.member);
  }
  LayerProblem problem{.batch = args.input.rank() == 3 ? args.input.shape[0] : 1,
                       .tokens = args.input.shape[-2],
                       .embedding = args.input.shape[-1],
                       .heads = args.options.num_heads,
                       .kv_heads = args.options.num_kv_heads.value_or(args.options.num_heads),
                       .intermediate = w.w2.shape[-1]};
  if (problem.heads < 1) check_layer.fail("option num_heads is needed, and must be at least 1");
  if (problem.kv_heads < 1 || problem.heads % problem.kv_heads != 0) {
    check_layer.fail("option num_heads is {}, which is not a multiple of num_kv_heads, {}",
                     problem.heads, problem.kv_heads);
  }
  const Index channels = w.wq.shape.without(-1).elements();
  if (channels == 0 || channels % problem.heads != 0) {
    check_layer.fail("wq has shape {}, whose {} rows do not divide into num_heads = {} heads",
                     to_string(w.wq.shape), channels, problem.heads);
  }
  problem.head_dim = channels / problem.heads;
  return problem;
}

// `split` is the shape with axis `axis` in two parts; the merged one is accepted too.
void check_either(std::string_view name, const TensorView& view, const Shape& split, int axis,
                  std::string_view split_axes, std::string_view merged_axes) {
  if (view.rank() == split.rank()) return check_layer.shape(name, view, split, split_axes);
  check_layer.shape(name, view, split.without(axis).with(axis, split[axis] * split[axis + 1]),
                    merged_axes);
}

void check_weights(const LayerWeights& w, const LayerProblem& p) {
  const Index e = p.embedding, d = p.head_dim, f = p.intermediate;
  check_layer.shape("ln1_gamma", w.ln1_gamma, {e}, "[E]");
  check_either("wq", w.wq, {p.heads, d, e}, 0, "[H,D,E]", "[H·D,E]");
  check_either("bq", w.bq, {p.heads, d}, 0, "[H,D]", "[H·D]");
  check_either("wk", w.wk, {p.kv_heads, d, e}, 0, "[Hkv,D,E]", "[Hkv·D,E]");
  check_either("bk", w.bk, {p.kv_heads, d}, 0, "[Hkv,D]", "[Hkv·D]");
  check_either("wv", w.wv, {p.kv_heads, d, e}, 0, "[Hkv,D,E]", "[Hkv·D,E]");
  check_either("bv", w.bv, {p.kv_heads, d}, 0, "[Hkv,D]", "[Hkv·D]");
  check_either("wo", w.wo, {e, p.heads, d}, 1, "[E,H,D]", "[E,H·D]");
  check_layer.shape("bo", w.bo, {e}, "[E]");
  check_layer.shape("ln2_gamma", w.ln2_gamma, {e}, "[E]");
  check_layer.shape("w2", w.w2, {e, f}, "[E,F]");
  check_layer.shape("b2", w.b2, {e}, "[E]");
  check_either("w1", w.w1, {2, f, e}, 0, "[2,F,E]", "[2F,E]");
  check_either("b1", w.b1, {2, f}, 0, "[2,F]", "[2F]");
}

void check_tables(const LayerArgs& args, const LayerProblem& problem) {
  check_layer.needs("rope_cos", args.rope_cos, "rope_sin", args.rope_sin);
  check_layer.needs("rope_sin", args.rope_sin, "rope_cos", args.rope_cos);
  if (!args.rope_cos) return;
  check_layer.rows("rope_cos", args.rope_cos);
  check_layer.rank("rope_cos", args.rope_cos, 2, "[P,R/2]");
  check_layer.shape("rope_sin", args.rope_sin, args.rope_cos.shape, "[P,R/2]");
  const Index rows = args.rope_cos.shape[0], rotated = 2 * args.rope_cos.shape[1];
  const Index first = args.options.pos_offset;
  if (rotated > problem.head_dim) {
    check_layer.fail("rope_cos has shape {}, which rotates {} channels, but a head has {}",
                     to_string(args.rope_cos.shape), rotated, problem.head_dim);
  }
  if (first < 0 || first > rows - problem.tokens) {
    check_layer.fail(
        "{} tokens from position {} (pos_offset) reach outside the {} rows of the rope_cos and "
        "rope_sin tables",
        problem.tokens, first, rows);
  }
}

}  // namespace

Index LayerProblem::width_of(TensorView LayerStages::*stage) const {
  if (stage == &LayerStages::q || stage == &LayerStages::attn_out) return heads * head_dim;
  if (stage == &LayerStages::k || stage == &LayerStages::v) return kv_heads * head_dim;
  if (stage == &LayerStages::fc1_out) return 2 * intermediate;
  return stage == &LayerStages::swiglu_out ? intermediate : embedding;
}

LayerProblem validate(const LayerArgs& args) {
  check_layer.not_negative("eps", args.options.eps);
  const LayerProblem problem = read_sizes(args);
  const Shape& rows = args.input.shape;
  check_weights(args.weights, problem);
  check_tables(args, problem);
  check_layer.shape("d_out", args.d_out, rows, "that of input");
  check_layer.shape("out", args.out, rows, "that of input");
  check_layer.shape("ln1_rstd", args.ln1_rstd, rows.without(-1), "[...,T]");
  check_layer.shape("ln2_rstd", args.ln2_rstd, rows.without(-1), "[...,T]");
  check_layer.gradient("d_input", args.d_input, args.input, args.d_out);
  for (const auto& [name, gradient_name, member] : kLayerWeights) {
    check_layer.gradient(gradient_name, args.gradients.*member, args.weights.*member, args.d_out);
  }
  for (const auto& [name, gradient_name, member] : kLayerStages) {
    const Shape shape = rows.with(-1, problem.width_of(member));
    check_layer.shape(name, args.stages.*member, shape, "[...,T,width]");
    check_layer.shape(gradient_name, args.stage_gradients.*member, shape, "[...,T,width]");
    check_layer.needs(gradient_name, args.stage_gradients.*member, "d_out", args.d_out);
  }
  return problem;
}

}  // namespace kernvet
