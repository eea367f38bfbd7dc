// Blackwell's products, whose operands are given as rows of 32 bytes along k. tcgen05.mma finds
// them so, and sm_120's mma.sync has its registers sorted into that form.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "emulator/machine/tensor_core.h"
#include "emulator/machine/tensor_sums.h"

namespace kernvet::cuda::ptx {

// An FP6 element has the low six bits of a byte, and an FP4 one has bits 2 to 5, unless it is
// packed.
struct OperandRow {
  std::uint8_t bytes[32];
};

// Gives a byte to each of the sixteen elements of 4 or 6 bits that these 16 bytes start with.
void unpack_chunk(std::uint8_t* chunk, int bits);

struct RowTypes : ProductTypes {
  bool is_packed = false;  // FP4 with two elements in a byte, and so a depth of 64
  bool negates = false;
  Format scale_type = Format::none;
  int scales = 0;  // of a row
};

// Multiplies any number of operands a, of 16 rows each, by one operand b.
class RowProducts {
 public:
  // b has a multiple of 8 rows.
  RowProducts(int arch, const RowTypes& types, std::span<const OperandRow> b);
  RowProducts(const RowProducts&) = delete;
  RowProducts& operator=(const RowProducts&) = delete;

  // A row's scales are the low bytes of its word. They may be null if the product has none.
  void take_a(const OperandRow* rows, const Word* scales);
  // Adds the products with b's rows from 8 × group on. Integer sums are kept as their bits.
  void add_products(int group, const Word* b_scales, Sums& sums);

 private:
  int halves() const { return types_.is_packed ? 2 : 1; }
  void add_integers(const Factors<8>& b, Sums& sums) const;

  RowTypes types_;
  SumRule rule_;
  std::vector<Factors<8>> b_;
  Factors<16> a_[2];
  Scales scales_;
  std::optional<Multiplier> multiplier_;
};

}  // namespace kernvet::cuda::ptx
