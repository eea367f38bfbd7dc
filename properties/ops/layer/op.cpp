#include "properties/ops/layer/op.h"

#include <algorithm>
#include <cmath>

#include "properties/diagnosis/diagnosis.h"
#include "properties/judge/effort.h"
#include "properties/judge/judge.h"
#include "properties/ops/common/binding.h"
#include "properties/ops/common/common_inputs.h"
#include "reference/numerics/number_format.h"
#include "reference/ops/layer.h"

namespace kernvet {
namespace ops::layer {
namespace {

Schema schema() {
  const auto bias = [](const char* name, const char* shape) {
    return input(name, shape).optional();
  };
  std::vector<TensorSpec> tensors{input("input", "... T E").as_operand(),
                                  input("ln1_gamma", "E"),
                                  input("wq", "H·D E").as_operand(),
                                  input("bq", "H·D").optional("biases"),
                                  input("wk", "Hkv·D E"),
                                  bias("bk", "Hkv·D"),
                                  input("wv", "Hkv·D E"),
                                  bias("bv", "Hkv·D"),
                                  input("wo", "E H·D"),
                                  bias("bo", "E"),
                                  input("ln2_gamma", "E"),
                                  input("w1", "2F E"),
                                  bias("b1", "2F"),
                                  input("w2", "E F"),
                                  bias("b2", "E"),
                                  input("rope_cos", "P R/2").optional("pairs"),
                                  input("rope_sin", "P R/2").optional("pairs"),
                                  upstream_gradient("d_out", "out")};
  const auto stage = [](const char* name, const std::string& width) {
    return output(name, "... T " + width).as_extra();
  };
  tensors.insert(
      tensors.end(),
      {statistic("ln1_rstd", "... T").as_extra(), stage("ln1_out", "E"), stage("q", "H·D"),
       stage("k", "Hkv·D"), stage("v", "Hkv·D"), stage("attn_out", "H·D"), stage("residual1", "E"),
       statistic("ln2_rstd", "... T").as_extra(), stage("ln2_out", "E"), stage("fc1_out", "2F"),
       stage("swiglu_out", "F"), output("out", "... T E")});
  for (const std::string name :
       {"w2",        "b2", "swiglu_out", "fc1_out",  "w1", "b1",      "ln2_out",   "ln2_gamma",
        "residual1", "wo", "bo",         "attn_out", "q",  "k",       "v",         "wq",
        "bq",        "wk", "bk",         "wv",       "bv", "ln1_out", "ln1_gamma", "input"}) {
    TensorSpec own = gradient("d_" + name, name);
    own.is_extra = std::ranges::find(tensors, name, &TensorSpec::name)->is_extra;
    tensors.push_back(own);
  }
  return Schema(tensors);
}

std::vector<OutputSlot> plan(const Case& call) {
  const LayerArgs args = layer_args(call);
  const LayerProblem problem = validate(args);
  const TensorView& input = args.input;
  std::vector<OutputSlot> slots{{"out", input.dtype, input.shape}};
  for (const char* name : {"ln1_rstd", "ln2_rstd"}) {
    slots.push_back({name, statistics_type(input.dtype), input.shape.without(-1)});
  }
  for (const auto& stage : kLayerStages) {
    slots.push_back({std::string(stage.name), input.dtype,
                     input.shape.with(-1, problem.width_of(stage.member))});
  }
  return slots;
}

double flops(const Case& call, bool backward) {
  const LayerProblem p = validate(layer_args(call));
  const double rows = p.batch * p.tokens;
  const double linear =
      2 * rows * p.embedding * (2 * (p.heads + p.kv_heads) * p.head_dim + 3 * p.intermediate);
  const double causal_product = rows * p.heads * (p.tokens + 1) * p.head_dim;
  return backward ? 2 * linear + 5 * causal_product : linear + 2 * causal_product;
}

void generate_inputs(const Descriptor& d, Case& call) {
  if (!d.options.is_set("num_heads")) call.options.set("num_heads", Index{1});
  const Index heads = call.options.integer("num_heads");
  const Index kv_heads = optional_integer(d.options, "num_kv_heads").value_or(heads);
  const Index e = d.size("E"), head_dim = d.size("D"), f = d.size("F");
  const bool split = d.fields.flag("split");
  const auto channels = [&](Index outer, Index inner) {
    return split ? Shape{outer, inner} : Shape{outer * inner};
  };
  // Weights keep each stage's values near 1.
  const auto add_linear = [&](const std::string& name, const Shape& outputs, const Shape& inputs) {
    Shape shape = outputs;
    for (const Index size : inputs) shape.push_back(size);
    const double spread = 1 / std::sqrt(static_cast<double>(inputs.elements()));
    call.tensors["w" + name] = draw_tensor(d, "w" + name, d.dtype(), shape, {.spread = spread});
    if (d.fields.has_word("biases", name)) {
      call.tensors["b" + name] = draw_tensor(d, "b" + name, d.dtype(), outputs, {.spread = 0.5});
    }
  };
  add_linear("q", channels(heads, head_dim), {e});
  add_linear("k", channels(kv_heads, head_dim), {e});
  add_linear("v", channels(kv_heads, head_dim), {e});
  add_linear("o", {e}, channels(heads, head_dim));
  add_linear("1", channels(2, f), {e});
  add_linear("2", {e}, {f});
  for (const char* name : {"ln1_gamma", "ln2_gamma"})
    call.tensors[name] = draw_tensor(d, name, d.dtype(), {e}, {1, 0.25});
  call.tensors["input"] =
      draw_tensor(d, "input", d.dtype(), rows_shape(d, e), common_family(d.family()));
  add_d_out(d, rows_shape(d, e), call);
  if (d.size("pairs") > 0) {
    const Index rows = std::max<Index>(d.options.integer("pos_offset"), 0) + d.size("T");
    add_rope_tables(d, DType::f32, {rows, d.size("pairs")}, "rope_", call);
  }
}

// The layer has no option for these, but each equals a change to its weights.
std::vector<Mistake> mistakes(const Case& call) {
  const LayerArgs args = layer_args(call);
  const LayerProblem problem = validate(args);
  const Index head_dim = problem.head_dim, pairs = args.rope_cos ? args.rope_cos.shape[1] : 0;
  Mistake gemma{"1 + gamma", "the norms' weight is 1 + gamma", call};
  for (const char* name : {"ln1_gamma", "ln2_gamma"}) {
    const Tensor gamma = gemma.instead.tensors[name] = reference::converted(call[name], DType::f64);
    for (Index i = 0; i < gamma.elements(); ++i) gamma.as<double>()[i] += 1;
  }

  // Row r of the named stages and their weights is taken from row source(r).
  const auto reorder = [&](Case& changed, const std::string& stage, Index rows,
                           const std::function<Index(Index)>& source) {
    for (const std::string& name : {"w" + stage, "b" + stage, stage}) {
      if (!call.has(name)) continue;
      const Tensor from = Tensor::dense_copy(call[name]);
      const Index old_rows = (stage == "q" ? problem.heads : problem.kv_heads) * head_dim;
      const bool is_stage = name == stage;
      const Shape shape = is_stage         ? from.shape
                          : name[0] == 'w' ? Shape{old_rows, problem.embedding}
                                           : Shape{old_rows};
      const int axis = is_stage ? shape.rank() - 1 : 0;
      const Tensor to = changed.tensors[name] = Tensor::zeros(from.dtype, shape.with(axis, rows));
      const TensorView flat = TensorView::dense(from.data, from.dtype, shape);
      for (Index r = 0; r < rows; ++r)
        copy_elements(flat.slice(axis, source(r), 1), to.slice(axis, r, 1));
      changed.tensors.erase(call.op->schema.gradient_of(name)->name);
    }
  };
  Mistake pairing{"RoPE pairing", "neighbouring channels are paired, not i with i + R/2", call};
  const auto paired = [&](Index r) {
    const Index channel = r % head_dim;
    return channel >= 2 * pairs ? r : r - channel + channel % pairs * 2 + channel / pairs;
  };
  reorder(pairing.instead, "q", problem.heads * head_dim, paired);
  reorder(pairing.instead, "k", problem.kv_heads * head_dim, paired);
  Mistake mapping =
      with_option(call, "head mapping", "query head h reads KV head h % Hkv, not h / (H/Hkv)",
                  "num_kv_heads", problem.heads);
  for (const char* stage : {"k", "v"}) {
    reorder(mapping.instead, stage, problem.heads * head_dim,
            [&](Index r) { return r % (problem.kv_heads * head_dim); });
  }
  return {gemma, pairing, mapping};
}

// The reference runs nine times or more, and holds every stage and gradient twice over, with
// allowances.
void adjust_effort(const Case& call, Effort& effort) {
  effort.seconds *= 9;
  for (const OutputSlot& slot : call.op->plan(call)) {
    if (call.has_gradients() || !call.op->schema.has_role(slot.name, Role::gradient))
      effort.bytes += 72.0 * slot.shape.elements();
  }
}

// Without the stages, a layer's allowance has to cover all that they pass on, and the output's own
// rounding is relative to the input, which is often far larger than what the layer adds to it.
std::string blind_spot(const Case& call, const reference::Expectations& expectations) {
  if (call.has("q") || call.has("k")) return {};
  const auto would_pass = [&](const std::function<Tensor(std::string_view)>& instead) {
    return std::ranges::all_of(call.stored_outputs(), [&](std::string_view name) {
      const Tensor stored = reference::converted(instead(name), call[name].dtype);
      return judge_output(name, stored, expectations.find(name)->second).ok();
    });
  };
  const auto unchanged = [&](std::string_view name) {
    if (name == "out" || name == "residual1") return Tensor{call["input"]};
    return name == "d_input" ? Tensor{call["d_out"]} : Tensor::zeros(DType::f64, call[name].shape);
  };
  constexpr std::string_view kAdvice =
      " would pass too; store the stages (q, k, attn_out and so on) to have each judged";
  if (call["input"].elements() == 0) return {};
  if (would_pass(unchanged)) return "a layer that returns its input" + std::string(kAdvice);
  if (!call.has("rope_cos")) return {};

  Case unrotated = call.inputs_only();
  unrotated.tensors.erase("rope_cos");
  unrotated.tensors.erase("rope_sin");
  if (!call.has_gradients()) unrotated.tensors.erase("d_out");
  const reference::Expectations values = reference::layer_values(layer_args(unrotated));
  return would_pass([&](std::string_view name) { return values.find(name)->second.value; })
             ? "a layer without RoPE" + std::string(kAdvice)
             : "";
}

}  // namespace
}  // namespace ops::layer

LayerArgs layer_args(const Case& call) {
  const Options& options = call.options;
  LayerArgs args{.input = call["input"],
                 .rope_cos = call["rope_cos"],
                 .rope_sin = call["rope_sin"],
                 .d_out = call["d_out"],
                 .out = call["out"],
                 .d_input = call["d_input"],
                 .ln1_rstd = call["ln1_rstd"],
                 .ln2_rstd = call["ln2_rstd"],
                 .options = {.num_heads = optional_integer(options, "num_heads").value_or(0),
                             .num_kv_heads = optional_integer(options, "num_kv_heads"),
                             .eps = options.real("eps"),
                             .pos_offset = options.integer("pos_offset")}};
  for (const auto& [name, gradient_name, member] : kLayerWeights) {
    args.weights.*member = call[name];
    args.gradients.*member = call[gradient_name];
  }
  for (const auto& [name, gradient_name, member] : kLayerStages) {
    args.stages.*member = call[name];
    args.stage_gradients.*member = call[gradient_name];
  }
  return args;
}

Op layer_definition() {
  using namespace ops::layer;
  return {
      .name = "layer",
      .schema = schema(),
      .options = {OptionSpec::integer("num_heads", {}, 1).as(OptionSpec::Use::detail),
                  OptionSpec::integer("num_kv_heads", {}, 1).as(OptionSpec::Use::detail),
                  OptionSpec::real("eps", 1e-6), signed_option("pos_offset")},
      .fields =
          with_common_fields({batch_field(), count_field("T"), width_field("E"), width_field("D"),
                              width_field("F"), OptionSpec::integer("pairs", Index{0}, 0),
                              OptionSpec::words("biases", {"q", "k", "v", "o", "1", "2"}),
                              OptionSpec::flag("split").on_request()},
                             with_common_families({})),
      .reference =
          [](const Case& call, const reference::Precision& precision) {
            return reference::layer(layer_args(call), precision);
          },
      .has_stages = true,
      .plan = plan,
      .generate = generate_inputs,
      .resolve =
          [](Case& call) { call.options.set("num_kv_heads", validate(layer_args(call)).kv_heads); },
      .mistakes = mistakes,
      .blind_spot = blind_spot,
      .flops = flops,
      .adjust_effort = adjust_effort,
      .examples = layer_examples(),
      .model_sizes = {{"E", ModelSize::hidden},
                      {"D", ModelSize::head},
                      {"F", ModelSize::mlp_width},
                      {"num_heads", ModelSize::heads},
                      {"num_kv_heads", ModelSize::kv_heads},
                      {"pairs", ModelSize::rope_pairs},
                      {"eps", ModelSize::eps}},
      .python = {.positional = 1, .usual = {{"hidden_states", {"input"}}}, .guessed_first = true}};
}

}  // namespace kernvet
