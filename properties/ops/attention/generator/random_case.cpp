#include <algorithm>

#include "properties/ops/attention/generator/random_case.h"

namespace kernvet {
namespace {

// Scores times channels, with the reference's elementwise work counted as 100 channels.
constexpr double kBudget = 4e7;
constexpr Index kThreeTiles = 145;  // of 64 queries and of 72 keys
constexpr Index kLongestList = 8;   // a list of lengths repeats

void set_heads(Draw& draw, Index kv_heads, Index group) {
  if (draw.is_pinned("Hq")) {
    kv_heads = std::min(kv_heads, draw.size("Hq"));
    while (draw.size("Hq") % kv_heads != 0) --kv_heads;
  }
  draw.set("Hkv", kv_heads);
  draw.set("Hq", draw.size("Hkv") * std::max<Index>(group, 1));
}

void draw_lengths(Draw& draw) {
  const auto both = [&](Index least, Index most) {
    draw.set("Sq", draw.awkward(least, most));
    draw.set("Sk", draw.percent(25) ? draw.size("Sq") : draw.awkward(least, most));
  };
  const Index kind = draw.between(0, 99);
  if (kind < 31) return both(kThreeTiles, draw.percent(85) ? 290 : 530);
  if (kind < 62) return both(1, kThreeTiles - 1);
  if (kind < 78) return both(1, 12);
  if (kind < 88) {  // decoding
    draw.set("Sq", draw.percent(70) ? 1 : draw.between(2, 5));
    draw.set("Sk", draw.awkward(1, draw.percent(70) ? 600 : 4100));
  } else if (kind < 97) {  // long sums in d_k and d_v, over queries or over heads
    const bool over_heads = draw.percent(30) && !draw.is_pinned("Sq") && !draw.is_pinned("Sk");
    draw.set("B", Index{1});
    set_heads(draw, 1, over_heads ? draw.awkward(200, 1100) : draw.size("Hq") / draw.size("Hkv"));
    draw.set("Sq", over_heads ? draw.between(1, 2) : draw.awkward(600, 4100));
    draw.set("Sk", draw.percent(20) ? 1 : draw.awkward(2, 33));
  } else {
    both(1, 40);
    draw.set(draw.word({"B", "Sq", "Sk"}), Index{0});
  }
}

void draw_sizes(Draw& draw) {
  const auto head_size = [&] {
    if (draw.percent(12))
      return draw.percent(70) ? draw.pick<Index>({192, 256, 512, 576}) : draw.awkward(129, 576);
    return draw.percent(55) ? draw.pick<Index>({8, 16, 32, 40, 64, 72, 80, 96, 128})
                            : draw.awkward(1, 70);
  };
  draw.set("B", draw.pick<Index>({1, 1, 2, 2, 3, 5}));
  using Heads = std::pair<Index, Index>;
  const auto [kv_heads, group] = draw.pick<Heads>({{1, 1},
                                                   {2, 1},
                                                   {3, 1},
                                                   {6, 1},
                                                   {1, 2},
                                                   {1, 5},
                                                   {2, 2},
                                                   {2, 3},
                                                   {2, 3},
                                                   {3, 2},
                                                   {3, 2},
                                                   {4, 3},
                                                   {2, 4},
                                                   {4, 7}});
  set_heads(draw, kv_heads, group);
  draw.set("D", head_size());
  draw.set("Dv", draw.percent(30) && !draw.is_pinned("D") ? head_size() : draw.size("D"));
  draw_lengths(draw);

  const auto cost = [&] {
    const Index rows = draw.size("B") * draw.size("Hq") * draw.size("Sq");
    const Index blocks = draw.size("B") * draw.size("Hq") * (draw.size("Sq") / 64 + 1);
    // Loading and storing a row costs about as much as 40 scores.
    return static_cast<double>(rows * draw.size("Sk") + 40 * (rows + blocks * draw.size("Sk"))) *
           static_cast<double>(draw.size("D") + draw.size("Dv") + 100);
  };
  // Which sizes give way varies, so that long sequences still meet every batch, group and width.
  if (draw.percent(50)) draw.fit({"B"}, kBudget, cost);
  if (draw.percent(50) && !draw.is_pinned("D")) draw.fit({"D", "Dv"}, 4 * kBudget, cost);
  constexpr int kMostSteps = 24;  // a range may keep the heads from getting fewer
  for (int step = 0;
       step < kMostSteps && !draw.is_pinned("Hq") && draw.size("Hq") > 1 && cost() > kBudget;
       ++step) {
    const Index heads = draw.size("Hkv"), ratio = std::max<Index>(draw.size("Hq") / heads, 1);
    if (ratio >= 200 && draw.size("D") + draw.size("Dv") > 32 && !draw.is_pinned("D")) {
      draw.set("D", draw.awkward(1, 16));
      draw.set("Dv", draw.size("D"));
    } else if (ratio >= 200 || (draw.is_pinned("Hkv") && ratio == 1)) {
      break;
    } else if (ratio > 1 && (heads == 1 || draw.percent(50))) {
      set_heads(draw, heads, ratio - 1);
    } else {
      set_heads(draw, std::max<Index>(heads - 1, 1), ratio);
    }
  }
  draw.fit({"B"}, 2 * kBudget, cost);
}

Integers ragged(Draw& draw, Index longest) {
  Integers lengths;
  for (Index b = 0; b < std::min(draw.size("B"), kLongestList); ++b) {
    lengths.push_back(draw.percent(15) || longest == 0 ? 0 : draw.awkward(1, longest));
  }
  return lengths;
}

void draw_batching(Draw& draw) {
  draw.set("layout", draw.word({"bhsd", "bhsd", "bshd", "thd"}));
  if (draw.descriptor().options.word("layout") == "thd" && draw.size("B") > 1) {
    Integers queries = ragged(draw, draw.size("Sq")), keys = ragged(draw, draw.size("Sk"));
    const Index longest = draw.between(0, std::ssize(queries) - 1);
    queries[longest] = draw.size("Sq");
    keys[longest] = draw.size("Sk");
    draw.set("lengths_q", queries);
    draw.set("lengths_k", keys);
  }
  if (draw.percent(18)) draw.set("seqlens_k", ragged(draw, draw.size("Sk")));
}

// One of the 16 broadcast patterns, sometimes without its leading ones.
std::string draw_axes(Draw& draw) {
  std::string axes = "BHQK";
  for (char& letter : axes) {
    if (draw.percent(letter == 'K' ? 20 : 45)) letter = '1';
  }
  const bool trimmed = draw.percent(50);
  while (trimmed && axes.size() > 1 && axes.front() == '1') axes.erase(0, 1);
  return axes;
}

void draw_masking(Draw& draw) {
  draw.set("causal", draw.percent(40));
  if (draw.percent(28)) {
    const auto side = [&](int unlimited) {
      if (draw.percent(unlimited)) return Index{-1};
      return draw.percent(25) ? draw.between(0, 1)
                              : draw.awkward(1, std::max<Index>(draw.size("Sk"), 2));
    };
    draw.set("window", Integers{side(10), side(40)});
  }
  if (draw.percent(30)) draw.set("align", "top_left");
  if (draw.percent(22)) draw.set("mask", draw_axes(draw));
  if (draw.percent(25)) {
    draw.set("bias", draw_axes(draw));
    // Not `lowest`: scaled to base 2, as sound kernels do, it overflows the accumulator.
    draw.set("bias_hides", draw.word({"none", "none", "none", "inf", "inf", "large"}));
    draw.set("f32_bias", draw.percent(30));
  }
  const Options& fields = draw.descriptor().fields;
  if (!fields.is_default("mask") || !fields.is_default("bias_hides")) {
    draw.set("hide", draw.word(fields.spec("hide").choices));
  }
}

void draw_scoring(Draw& draw) {
  if (draw.percent(30)) draw.set("scale", draw.pick({1.0, 0.3, 0.125, 0.02, -0.2, -0.05, 2.5}));
  if (draw.percent(20)) draw.set("softcap", draw.pick({0.03, 0.5, 1.5, 5.0, 30.0, 50.0}));
  if (draw.percent(18)) draw.set("alibi", draw.word({"H", "BH"}));
  draw.set("sinks", draw.percent(18));
}

void draw_dropout(Draw& draw) {
  if (draw.percent(25)) draw.set("dropout_p", draw.pick({0.1, 0.1, 0.17, 0.5, 0.003, 0.75, 0.9}));
  if (draw.descriptor().options.real("dropout_p") == 0) return;
  if (draw.percent(20)) draw.set("keep", draw_axes(draw));
  const auto counter = [&] {
    const auto small = static_cast<std::uint64_t>(draw.between(0, 9));
    // The middle two carry into the high word, or wrap, as heads are added.
    return draw.pick<std::uint64_t>({small, 0xFFFFFFFF - small / 4, ~(small / 4), draw.bits()});
  };
  draw.set("seed", counter());
  draw.set("offset", counter());
  draw.set("extras", draw.percent(30));
}

void draw_fp8(Draw& draw, const Names& formats) {
  const std::string format = draw.fp8_format();
  for (const std::string_view option : formats) draw.set(option, format);
  draw.set("head_scales", draw.percent(50));
  draw_scales(draw);
  draw.layout("k_scale");
}

// One of the properties that speak of the case as drawn.
void draw_relation(Draw& draw) {
  const Options &fields = draw.descriptor().fields, &options = draw.descriptor().options;
  const auto all_default = [](const Options& group, const Names& names) {
    return std::ranges::all_of(names,
                               [&](std::string_view name) { return group.is_default(name); });
  };
  const bool empty = draw.size("B") * draw.size("Sq") * draw.size("Sk") == 0;
  const bool plain = !empty && all_default(fields, {"mask", "bias", "keep", "fp8"}) &&
                     options.is_default("dropout_p");
  const bool packed = options.word("layout") == "thd";
  const bool all_visible =
      all_default(options, {"causal", "window"}) && fields.is_default("seqlens_k");
  Names fitting;
  if (draw.size("Hq") > draw.size("Hkv") && !draw.flag("fp8") && draw.percent(40))
    fitting.emplace_back("gqa");
  if (plain && packed) fitting.emplace_back("packed");
  if (plain && !packed && !all_visible) fitting.emplace_back("hidden_keys");
  if (plain && !packed && options.is_default("align")) fitting.emplace_back("decode");
  if (plain && !packed && all_visible && all_default(fields, {"alibi", "sinks"}) &&
      draw.size("Sk") > 1) {
    fitting.emplace_back("halves");
  }
  if (!fitting.empty()) draw.set("relation", draw.word(fitting));
}

// Prefill, a sliding window or a decode step, over 131,072 tokens.
void draw_long(Draw& draw) {
  constexpr Index kTokens = 131072;
  const Index kind = draw.between(0, 2);
  set_heads(draw, 1, kind == 0 ? 1 : 2);
  draw.set("Sq", kind == 2 ? draw.between(1, 4) : kTokens);
  draw.set("Sk", kTokens);
  draw.set("D", Index{16});
  draw.set("Dv", draw.size("D"));
  draw.set("causal", true);
  if (kind == 1) draw.set("window", Integers{draw.awkward(100, 4100), -1});
  draw.set("backward", true);
  draw.set("sample_rows", Index{16});
  draw.set("values", draw.word({"normal", "offset", "peaked"}));
}

void draw_strides(Draw& draw) {
  const Options& fields = draw.descriptor().fields;
  const std::string layout = draw.descriptor().options.word("layout");
  const bool paged = draw.flag("paged");
  const bool backward = draw.flag("backward");
  for (const std::string tensor : {"q", "k", "v"}) {
    const int head_axis = layout == "bshd" || (layout == "thd" && paged && tensor != "q") ? 2 : 1;
    draw.layout(tensor, {head_axis});  // only heads: padding differs between sequences
    if (backward) draw.layout("d_" + tensor);
  }
  draw.layout("out");
  draw.layout("lse");
  if (backward) draw.layout("d_out", {0, 1, 2, 3});
  for (const std::string_view tensor : {"mask", "keep", "seqlens_k"}) {
    if (!fields.is_default(tensor)) draw.layout(tensor);
  }
  for (const std::string_view tensor : {"bias", "sinks"}) {
    if (!fields.is_default(tensor)) draw.layouts_with_gradients({tensor});
  }
  if (!fields.is_default("alibi")) draw.layout("alibi_slopes");
  if (layout == "thd") draw.layout(paged ? "cu_seqlens_q" : "cu_seqlens_k");
  if (paged) draw.layout("block_table");
  if (draw.flag("extras")) draw.layout("keep_out");
}

// Decoding and chunked prefill: few queries against sequences of unequal lengths, forward only.
void draw_pages(Draw& draw) {
  for (const char* name : {"backward", "dropout_p", "seed", "offset", "keep", "extras", "relation"})
    draw.reset(name);
  if (draw.percent(60)) draw.set("Sq", std::min(draw.size("Sq"), draw.pick<Index>({1, 1, 5, 33})));
  if (draw.percent(60)) draw.set("seqlens_k", ragged(draw, draw.size("Sk")));
  draw.set("page", draw.percent(80) ? Index{1} << draw.pick({0, 1, 2, 3, 4, 4, 4, 5, 6, 7, 8})
                                    : draw.awkward(2, 100));
  draw.fit({"page"}, 1e6, [&] { return product_of(draw.descriptor(), {"B", "Hkv", "page", "D"}); });
  draw.set("shared_pages", draw.size("B") > 1 && draw.percent(35));
  if (!draw.flag("fp8") && draw.fp8_operands(20)) draw.set("fp8_cache", true);
  if (draw.flag("fp8_cache")) draw_fp8(draw, {"k_format", "v_format"});
  const Options& options = draw.descriptor().options;
  if (!options.is_default("window") || (options.flag("causal") && !options.is_default("align")))
    draw.set("freed_pages", draw.descriptor().fields.is_default("relation") && draw.percent(60));
  // The relation would move a freed page's NaN among contiguous keys, which kernels need not skip.
  if (draw.percent(25) && !draw.flag("freed_pages")) draw.set("relation", "paged");
  draw.make_dense();
  draw_strides(draw);
}

}  // namespace

void draw_attention(Draw& draw) {
  if (draw.is_long()) return draw_long(draw);
  draw_sizes(draw);
  draw_batching(draw);
  // A fifth of the cases stay plain, to reach the fast paths that any option would turn off.
  if (draw.percent(80)) {
    draw_masking(draw);
    draw_scoring(draw);
    draw_dropout(draw);
  } else {
    draw.set("causal", draw.percent(50));
  }
  draw.set("fp8", draw.fp8_operands(8));
  draw.set("backward", draw.percent(85) && !draw.flag("fp8"));
  if (draw.flag("fp8")) draw_fp8(draw, {"q_format", "k_format", "v_format"});
  draw.family();
  if (draw.percent(25)) draw_relation(draw);
  draw_strides(draw);

  if (draw.percent(15)) draw.set("paged", true);
  if (draw.flag("paged")) draw_pages(draw);
  if (draw.flag("fp8_cache")) draw.reset("backward");
}

}  // namespace kernvet
