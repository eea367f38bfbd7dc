#include <cmath>
#include <limits>

#include "properties/judge/relations.h"
#include "properties/op/values.h"
#include "properties/ops/attention/op.h"
#include "properties/ops/attention/pages.h"
#include "reference/numerics/number_format.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

constexpr double kAnything = std::numeric_limits<double>::infinity();

// A case with its validated sizes.
struct View {
  AttentionArgs args;
  AttentionProblem problem;

  explicit View(const Case& call) : args(attention_args(call)), problem(validate(args)) {}
  // [B,H,rows,...], of an operand or of an output.
  TensorView heads(std::string_view name, const TensorView& tensor) const {
    return name == "lse" ? problem.by_row(tensor) : problem.by_head(tensor);
  }
  int row_axis() const { return args.options.layout == Layout::bhsd ? 2 : 1; }
};

void require(bool condition, std::string_view relation, std::string_view what) {
  if (!condition) reject("relation={} needs {}", relation, what);
}

// All of these lay out per-score inputs, or draw dropout, by position.
void require_plain(const Case& call, std::string_view relation) {
  const bool plain = !call.has("bias") && !call.has("mask") && !call.has("keep") &&
                     !call.has("q_scale") && !call.has("block_table") &&
                     call.options.real("dropout_p") == 0;
  require(plain, relation, "a case without bias, mask, dropout, pages or FP8");
  require(call["q"].elements() > 0 && call["k"].elements() > 0, relation,
          "at least one query and one key");
  require((call.options.word("layout") == "thd") == (relation == "packed"), relation,
          relation == "packed" ? "layout=thd" : "a layout other than thd");
}

Case forward_only(Case call) {
  call.tensors.erase("d_out");
  return call;
}

void fill(const TensorView& view, double value) {
  reference::write_all(view, std::vector<double>(view.elements(), value).data());
}

// Copies parts of another call's `out` and `lse` into predictions that otherwise say nothing.
using Copier =
    std::function<void(std::string_view name, const TensorView& from, const TensorView& to)>;

Estimates transplant(const Case& original, const Estimates& other, const Copier& copy) {
  Estimates predicted;
  for (const char* name : {"out", "lse"}) {
    if (!original.has(name) || !other.contains(name)) continue;
    const Estimate& to = predicted[name] = {Tensor::zeros(DType::f64, original[name].shape),
                                            Tensor::zeros(DType::f64, original[name].shape)};
    fill(to.allowance, kAnything);
    copy(name, other.at(name).value, to.value);
    copy(name, other.at(name).allowance, to.allowance);
  }
  return predicted;
}

// The middle key, which under a causal mask or a window some rows see and some do not.
std::vector<Case> with_loud_key(const Case& inputs) {
  require_plain(inputs, "hidden_keys");
  const View view(inputs);
  Case changed = forward_only(inputs);
  for (const char* name : {"k", "v"}) {
    const Tensor copy = changed.tensors[name] = Tensor::dense_copy(inputs[name]);
    fill(view.problem.by_head(copy).at(2, view.problem.key_rows / 2), name[0] == 'k' ? 2 : 1000);
  }
  return {changed};
}

Estimates rows_that_cannot_see_it(const Case& original, const std::vector<Estimates>& results) {
  const View view(original);
  const AttentionOptions& options = view.args.options;
  const Index key = view.problem.key_rows / 2, right = options.causal ? 0 : options.window_right;
  return transplant(original, results[0],
                    [&](std::string_view name, const TensorView& from, const TensorView& to) {
                      for (Index b = 0; b < view.problem.batch; ++b) {
                        const Sequence s = view.problem.sequence(b);
                        for (Index i = 0; i < s.queries; ++i) {
                          const Index ahead =
                              key - i -
                              (options.align == Align::top_left ? 0 : s.used_keys - s.queries);
                          if (key >= s.used_keys || (right >= 0 && ahead > right) ||
                              (options.window_left >= 0 && -ahead > options.window_left)) {
                            copy_elements(view.heads(name, from).at(0, b).at(1, i),
                                          view.heads(name, to).at(0, b).at(1, i));
                          }
                        }
                      }
                    });
}

std::vector<Case> last_query_alone(const Case& inputs) {
  require_plain(inputs, "decode");
  const View view(inputs);
  // A draw does not know the kernel's conventions.
  if (!inputs.options.is_set("align") && view.args.options.align == Align::top_left) return {};
  require(view.args.options.align == Align::bottom_right, "decode", "align=bottom_right");
  Case decode = forward_only(inputs);
  decode.tensors["q"] =
      Tensor::dense_copy(inputs["q"].slice(view.row_axis(), view.problem.query_rows - 1, 1));
  return {decode};
}

Estimates last_row(const Case& original, const std::vector<Estimates>& results) {
  const View view(original);
  return transplant(original, results[0],
                    [&](std::string_view name, const TensorView& from, const TensorView& to) {
                      copy_elements(view.heads(name, from),
                                    view.heads(name, to).slice(2, view.problem.query_rows - 1, 1));
                    });
}

// Queries are padded on the side that leaves their diagonal where it was.
Index first_padded_query(const View& view, Index b) {
  return view.args.options.align == Align::top_left
             ? 0
             : view.problem.longest_queries - view.problem.sequence(b).queries;
}

std::vector<Case> as_padded_batch(const Case& inputs) {
  require_plain(inputs, "packed");
  const View view(inputs);
  const AttentionProblem& problem = view.problem;
  Case padded = forward_only(inputs);
  padded.options.set("layout", "bhsd");
  padded.tensors.erase("cu_seqlens_q");
  padded.tensors.erase("cu_seqlens_k");
  Integers used(problem.batch);
  for (const std::string name : {"q", "k", "v"}) {
    const TensorView packed = problem.by_head(inputs[name]);
    const bool queries = name == "q";
    const Tensor batch = padded.tensors[name] = Tensor::zeros(
        packed.dtype,
        packed.shape.with(2, queries ? problem.longest_queries : problem.longest_keys));
    for (Index b = 0; b < problem.batch; ++b) {
      const Sequence s = problem.sequence(b);
      const Index count = queries ? s.queries : s.used_keys;
      copy_elements(packed.at(0, b).slice(1, queries ? s.first_query : s.first_key, count),
                    batch.at(0, b).slice(1, queries ? first_padded_query(view, b) : 0, count));
      used[b] = s.used_keys;
    }
  }
  padded.tensors["seqlens_k"] = integer_tensor(used);
  return {padded};
}

Estimates unpadded_rows(const Case& original, const std::vector<Estimates>& results) {
  const View view(original);
  return transplant(original, results[0],
                    [&](std::string_view name, const TensorView& from, const TensorView& to) {
                      for (Index b = 0; b < view.problem.batch; ++b) {
                        const Sequence s = view.problem.sequence(b);
                        copy_elements(
                            from.at(0, b).slice(1, first_padded_query(view, b), s.queries),
                            view.heads(name, to).at(0, b).slice(1, s.first_query, s.queries));
                      }
                    });
}

std::vector<Case> with_repeated_heads(const Case& inputs) {
  require(!inputs.has("k_scale") && !inputs.has("v_scale"), "gqa", "a case without FP8");
  return {with_kv_heads(inputs, false)};
}

std::vector<Case> as_contiguous(const Case& inputs) {
  require(inputs.has("block_table"), "paged", "paged=true");
  return {without_pages(inputs)};
}

Estimates same_rows(const Case& /*original*/, const std::vector<Estimates>& results) {
  Estimates predicted = results[0];
  std::erase_if(predicted, [](const auto& named) {
    return !contains({"out", "lse", "d_q"}, named.first);
  });
  return predicted;
}

std::vector<Case> two_halves(const Case& inputs) {
  require_plain(inputs, "halves");
  const View view(inputs);
  const bool all_visible = !inputs.options.flag("causal") && inputs.options.is_default("window") &&
                           !inputs.has("seqlens_k");
  require(all_visible && !inputs.has("alibi_slopes") && !inputs.has("sinks") &&
              view.problem.key_rows >= 2,
          "halves", "two keys or more, all visible, without ALiBi or sinks");
  const Index keys = view.problem.key_rows;
  std::vector<Case> halves(2, forward_only(inputs));
  for (const char* name : {"k", "v"}) {
    halves[0].tensors[name] = Tensor::dense_copy(inputs[name].slice(view.row_axis(), 0, keys / 2));
    halves[1].tensors[name] =
        Tensor::dense_copy(inputs[name].slice(view.row_axis(), keys / 2, keys - keys / 2));
  }
  return halves;
}

// out = w · out_a + (1 - w) · out_b, where w = sigmoid(lse_a - lse_b).
Estimates merged_by_lse(const Case& original, const std::vector<Estimates>& results) {
  const Estimates &a = results[0], &b = results[1];
  if (!a.contains("lse") || !b.contains("lse")) return {};
  const View view(original);
  const double to_natural = original.has_convention("lse_base_2") ? std::log(2.0) : 1;
  const auto flat = [&](std::string_view name, const Tensor& tensor) {
    return reference::read_all(view.heads(name, tensor));
  };
  const auto lse_a = flat("lse", a.at("lse").value), lse_b = flat("lse", b.at("lse").value);
  const auto slack_a = flat("lse", a.at("lse").allowance),
             slack_b = flat("lse", b.at("lse").allowance);
  const auto out_b = flat("out", b.at("out").value), allowed_b = flat("out", b.at("out").allowance);
  auto out = flat("out", a.at("out").value), allowed = flat("out", a.at("out").allowance);
  for (std::size_t i = 0; i < out.size(); ++i) {
    const std::size_t row = i / view.problem.value_dim;
    const auto share = [&](double shift) {
      return 1 / (1 + std::exp(to_natural * (lse_b[row] - lse_a[row] + shift)));
    };
    const double slack = slack_a[row] + slack_b[row], w = share(0),
                 w_error = share(-slack) - share(slack);
    allowed[i] = (w + w_error) * allowed[i] + (1 - w + w_error) * allowed_b[i] +
                 w_error * std::abs(out[i] - out_b[i]);
    out[i] = w * out[i] + (1 - w) * out_b[i];
  }
  const Estimate merged{Tensor::zeros(DType::f64, original["out"].shape),
                        Tensor::zeros(DType::f64, original["out"].shape)};
  reference::write_all(view.heads("out", merged.value), out.data());
  reference::write_all(view.heads("out", merged.allowance), allowed.data());
  return {{"out", merged}};
}

}  // namespace

Case with_kv_heads(const Case& call, bool by_modulo) {
  const View view(call);
  const Index kv_heads = view.problem.kv_heads, heads = view.problem.query_heads;
  Case repeated = call;
  for (const std::string name : {"k", "v", "k_scale", "v_scale"}) {
    if (!call.has(name)) continue;
    const bool scale = name.size() > 1;
    const bool paged = view.problem.paged();
    const TensorView from =
        scale ? call[name].broadcast_to({paged ? 1 : view.problem.batch, kv_heads}) : call[name];
    const Layout layout = view.args.options.layout;
    const int axis = !scale && (paged ? pool_layout(layout) : layout) == Layout::bshd ? 2 : 1;
    const Tensor to = repeated.tensors[name] =
        Tensor::zeros(from.dtype, from.shape.with(axis, heads));
    for (Index h = 0; h < heads; ++h) {
      copy_elements(from.at(axis, by_modulo ? h % kv_heads : h / view.problem.group()),
                    to.at(axis, h));
    }
    repeated.tensors.erase("d_" + name);
  }
  return repeated;
}

std::vector<Relation> attention_relations() {
  return {{"hidden_keys", "a key changes nothing in the rows that cannot see it", with_loud_key,
           rows_that_cannot_see_it},
          {"decode", "decoding the last query equals the last row of prefill", last_query_alone,
           last_row},
          {"packed", "packed sequences equal a padded batch", as_padded_batch, unpadded_rows},
          {"gqa", "GQA equals repeated KV heads", with_repeated_heads, same_rows},
          {"halves", "two halves of the keys, merged by lse, equal the whole", two_halves,
           merged_by_lse},
          {"paged", "paged equals contiguous", as_contiguous, same_rows}};
}

}  // namespace kernvet
