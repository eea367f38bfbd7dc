// From an attention descriptor to its tensors. docs/reference/cases.md explains each field.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "properties/ops/attention/op.h"
#include "properties/ops/attention/pages.h"
#include "properties/ops/common/binding.h"
#include "properties/ops/common/fp8_inputs.h"
#include "reference/numerics/number_format.h"
#include "reference/ops/attention.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Sizes {
  Layout layout;
  Index batch, query_heads, kv_heads, head_dim, value_dim;
  Index query_rows, key_rows, longest_keys;
  Integers query_starts{0}, key_starts{0};  // packed only
  Integers used_keys;
  Index page = 0;

  // Keys are drawn with a batch axis, and moved to their pages last.
  Layout key_layout() const { return page > 0 ? pool_layout(layout) : layout; }

  bool packed() const { return layout == Layout::thd; }
};

// A list repeats to B entries and is capped, so that sizes shrink without it.
Index listed(const Descriptor& descriptor, std::string_view field, Index b, Index cap) {
  const Integers& list = descriptor.fields.integers(field);
  return list.empty() ? cap : std::min(list[b % std::ssize(list)], cap);
}

Sizes sizes_of(const Descriptor& d) {
  Sizes sizes{layout_of(d.options), d.size("B"),  d.size("Hq"), d.size("Hkv"), d.size("D"),
              d.size("Dv"),         d.size("Sq"), d.size("Sk"), d.size("Sk")};
  if (sizes.batch > Index{1} << 24)
    reject("the descriptor's B is {}; the limit is 2^24", sizes.batch);
  Index longest = 0;
  for (Index b = 0; b < sizes.batch; ++b) {
    const Index keys = sizes.packed() ? listed(d, "lengths_k", b, d.size("Sk")) : d.size("Sk");
    sizes.query_starts.push_back(sizes.query_starts.back() +
                                 listed(d, "lengths_q", b, d.size("Sq")));
    sizes.key_starts.push_back(sizes.key_starts.back() + keys);
    sizes.used_keys.push_back(listed(d, "seqlens_k", b, keys));
    longest = std::max(longest, keys);
  }
  if (sizes.packed()) {
    sizes.query_rows = sizes.query_starts.back();
    sizes.key_rows = sizes.key_starts.back();
    sizes.longest_keys = longest;
  }
  sizes.page = page_size(d);
  if (sizes.page > 0) {
    sizes.key_rows = d.size("Sk");
    sizes.longest_keys = (sizes.key_rows + sizes.page - 1) / sizes.page * sizes.page;
  }
  return sizes;
}

struct Operands {
  Distribution q, k, v, d_out;
};

Operands distributions_of(std::string_view family) {
  if (family == "peaked") return {.q = {.spread = 8}};
  if (family == "offset" || family == "bulk_offset") return {{1, 0.5}, {1, 0.5}, {3, 1}, {1, 1}};
  if (family == "negative") return {.q = {2, 0.5}, .k = {-2, 0.5}, .v = {1, 1}};
  if (family == "flat" || family == "one_hot")
    return {.q = {.spread = 0}, .v = {1, 1}, .d_out = {1, 1}};
  if (family == "small") return {.v = {.spread = 0.01}, .d_out = {.spread = 0.05}};
  const Distribution common = common_family(family);
  return {common, common, common, common};
}

// Element i of a q, k or v tensor: its row along the sequence axis, and its channel.
struct Coordinates {
  Index width, heads, rows;
  Layout layout;

  Index channel(Index i) const { return i % width; }
  Index row(Index i) const {
    return (layout == Layout::bhsd ? i / width : i / width / heads) % rows;
  }
};

// Four families steer the scores through channel 0 of q and k.
class Steering {
 public:
  explicit Steering(const Descriptor& d)
      : shifted_(d.family() == "shifted" || d.family() == "extreme"),
        extreme_(d.family() == "extreme"),
        ramp_(d.family() == "rising"    ? 0.25
              : d.family() == "falling" ? -0.25
                                        : 0),
        stream_(d, "shift") {
    const double scale = d.options.is_set("scale")
                             ? d.options.real("scale")
                             : 1 / std::sqrt(static_cast<double>(d.size("D")));
    per_score_ = scale == 0 ? 0 : 1 / scale;
  }
  bool active() const { return shifted_ || ramp_ != 0; }
  double query(Index i) const {
    if (!shifted_) return per_score_;
    const double size = extreme_ ? 1e5 : stream_.chance(i, 0.5) ? 20 : 100;
    return (stream_.chance(~i, 0.5) ? size : -size) * per_score_ / key(0);
  }
  double key(Index j) const {
    return shifted_ ? (extreme_ ? 256 : 8) : ramp_ * static_cast<double>(j % 1024);
  }

 private:
  bool shifted_, extreme_;
  double ramp_;
  Stream stream_;
  double per_score_;
};

void add_operands(const Descriptor& d, const Sizes& s, DType dtype, TensorMap& tensors) {
  const Operands from = distributions_of(d.family());
  const Steering steering(d);
  const bool steered = steering.active(), one_hot = d.family() == "one_hot";
  const Coordinates of_k{s.head_dim, s.kv_heads, s.key_rows, s.key_layout()};
  const Coordinates of_v{s.value_dim, s.kv_heads, s.key_rows, s.key_layout()};
  const Stream q(d, "q"), k(d, "k"), v(d, "v");
  const Shape q_shape = shape_in(s.layout, s.batch, s.query_heads, s.query_rows, s.head_dim);
  const Shape k_shape = shape_in(s.key_layout(), s.batch, s.kv_heads, s.key_rows, s.head_dim);
  tensors["q"] = fill(d, "q", dtype, q_shape, [&](Index i) {
    return steered && i % s.head_dim == 0 ? steering.query(i) : from.q(q, i);
  });
  tensors["k"] = fill(d, "k", dtype, k_shape, [&](Index i) {
    return steered && of_k.channel(i) == 0 ? steering.key(of_k.row(i)) : from.k(k, i);
  });
  tensors["v"] = fill(d, "v", dtype, k_shape.with(-1, s.value_dim), [&](Index i) {
    if (!one_hot) return from.v(v, i);
    return of_v.row(i) % s.value_dim == of_v.channel(i) ? 1.0 : 0.0;
  });
  if (!d.fields.flag("backward") || s.page > 0) return;

  // Zero outside the sampled rows, so that those alone make up d_k and d_v.
  const Tensor d_out = tensors["d_out"] =
      draw_tensor(d, "d_out", dtype, q_shape.with(-1, s.value_dim), from.d_out);
  const Coordinates of_out{s.value_dim, s.query_heads, s.query_rows, s.layout};
  const Index sample_rows = d.options.integer("sample_rows"), count = d_out.elements();
  for (Index i = 0; sample_rows > 0 && i < count; i += s.value_dim) {
    if (!reference::is_sampled_row(of_out.row(i), s.query_rows, sample_rows))
      std::fill_n(d_out.address(i), s.value_dim * size_of(dtype), std::byte{0});
  }
}

// With `spread`, q's scales and k's lie far apart in opposite directions, so the scores stay put.
void quantize_operands(const Descriptor& d, const Sizes& s, TensorMap& tensors) {
  const Stream common(d, "scales");
  const bool spread = d.fields.word("scales") == "spread", by_head = d.fields.flag("head_scales");
  const bool keeps_q = !d.fields.flag("fp8");
  const Index shift = spread && !keeps_q ? common.below(0, 41) - 20 : 0;
  for (const std::string name : {"q", "k", "v"}) {
    if (name == "q" && keeps_q) {
      tensors[name] = reference::converted(tensors[name], d.dtype());
      continue;
    }
    const DType format = dtype_of(d.options, name + "_format");
    const double gain = code_gain(d, format);
    const Tensor values = tensors[name];
    tensors[name] =
        tabulate(format, values.shape, [&](Index i) { return gain * values.as<double>()[i]; });
    const Stream stream(d, name + "_scale");
    const Shape of_keys = s.page > 0 ? Shape{s.kv_heads} : Shape{s.batch, s.kv_heads};
    const Shape shape = !by_head ? Shape{1} : name == "q" ? Shape{s.batch, s.query_heads} : of_keys;
    tensors[name + "_scale"] = tabulate(DType::f32, shape, [&](Index i) {
      const Index exponent = name == "q"   ? shift
                             : name == "k" ? -shift
                             : spread      ? stream.below(~i, 17) - 8
                                           : 0;
      return (0.5 + stream.uniform(i)) / gain * two_to(exponent);
    });
  }
}

void poison_padding(const Sizes& s, const Tensor& keys) {
  for (Index b = 0; b < s.batch; ++b) {
    const Index first = (s.packed() ? s.key_starts[b] : 0) + s.used_keys[b];
    const Index end = s.packed() ? s.key_starts[b + 1] : s.key_rows;
    const TensorView padding =
        as_bhsd(keys, s.layout, s.batch).at(0, b).slice(1, first, end - first);
    reference::write_all(padding, std::vector<double>(padding.elements(), std::nan("")).data());
  }
}

// "BHQK" is the full shape; a 1 broadcasts that axis, and leading letters may be left out.
Shape broadcast_shape(const Descriptor& d, std::string_view field, const Sizes& s) {
  std::string_view axes = d.fields.word(field);
  constexpr std::string_view kLetters = "BHQK";
  const Shape full{s.batch, s.query_heads, s.query_rows, s.longest_keys};
  if (s.packed() && axes.size() == 4) axes.remove_prefix(1);
  Shape shape;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::size_t axis = 4 - axes.size() + i;
    if (axes.size() > 4 || (axes[i] != '1' && axes[i] != kLetters[axis])) {
      reject("the descriptor's {} is {}, expected axes such as BHQK, B11K or QK", field,
             in_quotes(d.fields.word(field)));
    }
    shape.push_back(axes[i] == '1' ? 1 : full[static_cast<int>(axis)]);
  }
  return shape;
}

// Which elements a mask or a bias hides.
class Hiding {
 public:
  Hiding(const Descriptor& d, std::string_view tensor, Shape shape)
      : stream_(Stream(d, tensor).child("hide")),
        pattern_(d.fields.word("hide")),
        tile_(Index{16} << stream_.below(-1, 4)) {
    while (shape.rank() < 4) shape = shape.inserted(0, 1);
    heads_ = shape[1];
    rows_ = shape[2];
    keys_ = shape[3];
  }

  bool operator()(Index i) const {
    if (pattern_ == "random") return stream_.chance(i, 0.3);
    if (pattern_ == "most") return stream_.chance(i, 0.97);
    const Index row = i / keys_, head = row / rows_, tile = i % keys_ / tile_;
    if (pattern_ == "rows") {
      return stream_.chance(4 * row, 0.25) || stream_.chance(4 * head + 1, 0.15) ||
             stream_.chance(4 * (head / heads_) + 2, 0.1);
    }
    // Whole tiles of keys, the same for each run of 64 rows.
    return stream_.chance((head * 4096 + row % rows_ / 64) * 4096 + tile, 0.5);
  }

 private:
  Stream stream_;
  std::string_view pattern_;
  Index tile_, heads_, rows_, keys_;
};

void add_score_inputs(const Descriptor& d, const Sizes& s, TensorMap& tensors) {
  if (!d.fields.is_default("mask")) {
    const Shape shape = broadcast_shape(d, "mask", s);
    const Hiding hides(d, "mask", shape);
    tensors["mask"] = tabulate(DType::boolean, shape, [&](Index i) { return hides(i) ? 0 : 1; });
  }
  if (!d.fields.is_default("bias")) {
    const Shape shape = broadcast_shape(d, "bias", s);
    const Hiding hides(d, "bias", shape);
    const Stream stream(d, "bias");
    const DType dtype = d.fields.flag("f32_bias") ? DType::f32 : d.dtype();
    const bool hiding = !d.fields.is_default("bias_hides");
    const std::string& kind = d.fields.word("bias_hides");
    const double lowest = -reference::largest_value(reference::coarser(dtype, DType::f32));
    const double hidden = kind == "inf" ? -kInfinity : kind == "large" ? -1e4 : lowest;
    tensors["bias"] = tabulate(
        dtype, shape, [&](Index i) { return hiding && hides(i) ? hidden : stream.normal(i); });
  }
  if (!d.fields.is_default("keep")) {
    const Stream stream(d, "keep");
    const double dropout_p = d.options.real("dropout_p");
    tensors["keep"] = tabulate(DType::boolean, broadcast_shape(d, "keep", s),
                               [&](Index i) { return stream.chance(i, dropout_p) ? 0 : 1; });
  }
}

void add_head_inputs(const Descriptor& d, const Sizes& s, TensorMap& tensors) {
  if (!d.fields.is_default("alibi")) {
    const Stream stream(d, "alibi_slopes");
    const Shape shape =
        d.fields.word("alibi") == "H" ? Shape{s.query_heads} : Shape{s.batch, s.query_heads};
    tensors["alibi_slopes"] = tabulate(DType::f32, shape, [&](Index i) {
      return (1 + stream.uniform(i)) * two_to(-2 - stream.below(~i, 7));
    });
  }
  if (d.fields.flag("sinks")) {
    // Around ln Sk, so that a sink takes a share like that of all the keys.
    const auto bits =
        static_cast<double>(std::bit_width(static_cast<std::uint64_t>(s.longest_keys)));
    tensors["sinks"] = draw_tensor(d, "sinks", DType::f32, {s.query_heads}, {0.6 * bits, 1.5});
  }
}

}  // namespace

OptionSpecs attention_fields() {
  constexpr auto kDetail = OptionSpec::Use::detail;
  return with_common_fields(
      {count_field("B"),
       width_field("Hq"),
       width_field("Hkv"),
       count_field("Sq"),
       count_field("Sk"),
       width_field("D"),
       width_field("Dv").following("D"),
       OptionSpec::list("lengths_q").as(kDetail),
       OptionSpec::list("lengths_k").as(kDetail),
       OptionSpec::list("seqlens_k"),
       OptionSpec::text("mask"),
       OptionSpec::text("bias"),
       OptionSpec::word("bias_hides", {"none", "inf", "large", "lowest"}).as(kDetail),
       OptionSpec::flag("f32_bias").as(kDetail).on_request(),
       OptionSpec::word("hide", {"random", "most", "rows", "tiles"}).as(kDetail),
       OptionSpec::text("keep"),
       OptionSpec::word("alibi", {"none", "H", "BH"}),
       OptionSpec::flag("sinks"),
       OptionSpec::flag("fp8"),
       scales_field(),
       OptionSpec::flag("head_scales").as(kDetail),
       OptionSpec::flag("paged").added("block_table"),
       OptionSpec::integer("page", {}, 1).as(OptionSpec::Use::size),
       OptionSpec::flag("shared_pages").as(kDetail).added("block_table"),
       OptionSpec::flag("fp8_cache").added("block_table"),
       OptionSpec::flag("freed_pages").as(kDetail).added("block_table")},
      {"normal", "peaked", "offset", "negative", "flat", "outliers", "small", "constant", "one_hot",
       "shifted", "extreme", "rising", "falling"});
}

void attention_inputs(const Descriptor& descriptor, Case& call) {
  const Sizes sizes = sizes_of(descriptor);
  const bool fp8 = descriptor.fields.flag("fp8") || descriptor.fields.flag("fp8_cache");
  TensorMap& tensors = call.tensors;
  add_operands(descriptor, sizes, fp8 ? DType::f64 : descriptor.dtype(), tensors);
  if (fp8) {
    quantize_operands(descriptor, sizes, tensors);
    set_out_dtype(descriptor, call);
  }
  add_score_inputs(descriptor, sizes, tensors);
  add_head_inputs(descriptor, sizes, tensors);
  if (sizes.packed()) tensors["cu_seqlens_q"] = integer_tensor(sizes.query_starts);
  if (sizes.page > 0) {
    tensors["seqlens_k"] = integer_tensor(sizes.used_keys);
    return move_to_pages(descriptor, sizes.query_starts, tensors);
  }
  if (sizes.packed()) tensors["cu_seqlens_k"] = integer_tensor(sizes.key_starts);
  if (!descriptor.fields.is_default("seqlens_k")) {
    tensors["seqlens_k"] = integer_tensor(sizes.used_keys);
    poison_padding(sizes, tensors["k"]);
    poison_padding(sizes, tensors["v"]);
  }
}

}  // namespace kernvet
