#include "properties/draw/generator.h"

namespace kernvet {
namespace {

void draw_swiglu(Draw& draw) {
  draw_rows(draw, "F");
  draw.family();
  if (draw.descriptor().family() == "sweep" && draw.percent(60)) {
    draw.set("B", {});
    draw.set("T", Index{256});
    draw.set("F", Index{257});
  }
  draw.set("backward", draw.percent(80));
  draw.layouts_with_gradients({"gate", "up"});
  draw_out_layouts(draw);

  if (draw.percent(50)) draw.set("activation", draw.word({"gelu", "gelu_tanh", "relu2"}));
  // With another activation, alpha must change nothing.
  if (draw.percent(25)) draw.set("alpha", draw.pick({1.702, 0.5}));
  // Many 16-bit values equal 1, and none equals 2.3.
  if (draw.percent(30)) draw.set("limit", draw.pick({7.0, 1.0, 2.3}));
  if (draw.percent(25)) draw.set("up_offset", draw.pick({1.0, -0.3}));
}

}  // namespace

Generator swiglu_generator() {
  return {.draw = draw_swiglu,
          .footprint =
              [](const Descriptor& d) {
                return rows_footprint(d, {"B", "T", "F"}, 3);
              },
          .halvable = {{"B"}, {"T"}, {"F"}},
          .axes = {{"T"}, {"F"}},
          .real = row_ladders("T", "F") + ladder("B", 2, 16, "T=1:2 F=8|9:17") +
                  at_and_beside("F", mlp_widths(), "T=200:260 backward=false") +
                  at_and_beside("F", mlp_widths(), "T=2:9"),
          .landmarks = {"T=513:560 F=8192 sample=false", "T=513:560 F=11008|14336 backward=false",
                        "T=2049:2100 F=2048", "T=2049:2100 F=4096|5632|8192 backward=false"},
          .largest = {"T=2048 F=53248", "T=131073 F=1024"},
          .plain = "B=null backward=true",
          .changes = {"backward=false|true", "activation=silu|gelu", "limit=0|1"}};
}

}  // namespace kernvet
