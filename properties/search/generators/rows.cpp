// The ops that work on rows of one width: rmsnorm, swiglu, rope and quantize.
#include "properties/search/generators/generators.h"

namespace kernvet {
namespace {

// `tensors` are as large as the rows, in a forward case.
Footprint rows_footprint(const Descriptor& d, const Names& sizes, double tensors) {
  return {product_of(d, sizes) * tensors * (d.fields.flag("backward") ? 2 : 1)};
}

Recipes row_ladders(const std::string& rows, const std::string& width) {
  return ladder(rows, 9, 16, width + "=8|9:17") + ladder(width, 9, 16, rows + "=2:5");
}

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

}  // namespace

Generator rmsnorm_generator() {
  return {.draw = draw_rmsnorm,
          .footprint =
              [](const Descriptor& d) {
                return rows_footprint(d, {"B", "T", "E"}, 2);
              },
          .halvable = {{"B"}, {"T"}, {"E"}},
          .axes = {{"T"}, {"E"}},
          .real = row_ladders("T", "E") + ladder("B", 2, 16, "T=1:2 E=8|9:17") +
                  at_and_beside("E", hidden_widths(), "T=257:400"),
          .landmarks = {"T=2049 E=4096 backward=false", "B=2 T=512 E=4096"},
          .largest = {"T=8192 E=16384", "T=131073 E=1024", "B=8 T=2048 E=7168"},
          .plain = "B=null backward=true",
          .changes = {"eps=0.1|1e-6", "gamma_offset=0|1", "f32_gamma=false|true"},
          .yields = {{"backward", {"values"}}}};
}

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
          .landmarks = {"T=257:300 F=11008|14336"},
          .largest = {"T=2048 F=53248", "T=131073 F=1024"},
          .plain = "B=null backward=true",
          .changes = {"backward=false|true"}};
}

Generator rope_generator() {
  // D stays even, for kernels that cannot rotate part of a head.
  Recipes heads;
  for (const char* each :
       {"H=8 D=128", "H=12 D=64", "H=16 D=256", "H=28 D=128", "H=32 D=80|96", "H=32 D=128",
        "H=31|33 D=126|130", "H=40 D=128", "H=64 D=128", "H=71 D=64", "H=128 D=64"}) {
    heads.push_back(each + std::string(" S=257:300 backward=false"));
    heads.push_back(each + std::string(" S=2:9"));
  }
  Recipes wide;
  for (Index power = 512; power <= 65536; power *= 2)
    wide.push_back("H=1:2 S=2:3 tables=none rotary_dim=null D=" +
                   std::to_string(power + power / 8 + 2));
  return {.draw = draw_rope,
          .footprint =
              [](const Descriptor& d) {
                return rows_footprint(d, {"B", "H", "S", "D"}, 2);
              },
          .halvable = {{"B"}, {"H"}, {"S"}, {"D", "", 512}},
          .axes = {{"S"},
                   {"H", {"1", "2:3", "4|8", "5|7"}, ""},
                   {"D", {"2", "4:14:2", "16|32|64|64|96|128|128", "256", "18:130:4"}, ""}},
          .real = heads + wide + ladder("S", 9, 16, "H=1:2 D=8|16") +
                  ladder("H", 3, 16, "S=2:3 D=4|8") + ladder("B", 2, 16, "H=1:2 S=1:2 D=4|8"),
          .landmarks = {"S=4096 H=4 D=128", "S=32768 H=1 D=128 backward=false"},
          .largest = {"S=131073 H=8 D=128", "S=8192 H=128 D=128"},
          .plain = "B=1 backward=true",
          .changes = {"theta=100|10000", "interleaved=false|true", "pos_offset=0|7",
                      "positions=0|50", "tables=none"},
          .yields = {{"D", {"rotary_dim"}}}};
}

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
