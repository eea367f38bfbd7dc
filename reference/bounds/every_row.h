// Statistics of each row of x [..., E], such as rstd. Every column of a weight's gradient needs
// those of every row, so they are worked out once, a run of rows at a time.
#pragma once

#include <functional>
#include <mutex>

#include "reference/bounds/bounded.h"

namespace kernvet::reference {

class EveryRow {
 public:
  // Each statistic is [rows, 1].
  using Statistics = std::function<std::vector<Bounded>(const Indices& rows, const Precision&)>;

  EveryRow(const Shape& x, const Precision& precision, Statistics of_rows)
      : x_(x), precision_(precision), of_rows_(std::move(of_rows)) {}

  const std::vector<Bounded>& statistics();

 private:
  Shape x_;
  Precision precision_;
  Statistics of_rows_;
  std::once_flag once_;
  std::vector<Bounded> statistics_;
};

}  // namespace kernvet::reference
