// wmma, for 16 × 16 results. The ISA leaves a fragment's layout open. Here it is that of two
// mma.sync side by side, and each element is loaded or stored on its own.
#include <fmt/core.h>

#include "emulator/isa/access.h"
#include "emulator/isa/formats.h"
#include "emulator/isa/matrix.h"

namespace kernvet::cuda::ptx {
namespace {

enum Matrix16 : Word { kA, kB, kSums };

// The operands are the address and the bytes from one row, or column, to the next. The payload is
// the address's offset.
void run_start_of_access(const Step& step, Warp& warp, Word lanes) {
  for_each_bit(lanes, [&](int lane) {
    const Wide address = warp.get(step.operands[0], lane) + step.as<Index>(),
               stride = warp.get(step.operands[1], lane);
    // The ISA asks 32 bytes of the address, but GPUs get by with 16, and code relies on that.
    if ((address | stride) % 16 == 0) return;
    throw Fault(Fault::Kind::memory,
                fmt::format("names a misaligned matrix: its address and its stride of {} bytes "
                            "must be multiples of 16",
                            stride),
                warp.thread(lane));
  });
  warp.block.ordering.meet_lanes(warp.id, kAllLanes);
}

// The bytes of `which`, lowest first, are the matrix, the element's number within its lane, the
// element's size, and whether the matrix is row-major.
Wide element_address(Wide first, Word stride, Word lane, Word which) {
  const int i = which >> 8 & 0xFF, bytes = which >> 16 & 0xFF, per_word = 4 / bytes;
  Cell cell = a_cell(lane, i, per_word);
  if ((which & 0xFF) == kB) {
    const auto [n, k] = b_cell(lane, i % (2 * per_word), per_word);
    cell = {k, n + i / (2 * per_word) * 8};
  } else if ((which & 0xFF) == kSums) {
    cell = c_cell(lane, i % 4);
    cell.column += i / 4 * 8;
  }
  if (which >> 24 == 0) std::swap(cell.row, cell.column);
  return first + Wide{stride} * cell.row + cell.column * bytes;
}

// The k of the shape.
int take_depth(Decoder& d) {
  const int shape = d.take_one_of({"m16n16k8", "m16n16k16"});
  d.require(shape >= 0);
  take_sync_aligned(d);
  return 8 << shape;
}

}  // namespace

void decode_fragment_access(Decoder& d) {
  const bool stores = d.opcode() == "wmma.store";
  const int depth = take_depth(d);
  const int named = d.take_one_of({"a", "b", "c", "d"}), by_rows = d.take_one_of({"col", "row"});
  const Word matrix = std::min<Word>(named, kSums);
  const Type type = d.take_type();
  d.require(named >= 0 && by_rows >= 0 && stores == (named == 3) &&
            (matrix == kSums ? type == kF32 || type.name == "f16"
             : depth == 8    ? type == kTf32
                             : type.is_half() && type.packed == 1));
  const int bytes = type.bits / 8, per_word = 4 / bytes, words = matrix == kSums ? 8 / per_word : 4;
  // In f16, a and b have 8 registers, of which the last 4 repeat the first 4.
  const std::vector<Term>& terms =
      d.vector(stores ? 1 : 0, matrix != kSums && type.name == "f16" ? 8 : words);
  const AddressOperand first = take_address(d, stores ? 0 : 1, take_space(d));
  const bool is_narrow = matrix != kSums && (matrix == kA) == (by_rows == 1);
  const Operand stride =
      d.compute(lanewise([](Word a, Word b) { return a * b; }),
                {d.argument_count() > 2 ? d.source(2, kB32) : d.constant(is_narrow ? depth : 16),
                 d.constant(bytes)});
  const Operand base = d.resized(first.base, true, false),
                lane = d.translation().symbol("%laneid").operand;
  const auto meet = [&] {
    emit_for_whole_warp(d, run_start_of_access, {}, {base, stride}).payload = first.offset;
  };
  meet();
  for (int word = 0; word < words; ++word) {
    std::vector<Operand> loaded;
    for (int half = 0; half < per_word; ++half) {
      const Word which = matrix | (word * per_word + half) << 8 | bytes << 16 | by_rows << 24;
      const Operand address = d.compute(
          lanewise([](Wide a, Word b, Word c, Word e) { return element_address(a, b, c, e); }),
          {base, stride, lane, d.constant(which)}, true);
      loaded.push_back(stores
                           ? d.compute(lanewise([](Word a, Word shift) { return a >> shift % 32; }),
                                       {d.source(terms[word], kB32), d.constant(16 * half)})
                           : d.temporary());
      emit_load_or_store(d, stores, {address, first.offset, first.space}, type, {loaded.back()});
    }
    if (stores) continue;
    const Operand value = per_word == 2 ? packed(d, loaded[0], loaded[1], 16) : loaded[0];
    for (std::size_t i = word; i < terms.size(); i += words)
      d.apply(kOr32, d.result(terms[i], kB32), {value, value});
  }
  meet();
}

void decode_fragment_product(Decoder& d) {
  const int depth = take_depth(d);
  d.take_all_starting("row");
  d.take_all_starting("col");
  const Type sums = d.take_type();
  const bool is_f16 = !d.has("bf16") && !d.has("tf32");
  const Type operands = is_f16 ? *type_named("f16") : d.take_type();
  d.require((is_f16 || d.take_type() == operands) && d.take_type() == sums &&
            (operands == kTf32) == (depth == 8));
  const std::size_t half = sums == kF32 ? 4 : 2;
  const std::vector<Term>&a = d.vector(1, is_f16 ? 8 : 4), &b = d.vector(2, is_f16 ? 8 : 4);
  const std::vector<Term>&results = d.vector(0, 2 * half), &c = d.vector(3, 2 * half);
  for (std::size_t side = 0; side < 2; ++side) {
    emit_matrix_product(d, sums, operands, operands, std::span(results).subspan(side * half, half),
                        std::span(a).first(4), std::span(b).subspan(2 * side, 2),
                        std::span(c).subspan(side * half, half));
  }
}

}  // namespace kernvet::cuda::ptx
