#include "emulator/machine/overflows.h"

#include <fmt/core.h>

#include "emulator/machine/warp.h"

namespace kernvet::cuda::ptx {

void Overflows::start(const Kernel& kernel) {
  rows_.resize(kernel.register_rows);
  for (Exact& row : rows_) row.lanes = 0;
}

// PTX does not tell signed sums from unsigned ones, so every value is taken as signed here.
Overflows::Exact Overflows::narrow_result(const Step& step, const Warp& warp) const {
  using enum Step::Indexing;
  const Operand &first = step.operands[1], &second = step.operands.back();
  const Exact *of_first = of(first), *of_second = of(second);
  Exact result{.site = of_first ? of_first->site : of_second ? of_second->site : warp.site};
  if (first.is_wide) return result;
  for (int lane = 0; lane < kWarp; ++lane) {
    const auto value = [&](const Operand& operand, const Exact* exact) -> Wide {
      if (exact != nullptr && (exact->lanes >> lane & 1) != 0) return exact->values[lane];
      return static_cast<std::int32_t>(warp.in(operand)[lane]);
    };
    const Wide a = value(first, of_first), b = value(second, of_second);
    const auto exact = static_cast<Index>(step.indexing == add        ? a + b
                                          : step.indexing == subtract ? a - b
                                          : step.indexing == multiply ? a * b
                                          : step.indexing == shift    ? (b < 32 ? a << b : 0)
                                          : step.indexing == bit_and  ? a & b
                                                                      : a | b);  // or a copy
    result.values[lane] = exact;
    result.lanes |= exact != static_cast<std::int32_t>(exact) ? Word{1} << lane : 0;
  }
  return result;
}

Overflows::Exact Overflows::wide_result(const Step& step) const {
  Exact result;
  for (std::size_t i = 1; i < step.operands.size(); ++i) {
    const Exact* source = of(step.operands[i]);
    for_each_bit(source != nullptr ? source->lanes : 0, [&](int lane) {
      const bool fits_unsigned = !step.operands[i].is_wide && !step.is_signed &&
                                 source->values[lane] == static_cast<Word>(source->values[lane]);
      if (fits_unsigned) return;
      result.lanes |= Word{1} << lane;
      result.site = source->site;
      result.values[lane] = source->values[lane];
    });
  }
  return result;
}

void Overflows::run(const Step& step, Warp& warp, Word lanes) {
  const Exact result = step.indexing == Step::Indexing::none ? Exact()
                       : step.operands[0].is_wide            ? wide_result(step)
                                                             : narrow_result(step, warp);
  step.run(step, warp, lanes);
  for (int i = 0; i < step.results; ++i) {
    Exact& row = rows_[step.operands[i].row];
    row.lanes = (row.lanes & ~lanes) | (result.lanes & lanes);
    for_each_bit(result.lanes & lanes, [&](int lane) {
      row.site = result.site;
      row.values[lane] = result.values[lane];
    });
  }
}

void Overflows::check_address(const Operand& base, const Warp& warp, Word lanes) const {
  const Exact* exact = base.is_wide && !rows_.empty() ? of(base) : nullptr;
  if (exact == nullptr || (exact->lanes & lanes) == 0) return;
  const int lane = std::countr_zero(exact->lanes & lanes);
  Fault fault(Fault::Kind::memory,
              fmt::format("takes an address from the index {}, which overflows 32 bits",
                          exact->values[lane]),
              warp.thread(lane), exact->site);
  fault.role_of_other = "which was computed";
  throw Fault(fault);
}

}  // namespace kernvet::cuda::ptx
