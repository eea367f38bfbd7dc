// ldmatrix, stmatrix and mma.sync. A whole warp runs each, so the last operand is a full mask.
#include "emulator/machine/tensor_core.h"
#include "emulator/ptx/ops/access.h"
#include "emulator/ptx/ops/formats.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr int kMatrixRowBytes = 16;

void require_whole_warp(const Warp& warp, Word lanes) {
  if (lanes == kAllLanes) return;
  throw Fault(Fault::Kind::race, "runs a matrix instruction with only some lanes of its warp",
              warp.thread(std::countr_zero(lanes)));
}

// Lanes 8i to 8i+7 name the rows of matrix i. Calls visit(row, address, all the warp).
template <class Visit>
void for_each_matrix_row(const Step& step, Warp& warp, Word lanes, Visit visit) {
  require_whole_warp(warp, lanes);
  const Word rows = kAllLanes >> (kWarp - 8 * step.elements);
  Access access(step, warp, rows, step.operands[step.elements], step.offset, kMatrixRowBytes);
  access.for_each_space(step.space, [&](Space space, Word some) {
    if (space != Space::shared) {
      throw Fault(Fault::Kind::memory, "names a matrix outside shared memory",
                  warp.thread(std::countr_zero(some)));
    }
    for_each_bit(some, [&](int row) {
      visit(row, access.shared_address(row), emulated::Accessor{warp.index, kAllLanes, warp.site});
    });
    access.count_bank_conflicts(some);
  });
  warp.block.ordering.meet_lanes(warp.index, kAllLanes);
}

// A register's lanes lie as the matrix's rows do, so a transposed one swaps rows and columns.
using Matrix = std::uint16_t[8][8];
void transpose(Matrix& matrix) {
  for (int row = 0; row < 8; ++row) {
    for (int column = 0; column < row; ++column)
      std::swap(matrix[row][column], matrix[column][row]);
  }
}

void run_load_matrices(const Step& step, Warp& warp, Word lanes) {
  emulated::SharedMemory& shared = warp.block.shared;
  Matrix matrices[4];
  Word undefined[4] = {};
  for_each_matrix_row(step, warp, lanes, [&](int row, Word address, const emulated::Accessor& all) {
    // Transposed, a register has halves of two rows, and is undefined only if both are.
    const bool is_defined = shared.read(address, kMatrixRowBytes, all);
    for (int word = 0; !is_defined && word < 4; ++word)
      undefined[row / 8] |=
          shared.is_any_defined(address + 4 * word, 4) ? 0 : Word{1} << (row % 8 * 4 + word);
    std::memcpy(matrices[row / 8][row % 8], shared.at(address), kMatrixRowBytes);
  });
  for (int i = 0; i < step.elements; ++i) {
    if (step.mode != 0) {
      transpose(matrices[i]);
      const Word before = std::exchange(undefined[i], 0);
      for (int lane = 0; before != 0 && lane < kWarp; ++lane) {
        const Word both_rows = before >> (lane % 4 * 8 + lane / 8);
        undefined[i] |= (both_rows & both_rows >> 4 & 1) << lane;
      }
    }
    std::memcpy(warp.out(step.operands[i]), matrices[i], sizeof(Matrix));
    warp.undefined.set(step.operands[i], lanes, {undefined[i], warp.site});
  }
}

void run_store_matrices(const Step& step, Warp& warp, Word lanes) {
  Matrix matrices[4];
  for (int i = 0; i < step.elements; ++i) {
    std::memcpy(matrices[i], warp.in(step.operands[i]), sizeof(Matrix));
    if (step.mode != 0) transpose(matrices[i]);
  }
  for_each_matrix_row(step, warp, lanes, [&](int row, Word address, const emulated::Accessor& all) {
    warp.block.shared.write(address, kMatrixRowBytes, all, matrices[row / 8][row % 8]);
  });
}

void run_transpose(const Step& step, Warp& warp, Word lanes) {
  require_whole_warp(warp, lanes);
  Matrix matrix;
  std::memcpy(matrix, warp.in(step.operands[1]), sizeof matrix);
  transpose(matrix);
  std::memcpy(warp.out(step.operands[0]), matrix, sizeof matrix);
}

// An undefined element of a spoils its row of the result, and one of b its column.
void pass_on_undefined(const Step& step, Warp& warp, int b_words) {
  const auto of = [&](int index) { return warp.undefined.of(step.operands[index]); };
  Undefined::Lanes rows[2], columns, results[4];
  for (int i = 0; i < 2 * b_words; ++i) rows[i % 2] = rows[i % 2] | of(8 + i);
  for (int i = 0; i < b_words; ++i) columns = columns | of(8 + 2 * b_words + i);
  for (int i = 0; i < 4; ++i) {
    results[i] = of(4 + i);
    for (int lane = 0; lane < kWarp; ++lane) {
      const auto [row, column] = emulated::c_cell(lane, i);
      const Undefined::Lanes cause =
          (rows[row / 8] & 0xFU << row % 8 * 4) | (columns & 0xFU << column * 4);
      if (cause.mask != 0)
        results[i] = results[i] | Undefined::Lanes{Word{1} << lane, cause.source};
    }
  }
  for (int i = 0; i < 4; ++i) warp.undefined.set(step.operands[i], kAllLanes, results[i]);
}

// The operands are four of d, four of c, a and b. The mode has the two DTypes.
void run_product(const Step& step, Warp& warp, Word lanes) {
  require_whole_warp(warp, lanes);
  emulated::Fragments fragments;
  fragments.a_type = static_cast<DType>(step.mode >> 8);
  fragments.b_type = static_cast<DType>(step.mode & 0xFF);
  const int words = fragments.b_words = step.elements;
  for (int i = 0; i < 4; ++i)
    std::memcpy(fragments.c[i], warp.in(step.operands[4 + i]), Operand::kRowBytes);
  for (int i = 0; i < 2 * words; ++i) fragments.a[i] = warp.in(step.operands[8 + i]);
  for (int i = 0; i < words; ++i) fragments.b[i] = warp.in(step.operands[8 + 2 * words + i]);
  if (warp.undefined.is_any()) pass_on_undefined(step, warp, words);
  emulated::multiply_fragments(warp.block.grid.gpu.arch, fragments);
  for (int i = 0; i < 4; ++i)
    std::memcpy(warp.out(step.operands[i]), fragments.c[i], Operand::kRowBytes);
  ++warp.block.counts.tensor_core_steps;
}

Step& emit_for_whole_warp(Decoder& d, Run run, const std::vector<Operand>& results,
                          std::vector<Operand> sources) {
  d.require(d.take("sync") && d.take("aligned"));
  sources.push_back(d.constant(kAllLanes));
  Step& step = d.emit(run, results, sources);
  step.flow = Step::Flow::meeting;
  step.passes = Step::Passes::itself;
  return step;
}

void decode_matrix_access(Decoder& d) {
  const bool stores = d.opcode() == "stmatrix";
  const int size = d.take_one_of({"x1", "x2", "x4"});
  d.require(size >= 0 && d.take("m8n8") && d.take("b16"));
  const AddressOperand address = take_address(d, stores ? 0 : 1, take_space(d));
  std::vector<Operand> results, sources;
  for (const Term& term : d.vector(stores ? 1 : 0, 1 << size))
    stores ? sources.push_back(d.source(term, kB32)) : results.push_back(d.result(term, kB32));
  sources.push_back(address.base);
  Step& step =
      emit_for_whole_warp(d, stores ? run_store_matrices : run_load_matrices, results, sources);
  describe_access(d, step, address, kB32, 1 << size, false);
  step.mode = d.take("trans") ? 1 : 0;
}

void decode_matrix_product(Decoder& d) {
  const int shape = d.take_one_of({"m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32"});
  d.require(shape >= 0 && d.take("row") && d.take("col"));
  const Type sums = d.take_type(), a = d.take_type(), b = d.take_type();
  const int words = (4 << shape) * a.bits / 128;
  d.require(d.take_type() == sums && (sums == kF32 || sums.name == "f16") &&
            (words == 1 || words == 2) &&
            (is_fp8(a.format) ? is_fp8(b.format) : a == b && (a.is_half() || a == kTf32)));
  // Sums in f16 are made in f32, and then rounded.
  const Type& held = sums == kF32 ? sums : *type_named("f16x2");
  const int registers = 4 / held.packed;
  std::vector<Operand> results, sources;
  for (int i = 0; i < 4; ++i) {
    results.push_back(sums == kF32 ? d.result(d.vector(0, 4)[i], kF32) : d.temporary());
    sources.push_back(
        widened(d, d.source(d.vector(3, registers)[i / held.packed], held), held, i % 2));
  }
  for (const Term& term : d.vector(1, 2 * words)) sources.push_back(d.source(term, kB32));
  for (const Term& term : d.vector(2, words)) sources.push_back(d.source(term, kB32));
  Step& step = emit_for_whole_warp(d, run_product, results, sources);
  step.elements = static_cast<std::uint8_t>(words);
  step.mode = static_cast<int>(a.format) << 8 | static_cast<int>(b.format);
  for (int i = 0; sums != kF32 && i < 2; ++i) {
    const auto half = [&](int which) {
      return narrowed(d, results[2 * i + which], held, Rounding::nearest);
    };
    const Operand low = half(0), high = half(1);
    d.assign(d.result(d.vector(0, 2)[i], held), packed(d, low, high, 16));
  }
}

}  // namespace

bool decode_matrix(Decoder& decoder) {
  const std::string_view op = decoder.opcode();
  if (op == "mma") {
    decode_matrix_product(decoder);
  } else if (op == "ldmatrix" || op == "stmatrix") {
    decode_matrix_access(decoder);
  } else if (op == "movmatrix" && decoder.take("m8n8") && decoder.take("trans") &&
             decoder.take("b16")) {
    emit_for_whole_warp(decoder, run_transpose, {decoder.result(0, kB32)},
                        {decoder.source(1, kB32)})
        .passes = Step::Passes::by_warp;
  } else {
    return false;
  }
  return true;
}

}  // namespace kernvet::cuda::ptx
