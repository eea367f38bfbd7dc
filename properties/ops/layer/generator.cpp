#include "properties/draw/generator.h"

namespace kernvet {
namespace {

void draw_layer(Draw& draw) {
  using Heads = std::pair<Index, Index>;
  const auto [heads, kv_heads] =
      draw.pick<Heads>({{1, 1}, {2, 2}, {2, 1}, {3, 1}, {4, 2}, {6, 2}, {6, 3}});
  draw.set("num_heads", heads);
  if (!draw.is_pinned("num_heads")) draw.set("num_kv_heads", kv_heads);
  const bool lengthy = draw.percent(10);
  draw.set("T", draw.percent(2) ? 0 : lengthy ? draw.awkward(64, 150) : draw.awkward(1, 24));
  if (!lengthy && draw.percent(35)) draw.set("B", draw.between(1, 3));
  draw.set("E", draw.awkward(4, lengthy ? 24 : draw.percent(90) ? 50 : 130));
  draw.set("D", draw.awkward(2, lengthy ? 9 : 18));
  draw.set("F", draw.awkward(2, lengthy ? 20 : draw.percent(90) ? 40 : 130));
  if (draw.percent(70))
    draw.set("pairs", draw.percent(70) ? draw.size("D") / 2 : draw.between(0, draw.size("D") / 2));
  if (draw.size("pairs") > 0 && draw.percent(50)) draw.set("pos_offset", draw.between(1, 40));
  if (draw.percent(60))
    draw.set("biases", draw.word({"q+k+v+o+1+2", "q+k+v+o+1+2", "q+k+v", "q+v+2", "o+1"}));
  if (draw.percent(40)) draw.set("eps", draw.pick({1e-5, 1e-3}));
  draw.set("split", draw.percent(40));
  draw.set("backward", draw.percent(80));
  draw.set("extras", draw.percent(65));
  draw.family();
  draw.layouts_with_gradients(
      {"input", "ln1_gamma", "wq", "wk", "wv", "wo", "ln2_gamma", "w1", "w2"});
  for (const std::string_view bias : split(draw.descriptor().fields.word("biases"), "+")) {
    draw.layouts_with_gradients({"b" + std::string(bias)});
  }
  if (draw.size("pairs") > 0) draw.layout("rope_cos");
  if (draw.flag("extras")) draw.layouts_with_gradients({"q", "fc1_out"});
  draw_out_layouts(draw);
}

Footprint layer_footprint(const Descriptor& d) {
  const auto count = [&](const char* name, Index absent) {
    return static_cast<double>(d.options.is_set(name) ? d.options.integer(name) : absent);
  };
  const double heads = count("num_heads", 1), rows = product_of(d, {"B", "T"});
  const double kv_heads = count("num_kv_heads", static_cast<Index>(heads));
  const double widths = 2 * (heads + kv_heads) * product_of(d, {"D"}) + 3 * product_of(d, {"F"});
  const double e = product_of(d, {"E"}), passes = d.fields.flag("backward") ? 2 : 1;
  const double scores = rows * heads * product_of(d, {"T"}) * (product_of(d, {"D"}) + 50);
  // The reference of a large case runs nine times.
  return {passes * (e * widths + rows * (4 * e + widths)),
          9 * passes * (rows * e * widths + scores)};
}

}  // namespace

Generator layer_generator() {
  const Names classes{"2:9", "16|32", "17:45:2"};
  const std::string llama = "num_heads=4 num_kv_heads=1 D=128 pairs=64 ";
  std::vector<InputPin> with_biases;
  for (const char* bias : {"bq", "bk", "bv", "bo", "b1", "b2"})
    with_biases.push_back({bias, "biases", {"q+k+v+o+1+2"}});
  return {.draw = draw_layer,
          .footprint = layer_footprint,
          .halvable = {{"B"}, {"T"}},
          .random_cases = 85,
          .axes = {{"T", {"1", "16|32", "17:45:2"}, ""}, {"E", classes, ""}, {"F", classes, ""}},
          .real = {"T=257:300 E=768 F=64 num_heads=12 num_kv_heads=12 D=8",
                   "T=2:9 E=4096 F=33:64 num_heads=2 num_kv_heads=1 D=64",
                   "T=2:9 E=33:64 F=14336 " + llama, "T=1025:1100 E=16 F=16 " + llama,
                   "T=65:80 E=1024 F=2816 " + llama},
          .largest = {"T=1025:1100 E=1024 F=64 num_heads=1 num_kv_heads=1 D=64",
                      "T=1025:1100 E=64 F=1024 num_heads=1 num_kv_heads=1 D=64"},
          .real_only_on_request = true,
          .plain = "B=null backward=true",
          .changes = {"eps=0.1|1e-6", "biases=q+k+v|o+1", "extras=false|true"},
          .yields = {{"num_heads", {"num_heads", "num_kv_heads"}},
                     {"num_kv_heads", {"num_heads", "num_kv_heads"}},
                     {"D", {"pairs"}},
                     {"pairs", {"D", "pairs"}}},
          .features = {{"GQA",
                        [](const Descriptor& d) {
                          return d.options.value("num_heads") != d.options.value("num_kv_heads");
                        }}},
          .agreements = {{"num_heads", "num_kv_heads",
                          [](Index heads, Index kv_heads) { return heads % kv_heads == 0; },
                          "num_heads must be a multiple of num_kv_heads"},
                         {"D", "pairs", [](Index width, Index pairs) { return 2 * pairs <= width; },
                          "pairs must be at most D/2"}},
          .twins = {{"num_heads", "num_kv_heads"}},
          .pins_with = with_biases};
}

}  // namespace kernvet
