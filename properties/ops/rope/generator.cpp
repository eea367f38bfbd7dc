#include "properties/draw/generator.h"

namespace kernvet {
namespace {

void draw_scaling(Draw& draw) {
  if (draw.percent(45)) draw.set("inv_freq", draw.word({"random", "linear", "llama3", "yarn"}));
  if (draw.percent(30)) draw.set("mscale", draw.pick({1.1386, 1.3466, 0.707}));
  if (draw.descriptor().is_default("inv_freq")) return;
  draw.set("factor", draw.pick({2.0, 8.0, 40.0}));
  draw.layout("inv_freq");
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
  const bool is_scaled =
      !draw.descriptor().is_default("inv_freq") || !draw.descriptor().is_default("mscale");
  if (draw.percent(40) && !is_scaled) draw.set("tables", draw.word({"f32", "dtype"}));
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
  if (!tables) draw_scaling(draw);
}

}  // namespace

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
  return {
      .draw = draw_rope,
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
      .landmarks = {"S=513:560 H=64 D=128 sample=false", "S=2049:2100 H=32 D=128 backward=false",
                    "S=4096 H=4 D=128", "S=32768 H=1 D=128 backward=false"},
      .largest = {"S=131073 H=8 D=128", "S=8192 H=128 D=128"},
      .plain = "B=1 backward=true",
      .changes = {"theta=100|10000", "interleaved=false|true", "pos_offset=0|7", "positions=0|50",
                  "tables=none"},
      .yields = {{"D", {"rotary_dim"}}},
      .agreements = {{"D", "rotary_dim",
                      [](Index width, Index rotated) {
                        return rotated == kUnset ? width % 2 == 0
                                                 : rotated % 2 == 0 && rotated <= width;
                      },
                      "rotary_dim, which is D by default, must be even and at most D"}}};
}

}  // namespace kernvet
