// The ops that work on rows of one width: rmsnorm, swiglu, rope and quantize.
#include "properties/search/generators/generators.h"

namespace kernvet {

void draw_rmsnorm(Draw& draw) {
  draw_rows(draw, "E");
  draw.family();
  // A sound backward may form rstd³, which `huge` rows take out of f32.
  draw.set("backward", draw.percent(80) && draw.descriptor().family() != "huge");
  draw.set("f32_gamma", draw.percent(20));
  if (draw.percent(50)) draw.set("eps", draw.pick({1e-5, 1e-8, 1e-3, 0.1}));
  if (draw.percent(30)) draw.set("gamma_offset", 1.0);
  draw.layouts_with_gradients({"x", "gamma"});
  draw.layout("rstd");
  draw_out_layouts(draw);
}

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
}

void draw_rope(Draw& draw) {
  draw.set("layout", draw.word({"bhsd", "bshd", "thd"}));
  draw.set("B", draw.percent(2) ? 0 : draw.between(1, 3));
  draw.set("H", draw.between(1, 7));
  draw.set("S", draw.percent(2) ? 0 : draw.awkward(1, draw.percent(70) ? 40 : 520));
  draw.set("D", draw.percent(60) ? draw.pick<Index>({8, 16, 40, 64, 72, 80, 96, 128, 256})
                                 : draw.awkward(2, 130));
  draw.fit({"H", "B"}, 1e5, [&] {
    return static_cast<double>(draw.size("B") * draw.size("H") * draw.size("S") * draw.size("D"));
  });
  if (draw.is_pinned("rotary_dim")) {
    draw.set("D", draw.size("D") + draw.size("D") % 2);
  } else if (draw.size("D") % 2 != 0 || draw.percent(30)) {
    draw.set("rotary_dim", 2 * draw.between(1, std::max<Index>(draw.size("D") / 2, 1)));
  }
  draw.set("interleaved", draw.percent(40));
  if (draw.percent(40)) draw.set("tables", draw.word({"f32", "dtype"}));
  const bool tables = !draw.descriptor().fields.is_default("tables");
  const auto distance = [&] {
    return draw.between(1, tables ? 100 : draw.pick<Index>({100, 5000, 100'000, 1'000'000}));
  };
  if (draw.percent(45)) draw.set("pos_offset", distance());
  if (draw.percent(40)) draw.set("positions", distance());
  if (!tables && draw.percent(40)) draw.set("theta", draw.pick({500000.0, 1e6, 100.0}));
  draw.set("backward", draw.percent(80));
  draw.family();
  draw.layouts_with_gradients({"x"});
  if (tables) draw.layout("cos");
  if (tables) draw.layout("sin");
  if (draw.size("positions") > 0) draw.layout("positions");
  draw_out_layouts(draw);
}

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

}  // namespace kernvet
