#include "reference/bounds/every_row.h"

namespace kernvet::reference {

const std::vector<Bounded>& EveryRow::statistics() {
  constexpr Index kRunElements = Index{1} << 16;
  std::call_once(once_, [&] {
    std::vector<Indices> runs =
        runs_of(indices_below(x_.without(-1).elements()), kRunElements / x_[-1] + 1);
    if (runs.empty()) runs.emplace_back();
    std::vector<std::vector<Bounded>> parts;  // by statistic, then by run
    for (const Indices& rows : runs) {
      const std::vector<Bounded> own = of_rows_(rows, precision_);
      parts.resize(own.size());
      for (std::size_t i = 0; i < own.size(); ++i) parts[i].push_back(own[i]);
    }
    for (const std::vector<Bounded>& each : parts) statistics_.push_back(stacked(each));
  });
  return statistics_;
}

}  // namespace kernvet::reference
