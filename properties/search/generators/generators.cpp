#include "properties/search/generators/generators.h"

namespace kernvet {

Generator generator_of(const Op& op) {
  static const std::map<std::string_view, Generator> generators{
      {"attention", draw_attention},
      {"rmsnorm", draw_rmsnorm},
      {"rope", draw_rope},
      {"swiglu", draw_swiglu},
      {"linear", draw_linear},
      {"quantize", draw_quantize},
      {"scaled_matmul", draw_scaled_matmul},
      {"layer", draw_layer},
  };
  return generators.at(op.name);
}

void draw_rows(Draw& draw, std::string_view width) {
  const Index kind = draw.between(0, 99);
  const bool tall = kind < 15, wide = kind >= 80;
  draw.set("T", kind == 50 ? 0 : tall ? draw.awkward(1000, 4200) : draw.awkward(1, wide ? 9 : 130));
  draw.set(width, wide ? draw.awkward(500, 8200) : draw.awkward(1, tall ? 33 : 300));
  if (!tall && draw.percent(40)) draw.set("B", draw.between(1, 3));
}

void draw_out_layouts(Draw& draw) {
  draw.layout("out");
  if (draw.flag("backward")) draw.layout("d_out", {0, 1, 2});
}

Integers draw_block(Draw& draw) {
  if (draw.percent(15)) return {draw.between(0, 9), draw.awkward(1, 70)};
  return draw.pick<Integers>(
      {{0, 0}, {0, 0}, {1, 0}, {1, 0}, {0, 1}, {1, 32}, {1, 32}, {1, 128}, {128, 128}, {160, 16}});
}

void draw_scales(Draw& draw) {
  draw.set("scales", draw.word({"fit", "spread", "spread", "small", "large"}));
}

}  // namespace kernvet
