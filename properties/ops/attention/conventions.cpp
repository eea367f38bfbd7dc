#include "properties/ops/attention/conventions.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "properties/op/values.h"
#include "properties/ops/attention/op.h"
#include "properties/ops/attention/pages.h"
#include "reference/numerics/number_format.h"

namespace kernvet {
namespace ops::attention {
namespace {

void follow_lse_conventions(const Case& call, reference::Expected& lse) {
  const bool base_2 = call.has_convention("lse_base_2");
  const bool infinite = call.has_convention("empty_lse_inf");
  const bool zero = call.has_convention("empty_lse_zero");
  for (Index i = 0, count = lse.value.elements(); i < count; ++i) {
    double& value = lse.value.as<double>()[i];
    if (base_2) {
      value *= std::numbers::log2e;
      lse.drift.as<double>()[i] *= std::numbers::log2e;
    }
    if (std::isinf(value) && (infinite || zero)) value = zero ? 0 : -value;
  }
}

// Far from the other keys' values, so that padding which is attended to still shows.
bool make_padding_finite(Case& call) {
  bool changed = false;
  for (const char* name : {"k", "v"}) {
    std::vector<double> values = reference::read_all(call[name]);
    if (std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) continue;
    const Stream stream(0, name);
    // Heads that are all alike may be laid out in the same memory, so they must stay alike.
    const Shape shape = call[name].shape;
    const int axis = call.options.word("layout") == "bhsd" ? 1 : shape.rank() - 2;
    const Index step = shape.dense_strides()[axis];
    const auto in_first_head = [&](Index i) { return i - i / step % shape[axis] * step; };
    bool are_alike = true;
    for (Index i = 0; i < std::ssize(values) && are_alike; ++i)
      are_alike = !std::isfinite(values[i]) || values[i] == values[in_first_head(i)];
    for (Index i = 0; i < std::ssize(values); ++i) {
      if (!std::isfinite(values[i]))
        values[i] = (name[0] == 'v' ? 20 : 0) + stream.normal(are_alike ? in_first_head(i) : i);
    }
    const Tensor mended = Tensor::zeros(call[name].dtype, call[name].shape);
    reference::write_all(mended, values.data());
    call.tensors[name] = mended;
    changed = true;
  }
  return changed;
}

// Of each channel.
std::vector<double> largest_magnitudes(const TensorView& tensor) {
  std::vector<double> largest(tensor.shape[-1]);
  const std::vector<double> values = reference::read_all(tensor);
  for (std::size_t i = 0; i < values.size(); ++i) {
    double& own = largest[i % largest.size()];
    if (std::isfinite(values[i])) own = std::max(own, std::abs(values[i]));
  }
  return largest;
}

// Halves q until no q·k, scaled or not, can come near the largest value of its type.
bool make_scores_fit(Case& call) {
  const AttentionArgs args = attention_args(call);
  if (args.q.dtype != DType::f16) return false;  // the wider types hold every score that is drawn
  const std::vector<double> of_q = largest_magnitudes(args.q), of_k = largest_magnitudes(args.k);
  double bound = 0;
  for (std::size_t c = 0; c < of_q.size(); ++c) bound += of_q[c] * of_k[c];
  const double excess = bound * std::max(std::abs(validate(args).scale), 1.0) /
                        (reference::largest_value(DType::f16) / 2);
  if (excess <= 1) return false;
  const std::vector<double> q = reference::read_all(args.q);
  const double factor = two_to(-1 - std::ilogb(excess));
  call.tensors["q"] = tabulate(DType::f16, args.q.shape, [&](Index i) { return factor * q[i]; });
  return true;
}

}  // namespace
}  // namespace ops::attention

AttentionConventions::AttentionConventions(const Case& call) : call_(call) {
  if (!call.has_convention("empty_nan")) return;
  const AttentionArgs args = attention_args(call);
  const AttentionProblem problem = validate(args);
  empty_rows_ = Tensor::zeros(DType::boolean, problem.lse_shape());
  kv_heads_ = Tensor::zeros(DType::boolean, {problem.batch, problem.kv_heads});
  anywhere_ = Tensor::zeros(DType::boolean, {});
  const TensorView by_row = problem.by_row(empty_rows_);
  for (Index b = 0; b < problem.batch; ++b) {
    const Sequence sequence = problem.sequence(b);
    for (Index h = 0; h < problem.query_heads; ++h) {
      for (Index i = 0; i < sequence.queries; ++i) {
        if (!reference::is_empty_row(problem, b, h, i)) continue;
        // Packed sequences share their heads' flags.
        *by_row.address({b, h, sequence.first_query + i}) = *anywhere_.address(0) =
            *kv_heads_.address({problem.packed() ? 0 : b, h / problem.group()}) = std::byte{1};
      }
    }
  }
}

// Bool, in the output's shape. A NaN in one row of P reaches every key's gradient.
TensorView AttentionConventions::reached_by_empty_rows(const std::string& output) const {
  const AttentionArgs args = attention_args(call_);
  const Layout layout = args.options.layout;
  if (output == "lse") return empty_rows_;
  if (output == "d_bias" || output == "d_sinks")
    return anywhere_.broadcast_to((output == "d_bias" ? args.bias : args.sinks).shape);
  if (output == "d_k" || output == "d_v") {
    const TensorView flags = layout == Layout::bhsd   ? kv_heads_.with_axis(2).with_axis(3)
                             : layout == Layout::bshd ? kv_heads_.with_axis(1).with_axis(3)
                                                      : kv_heads_.slice(0, 0, 1).with_axis(2);
    return flags.broadcast_to((output == "d_k" ? args.k : args.v).shape);
  }
  const int rank = empty_rows_.rank();
  const TensorView rows =
      layout == Layout::bhsd ? TensorView(empty_rows_) : empty_rows_.transposed(rank - 2, rank - 1);
  return rows.with_axis(rank, (output == "out" ? args.v : args.q).shape[-1]);
}

void AttentionConventions::apply(reference::Piece& piece) const {
  reference::Expected& expected = piece.expected;
  if (piece.output == "lse") ops::attention::follow_lse_conventions(call_, expected);
  if (!anywhere_ || *anywhere_.address(0) == std::byte{0} || expected.exact) return;
  const TensorView reached = reached_by_empty_rows(piece.output);
  expected.alternative = Tensor::dense_copy(expected.value);
  for (Index i = 0, count = expected.value.elements(); i < count; ++i) {
    if (*reached.address(reached.shape.position_of(piece.offset_of(i))) != std::byte{0})
      expected.alternative.as<double>()[i] = std::nan("");
  }
}

std::string_view suit_attention_conventions(Case& call) {
  const bool needs_padding = call.has_convention("finite_padding") && call.has("seqlens_k");
  const bool repointed = needs_padding && make_entries_valid(call);
  const bool padded = (needs_padding && ops::attention::make_padding_finite(call)) || repointed;
  const bool scaled = call.has_convention("scores_fit") && ops::attention::make_scores_fit(call);
  // Pages are freed by the descriptor's own alignment. Under the other one, queries may see them.
  const bool refilled = call.has_convention("top_left") && !call.options.is_set("align") &&
                        has_freed_page(call) && ops::attention::make_padding_finite(call);
  if (refilled) return "top_left, under which queries would see freed pages";
  return padded ? "finite_padding" : scaled ? "scores_fit" : "";
}

}  // namespace kernvet
