// ldmatrix, stmatrix and mma.sync. A whole warp runs each, so the last operand is a full mask.
#include "emulator/isa/matrix.h"

#include "emulator/isa/access.h"
#include "emulator/isa/formats.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr int kMatrixRowBytes = 16;

// Of ldmatrix and stmatrix. An element is a lane's word of one matrix.
struct MatrixTransfer : Transfer {
  bool transposes;  // 16-bit elements
  // Blackwell also transposes bytes, and gives a byte to each element of 4 or 6 bits.
  bool transposes_bytes = false;
  int packed_bits = 8;
};

using MatrixRow = std::uint8_t[kMatrixRowBytes];

// A pair of registers takes 16 rows. Each lane has four bytes of a column, and then of the eighth
// column after that.
void transpose_loaded_bytes(MatrixRow* rows, int count) {
  for (; count > 0; rows += 16, count -= 16) {
    for (int row = 0; row < 16; ++row) {
      for (int column = 0; column < row; ++column) std::swap(rows[row][column], rows[column][row]);
    }
  }
}

// A register gives 8 rows. A lane has the same two rows of a column, and of the eighth after it.
void transpose_stored_bytes(Matrix8x8& matrix) {
  std::uint8_t given[kWarp][4];
  std::memcpy(given, matrix, sizeof given);
  auto* const rows = reinterpret_cast<MatrixRow*>(matrix);
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 4; ++i) rows[lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8] = given[lane][i];
  }
}

void transpose_matrix(Matrix8x8& matrix) {
  std::uint16_t rows[64];
  std::memcpy(rows, matrix, sizeof rows);
  // Three perfect shuffles swap the three bits of the row with those of the column.
  for (int round = 0; round < 3; ++round) {
    std::uint16_t shuffled[64];
    for (int i = 0; i < 32; ++i) {
      shuffled[2 * i] = rows[i];
      shuffled[2 * i + 1] = rows[32 + i];
    }
    std::memcpy(rows, shuffled, sizeof rows);
  }
  std::memcpy(matrix, rows, sizeof rows);
}

// Lanes 8i to 8i+7 name the rows of matrix i. Calls visit(rows, accessor).
template <class Visit>
void with_matrix_rows(const Step& step, Warp& warp, Word lanes, Visit visit) {
  require_whole_warp(warp, lanes);
  const auto& own = step.as<MatrixTransfer>();
  const Word rows = kAllLanes >> (kWarp - 8 * own.elements);
  Access access(step, warp, rows, step.operands[own.elements], own.offset, kMatrixRowBytes);
  access.for_each_space(own.space, [&](Space space, Word some) {
    if (space != Space::shared) {
      throw Fault(Fault::Kind::memory, "names a matrix outside shared memory",
                  warp.thread(std::countr_zero(some)));
    }
    if (&access.shared() != &warp.block.shared) {
      throw Fault(Fault::Kind::memory, "names a matrix in another block's shared memory",
                  warp.thread(std::countr_zero(some)));
    }
    visit(access.in_shared(some), Accessor{warp.id, kAllLanes, warp.site});
  });
  warp.block.ordering.meet_lanes(warp.id, kAllLanes);
}

void run_load_matrices(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<MatrixTransfer>();
  SharedMemory& shared = warp.block.shared;
  Matrix8x8 matrices[4];
  Word undefined[4] = {};
  Site source = warp.site;
  with_matrix_rows(step, warp, lanes, [&](const LaneAccess& rows, const Accessor& all) {
    // After .trans, a register holds elements of two rows, and is undefined only if both are.
    for_each_bit(shared.read(rows, all), [&](int row) {
      const auto address = static_cast<Word>(rows.addresses[row]);
      source = shared.source_at(address, source);
      for (int word = 0; word < 4; ++word)
        undefined[row / 8] |=
            shared.is_any_defined(address + 4 * word, 4) ? 0 : Word{1} << (row % 8 * 4 + word);
    });
    const std::byte* first = shared.at(0);
    auto* const to = reinterpret_cast<std::byte*>(matrices);
#pragma GCC unroll 32
    for (int row = 0; row < kWarp; ++row)
      std::memcpy(to + row * kMatrixRowBytes, first + rows.addresses[row], kMatrixRowBytes);
  });
  auto* const loaded = reinterpret_cast<MatrixRow*>(matrices);
  for (int row = 0; own.packed_bits != 8 && row < 8 * own.elements; ++row)
    unpack_chunk(loaded[row], own.packed_bits);
  if (own.transposes_bytes) {
    transpose_loaded_bytes(loaded, 8 * own.elements);
    for (int i = 0; i < own.elements; i += 2)
      undefined[i] = undefined[i + 1] =
          (undefined[i] & undefined[i + 1]) == kAllLanes ? kAllLanes : 0;
  }
  for (int i = 0; i < own.elements; ++i) {
    if (own.transposes) {
      transpose(matrices[i]);
      const Word before = std::exchange(undefined[i], 0);
      for (int lane = 0; before != 0 && lane < kWarp; ++lane) {
        const Word both_rows = before >> (lane % 4 * 8 + lane / 8);
        undefined[i] |= (both_rows & both_rows >> 4 & 1) << lane;
      }
    }
    std::memcpy(warp.out(step.operands[i]), matrices[i], sizeof(Matrix8x8));
    warp.undefined.set(step.operands[i], lanes, {undefined[i], source});
  }
}

void run_store_matrices(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<MatrixTransfer>();
  Matrix8x8 matrices[4];
  for (int i = 0; i < own.elements; ++i) {
    std::memcpy(matrices[i], warp.in(step.operands[i]), sizeof(Matrix8x8));
    if (own.transposes) transpose(matrices[i]);
    if (own.transposes_bytes) transpose_stored_bytes(matrices[i]);
  }
  with_matrix_rows(step, warp, lanes, [&](const LaneAccess& rows, const Accessor& all) {
    warp.block.shared.write(rows, all, reinterpret_cast<const std::byte*>(matrices));
  });
}

void run_transpose(const Step& step, Warp& warp, Word lanes) {
  require_whole_warp(warp, lanes);
  Matrix8x8 matrix;
  std::memcpy(matrix, warp.in(step.operands[1]), sizeof matrix);
  transpose(matrix);
  std::memcpy(warp.out(step.operands[0]), matrix, sizeof matrix);
}

struct Mma : ProductTypes {
  int b_words;  // registers of b; a has twice as many
};

// The operands are four registers of d, four of c, and then those of a and of b.
void run_product(const Step& step, Warp& warp, Word lanes) {
  require_whole_warp(warp, lanes);
  const auto& own = step.as<Mma>();
  const int words = own.b_words;
  Fragments fragments{own, words};
  Columns columns;
  for (int i = 0; i < 4; ++i) {
    columns.after[i] = warp.out(step.operands[i]);
    columns.before[i] = warp.in(step.operands[4 + i]);
  }
  for (int i = 0; i < 2 * words; ++i) fragments.a[i] = warp.in(step.operands[8 + i]);
  for (int i = 0; i < words; ++i) columns.b[i] = warp.in(step.operands[8 + 2 * words + i]);
  if (warp.undefined.is_any()) pass_on_undefined_sums(step, warp, words);
  multiply_fragments(warp.block.grid.gpu.arch, fragments, {&columns, 1});
  ++warp.block.counts.tensor_core_steps;
}

}  // namespace

void decode_matrix_access(Decoder& d) {
  take_sync_aligned(d);
  const bool stores = d.opcode() == "stmatrix";
  const int size = d.take_one_of({"x1", "x2", "x4"});
  enum class Shape : int { halves, unpacked, loaded_bytes, stored_bytes };
  const auto shape = d.take_enum<Shape>({"m8n8", "m8n16", "m16n16", "m16n8"});
  const bool is_of_bytes = shape >= Shape::loaded_bytes, transposes = d.take("trans");
  const int packed =
      shape != Shape::halves && d.take("b8x16") ? d.take_one_of({"b4x16_p64", "b6x16_p32"}) : -1;
  const int registers = (shape == Shape::loaded_bytes ? 2 : 1) << std::max(size, 0);
  d.require(size >= 0 && registers <= 4 && (packed >= 0 || d.take(is_of_bytes ? "b8" : "b16")) &&
            (shape == Shape::halves ||
             (transposes == is_of_bytes && stores == (shape == Shape::stored_bytes))));
  const AddressOperand address = take_address(d, stores ? 0 : 1, take_space(d));
  std::vector<Operand> results, sources;
  for (const Term& term : d.vector(stores ? 1 : 0, registers))
    stores ? sources.push_back(d.source(term, kB32)) : results.push_back(d.result(term, kB32));
  sources.push_back(address.base);
  Step& step =
      emit_for_whole_warp(d, stores ? run_store_matrices : run_load_matrices, results, sources);
  step.payload =
      MatrixTransfer{describe_access(d, step, address, kB32, registers, false),
                     transposes && !is_of_bytes, is_of_bytes, packed < 0 ? 8 : 4 + 2 * packed};
}

void decode_matrix_transpose(Decoder& d) {
  take_sync_aligned(d);
  d.require(d.take("m8n8") && d.take("trans") && d.take("b16"));
  emit_for_whole_warp(d, run_transpose, {d.result(0, kB32)}, {d.source(1, kB32)}).passes =
      Step::Passes::by_warp;
}

void decode_matrix_product(Decoder& d) {
  take_sync_aligned(d);
  const int shape = d.take_one_of({"m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32"});
  d.require(shape >= 0 && d.take("row") && d.take("col"));
  const Type sums = d.take_type(), a = d.take_type(), b = d.take_type();
  const int words = (4 << shape) * a.bits / 128, of_sums = sums.bits / 8;
  d.require(d.take_type() == sums && (words == 1 || words == 2));
  const bool saturates = sums.is_integer() && d.take("satfinite");
  emit_matrix_product(d, sums, a, b, d.vector(0, of_sums), d.vector(1, 2 * words),
                      d.vector(2, words), d.vector(3, of_sums), saturates);
}

// An undefined element of a spoils its row of the result, and one of b its column.
void pass_on_undefined_sums(const Step& step, Warp& warp, int b_words) {
  const auto of = [&](int index) { return warp.undefined.of(step.operands[index]); };
  Undefined::Lanes rows[2], columns, results[4];
  for (int i = 0; i < 2 * b_words; ++i) rows[i % 2] = rows[i % 2] | of(8 + i);
  for (int i = 0; i < b_words; ++i) columns = columns | of(8 + 2 * b_words + i);
  for (int i = 0; i < 4; ++i) {
    results[i] = of(4 + i);
    for (int lane = 0; lane < kWarp; ++lane) {
      const auto [row, column] = c_cell(lane, i);
      const Undefined::Lanes cause =
          (rows[row / 8] & 0xFU << row % 8 * 4) | (columns & 0xFU << column * 4);
      if (cause.mask != 0)
        results[i] = results[i] | Undefined::Lanes{Word{1} << lane, cause.source};
    }
  }
  for (int i = 0; i < 4; ++i) warp.undefined.set(step.operands[i], kAllLanes, results[i]);
}

void require_whole_warp(const Warp& warp, Word lanes) {
  if (lanes == kAllLanes) return;
  throw Fault(Fault::Kind::race, "runs a matrix instruction with only some lanes of its warp",
              warp.thread(std::countr_zero(lanes)));
}

void transpose(Matrix8x8& matrix) { run_vectorized<transpose_matrix>(matrix); }

Step& emit_for_whole_warp(Decoder& d, Run run, const std::vector<Operand>& results,
                          std::vector<Operand> sources) {
  sources.push_back(d.constant(kAllLanes));
  Step& step = d.emit(run, results, sources);
  step.flow = Step::Flow::meeting;
  step.passes = Step::Passes::itself;
  return step;
}

ProductTypes types_of_product(const Type& sums, const Type& a_type, const Type& b_type) {
  const auto is_byte = [](const Type& type) { return type.name == "s8" || type.name == "u8"; };
  const auto dtype_of = [&](const Type& type) {
    return !is_byte(type) ? type.format : type.is_signed() ? Format::i8 : Format::u8;
  };
  Decoder::require(is_byte(a_type)
                       ? is_byte(b_type) && sums.name == "s32"
                       : (sums == kF32 || sums.name == "f16") &&
                             (is_fp8(a_type.format)
                                  ? is_fp8(b_type.format)
                                  : a_type == b_type && (a_type.is_half() || a_type == kTf32)));
  return {dtype_of(a_type), dtype_of(b_type)};
}

void emit_matrix_product(Decoder& d, const Type& sums, const Type& a_type, const Type& b_type,
                         std::span<const Term> results, std::span<const Term> a,
                         std::span<const Term> b, std::span<const Term> c, bool saturates) {
  Mma mma{types_of_product(sums, a_type, b_type), static_cast<int>(b.size())};
  mma.saturates = saturates;
  // Sums in f16 are made in f32, and then rounded.
  const Type& pair = *type_named("f16x2");
  std::vector<Operand> sums_after, sources;
  for (int i = 0; i < 4; ++i) {
    sums_after.push_back(sums.is_half() ? d.temporary() : d.result(results[i], sums));
    sources.push_back(sums.is_half() ? widened(d, d.source(c[i / 2], pair), pair, i % 2)
                                     : d.source(c[i], sums));
  }
  for (const Term& term : a) sources.push_back(d.source(term, kB32));
  for (const Term& term : b) sources.push_back(d.source(term, kB32));
  emit_for_whole_warp(d, run_product, sums_after, sources).payload = mma;
  for (int i = 0; sums.is_half() && i < 2; ++i) {
    const Operand low = narrowed(d, sums_after[2 * i], pair, Rounding::nearest);
    const Operand high = narrowed(d, sums_after[2 * i + 1], pair, Rounding::nearest);
    d.assign(d.result(results[i], pair), packed(d, low, high, 16));
  }
}

}  // namespace kernvet::cuda::ptx
