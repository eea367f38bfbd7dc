// The small layer, put together from the other small kernels. They see its fault by name, so
// `layer.kv_head_by_modulo` is attention's mistake inside a layer.
#include "properties/ops/layer/op.h"

#include "properties/faults/small_kernels.h"

namespace kernvet::faults {
namespace {

Tensor reshaped(const Tensor& dense, const Shape& shape) {
  return dense.viewed_as(TensorView::dense(dense.data, dense.dtype, shape));
}

class Layer {
 public:
  Layer(const Case& call, const Variant& variant)
      : call_(call), variant_(variant), problem_(validate(layer_args(call))) {}

  void forward() {
    t_["ln1_out"] = norm("ln1", given("input"));
    t_["q"] = rotated(project("q", t_["ln1_out"]), false);
    t_["k"] = rotated(project("k", t_["ln1_out"]), false);
    t_["v"] = project("v", t_["ln1_out"]);
    t_["attn_out"] = by_row(attend({})["out"]);
    t_["residual1"] = sum(given("input"), project("o", t_["attn_out"]));
    t_["ln2_out"] = norm("ln2", t_["residual1"]);
    t_["fc1_out"] = project("1", t_["ln2_out"]);
    t_["swiglu_out"] = activate({})["out"];
    t_["out"] = sum(t_["residual1"], project("2", t_["swiglu_out"]));
  }

  void backward() {
    t_["d_swiglu_out"] = project("2", t_["swiglu_out"], given("d_out"));
    TensorMap halves = activate(t_["d_swiglu_out"]);
    const Tensor both = t_["d_fc1_out"] = Tensor::zeros(t_["fc1_out"].dtype, t_["fc1_out"].shape);
    copy_elements(halves["d_gate"], half(both, 0));
    copy_elements(halves["d_up"], half(both, 1));
    t_["d_ln2_out"] = project("1", t_["ln2_out"], both);
    t_["d_residual1"] = sum(given("d_out"), norm("ln2", t_["residual1"], t_["d_ln2_out"]));
    t_["d_attn_out"] = project("o", t_["attn_out"], t_["d_residual1"]);
    TensorMap heads = attend(t_["d_attn_out"]);
    for (const std::string name : {"q", "k", "v"}) {
      const Tensor gradient = t_["d_" + name] = by_row(heads["d_" + name]);
      const Tensor share =
          project(name, t_["ln1_out"], name == "v" ? gradient : rotated(gradient, true));
      t_["d_ln1_out"] = name == "q" ? share : sum(t_["d_ln1_out"], share);
    }
    t_["d_input"] = sum(t_["d_residual1"], norm("ln1", given("input"), t_["d_ln1_out"]));
  }

  void write_outputs() {
    for (const std::string_view name : call_.stored_outputs()) {
      Floats values = read(t_[std::string(name)]);
      if (name.starts_with("d_b") && variant_.is("bias_gradient_accumulates")) {
        const Floats old = read(call_[name]);
        for (std::size_t i = 0; i < values.size(); ++i) values[i] += old[i];
      }
      write(call_[name], values);
    }
  }

 private:
  Tensor given(const std::string& name) const {
    if (!call_.has(name)) return {};
    const bool forgets_padding =
        variant_.is("head_padding_ignored") && name == "wq" && call_[name].rank() == 3;
    TensorView view = call_[name];
    if (forgets_padding) view.strides[0] = view.shape[1] * view.strides[1];
    return Tensor::dense_copy(view);
  }

  // Runs a small kernel on the tensors that are present, and returns them with its outputs.
  TensorMap run(std::string_view op, TensorMap inputs,
                const std::vector<std::pair<const char*, OptionValue>>& options = {}) const {
    Case call(op_named(op));
    std::erase_if(inputs, [](const auto& named) { return !named.second; });
    call.tensors = std::move(inputs);
    for (const auto& [name, value] : options) call.options.set(name, value);
    for (const OutputSlot& slot : call.op->plan(call)) {
      if (!slot.extra) call.tensors[slot.name] = Tensor::zeros(slot.dtype, slot.shape);
    }
    small_kernels().at(op).run(call, variant_);
    return call.tensors;
  }

  // These two return `out`, or with a d_out, d_x.
  Tensor norm(const std::string& name, const Tensor& x, const Tensor& d_out = {}) {
    TensorMap results =
        run("rmsnorm", {{"x", x}, {"gamma", given(name + "_gamma")}, {"d_out", d_out}},
            {{"eps", call_.options.real("eps")}});
    t_[name + "_rstd"] = results["rstd"];
    t_["d_" + name + "_gamma"] = results["d_gamma"];
    return results[d_out ? "d_x" : "out"];
  }
  Tensor project(const std::string& name, const Tensor& x, const Tensor& d_out = {}) {
    const Tensor weight = given("w" + name), bias = given("b" + name);
    const Index outputs = weight.elements() / x.shape[-1];
    TensorMap results = run("linear", {{"x", x},
                                       {"weight", reshaped(weight, {outputs, x.shape[-1]})},
                                       {"bias", bias ? reshaped(bias, {outputs}) : bias},
                                       {"d_out", d_out}});
    t_["d_w" + name] = results["d_weight"];
    t_["d_b" + name] = results["d_bias"];
    return results[d_out ? "d_x" : "out"];
  }

  Tensor by_head(const Tensor& rows) const {
    if (!rows) return {};
    return reshaped(rows, {problem_.batch, problem_.tokens, rows.shape[-1] / problem_.head_dim,
                           problem_.head_dim});
  }
  Tensor by_row(const Tensor& heads) const {
    return reshaped(heads, call_["input"].shape.with(-1, heads.shape[2] * problem_.head_dim));
  }
  Tensor rotated(const Tensor& rows, bool gradient) const {
    if (!call_.has("rope_cos")) return rows;
    const Index offset =
        variant_.is("pos_offset_ignored") ? 0 : call_.options.integer("pos_offset");
    return by_row(run("rope",
                      {{"x", by_head(rows)},
                       {"cos", given("rope_cos")},
                       {"sin", given("rope_sin")},
                       {"d_out", gradient ? by_head(rows) : Tensor()}},
                      {{"layout", "bshd"}, {"pos_offset", offset}})[gradient ? "d_x" : "out"]);
  }
  TensorMap attend(const Tensor& d_out) {
    return run("attention",
               {{"q", by_head(t_["q"])},
                {"k", by_head(t_["k"])},
                {"v", by_head(t_["v"])},
                {"d_out", by_head(d_out)}},
               {{"layout", "bshd"}, {"causal", true}});
  }
  Tensor half(const Tensor& both, Index which) const {
    return both.viewed_as(both.slice(-1, which * problem_.intermediate, problem_.intermediate));
  }
  TensorMap activate(const Tensor& d_out) {
    return run(
        "swiglu",
        {{"gate", half(t_["fc1_out"], 0)}, {"up", half(t_["fc1_out"], 1)}, {"d_out", d_out}});
  }
  static Tensor sum(const Tensor& a, const Tensor& b) {
    Floats values = read(a);
    const Floats others = read(b);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] += others[i];
    Tensor result = Tensor::zeros(a.dtype, a.shape);
    write(result, values);
    return result;
  }

  const Case& call_;
  const Variant& variant_;
  LayerProblem problem_;
  TensorMap t_;  // every stage and gradient, by name
};

void layer(const Case& call, const Variant& variant) {
  Layer whole(call, variant);
  whole.forward();
  if (call.has("d_out")) whole.backward();
  whole.write_outputs();
}

}  // namespace

SmallKernel layer_small_kernel() {
  return {layer,
          {{"GQA", "layer.kv_head_by_modulo", "head mapping"},
           {"Strides, state", "layer.head_padding_ignored", "strides mishandled"},
           {"Dirty memory", "layer.bias_gradient_accumulates", "output not overwritten"},
           {"RoPE", "layer.other_pairing", "RoPE pairing"},
           {"RoPE", "layer.pos_offset_ignored", "pos_offset ignored"},
           {"RMSNorm", "layer.one_plus_gamma", "1 + gamma"}}};
}

}  // namespace kernvet::faults
