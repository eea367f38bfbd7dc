#include "properties/draw/whole_case.h"

#include <cmath>

#include "properties/draw/fitting.h"
#include "properties/draw/generator.h"

namespace kernvet {

void make_whole_case(Draw& draw) {
  constexpr double kLeastElements = 1 << 22, kMostElements = 1 << 24;
  const Descriptor& d = draw.descriptor();
  Names sizes;
  for (const Halvable& each : generator_of(*d.op).halvable) sizes.push_back(each.size);
  for (const std::string_view size : sizes) {
    const double lacking = kLeastElements / product_of(d, sizes);
    if (lacking > 1 && std::isfinite(lacking) && !d.fields.is_default(size))
      draw.set(size, static_cast<Index>(std::ceil(lacking * product_of(d, {size}))));
  }
  draw.reconcile();
  make_affordable(draw, kSmallWork);
  if (product_of(d, sizes) <= kMostElements) draw.reset("sample");
}

}  // namespace kernvet
