#include "properties/ops/attention/op.h"

#include <algorithm>

#include "properties/judge/effort.h"
#include "properties/judge/relations.h"
#include "properties/op/mistake.h"
#include "properties/ops/attention/conventions.h"
#include "properties/ops/common/binding.h"
#include "reference/bounds/terms.h"
#include "reference/ops/attention.h"

namespace kernvet {
namespace ops::attention {
namespace {

// In the default layout. The tensors that have the scores' shape may be broadcast.
Schema schema() {
  const std::string scores = "B Hq Sq Sk";
  return {input("q", "B Hq Sq D").as_operand().fp8_by("q_format"),
          input("k", "B Hkv Sk D").as_operand().fp8_by("k_format"),
          input("v", "B Hkv Sk Dv").as_operand().fp8_by("v_format"),
          input("bias", scores).optional("bias"),
          input("mask", scores).optional("mask"),
          input("alibi_slopes", "B Hq").optional("alibi"),
          input("sinks", "Hq").optional("sinks"),
          input("keep", scores).optional("keep"),
          input("seqlens_k", "B").optional("seqlens_k"),
          input("cu_seqlens_q", "B+1").optional(),
          input("cu_seqlens_k", "B+1").optional(),
          input("q_scale", "B Hkv").scaling("q").optional("fp8"),
          input("k_scale", "B Hkv").scaling("k").optional("fp8"),
          input("v_scale", "B Hkv").scaling("v").optional("fp8"),
          upstream_gradient("d_out", "out"),
          input("block_table", "B pages").optional("paged").added(),
          output("keep_out", scores).as_extra(),
          output("out", "B Hq Sq Dv").read_by_backward(true),
          statistic("lse", "B Hq Sq"),
          gradient("d_q", "q"),
          gradient("d_k", "k"),
          gradient("d_v", "v"),
          gradient("d_bias", "bias"),
          gradient("d_sinks", "sinks")};
}

PythonNames python_names() {
  return {.positional = 3,
          .usual = {{"query", {"q"}},
                    {"key", {"k"}},
                    {"value", {"v"}},
                    {"is_causal", {"causal"}},
                    {"attn_bias", {"bias"}},
                    {"attn_mask", {"mask", "bias"}},
                    {"sm_scale", {"scale"}},
                    {"softmax_scale", {"scale"}},
                    {"scaling", {"scale"}},
                    {"window_size", {"window"}},
                    {"soft_cap", {"softcap"}},
                    {"logit_cap", {"softcap"}},
                    {"logits_soft_cap", {"softcap"}},
                    {"cache_seqlens", {"seqlens_k"}},
                    {"block_tables", {"block_table"}},
                    {"page_table", {"block_table"}},
                    {"enable_gqa", {}}},  // always True
          .guessed_first = true};
}

std::vector<OutputSlot> plan(const Case& call) {
  const AttentionArgs args = attention_args(call);
  const AttentionProblem problem = validate(args);
  const DType out =
      dtype_of(call.options, "out_dtype", is_fp8(args.q.dtype) ? DType::bf16 : args.q.dtype);
  return {{"out", out, problem.out_shape()},
          {"lse", statistics_type(out), problem.lse_shape()},
          {"keep_out", DType::boolean, problem.scores_shape()}};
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

// A kernel with 16-bit or f32 queries dequantizes FP8 pages to the queries' type.
DType working_type(const Case& call) {
  const bool has_fp8_pages =
      call.has("block_table") && (call.has("k_scale") || call.has("v_scale"));
  return has_fp8_pages && !call.has("q_scale") ? call["q"].dtype : DType::none;
}

reference::Precision for_cache(const Case& call, reference::Precision precision) {
  precision.rounds_cache = working_type(call) != DType::none;
  return precision;
}

reference::Expectations expect(const Case& call, const reference::Precision& precision) {
  reference::Expectations expectations = reference::attention(
      attention_args(call), for_cache(call, precision), call.options.integer("sample_rows"));
  const AttentionConventions conventions(call);
  for (auto& [name, expected] : expectations) {
    reference::Piece piece = reference::Piece::whole(name, expected);
    conventions.apply(piece);
    expected = piece.expected;
  }
  return expectations;
}

void pieces(const Case& call, const reference::Precision& precision, const Sampling& sampling,
            const reference::PieceVisitor& visit) {
  const AttentionArgs args = attention_args(call);
  const AttentionProblem problem = validate(args);
  const AttentionConventions conventions(call);
  reference::attention_pieces(problem, for_cache(call, precision),
                              attention_selection(call, problem, sampling),
                              [&](reference::Piece piece) {
                                conventions.apply(piece);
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
                      .offset = options.unsigned64("offset")},
          .block_table = call["block_table"]};
}

Op attention_definition() {
  using namespace ops::attention;
  return {.name = "attention",
          .schema = schema(),
          .options =
              {
                  layout_option(),
                  OptionSpec::real("scale", {}),
                  OptionSpec::flag("causal"),
                  OptionSpec::pair("window", -1, std::numeric_limits<Index>::min()),
                  OptionSpec::word("align", {"bottom_right", "top_left"}),
                  OptionSpec::real("softcap", 0.0),
                  OptionSpec::real("dropout_p", 0.0),
                  OptionSpec::unsigned64("seed").as(OptionSpec::Use::detail).implicit(),
                  OptionSpec::unsigned64("offset").as(OptionSpec::Use::detail),
                  format_option("q_format"),
                  format_option("k_format"),
                  format_option("v_format"),
                  dtype_option("out_dtype"),
                  OptionSpec::integer("sample_rows", Index{0}, 0)
                      .as(OptionSpec::Use::sampling)
                      .implicit(),
              },
          .fields = attention_fields(),
          .reference = expect,
          .pieces = pieces,
          .plan = plan,
          .generate = attention_inputs,
          .resolve =
              [](Case& call) {
                const AttentionArgs args = attention_args(call);
                call.options.set("scale", validate(args).scale);
                call.options.set(
                    "align", args.options.align == Align::top_left ? "top_left" : "bottom_right");
              },
          .relations = attention_relations,
          .mistakes = attention_mistakes,
          .axes = attention_axes,
          .terms =
              [](const Case& call, std::string_view output, const std::vector<Shape>& positions) {
                return reference::attention_terms(attention_args(call), output, positions);
              },
          .flops = flops,
          .adjust_effort = adjust_effort,
          .examples = attention_examples(),
          .model_sizes = {{"Hq", ModelSize::heads},
                          {"Hkv", ModelSize::kv_heads},
                          {"D", ModelSize::head},
                          {"Dv", ModelSize::value_head}},
          .python = python_names(),
          .suit_conventions = suit_attention_conventions,
          .working_type = working_type};
}

}  // namespace kernvet
