// The tcgen05 instructions that one thread issues: products, copies to tensor memory, and the
// commit that reports their end to an mbarrier.
#include <fmt/core.h>

#include "emulator/isa/formats.h"
#include "emulator/isa/matrix.h"
#include "emulator/isa/tcgen05.h"
#include "emulator/machine/matrix_descriptor.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr Word kStrip = TensorMemory::kStrip;
constexpr Word kMostRows = 256;

AsyncWork& issue_tensor_work(const Step& step, Warp& warp, int lane, AsyncWork::Kind kind) {
  for (const Operand& operand : step.operands)
    Undefined::forbid(warp.undefined.of(operand) & Word{1} << lane, warp, "gives tcgen05");
  Block& block = warp.block;
  return block.tensor_memory->products_of(warp.thread(lane))
      .issue(kind, accessor_of(warp, lane), block.shared.async());
}

// A matrix in one block's shared memory.
struct SharedRows {
  SharedRows(Wide bits, SharedMemory& its_shared, AsyncWork& its_work)
      : descriptor(bits), shared(its_shared), work(its_work) {
    if (descriptor.base_offset != 0) throw Lacking("a matrix descriptor's base offset");
    if ((bits >> 52 & 1) != 0) throw Lacking("a matrix descriptor's absolute leading address");
    if ((bits >> 46 & 7) != 1 || (bits >> 61 > 1 && (bits >> 61 & 1) != 0)) {
      throw Fault(
          Fault::Kind::error,
          fmt::format(
              "gives tcgen05 the matrix descriptor {:#018x}, whose version or swizzle is invalid",
              bits),
          work.starter.first_thread());
    }
  }

  // Reads the first one or two chunks of each row.
  void read(std::span<OperandRow> rows, Word chunks = 2, int packed_bits = 8) {
    Word addresses[2 * kMostRows];
    for (Word i = 0; i < rows.size() * chunks; ++i)
      addresses[i] = descriptor.chunk_of_row(i / chunks, i % chunks);
    shared.read_async({addresses, rows.size() * chunks}, work.starter, work);
    for (Word i = 0; i < rows.size() * chunks; ++i) {
      std::memcpy(rows[i / chunks].bytes + i % chunks * kAsyncChunk, shared.at(addresses[i]),
                  kAsyncChunk);
      if (shared.undefined_in_chunk(addresses[i]) % (1 << 2 * packed_bits) != 0)
        undefined.set(i / chunks);
    }
  }

  template <int kBytes>  // of an element
  void read_transposed(std::span<OperandRow> rows, int packed_bits) {
    constexpr Word kDepth = sizeof(OperandRow) / kBytes, kRowsInChunk = kAsyncChunk / kBytes;
    for (Word first = 0; first < rows.size(); first += kRowsInChunk) {
      Word addresses[kDepth];
      for (Word k = 0; k < kDepth; ++k)
        addresses[k] = descriptor.chunk_across_rows(first * kBytes, k);
      shared.read_async(addresses, work.starter, work);
      for (Word k = 0; k < kDepth; ++k) {
        std::uint8_t chunk[kAsyncChunk];
        std::memcpy(chunk, shared.at(addresses[k]), kAsyncChunk);
        if (packed_bits != 8) unpack(chunk, packed_bits);
        const Word missing = shared.undefined_in_chunk(addresses[k]);
        for (Word i = 0; i < kRowsInChunk; ++i) {
          std::memcpy(rows[first + i].bytes + k * kBytes, chunk + i * kBytes, kBytes);
          if ((missing >> i * kBytes * packed_bits / 8 & 1) != 0) undefined.set(first + i);
        }
      }
    }
  }

  // Unless FP4 is packed, each sixteen elements of 4 or 6 bits are padded to a chunk.
  void read_operand(std::span<OperandRow> rows, Format type, bool is_packed, bool is_transposed) {
    const int bits = is_packed || !is_fp6_or_fp4(type) ? 8 : type == Format::e2m1 ? 4 : 6;
    if (is_transposed) {
      return type == Format::f32                           ? read_transposed<4>(rows, bits)
             : type == Format::f16 || type == Format::bf16 ? read_transposed<2>(rows, bits)
                                                           : read_transposed<1>(rows, bits);
    }
    read(rows, 2, bits);
    for (Word i = 0; bits != 8 && i < 2 * rows.size(); ++i)
      unpack(rows[i / 2].bytes + i % 2 * kAsyncChunk, bits);
  }

  static void unpack(std::uint8_t* chunk, int bits) {
    unpack_chunk(chunk, bits);
    for (int i = 0; bits == 4 && i < kAsyncChunk; ++i) chunk[i] <<= 2;
  }

  MatrixDescriptor descriptor;
  SharedMemory& shared;
  AsyncWork& work;
  RowSet undefined;  // the rows that were read, and have an undefined element
};

enum class ProductKind : int { f16, tf32, f8f6f4, i8, scaled };

// What the instruction itself says. Its operands are these, and then its masks of disabled lanes.
enum ProductOperand {
  kSumsAt,
  kOperandA,
  kOperandB,
  kDescription,
  kAdds,
  kScalesOfAAt,
  kScalesOfBAt,
  kMasks
};
struct TensorProduct {
  int blocks;
  ProductKind kind;
  RowTypes types;
  bool has_tensor_a;
  int sums_shift;  // the sums are first divided by two to this power
};

// The same, with what the instruction descriptor adds.
struct DescribedProduct : TensorProduct {
  DescribedProduct(const TensorProduct& own, Word bits, const Accessor& who) : TensorProduct(own) {
    const auto field = [&](int first, int count) {
      return bits >> first & ((Word{1} << count) - 1);
    };
    if (field(2, 1) != 0) throw Lacking("a sparse tcgen05.mma");
    if (types.is_packed && field(31, 1) != 0) throw Lacking("a tcgen05.mma of depth 96");
    types.a_type = format_of(field(7, 3));
    types.b_type = format_of(field(10, 3));
    types.saturates = field(3, 1) != 0;
    types.negates = field(13, 1) != field(14, 1);
    types.scale_type = field(23, 1) != 0 ? Format::e8m0 : Format::e4m3;
    transposes_a = field(15, 1) != 0;
    transposes_b = field(16, 1) != 0;
    columns = 8 * field(17, 6);
    rows = 16 * field(24, 5) / blocks;
    has_f16_sums = kind != ProductKind::scaled && field(4, 2) == 0;
    first_scale_of_a = field(29, 2);
    first_scale_of_b = field(4, 2);
    const bool transposes_bytes = transposes_b && kind >= ProductKind::f8f6f4;
    if (types.a_type == Format::none || types.b_type == Format::none || field(6, 1) != 0 ||
        (kind == ProductKind::scaled ? !has_valid_scales() : !takes_sums(field(4, 2))) ||
        (rows != 64 && rows != 128) || columns == 0 || columns > kMostRows ||
        columns / blocks % (transposes_bytes ? 16 : 8) != 0 || (transposes_a && has_tensor_a) ||
        (types.is_packed && (transposes_a || transposes_b))) {
      throw Fault(Fault::Kind::error,
                  fmt::format("gives tcgen05.mma the instruction descriptor {:#010x}, whose types, "
                              "shape of {} x {} or transposes are invalid",
                              bits, rows * blocks, columns),
                  who.first_thread());
    }
  }

  // The codes 0 to 2 stand for f16, f32 and s32.
  bool takes_sums(Word code) const {
    if (kind == ProductKind::i8) return code == 2;
    return code == 1 || (code == 0 && kind != ProductKind::tf32 && types.a_type != Format::bf16 &&
                         types.b_type != Format::bf16);
  }

  bool has_valid_scales() const {
    return (types.scale_type == Format::e8m0 || types.scales == 4) &&
           (first_scale_of_a | first_scale_of_b) % types.scales == 0;
  }

  Format format_of(Word code) const {
    using enum Format;
    constexpr Format kNarrow[8] = {e4m3, e5m2, none, e2m3, e3m2, e2m1};
    switch (kind) {
      case ProductKind::f16: return code == 0 ? f16 : code == 1 ? bf16 : none;
      case ProductKind::tf32: return code == 2 ? f32 : none;
      case ProductKind::i8: return code == 0 ? u8 : code == 1 ? i8 : none;
      default: return !types.is_packed ? kNarrow[code] : code == 1 ? e2m1 : none;
    }
  }

  Word rows = 0, columns = 0;  // of one block's sums
  bool transposes_a = false, transposes_b = false, has_f16_sums = false;
  Word first_scale_of_a = 0, first_scale_of_b = 0;  // a byte of a cell
};

// One block's part of a product.
class BlockProduct {
 public:
  BlockProduct(const DescribedProduct& own, const Step& step, const Warp& warp, int lane,
               Block& block, AsyncWork& work)
      : own_(own),
        step_(step),
        warp_(warp),
        lane_(lane),
        block_(block),
        memory_(*block.tensor_memory),
        work_(work) {}

  // With 128 rows, a lane has a row. With 64, a lone block uses 16 lanes of each 32, while in a
  // pair, the upper 64 lanes have the second half of the columns.
  void multiply(RowProducts& products, const RowSet& undefined_in_b) {
    OperandRow a[kMostRows / 2];
    RowSet undefined_in_a;
    if (!own_.has_tensor_a) {
      SharedRows rows(operand(kOperandA), block_.shared, work_);
      rows.read_operand({a, own_.rows}, own_.types.a_type, own_.types.is_packed, own_.transposes_a);
      undefined_in_a = rows.undefined;
    }
    const bool is_sparse = own_.rows == 64 && own_.blocks == 1,
               is_folded = own_.rows == 64 && own_.blocks == 2;
    const Word first_lane = address(kSumsAt).lane, columns = own_.columns / (is_folded ? 2 : 1);
    if ((first_lane != 0 && !(is_sparse && first_lane == kStrip)) ||
        (own_.has_tensor_a && address(kOperandA).lane != first_lane)) {
      throw Fault(Fault::Kind::memory,
                  "gives tcgen05.mma an address whose lane does not fit its shape",
                  work_.starter.first_thread());
    }
    for (Word lane = first_lane; lane < TensorMemory::kLanes;
         lane += is_sparse ? 2 * kStrip : kStrip) {
      const Word row = is_sparse ? lane / kWarp * kStrip : lane % own_.rows;
      const std::uint16_t undefined = own_.has_tensor_a
                                          ? read_tensor_a(lane, a + row)
                                          : (undefined_in_a >> row & RowSet(0xFFFF)).to_ulong();
      const Scales scales = scales_at(kScalesOfAAt, lane, row, kStrip);
      products.take_a(a + row, scales.of_row);
      add_to_strip(products, lane, columns, is_folded ? lane / 64 * columns : 0,
                   undefined | scales.undefined, undefined_in_b);
    }
  }

 private:
  struct Scales {
    Word of_row[kStrip] = {};
    std::uint16_t undefined = 0;
  };

  Wide operand(ProductOperand which) const { return warp_.get(step_.operands[which], lane_); }
  TensorAddress address(ProductOperand which) const { return TensorAddress(operand(which)); }

  // Returns the rows that have an undefined element.
  std::uint16_t read_tensor_a(Word lane, OperandRow* rows) {
    constexpr Word kWords = sizeof(OperandRow) / sizeof(Word);
    const Word first = address(kOperandA).column;
    memory_.read({lane, kStrip, first, kWords}, work_);
    std::uint16_t undefined = 0;
    for (Word i = 0; i < kWords; ++i) {
      undefined |= memory_.undefined(lane, first + i);
      for (Word row = 0; row < kStrip; ++row)
        std::memcpy(rows[row].bytes + i * sizeof(Word), memory_.column(first + i) + lane + row,
                    sizeof(Word));
    }
    return undefined;
  }

  // Each 32 lanes have a copy of all scales, with those of 32 rows in a column.
  Scales scales_at(ProductOperand which, Word lane, Word row, Word count) {
    Scales scales;
    if (own_.types.scales == 0) return scales;
    const Word first = lane / kWarp * kWarp + row % kWarp,
               column = address(which).column + row / kWarp;
    memory_.read({first / kStrip * kStrip, kStrip, column, 1}, work_);
    const Word byte = which == kScalesOfAAt ? own_.first_scale_of_a : own_.first_scale_of_b;
    for (Word i = 0; i < count; ++i)
      scales.of_row[i] = memory_.column(column)[first + i] >> 8 * byte;
    scales.undefined = memory_.undefined(first, column) >> first % kStrip;
    return scales;
  }

  void add_to_strip(RowProducts& products, Word lane, Word columns, Word first_of_b,
                    std::uint16_t undefined_rows, const RowSet& undefined_in_b) {
    const Word first = address(kSumsAt).column;
    const bool adds = operand(kAdds) != 0;
    memory_.write({lane, kStrip, first, columns}, work_);
    for (Word column = 0; column < columns; column += 8) {
      alignas(64) Sums sums = {};
      for (Word n = 0; adds && n < 8; ++n)
        read_sums(memory_.column(first + column + n) + lane, sums[n]);
      const Scales scales = scales_at(kScalesOfBAt, lane, column, 8);
      products.add_products(static_cast<int>((first_of_b + column) / 8), scales.of_row, sums);
      for (Word n = 0; n < 8; ++n) {
        write_sums(sums[n], memory_.column(first + column + n) + lane);
        std::uint16_t& mask = memory_.undefined(lane, first + column + n);
        const bool is_spoilt =
            undefined_in_b[first_of_b + column + n] || (scales.undefined >> n & 1) != 0;
        mask = is_spoilt ? 0xFFFF : undefined_rows | (adds ? mask : 0);
      }
    }
    block_.counts.tensor_core_steps += columns / 8;
  }

  // Sums in f16 are made in f32, and then rounded.
  void read_sums(const Word* cells, float (&sums)[kStrip]) const {
    std::memcpy(sums, cells, sizeof sums);
    for (Word m = 0; own_.has_f16_sums && m < kStrip; ++m)
      sums[m] = value_of_half(cells[m], Format::f16);
    for (Word m = 0; own_.sums_shift != 0 && m < kStrip; ++m)
      sums[m] = std::ldexp(sums[m], -own_.sums_shift);
  }
  void write_sums(const float (&sums)[kStrip], Word* cells) const {
    std::memcpy(cells, sums, sizeof sums);
    for (Word m = 0; own_.has_f16_sums && m < kStrip; ++m)
      cells[m] = half_nearest(sums[m], Format::f16);
  }

  const DescribedProduct& own_;
  const Step& step_;
  const Warp& warp_;
  int lane_;
  Block& block_;
  TensorMemory& memory_;
  AsyncWork& work_;
};

// In a pair, each block has half of b's rows, and its own rows of a and of the sums.
void run_tensor_product(const Step& step, Warp& warp, Word lanes) {
  for_each_bit(lanes, [&](int lane) {
    AsyncWork& work = issue_tensor_work(step, warp, lane, AsyncWork::Kind::tensor_product);
    const DescribedProduct own(step.as<TensorProduct>(), warp.in(step.operands[kDescription])[lane],
                               work.starter);
    for (const Operand& mask : std::span(step.operands).subspan(kMasks)) {
      if (warp.in(mask)[lane] != 0) throw Lacking("a tcgen05.mma that disables lanes");
    }
    OperandRow b[kMostRows];
    const Word of_block = own.columns / own.blocks;
    RowSet undefined;
    for (int i = 0; i < own.blocks; ++i) {
      SharedRows rows(warp.get(step.operands[kOperandB], lane),
                      block_of_group(warp, work.starter, own.blocks, i).shared, work);
      rows.read_operand({b + i * of_block, of_block}, own.types.b_type, own.types.is_packed,
                        own.transposes_b);
      undefined |= rows.undefined << i * of_block;
    }
    RowProducts products(warp.block.grid.gpu.arch, own.types, {b, own.columns});
    for (int i = 0; i < own.blocks; ++i)
      BlockProduct(own, step, warp, lane, block_of_group(warp, work.starter, own.blocks, i), work)
          .multiply(products, undefined);
  });
}

struct TensorCopy {
  int blocks;
  Word rows, chunks;      // in shared memory
  bool pairs_neighbours;  // of 64 rows, each 32 go to two neighbouring quarters of the lanes

  Word row_of(Word lane) const {
    return pairs_neighbours ? lane / 64 * kWarp + lane % kWarp : lane % rows;
  }
};

// The operands are the address in tensor memory, and the matrix descriptor.
void run_tensor_copy(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<TensorCopy>();
  for_each_bit(lanes, [&](int lane) {
    AsyncWork& work = issue_tensor_work(step, warp, lane, AsyncWork::Kind::tensor_copy);
    const TensorAddress first(warp.in(step.operands[0])[lane]);
    if (first.lane != 0)
      throw Fault(Fault::Kind::memory, "copies to tensor memory past its first lane",
                  warp.thread(lane));
    for (int i = 0; i < own.blocks; ++i) {
      Block& block = block_of_group(warp, work.starter, own.blocks, i);
      OperandRow rows[TensorMemory::kLanes];
      SharedRows source(warp.get(step.operands[1], lane), block.shared, work);
      source.read({rows, own.rows}, own.chunks);
      TensorMemory& memory = *block.tensor_memory;
      memory.write({0, TensorMemory::kLanes, first.column, 4 * own.chunks}, work);
      for (Word word = 0; word < 4 * own.chunks; ++word) {
        for (Word each = 0; each < TensorMemory::kLanes; ++each) {
          std::memcpy(memory.column(first.column + word) + each,
                      rows[own.row_of(each)].bytes + 4 * word, 4);
          const Word chunk = source.descriptor.chunk_of_row(own.row_of(each), word / 4);
          memory.set_undefined(
              each, first.column + word,
              (block.shared.undefined_in_chunk(chunk) >> word % 4 * 4 & 0xF) == 0xF);
        }
      }
    }
  });
}

// The operands are the mbarrier's address, and for a multicast, the mask.
void run_tensor_commit(const Step& step, Warp& warp, Word lanes) {
  Block& block = warp.block;
  for_each_bit(lanes, [&](int lane) {
    const SharedPlace place = shared_place_of(step, warp, lane, step.operands[0], 0, true);
    const Accessor who = accessor_of(warp, lane);
    const WorkQueue& queue = block.tensor_memory->products_of(warp.thread(lane));
    for_each_bit(step.operands.size() > 1 ? ranks_in_mask(step.operands[1], warp, lane)
                                          : Word{1} << place.rank,
                 [&](int rank) {
                   block.cluster.reach(rank, who).mbarriers.arrive_after(place.address, queue.ended,
                                                                         queue.issued, who);
                 });
  });
}

}  // namespace

void decode_tensor_product(Decoder& d) {
  TensorProduct own{take_cta_group(d), ProductKind::scaled};
  if (d.take("block_scale")) {
    take_block_scales(d, own.types);
  } else {
    own.kind = d.take_enum<ProductKind>({"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8"});
  }
  d.take_all_starting("collector::a::");  // these only allow the GPU to keep a
  own.has_tensor_a = d.argument(1).form == Argument::Form::address;
  std::vector<Operand> operands(kMasks, d.constant(0));
  operands[kSumsAt] = take_tensor_address(d, 0);
  operands[kOperandA] = own.has_tensor_a ? take_tensor_address(d, 1) : d.source(1, kB64);
  operands[kOperandB] = d.source(2, kB64);
  operands[kDescription] = d.source(3, kB32);
  int next = 4;
  if (own.kind == ProductKind::scaled) {
    operands[kScalesOfAAt] = take_tensor_address(d, next++);
    operands[kScalesOfBAt] = take_tensor_address(d, next++);
  } else if (d.argument(next).form == Argument::Form::vector) {
    for (const Term& term : d.vector(next++, 4 * own.blocks))
      operands.push_back(d.source(term, kB32));
  }
  operands[kAdds] = d.source(next++, kPredicate);
  if (next < d.argument_count()) own.sums_shift = static_cast<int>(d.term(next).bits % 16);
  Step& step = d.emit(run_tensor_product, {}, operands);
  step.passes = Step::Passes::itself;
  step.payload = own;
}

void decode_tensor_copy(Decoder& d) {
  TensorCopy own{take_cta_group(d), TensorMemory::kLanes, 1, d.take("warpx2::01_23")};
  if (d.take("128x256b")) {
    own.chunks = 2;
  } else if (d.take("64x128b") && (own.pairs_neighbours || d.take("warpx2::02_13"))) {
    own.rows = 64;
  } else if (d.take("32x128b") && d.take("warpx4")) {
    own.rows = 32;
  } else {
    d.require(d.take("128x128b"));
  }
  Step& step = d.emit(run_tensor_copy, {}, {take_tensor_address(d, 0), d.source(1, kB64)});
  step.passes = Step::Passes::itself;
  step.payload = own;
}

void decode_tensor_commit(Decoder& d) {
  take_cta_group(d);
  d.require(d.take("mbarrier::arrive::one") && d.take("b64"));
  std::vector<Operand> operands{with_offset_added(d, take_address(d, 0, take_space(d)))};
  if (d.take("multicast::cluster")) operands.push_back(d.source(1, kB32));
  d.emit(run_tensor_commit, {}, operands);
}

}  // namespace kernvet::cuda::ptx
