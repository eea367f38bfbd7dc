#include "properties/search/generator.h"

namespace kernvet {
namespace {

void draw_quantize(Draw& draw) {
  draw.set("format", draw.fp8_format());
  draw.set("R", draw.percent(2) ? 0 : draw.awkward(1, draw.percent(75) ? 40 : 400));
  draw.set("C", draw.awkward(1, draw.size("R") > 40 ? 300 : 1100));
  draw.set("block", draw_block(draw));
  draw.set("saturate", draw.percent(65));
  if (draw.percent(30)) draw.set("scale_rule", draw.word({"pow2", "e8m0"}));
  draw.family();
  draw.set("given_scale", draw.percent(draw.descriptor().family() == "ties" ? 70 : 22));
  if (!draw.flag("given_scale") && draw.percent(22)) draw.set("history", draw.between(1, 16));
  if (draw.size("history") > 0) draw.set("margin", draw.between(-1, 3));
  if (draw.flag("given_scale") || draw.size("history") > 0) draw_scales(draw);
  for (const char* tensor : {"x", "codes", "scale"}) draw.layout(tensor);
  if (draw.flag("given_scale")) draw.layout("given_scale");
  if (draw.size("history") > 0) draw.layout("amax_history");
}

}  // namespace

Generator quantize_generator() {
  return {.draw = draw_quantize,
          .footprint =
              [](const Descriptor& d) {
                return Footprint{2 * product_of(d, {"R", "C"})};
              },
          .halvable = {{"R"}, {"C"}},
          .axes = {{"R"}, {"C"}},
          .real = row_ladders("R", "C") + at_and_beside("C", hidden_widths(), "R=257:400"),
          .landmarks = {"R=14336 C=4096"},
          .largest = {"R=28672 C=8192", "R=131073 C=1024"},
          .changes = {"saturate=false|true", "given_scale=false|true"}};
}

}  // namespace kernvet
