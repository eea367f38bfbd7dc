#include "reference/spec/attention.h"

#include <algorithm>
#include <cmath>

#include "reference/spec/checks.h"

namespace kernvet {
namespace {

const Checks check_attention("attention");

struct AxisNames {
  std::string_view q, k, v, out, lse, scores;
};

AxisNames axis_names(Layout layout) {
  if (layout == Layout::thd) {
    return {"[Tq,Hq,D]",  "[Tk,Hkv,D]", "[Tk,Hkv,Dv]",
            "[Tq,Hq,Dv]", "[Hq,Tq]",    "[Hq,Tq,longest Sk]"};
  }
  if (layout == Layout::bshd) {
    return {"[B,Sq,Hq,D]",  "[B,Sk,Hkv,D]", "[B,Sk,Hkv,Dv]",
            "[B,Sq,Hq,Dv]", "[B,Hq,Sq]",    "[B,Hq,Sq,Sk]"};
  }
  return {"[B,Hq,Sq,D]",  "[B,Hkv,Sk,D]", "[B,Hkv,Sk,Dv]",
          "[B,Hq,Sq,Dv]", "[B,Hq,Sq]",    "[B,Hq,Sq,Sk]"};
}

Index entry(const TensorView& list, Index i) { return read_integer(list, i * list.strides[0]); }

void check_options(const AttentionOptions& options) {
  if (options.scale) check_attention.finite("scale", *options.scale);
  check_attention.not_negative("softcap", options.softcap);
  if (!(options.dropout_p >= 0 && options.dropout_p < 1)) {
    check_attention.fail("option dropout_p is {}, expected a value in [0, 1)", options.dropout_p);
  }
}

// Returns the length of the longest sequence.
Index check_offsets(std::string_view name, const TensorView& offsets, std::string_view owner,
                    Index rows) {
  if (entry(offsets, 0) != 0)
    check_attention.fail("{}[0] is {}, expected 0", name, entry(offsets, 0));
  Index longest = 0;
  for (Index i = 1; i < offsets.shape[0]; ++i) {
    const Index before = entry(offsets, i - 1), here = entry(offsets, i);
    if (here < before) {
      check_attention.fail("{} decreases from {} to {} at index {}", name, before, here, i);
    }
    longest = std::max(longest, here - before);
  }
  const Index last = entry(offsets, offsets.shape[0] - 1);
  if (last != rows)
    check_attention.fail("{} ends at {}, but {} has {} rows", name, last, owner, rows);
  return longest;
}

void read_sizes(AttentionProblem& problem, const AxisNames& axes) {
  const AttentionArgs& args = problem.args;
  const Layout of_keys = args.block_table ? pool_layout(args.options.layout) : args.options.layout;
  const auto check_operand = [&](std::string_view name, const TensorView& view,
                                 std::string_view names, Layout layout) {
    check_attention.present(name, view);
    check_attention.holds(name, view, Holds::floats_or_fp8);
    check_attention.rank(name, view, rank_of(layout), names);
    check_attention.positive(name, view, layout == Layout::bshd ? 2 : 1, "head count");
    check_attention.positive(name, view, -1, "head size");
    return as_bhsd(view, layout).shape;
  };
  const Shape q = check_operand("q", args.q, axes.q, args.options.layout);
  const Shape k = check_operand("k", args.k, axes.k, of_keys);
  const Shape v = check_operand("v", args.v, axes.v, of_keys);
  problem.batch = q[0];
  problem.query_heads = q[1];
  problem.query_rows = problem.longest_queries = q[2];
  problem.head_dim = q[3];
  problem.kv_heads = k[1];
  problem.key_rows = problem.longest_keys = k[2];
  problem.value_dim = v[3];
  const Index outer = args.block_table ? k[0] : q[0];
  check_attention.shape("k", args.k, shape_in(of_keys, outer, k[1], k[2], q[3]), axes.k,
                        Holds::floats_or_fp8);
  check_attention.shape("v", args.v, shape_in(of_keys, outer, k[1], k[2], v[3]), axes.v,
                        Holds::floats_or_fp8);
  if (q[1] % k[1] != 0) {
    check_attention.fail("q has Hq = {} heads, which is not a multiple of the Hkv = {} heads of k",
                         q[1], k[1]);
  }
}

void read_pages(AttentionProblem& problem) {
  const AttentionArgs& args = problem.args;
  check_attention.holds("block_table", args.block_table, Holds::integers);
  check_attention.rank("block_table", args.block_table, 2, "[B,pages]");
  check_attention.shape("block_table", args.block_table,
                        args.block_table.shape.with(0, problem.batch), "[B,pages]",
                        Holds::integers);
  check_attention.needs("block_table", args.block_table, "seqlens_k", args.seqlens_k);
  check_attention.positive("k", args.k, args.options.layout == Layout::bhsd ? 2 : 1, "page size");
  if (args.d_out)
    check_attention.fail("d_out is given, but attention with a block_table is forward only");
  problem.page = problem.key_rows;
  problem.key_rows = problem.longest_keys = problem.page * args.block_table.shape[1];
}

// Entries past a sequence's last key may be anything.
void check_pages(const AttentionProblem& problem, Index b, Index keys) {
  const AttentionArgs& args = problem.args;
  for (Index key = 0; key < keys; key += problem.page) {
    const Index page = problem.page_of(b, key);
    if (page < 0 || page >= args.k.shape[0]) {
      check_attention.fail("block_table[{},{}] is {}, outside the pool of {} pages in k", b,
                           key / problem.page, page, args.k.shape[0]);
    }
  }
  if (args.cu_seqlens_k && entry(args.cu_seqlens_k, b + 1) - entry(args.cu_seqlens_k, b) != keys) {
    check_attention.fail(
        "seqlens_k[{}] is {}, but cu_seqlens_k gives another length; with a block_table, leave "
        "cu_seqlens_k out",
        b, keys);
  }
}

void read_sequences(AttentionProblem& problem, Memory memory) {
  const AttentionArgs& args = problem.args;
  if (problem.packed()) {
    if (!args.cu_seqlens_q || !(args.cu_seqlens_k || args.block_table)) {
      check_attention.fail("layout thd needs the tensor {}",
                           args.cu_seqlens_q ? "cu_seqlens_k" : "cu_seqlens_q");
    }
    check_attention.holds("cu_seqlens_q", args.cu_seqlens_q, Holds::integers);
    check_attention.rank("cu_seqlens_q", args.cu_seqlens_q, 1, "[B+1]");
    check_attention.positive("cu_seqlens_q", args.cu_seqlens_q, 0, "length");
    check_attention.shape("cu_seqlens_k", args.cu_seqlens_k, args.cu_seqlens_q.shape, "[B+1]",
                          Holds::integers);
    problem.batch = args.cu_seqlens_q.shape[0] - 1;
    if (memory == Memory::host)
      problem.longest_queries =
          check_offsets("cu_seqlens_q", args.cu_seqlens_q, "q", problem.query_rows);
    if (memory == Memory::host && !args.block_table)
      problem.longest_keys =
          check_offsets("cu_seqlens_k", args.cu_seqlens_k, "k", problem.key_rows);
  } else if (args.cu_seqlens_q || args.cu_seqlens_k) {
    check_attention.fail("{} is given, but option layout is not thd",
                         args.cu_seqlens_q ? "cu_seqlens_q" : "cu_seqlens_k");
  }
  if (args.block_table) read_pages(problem);
  check_attention.shape("seqlens_k", args.seqlens_k, {problem.batch}, "[B]", Holds::integers);
  for (Index b = 0; args.seqlens_k && memory == Memory::host && b < problem.batch; ++b) {
    const Sequence sequence = problem.sequence(b);
    if (sequence.used_keys < 0 || sequence.used_keys > sequence.keys) {
      check_attention.fail("seqlens_k[{}] is {}, expected 0 to {}, the sequence's key count", b,
                           sequence.used_keys, sequence.keys);
    }
    if (problem.paged()) check_pages(problem, b, sequence.used_keys);
  }
}

void check_optional_inputs(const AttentionProblem& problem, const AxisNames& axes, Memory memory) {
  const AttentionArgs& args = problem.args;
  const Shape scores = problem.scores_shape();
  check_attention.broadcasts("bias", args.bias, scores, axes.scores, Holds::floats);
  check_attention.broadcasts("mask", args.mask, scores, axes.scores, Holds::flags);
  check_attention.broadcasts("keep", args.keep, scores, axes.scores, Holds::flags);
  const Shape per_head{problem.query_heads}, per_sequence{problem.batch, problem.query_heads};
  check_attention.shape("alibi_slopes", args.alibi_slopes,
                        args.alibi_slopes.rank() == 2 ? per_sequence : per_head,
                        args.alibi_slopes.rank() == 2 ? "[B,Hq]" : "[Hq]");
  check_attention.shape("sinks", args.sinks, per_head, "[Hq]");
  check_attention.shape("d_out", args.d_out, problem.out_shape(), axes.out);

  // Sequences may share pages, so those have one scale for all of them.
  const Shape per_kv_head{problem.paged() ? 1 : problem.batch, problem.kv_heads};
  const std::string_view kv_axes = problem.paged() ? "[1,Hkv]" : "[B,Hkv]";
  const Checks values("attention", memory);
  values.scaled_if_fp8("q", args.q, "q_scale", args.q_scale);
  values.scaled_if_fp8("k", args.k, "k_scale", args.k_scale);
  values.scaled_if_fp8("v", args.v, "v_scale", args.v_scale);
  check_attention.broadcasts("q_scale", args.q_scale, per_sequence, "[B,Hq]", Holds::floats);
  check_attention.broadcasts("k_scale", args.k_scale, per_kv_head, kv_axes, Holds::floats);
  check_attention.broadcasts("v_scale", args.v_scale, per_kv_head, kv_axes, Holds::floats);
  if (args.d_out && (args.q_scale || args.k_scale || args.v_scale)) {
    check_attention.fail("d_out is given, but attention on FP8 operands is forward only");
  }
}

void check_outputs(const AttentionProblem& problem, const AxisNames& axes) {
  const AttentionArgs& args = problem.args;
  check_attention.shape("out", args.out, problem.out_shape(), axes.out);
  check_attention.shape("lse", args.lse, problem.lse_shape(), axes.lse);
  check_attention.shape("keep_out", args.keep_out, problem.scores_shape(), axes.scores,
                        Holds::flags);
  check_attention.gradient("d_q", args.d_q, args.q, args.d_out);
  check_attention.gradient("d_k", args.d_k, args.k, args.d_out);
  check_attention.gradient("d_v", args.d_v, args.v, args.d_out);
  check_attention.gradient("d_bias", args.d_bias, args.bias, args.d_out);
  check_attention.gradient("d_sinks", args.d_sinks, args.sinks, args.d_out);
}

Index given_longest(std::string_view name, std::optional<Index> given, Index otherwise) {
  if (given && (*given < 0 || *given > otherwise))
    check_attention.fail("{} is {}, expected 0 to {}", name, *given, otherwise);
  return given.value_or(otherwise);
}

AttentionProblem validate_in(Memory memory, const AttentionArgs& args,
                             std::optional<Index> longest_queries,
                             std::optional<Index> longest_keys) {
  AxisNames axes = axis_names(args.options.layout);
  if (args.block_table) {
    const bool heads_first = args.options.layout == Layout::bhsd;
    axes.k = heads_first ? "[pool,Hkv,page,D]" : "[pool,page,Hkv,D]";
    axes.v = heads_first ? "[pool,Hkv,page,Dv]" : "[pool,page,Hkv,Dv]";
  }
  AttentionProblem problem{args};
  check_options(args.options);
  read_sizes(problem, axes);
  read_sequences(problem, memory);
  if (problem.packed()) {
    problem.longest_queries =
        given_longest("longest_queries", longest_queries, problem.longest_queries);
    if (!problem.paged())
      problem.longest_keys = given_longest("longest_keys", longest_keys, problem.longest_keys);
  }
  check_optional_inputs(problem, axes, memory);
  check_outputs(problem, axes);
  problem.scale = args.options.scale.value_or(1 / std::sqrt(static_cast<double>(problem.head_dim)));
  return problem;
}

}  // namespace

Sequence AttentionProblem::sequence(Index b) const {
  Sequence result{.queries = query_rows, .keys = key_rows};
  if (packed()) {
    result.first_query = entry(args.cu_seqlens_q, b);
    result.queries = entry(args.cu_seqlens_q, b + 1) - result.first_query;
  }
  if (packed() && !paged()) {
    result.first_key = entry(args.cu_seqlens_k, b);
    result.keys = entry(args.cu_seqlens_k, b + 1) - result.first_key;
  }
  result.used_keys = args.seqlens_k ? entry(args.seqlens_k, b) : result.keys;
  return result;
}

Shape AttentionProblem::out_shape() const { return args.q.shape.with(-1, value_dim); }

Shape AttentionProblem::lse_shape() const {
  return packed() ? Shape{query_heads, query_rows} : Shape{batch, query_heads, query_rows};
}

Shape AttentionProblem::scores_shape() const {
  Shape shape = lse_shape();
  shape.push_back(longest_keys);
  return shape;
}

TensorView AttentionProblem::by_head(const TensorView& like_q_or_k) const {
  return as_bhsd(like_q_or_k, args.options.layout, batch);
}

TensorView AttentionProblem::by_page(const TensorView& like_k) const {
  return as_bhsd(like_k, pool_layout(args.options.layout));
}

Index AttentionProblem::page_of(Index b, Index key) const {
  const TensorView& table = args.block_table;
  return read_integer(table, b * table.strides[0] + key / page * table.strides[1]);
}

TensorView AttentionProblem::by_row(const TensorView& like_lse) const {
  return packed() ? like_lse.with_axis(0, batch) : like_lse;
}

TensorView AttentionProblem::by_score(const TensorView& like_bias) const {
  return by_row(like_bias.broadcast_to(scores_shape()));
}

AttentionProblem validate(const AttentionArgs& args) {
  return validate_in(Memory::host, args, {}, {});
}

AttentionProblem validate_on_device(const AttentionArgs& args, std::optional<Index> longest_queries,
                                    std::optional<Index> longest_keys) {
  return validate_in(Memory::device, args, longest_queries, longest_keys);
}

}  // namespace kernvet
