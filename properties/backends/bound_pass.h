// A CPU pass whose options and layouts are settled, so that a call looks nothing up.
#pragma once

#include <span>

#include "properties/backends/cpu_passes.h"

namespace kernvet {

class BoundPass {
 public:
  // Each call says where the tensors named in `moving` lie. The others stay where the case has
  // them.
  BoundPass(const Case& call, bool backward, const std::vector<std::string>& moving);

  void run(std::span<const std::uintptr_t> addresses, cpu::LayerWorkspace& saved) const;

 private:
  struct Place {
    std::size_t word, tensor;
  };

  const CpuPass& pass_;
  std::vector<std::uintptr_t> arguments_;
  std::vector<Place> places_;
};

}  // namespace kernvet
