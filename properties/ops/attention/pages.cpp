#include "properties/ops/attention/pages.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "properties/op/values.h"
#include "properties/ops/attention/op.h"
#include "properties/ops/common/binding.h"
#include "reference/numerics/number_format.h"

namespace kernvet {
namespace ops::attention {
namespace {

struct PageTable {
  Integers entries;  // [B][pages]
  Index pool;
};

// With `shared_pages`, a sequence opens with the whole pages that it has in common with the first.
PageTable draw_table(const Descriptor& d, const TensorView& lengths, Index pages) {
  const Stream stream(d, "block_table");
  const Index page = page_size(d), batch = lengths.shape[0];
  Index used = 0;
  for (Index b = 0; b < batch; ++b) used += (read_integer(lengths, b) + page - 1) / page;
  Integers order(used + 1);
  std::iota(order.begin(), order.end(), 0);
  for (Index i = used; i > 0; --i) std::swap(order[i], order[stream.below(i, i + 1)]);

  const std::array<Index, 4> unused{-1, order.back(), used + 1, 0x7FFFFFFF};
  PageTable table{Integers(batch * pages), used + 1};
  for (Index i = 0, next = 0; i < batch * pages; ++i) {
    const Index first_key = i % pages * page, length = read_integer(lengths, i / pages);
    const bool is_shared = d.fields.flag("shared_pages") && i >= pages &&
                           first_key + page <= std::min(length, read_integer(lengths, 0));
    table.entries[i] = first_key >= length ? unused[stream.below(~i, 4)]
                       : is_shared         ? table.entries[i % pages]
                                           : order[next++];
  }
  return table;
}

// Whether the window of some query holds one of the keys from `first` to `last`.
bool is_in_a_window(const Options& options, Index queries, Index keys, Index first, Index last) {
  const Index left = options.integers("window")[0];
  const Index right = options.flag("causal") ? 0 : options.integers("window")[1];
  const Index first_diagonal = options.word("align") == "top_left" ? 0 : keys - queries;
  return (left < 0 || first_diagonal - last <= left) &&
         (right < 0 || first - (first_diagonal + queries - 1) <= right);
}

Tensor all_nan(DType dtype, const Shape& shape) {
  const Tensor one = tabulate(dtype, {}, [](Index) { return std::nan(""); });
  return Tensor::dense_copy(one.broadcast_to(shape));
}

}  // namespace
}  // namespace ops::attention

Index page_size(const Descriptor& descriptor) {
  return descriptor.fields.flag("paged") ? optional_integer(descriptor.fields, "page").value_or(16)
                                         : 0;
}

void move_to_pages(const Descriptor& descriptor, const Integers& query_starts, TensorMap& tensors) {
  const Layout layout = pool_layout(layout_of(descriptor.options));
  const Tensor lengths = tensors.at("seqlens_k");
  const Index page = page_size(descriptor), pages = (descriptor.size("Sk") + page - 1) / page;
  const ops::attention::PageTable table = ops::attention::draw_table(descriptor, lengths, pages);
  for (const char* name : {"k", "v"}) {
    const TensorView from = as_bhsd(tensors.at(name), layout);
    const Tensor pool = ops::attention::all_nan(
        from.dtype, shape_in(layout, table.pool, from.shape[1], page, from.shape[3]));
    for (Index b = 0; b < from.shape[0]; ++b) {
      const Index queries = layout_of(descriptor.options) == Layout::thd
                                ? query_starts[b + 1] - query_starts[b]
                                : descriptor.size("Sq");
      for (Index key = 0, keys = read_integer(lengths, b); key < keys; key += page) {
        const Index count = std::min(page, keys - key),
                    entry = table.entries[b * pages + key / page];
        if (descriptor.fields.flag("freed_pages") &&
            !ops::attention::is_in_a_window(descriptor.options, queries, keys, key,
                                            key + count - 1))
          continue;
        copy_elements(from.at(0, b).slice(1, key, count),
                      as_bhsd(pool, layout).at(0, entry).slice(1, 0, count));
      }
    }
    tensors[name] = pool;
  }
  tensors["block_table"] = tabulate(DType::i32, {lengths.shape[0], pages},
                                    [&](Index i) { return static_cast<double>(table.entries[i]); });
}

bool has_freed_page(const Case& call) {
  if (!call.has("block_table")) return false;
  const AttentionArgs args = attention_args(call);
  const AttentionProblem problem = validate(args);
  const TensorView pool = problem.by_page(args.k);
  for (Index b = 0; b < problem.batch; ++b) {
    for (Index key = 0; key < problem.sequence(b).used_keys; key += problem.page) {
      const std::byte* first = pool.address({problem.page_of(b, key), 0, 0, 0});
      if (std::isnan(reference::read_element(pool.dtype, first))) return true;
    }
  }
  return false;
}

Case without_pages(const Case& call) {
  const AttentionArgs args = attention_args(call);
  const AttentionProblem problem = validate(args);
  const Index each = problem.key_rows;
  Case plain = call;
  plain.tensors.erase("block_table");
  for (const char* name : {"k", "v"}) {
    const TensorView pool = problem.by_page(call[name]);
    const Tensor keys = plain.tensors[name] = Tensor::zeros(
        pool.dtype, shape_in(args.options.layout, problem.batch, problem.kv_heads,
                             problem.packed() ? problem.batch * each : each, pool.shape[3]));
    for (Index b = 0; b < problem.batch; ++b) {
      const TensorView own =
          problem.by_head(keys).at(0, b).slice(1, problem.packed() ? b * each : 0, each);
      for (Index key = 0, used = problem.sequence(b).used_keys; key < used; key += problem.page) {
        const Index count = std::min(problem.page, used - key);
        copy_elements(pool.at(0, problem.page_of(b, key)).slice(1, 0, count),
                      own.slice(1, key, count));
      }
    }
  }
  if (problem.packed()) {
    plain.tensors["cu_seqlens_k"] = tabulate(
        DType::i32, {problem.batch + 1}, [&](Index b) { return static_cast<double>(b * each); });
  }
  return plain;
}

bool make_entries_valid(Case& call) {
  const TensorView table = call["block_table"];
  if (!table) return false;
  const std::vector<double> entries = reference::read_all(table);
  const auto is_valid = [pool = static_cast<double>(call["k"].shape[0])](double entry) {
    return entry >= 0 && entry < pool;
  };
  if (std::ranges::all_of(entries, is_valid)) return false;
  call.tensors["block_table"] = tabulate(
      table.dtype, table.shape, [&](Index i) { return is_valid(entries[i]) ? entries[i] : 0; });
  return true;
}

}  // namespace kernvet
