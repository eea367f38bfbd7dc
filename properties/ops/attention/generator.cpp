// The sizes that attention's cases are aimed at, and what they cost.
#include <algorithm>

#include <fmt/core.h>
#include "properties/ops/attention/generator/mask_recovery.h"
#include "properties/ops/attention/generator/random_case.h"

namespace kernvet {
namespace {

// Of a mask or a bias with these axes, such as B1QK.
double elements_along(const Descriptor& d, std::string_view axes) {
  const std::map<char, std::string_view> sizes{{'B', "B"}, {'H', "Hq"}, {'Q', "Sq"}, {'K', "Sk"}};
  Names own;
  for (const char letter : axes) {
    if (sizes.contains(letter)) own.push_back(sizes.at(letter));
  }
  return axes.empty() ? 0 : product_of(d, own);
}

Footprint footprint(const Descriptor& d) {
  const double channels = product_of(d, {"D"}) + product_of(d, {"Dv"});
  const double scores = elements_along(d, "BHQK");
  const bool backward = d.fields.flag("backward");
  double elements =
      (product_of(d, {"B", "Hq", "Sq"}) + product_of(d, {"B", "Hkv", "Sk"})) * channels;
  if (d.fields.flag("paged")) elements += 2 * product_of(d, {"B", "Hkv", "page"}) * channels;
  for (const char* name : {"mask", "bias", "keep"})
    elements += elements_along(d, d.fields.word(name));
  // The work on each score is worth about 100 channels.
  return {elements * (backward ? 2 : 1) + (d.fields.flag("extras") ? scores : 0),
          scores * (channels + 100) * (backward ? 3 : 1)};
}

void lighten(Draw& draw) {
  const Descriptor& d = draw.descriptor();
  constexpr double kMostScoreElements = 1 << 17;
  for (const char* name : {"mask", "bias", "keep"}) {
    std::string axes = d.fields.word(name);
    for (const char letter : {'H', 'B', 'Q'}) {
      if (elements_along(d, axes) > kMostScoreElements) std::ranges::replace(axes, letter, '1');
    }
    draw.set(name, axes);
  }
  const double scores = elements_along(d, "BHQK");
  if (scores > kMostScoreElements) draw.reset("extras");
  // Reading back a mask takes a call for every Dv keys.
  if (draw.limits().costly_dropout && d.size("Sk") > 4 * d.size("Dv")) {
    for (const char* name : {"dropout_p", "keep", "extras"}) draw.reset(name);
  }
  if (!d.fields.flag("backward")) return;

  // These gradients are sums over every head, so heads could not be sampled.
  const double heads = product_of(d, {"B", "Hq"});
  if (heads > 16) {
    draw.reset("sinks");
    draw.reset("bias");
  }
  // d_k and d_v need every row whose d_out is not zero.
  const auto channels = static_cast<double>(d.size("D") + d.size("Dv"));
  const double per_row = static_cast<double>(d.size("Sk")) * (channels + 150) + 100 * channels;
  const auto rows = static_cast<Index>(4e6 / per_row / std::min(heads, 16.0));
  if (std::max<Index>(rows, 8) < d.size("Sq")) draw.set("sample_rows", std::max<Index>(rows, 8));
}

}  // namespace

Generator attention_generator() {
  // Every key has a weight like any other, so that a lost one shows.
  const std::string every_key = " causal=false window=-1,-1 alibi=none scale=null softcap=0";
  const std::string one_head = " Hq=1 Hkv=1", few_rows = " Sq=1 Sk=2:3 D=2|4";
  Recipes heads;
  for (const char* each :
       {"Hq=12 Hkv=12 D=64", "Hq=32 Hkv=32 D=128|80", "Hq=32 Hkv=8 D=128", "Hq=28 Hkv=4 D=128",
        "Hq=40 Hkv=8 D=128", "Hq=64 Hkv=8 D=64|128", "Hq=16 Hkv=8 D=256", "Hq=71 Hkv=1 D=64",
        "Hq=31|33 Hkv=Hq D=127|129", "Hq=16 Hkv=16 D=192 Dv=128"}) {
    heads.push_back(each + std::string(" Sq=200:290 Sk=Sq backward=false"));
    heads.push_back(each + std::string(" Sq=1:3 Sk=129:200"));
  }
  // With v and d_out of one sign, the rows' shares of d_sinks and d_bias do not cancel.
  Recipes aimed{
      "sinks=true values=offset Hq=2 Hkv=1|2 Sq=128:200 Sk=16:40 D=16 dropout_p=0 mask= bias=" +
      every_key};
  // A few queries under a random window, or aligned top-left, see almost none of their keys.
  for (const char* queries : {"1", "2:15"}) {
    for (const char* keys : {"64|128|192", "256|512", "129:331:2"}) {
      for (const char* width : {"64|128", "256"})
        aimed.push_back(
            fmt::format("Sq={} Sk={} D={} mask= bias={}", queries, keys, width, every_key));
    }
  }
  const std::string paged = "paged=true backward=false mask= bias= ";
  // Under a sliding window, a server gives away the pages that the window has left.
  const char* sliding = "4|16|16|64 freed_pages=true window=31,0|63,0|100,0 align=bottom_right";
  for (const char* page : {"1", "16", sliding, "64", "256", "3:47:2"}) {
    for (const char* queries : {"1", "17:70"})
      aimed.push_back(fmt::format("{}page={} Sq={} Sk=257:700 B=2:3 Hq=4 Hkv=2 D=64|128{}", paged,
                                  page, queries, every_key));
  }
  // Serving's sizes, and a table of more entries than a block has threads.
  heads.push_back(paged + "page=16 Sq=1 Sk=1025:1300 B=3 Hq=32 Hkv=8 D=128" + every_key);
  heads.push_back(paged + "page=1|4 Sq=1 Sk=8193:9000 Hq=2 Hkv=1 D=64" + every_key);
  Recipes large_pages = ladder("page", 9, 16, "Sq=1 Sk=page D=2|4" + one_head + every_key);
  for (std::string& each : large_pages) each.insert(0, paged);
  return {
      .draw = draw_attention,
      .footprint = footprint,
      .halvable = {{"B"}, {"Hq", "Hkv"}, {"Sq"}, {"Sk"}, {"D", "Dv", 64}, {"Dv", "", 64}},
      .lighten = lighten,
      .axes = {{"Sq"},
               {"Sk"},
               {"D", {"1", "2:15", "16|32|64|64|96|128|128", "256", "17:129:2"}, ""}},
      .aimed = aimed,
      .real = heads + ladder("Sk", 11, 14, "Sq=1:4 Hq=2 Hkv=1 D=32" + every_key) +
              ladder("Sk", 15, 16, "Sq=1:2 D=8|16" + one_head + every_key) +
              ladder("Sq", 11, 16, "Sk=2:33 D=8|16" + one_head + every_key) +
              ladder("D", 9, 11, "Sq=2:3 Sk=2:5" + one_head) +
              ladder("D", 12, 16, "Sq=1 Sk=2 backward=false" + one_head) +
              ladder("Hq", 5, 16, "Hkv=Hq" + few_rows) + ladder("B", 3, 16, one_head + few_rows) +
              large_pages,
      .landmarks = {"Sq=1089:1281 Sk=Sq Hq=2 Hkv=1 D=128", "Sq=2177:2561 Sk=Sq D=64" + one_head,
                    "Sq=1 Sk=32768 Hq=2 Hkv=1 D=64 backward=false" + every_key,
                    "Sq=4096 Sk=4096 D=64 causal=true" + one_head,
                    "Sq=4097:4160 Sk=Sq D=64 backward=false" + one_head + every_key,
                    "Sq=513:560 Sk=Sq Hq=32 Hkv=8 D=128 backward=false dtype=bf16|f16",
                    "Sq=2049:2100 Sk=Sq Hq=8 Hkv=2 D=64 causal=true backward=false dtype=bf16|f16"},
      .largest = {"Sq=1024 Sk=1024 Hq=128 Hkv=8 D=128",
                  "Sq=1024 Sk=1024 Hq=128 Hkv=128 D=192 Dv=128", "Sq=8192 Sk=8192 Hq=4 Hkv=1 D=128",
                  "Sq=16385 Sk=16385 D=128" + one_head,
                  "Sq=1 Sk=131072 Hq=64 Hkv=8 D=128 backward=false" + every_key,
                  "B=256 Sq=1 Sk=1024 Hq=32 Hkv=8 D=128 backward=false"},
      .plain = "B=1 seqlens_k= backward=true paged=false",
      .with_fp8 = "fp8=true backward=false",
      .changes = {"causal=false|true", "scale=1|0.125", "window=2,0|-1,-1", "softcap=0.5|0",
                  "align=top_left|bottom_right", "dropout_p=0.5|0.1", "mask=K|QK", "bias=K|QK",
                  "alibi=none|H", "sinks=false|true", "seed=1|2"},
      .yields = {{"Hq", {"Hq", "Hkv"}}, {"Hkv", {"Hq", "Hkv"}}, {"Dv", {"D"}}},
      .features = {{"GQA", [](const Descriptor& d) { return d.size("Hq") != d.size("Hkv"); }}},
      .agreements = {{"Hq", "Hkv", [](Index hq, Index hkv) { return hq % hkv == 0; },
                      "Hq must be a multiple of Hkv"}},
      .twins = {{"Sq", "Sk"}, {"Hq", "Hkv"}, {"D", "Dv"}},
      .changed_by_relation = {{"decode", {"Sq"}},
                              {"halves", {"Sk"}},
                              {"gqa", {"Hkv"}},
                              {"packed", {"Sq", "Sk"}},
                              {"paged", {"paged"}}},
      .pins_without = {{"cu_seqlens_q", "layout", {"bhsd", "bshd"}},
                       {"k_scale", "fp8_cache", {"false"}}},
      .pins_with = {{"cu_seqlens_q", "layout", {"thd"}},
                    {"cu_seqlens_k", "layout", {"thd"}},
                    {"cu_seqlens_k", "paged", {"false"}},
                    {"d_out", "paged", {"false"}},
                    {"block_table", "paged", {"true"}},
                    {"block_table", "backward", {"false"}}},
      .has_unknown_mask = has_unknown_mask,
      .recover_mask = recover_mask,
      .second_switches = {{"k_scale", "fp8_cache"}, {"v_scale", "fp8_cache"}},
      .forward_only = {"fp8", "fp8_cache", "paged"}};
}

}  // namespace kernvet
