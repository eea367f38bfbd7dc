// Kernels are tuned for real models' widths, and choose their tiles by the number of rows.
#pragma once

#include "properties/draw/generator.h"

namespace kernvet {

// Each width with over 512 rows, and one above or below it with over 256. Widths up to
// `widest_tall` also come with over 2,048 rows, forward only. `rest` is appended to each recipe.
Recipes real_widths(std::string_view rows, std::string_view size, const Integers& widths,
                    Index widest_tall, std::string_view rest = {});

}  // namespace kernvet
