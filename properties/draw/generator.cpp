#include "properties/draw/generator.h"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "lists/generators.h"
#include "properties/op/own_op.h"

namespace kernvet {

#define KERNVET_DECLARE(op) Generator op##_generator();
KERNVET_EACH_GENERATOR(KERNVET_DECLARE)
#undef KERNVET_DECLARE

const Generator& generator_of(const Op& op) {
#define KERNVET_ENTRY(op) {#op, op##_generator()},
  static const std::map<std::string_view, Generator> generators{
      KERNVET_EACH_GENERATOR(KERNVET_ENTRY)};
#undef KERNVET_ENTRY
  const bool is_own = as_own(op) != nullptr;
  if (!is_own && generators.contains(op.name)) return generators.at(op.name);
  // A generator refers to its op's names, so a copy of the op keeps those alive beside it.
  static std::map<const void*, std::pair<Op, Generator>> made;
  static std::mutex guard;
  const std::lock_guard lock(guard);
  const void* key = op.texts.get();
  if (!made.contains(key)) made[key] = {op, is_own ? own_generator(op) : default_generator(op)};
  return made.at(key).second;
}

bool is_size(const Op& op, std::string_view name) {
  const Options fields(op.fields);
  return fields.knows(name) && fields.spec(name).use == OptionSpec::Use::size;
}

Names size_names(const Op& op) {
  Names sizes = Options(op.fields).names();
  std::erase_if(sizes, [&](std::string_view name) { return !is_size(op, name); });
  return sizes;
}

bool has_gradients(const Op& op) {
  return std::ranges::count(op.schema, Role::gradient, &TensorSpec::role) > 0;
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

double product_of(const Descriptor& descriptor, const Names& sizes) {
  double product = 1;
  for (const std::string_view name : sizes) {
    if (const auto* size = std::get_if<Index>(&descriptor.fields.value(name)))
      product *= static_cast<double>(*size);
  }
  return product;
}

Footprint rows_footprint(const Descriptor& d, const Names& sizes, double tensors) {
  return {product_of(d, sizes) * tensors * (d.fields.flag("backward") ? 2 : 1)};
}

Recipes operator+(Recipes first, const Recipes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string just_past(int power) {
  // The size is far enough past the power that dropping the excess would visibly change a sum.
  const Index size = Index{1} << power;
  return fmt::format("{}:{}", size + size / 16 + 1, size + size / 4 + 1);
}

Recipes ladder(std::string_view size, int first, int last, std::string_view rest) {
  Recipes recipes;
  for (int power = first; power <= last; ++power)
    recipes.push_back(fmt::format("{}={} {}", size, just_past(power), rest));
  return recipes;
}

Recipes row_ladders(const std::string& rows, const std::string& width) {
  return ladder(rows, 9, 16, width + "=8|9:17") + ladder(width, 9, 16, rows + "=2:5");
}

Recipes at_and_beside(std::string_view size, const Integers& widths, std::string_view rest) {
  Recipes recipes;
  for (const Index width : widths) {
    recipes.push_back(fmt::format("{}={} {}", size, width, rest));
    recipes.push_back(fmt::format("{}={}|{} {}", size, width - 1, width + 1, rest));
  }
  return recipes;
}

const Integers& hidden_widths() {
  static const Integers widths{768, 1024, 1536, 2048, 2560, 3072, 3584, 4096, 5120, 7168, 8192};
  return widths;
}

const Integers& mlp_widths() {
  static const Integers widths{2048, 3072, 4096, 5632, 8192, 11008, 13824, 14336, 18944, 28672};
  return widths;
}

}  // namespace kernvet
