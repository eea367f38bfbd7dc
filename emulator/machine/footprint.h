// The bytes of global memory that a launch touched, so that it can be compared with work on other
// streams. They are kept exactly, since two streams may share a tensor column by column.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace kernvet::cuda::ptx {

class Footprint {
 public:
  // Atomic and volatile accesses are `strong`, and two of those never race.
  enum class Use { read, write, strong };
  struct Span {
    std::uint64_t begin, end;
    Use use;
    bool operator==(const Span&) const = default;
  };

  void add(std::uint64_t address, int bytes, Use use);  // they must lie within one line
  // Moves all of the other's bytes here.
  void take(Footprint& other);
  std::vector<Span> spans() const;

 private:
  static constexpr std::uint64_t kLineBytes = 64;

  std::unordered_map<std::uint64_t, std::array<std::uint64_t, 3>> lines_;  // a bit a byte, by use
};

}  // namespace kernvet::cuda::ptx
