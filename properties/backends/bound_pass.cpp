#include "properties/backends/bound_pass.h"

#include <bit>

namespace kernvet {

// Binding twice, with addresses that differ in every bit, shows which words hold them.
BoundPass::BoundPass(const Case& call, bool backward, const std::vector<std::string>& moving)
    : pass_(cpu_pass_for(call, backward)) {
  const auto bound_with = [&](std::uintptr_t flipped) {
    Case marked = call;
    for (std::size_t i = 0; i < moving.size(); ++i)
      marked.tensors.at(moving[i]).data = std::bit_cast<void*>(i ^ flipped);
    return pass_.bind(marked);
  };
  arguments_ = bound_with(0);
  const std::vector<std::uintptr_t> other = bound_with(~std::uintptr_t{0});
  for (std::size_t word = 0; word < other.size(); ++word) {
    if (arguments_[word] < moving.size() && arguments_[word] == ~other[word])
      places_.push_back({word, arguments_[word]});
  }
}

void BoundPass::run(std::span<const std::uintptr_t> addresses, cpu::LayerWorkspace& saved) const {
  thread_local std::vector<std::uintptr_t> arguments;
  arguments = arguments_;
  for (const Place& place : places_) arguments[place.word] = addresses[place.tensor];
  pass_.run(arguments.data(), saved);
}

}  // namespace kernvet
