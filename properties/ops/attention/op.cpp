#include "properties/ops/attention/op.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "properties/judge/effort.h"
#include "properties/ops/common/binding.h"
#include "reference/bounds/terms.h"
#include "reference/ops/attention.h"

namespace kernvet {
namespace ops::attention {
namespace {

std::vector<OutputSlot> plan(const Case& call) {
  const AttentionArgs args = attention_args(call);
  const AttentionProblem problem = validate(args);
  const DType out =
      dtype_of(call.options, "out_dtype", is_fp8(args.q.dtype) ? DType::bf16 : args.q.dtype);
  std::vector<OutputSlot> slots{{"out", out, problem.out_shape()},
                                {"lse", statistics_type(out), problem.lse_shape()},
                                {"keep_out", DType::boolean, problem.scores_shape(), true}};
  add_gradient_slots(call, {"q", "k", "v", "bias", "sinks"}, slots);
  return slots;
}

// Only scores inside a window count. Forward has two products, and backward five.
double flops(const Case& call, bool backward) {
  const AttentionArgs args = attention_args(call);
  const AttentionProblem problem = validate(args);
  const AttentionOptions& options = args.options;
  double scores = 0;
  for (Index b = 0; b < problem.batch; ++b) {
    const Sequence sequence = problem.sequence(b);
    const Index keys = sequence.used_keys, far = keys + sequence.queries;
    const auto reach = [&](Index side) { return side < 0 ? far : std::min(side, far); };
    for (Index i = 0; i < sequence.queries; ++i) {
      const Index diagonal = options.align == Align::top_left ? i : i + keys - sequence.queries;
      scores += std::clamp<Index>(diagonal + (options.causal ? 0 : reach(options.window_right)) + 1,
                                  0, keys) -
                std::clamp<Index>(diagonal - reach(options.window_left), 0, keys);
    }
  }
  const Index channels = backward ? 3 * problem.head_dim + 2 * problem.value_dim
                                  : problem.head_dim + problem.value_dim;
  return 2 * scores * problem.query_heads * channels;
}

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

reference::Expectations expect(const Case& call, const reference::Precision& precision) {
  reference::Expectations expectations =
      reference::attention(attention_args(call), precision, call.options.integer("sample_rows"));
  follow_lse_conventions(call, expectations["lse"]);
  return expectations;
}

void pieces(const Case& call, const reference::Precision& precision, const Sampling& sampling,
            const reference::PieceVisitor& visit) {
  const AttentionArgs args = attention_args(call);
  const AttentionProblem problem = validate(args);
  reference::attention_pieces(problem, precision, attention_selection(call, problem, sampling),
                              [&](reference::Piece piece) {
                                if (piece.output == "lse")
                                  follow_lse_conventions(call, piece.expected);
                                visit(std::move(piece));
                              });
}

// The reference holds one head's keys and values in float64, and all the sums of d_bias.
void adjust_effort(const Case& call, Effort& effort) {
  const AttentionArgs args = attention_args(call);
  const AttentionProblem problem = validate(args);
  const Index channels = problem.head_dim + problem.value_dim;
  effort.seconds *= 1 + 200.0 / channels;  // the work on each score, apart from the products
  if (const Index sample_rows = call.options.integer("sample_rows"); sample_rows > 0)
    effort.seconds *= std::min(64.0 * sample_rows / (problem.longest_queries + 1), 1.0);
  effort.bytes =
      8.0 * problem.longest_keys * channels + (args.d_bias ? 100.0 * args.bias.elements() : 0);
}

}  // namespace
}  // namespace ops::attention

AttentionArgs attention_args(const Case& call) {
  const Options& options = call.options;
  const bool top_left = options.is_set("align") ? options.word("align") == "top_left"
                                                : call.has_convention("top_left");
  return {.q = call["q"],
          .k = call["k"],
          .v = call["v"],
          .bias = call["bias"],
          .mask = call["mask"],
          .keep = call["keep"],
          .alibi_slopes = call["alibi_slopes"],
          .sinks = call["sinks"],
          .seqlens_k = call["seqlens_k"],
          .cu_seqlens_q = call["cu_seqlens_q"],
          .cu_seqlens_k = call["cu_seqlens_k"],
          .q_scale = call["q_scale"],
          .k_scale = call["k_scale"],
          .v_scale = call["v_scale"],
          .d_out = call["d_out"],
          .out = call["out"],
          .lse = call["lse"],
          .keep_out = call["keep_out"],
          .d_q = call["d_q"],
          .d_k = call["d_k"],
          .d_v = call["d_v"],
          .d_bias = call["d_bias"],
          .d_sinks = call["d_sinks"],
          .options = {.layout = layout_of(options),
                      .scale = options.is_set("scale") ? std::optional(options.real("scale"))
                                                       : std::nullopt,
                      .causal = options.flag("causal"),
                      .window_left = options.integers("window")[0],
                      .window_right = options.integers("window")[1],
                      .align = top_left ? Align::top_left : Align::bottom_right,
                      .softcap = options.real("softcap"),
                      .dropout_p = options.real("dropout_p"),
                      .seed = options.unsigned64("seed"),
                      .offset = options.unsigned64("offset")}};
}

const Op& attention_op() {
  using namespace ops::attention;
  static const Op op{
      .name = "attention",
      .inputs = {"q", "k", "v", "bias", "mask", "alibi_slopes", "sinks", "keep", "seqlens_k",
                 "cu_seqlens_q", "cu_seqlens_k", "q_scale", "k_scale", "v_scale", "d_out"},
      .outputs = {"keep_out", "out", "lse", "d_q", "d_k", "d_v", "d_bias", "d_sinks"},
      .operands = {"q", "k", "v"},
      .formats = {{"q", "q_format"}, {"k", "k_format"}, {"v", "v_format"}},
      .options = with_kernel_options({
          layout_option(),
          OptionSpec::real("scale", {}),
          OptionSpec::flag("causal"),
          OptionSpec::pair("window", -1, std::numeric_limits<Index>::min()),
          OptionSpec::word("align", {"bottom_right", "top_left"}),
          OptionSpec::real("softcap", 0.0),
          OptionSpec::real("dropout_p", 0.0),
          OptionSpec::unsigned64("seed"),
          OptionSpec::unsigned64("offset"),
          format_option("q_format"),
          format_option("k_format"),
          format_option("v_format"),
          dtype_option("out_dtype"),
          OptionSpec::integer("sample_rows", Index{0}, 0),
      }),
      .fields = attention_fields(),
      .plan = plan,
      .reference = expect,
      .generate = attention_inputs,
      .switches = {{"bias", "bias"},
                   {"mask", "mask"},
                   {"alibi_slopes", "alibi"},
                   {"sinks", "sinks"},
                   {"keep", "keep"},
                   {"seqlens_k", "seqlens_k"},
                   {"q_scale", "fp8"}},
      .resolve =
          [](Case& call) {
            const AttentionArgs args = attention_args(call);
            call.options.set("scale", validate(args).scale);
            call.options.set("align",
                             args.options.align == Align::top_left ? "top_left" : "bottom_right");
          },
      .relations = attention_relations,
      .mistakes = attention_mistakes,
      .axes = attention_axes,
      .terms =
          [](const Case& call, std::string_view output, const std::vector<Shape>& positions) {
            return reference::attention_terms(attention_args(call), output, positions);
          },
      .flops = flops,
      .pieces = pieces,
      .adjust_effort = adjust_effort};
  return op;
}

}  // namespace kernvet
