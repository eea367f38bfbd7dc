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

  // The bytes must lie within one line.
  void add(std::uint64_t address, int bytes, Use use) {
    if (address / kLineBytes != last_line_) {
      last_line_ = address / kLineBytes;
      last_uses_ = &lines_[last_line_];
    }
    (*last_uses_)[static_cast<int>(use)] |= ~std::uint64_t{0} >> (kLineBytes - bytes)
                                                                     << address % kLineBytes;
  }
  // Moves all of the other's bytes here.
  void take(Footprint& other);
  std::vector<Span> spans() const;

 private:
  static constexpr std::uint64_t kLineBytes = 64, kNoLine = ~std::uint64_t{0};

  std::unordered_map<std::uint64_t, std::array<std::uint64_t, 3>> lines_;  // a bit a byte, by use
  std::uint64_t last_line_ = kNoLine;
  std::array<std::uint64_t, 3>* last_uses_ = nullptr;
};

}  // namespace kernvet::cuda::ptx
