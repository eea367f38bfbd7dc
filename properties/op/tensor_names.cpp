#include "properties/op/tensor_names.h"

#include <algorithm>
#include <cctype>
#include "properties/op/op.h"

namespace kernvet {
namespace {

// The first meaning that the op has is taken.
std::string plain_name(const Names& known, std::string_view name, DType dtype) {
  static const std::multimap<std::string_view, std::string_view> meanings{
      {"query", "q"},
      {"queries", "q"},
      {"key", "k"},
      {"keys", "k"},
      {"value", "v"},
      {"values", "v"},
      {"o", "out"},
      {"output", "out"},
      {"y", "out"},
      {"result", "out"},
      {"softmax_lse", "lse"},
      {"logsumexp", "lse"},
      {"attn_bias", "bias"},
      {"input", "x"},
      {"x", "input"},
      {"w", "weight"},
      {"w", "gamma"},
      {"weight", "gamma"},
      {"b", "bias"},
      {"position_ids", "positions"},
      {"cache_seqlens", "seqlens_k"},
      {"seqused_k", "seqlens_k"},
      {"block_tables", "block_table"},
      {"page_table", "block_table"},
      {"dropout_mask", "keep"}};
  if (name == "attn_mask") name = is_float(dtype) ? "bias" : "mask";  // as PyTorch reads it
  if (contains(known, name)) return std::string(name);
  for (auto [meaning, end] = meanings.equal_range(name); meaning != end; ++meaning) {
    if (contains(known, meaning->second)) return std::string(meaning->second);
  }
  return {};
}

}  // namespace

Names tensor_names(const Op& op) {
  Names names = op.schema.inputs();
  names.insert(names.end(), op.schema.outputs().begin(), op.schema.outputs().end());
  return names;
}

std::string canonical_name(const Op& op, std::string_view name, DType dtype) {
  const Names known = tensor_names(op);
  if (contains(known, name)) return std::string(name);
  std::string lower(name);
  std::ranges::transform(lower, lower.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  if (std::string plain = plain_name(known, lower, dtype); !plain.empty()) return plain;
  using Affixes = std::pair<std::string_view, std::string_view>;
  for (const auto& [prefix, suffix] : {Affixes{"d_", ""}, Affixes{"grad_", ""}, Affixes{"d", ""},
                                       Affixes{"", "_grad"}, Affixes{"", ".grad"}}) {
    if (!lower.starts_with(prefix) || !lower.ends_with(suffix)) continue;
    const std::string stem =
        lower.substr(prefix.size(), lower.size() - prefix.size() - suffix.size());
    const std::string plain = plain_name(known, stem, dtype);
    for (const TensorSpec& tensor : op.schema) {
      if (!plain.empty() && tensor.gradient_of == plain) return tensor.name;
    }
  }
  return {};
}

}  // namespace kernvet
