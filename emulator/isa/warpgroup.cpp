// What the four warps of a warpgroup run together: wgmma and setmaxnreg. Each warp works out its
// own 16 rows of a product when it issues it.
#include <fmt/core.h>

#include "emulator/isa/access.h"
#include "emulator/isa/formats.h"
#include "emulator/isa/matrix.h"
#include "emulator/machine/matrix_descriptor.h"
#include "emulator/machine/vectorized.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr int kMostGroups = 32;  // of eight columns

struct Wgmma : ProductTypes {
  bool has_register_a = false, transposes_a = false, transposes_b = false;
  bool has_f16_sums = false;  // two to a register
  bool negates = false;       // just one of a and b is scaled by -1
};

// Also notes that the warp's lanes have met.
int first_warp_of_group(const Warp& warp, Word lanes) {
  require_whole_warp(warp, lanes);
  warp.block.ordering.meet_lanes(warp.id, kAllLanes);
  const int first = warp.index / kWarpgroup * kWarpgroup;
  if ((first + kWarpgroup) * kWarp <= warp.block.grid.threads) return first;
  throw Fault(Fault::Kind::error, "runs a warpgroup's instruction in a group of under 128 threads",
              warp.thread(0));
}

// There are sixteen chunks for each eight rows.
void find_chunks_of_operand(MatrixDescriptor own, bool is_transposed, Word first_row, Word count,
                            Word* addresses) {
  own.atom = 16;  // as in every wgmma, and a constant is faster
  for (Word row = first_row / 8 * 8; count > 0; row += 8, count -= 16, addresses += 16) {
    if (is_transposed) {
      for (Word k = 0; k < 16; ++k) addresses[k] = own.chunk_across_rows(2 * row, k);
    } else {
      for (Word i = 0; i < 16; ++i) addresses[i] = own.chunk_of_row(row + i % 8, i / 8);
    }
  }
}

// An operand in shared memory, read as the registers that mma.sync would take.
struct SharedOperand {
  MatrixDescriptor descriptor;
  bool is_transposed;
  Warp& warp;
  AsyncWork& work;

  // Reads each eight rows from `first_row` on into two registers, as ldmatrix would: one for their
  // first 16 bytes, and one for the second. Returns the rows that have an undefined element.
  RowSet read(Word first_row, std::span<Word[2][kWarp]> registers) const {
    Word addresses[2 * 8 * kMostGroups];
    const Word count = 16 * registers.size();
    run_vectorized<find_chunks_of_operand>(descriptor, is_transposed, first_row, count, addresses);
    SharedMemory& shared = warp.block.shared;
    shared.read_async({addresses, count}, {warp.id, kAllLanes, warp.site}, work);
    auto* const matrices = reinterpret_cast<Matrix8x8*>(registers.data());
    const std::byte* const first = shared.at(0);
    Word any_undefined = 0;
    for (Word i = 0; i < count; ++i) {
      std::memcpy(matrices[i / 8][i % 8], first + addresses[i], kAsyncChunk);
      any_undefined |= shared.undefined_in_chunk(addresses[i]);
    }
    for (Word i = 0; is_transposed && i < count / 8; ++i) transpose(matrices[i]);
    RowSet undefined;
    for (Word i = 0; any_undefined != 0 && i < count; ++i) {
      for_each_bit(shared.undefined_in_chunk(addresses[i]), [&](int byte) {
        undefined.set(i / 16 * 8 + (is_transposed ? byte / 2 : i % 8));
      });
    }
    return undefined;
  }
};

MatrixDescriptor descriptor_in(const Operand& operand, Warp& warp) {
  Undefined::forbid(warp.undefined.of(operand), warp, "takes a matrix descriptor from");
  const Wide* bits = warp.in<Wide>(operand);
  if (std::memcmp(bits, bits + 1, (kWarp - 1) * sizeof(Wide)) != 0) {
    throw Fault(Fault::Kind::error, "gives wgmma a matrix descriptor that differs between lanes",
                warp.thread(0));
  }
  const MatrixDescriptor descriptor(bits[0]);
  if (descriptor.base_offset != 0) throw Lacking("a matrix descriptor's base offset");
  return descriptor;
}

// Every sum of a row depends on all of that row of a.
void pass_on_undefined_rows(Warp& warp, std::span<const Operand> sums, std::span<const Operand> a,
                            bool adds, int registers_in_row) {
  Undefined::Lanes rows[2];
  for (std::size_t i = 0; i < a.size(); ++i) {
    Undefined::Lanes lanes = warp.undefined.of(a[i]);
    for_each_bit(lanes.mask, [&](int lane) { lanes.mask |= 0xFU << (lane & -4); });
    rows[i % 2] = rows[i % 2] | lanes;
  }
  for (std::size_t i = 0; i < sums.size(); ++i) {
    warp.undefined.set(
        sums[i], kAllLanes,
        rows[i / registers_in_row % 2] | (warp.undefined.of(sums[i]) & (adds ? kAllLanes : 0)));
  }
}

// The same for operands in shared memory. A row of b spoils a column of the sums.
void spoil_sums(Warp& warp, std::span<const Operand> sums, const RowSet& in_a, const RowSet& in_b,
                Word sums_in_register) {
  for (Word i = 0; i < sums.size() * sums_in_register; ++i) {
    Word lanes = 0;
    for (int lane = 0; lane < kWarp; ++lane) {
      const auto [row, column] = c_cell(lane, static_cast<int>(i % 4));
      lanes |= Word{in_a[row] || in_b[i / 4 * 8 + column]} << lane;
    }
    warp.undefined.set(sums[i / sums_in_register], lanes, {lanes, warp.site});
  }
}

// Sums in f16 are made in f32, and then rounded.
std::vector<Kernel::Row> widen_sums(const Warp& warp, std::span<const Operand> sums) {
  std::vector<Kernel::Row> rows(2 * sums.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (int lane = 0; lane < kWarp; ++lane)
      rows[i].lanes[lane] = decoded<kF16Encoding>(warp.in(sums[i / 2])[lane] >> i % 2 * 16);
  }
  return rows;
}

void narrow_sums(const std::vector<Kernel::Row>& rows, Warp& warp, std::span<const Operand> sums) {
  for (std::size_t i = 0; i < sums.size(); ++i) {
    for (int lane = 0; lane < kWarp; ++lane) {
      const auto code = [&](int half) {
        return half_nearest(float_of(rows[2 * i + half].lanes[lane]), Format::f16);
      };
      warp.out(sums[i])[lane] = code(0) | code(1) << 16;
    }
  }
}

// The operands are the sums, a (four registers, or a descriptor), b's descriptor, whether to add to
// the sums, and the mask.
void run_wgmma(const Step& step, Warp& warp, Word lanes) {
  const int first_warp = first_warp_of_group(warp, lanes);
  const auto& own = step.as<Wgmma>();
  const bool has_register_a = own.has_register_a;
  const std::span operands(step.operands);
  const auto sums = operands.first(operands.size() - (has_register_a ? 7 : 4));
  const auto a = operands.subspan(sums.size(), has_register_a ? 4 : 0);
  const bool adds = warp.true_lanes(operands.end()[-2]) != 0;
  AsyncWork& work = warp.block.shared.async().start(
      {AsyncWork::Kind::product, accessor_of(warp, 0), warp.block.wgmmas[first_warp].progress,
       warp.block.wgmmas[warp.index].issue(warp, sums, a, adds)});
  warp.block.cluster.note_progress();
  if (warp.undefined.is_any())
    pass_on_undefined_rows(warp, sums, a, adds, own.has_f16_sums ? 1 : 2);

  static constexpr Word kZeros[kWarp] = {};
  alignas(64) Word a_words[2][2][kWarp], b_words[kMostGroups][2][kWarp];
  const Fragments fragments{
      own, 2, {a_words[0][0], a_words[1][0], a_words[0][1], a_words[1][1]}, true};
  const Word signs = own.a_type == Format::f32 ? 0x80000000
                     : is_fp8(own.a_type)      ? 0x80808080
                                               : 0x80008000;
  RowSet undefined_in_a;
  if (!has_register_a) {
    undefined_in_a =
        SharedOperand{descriptor_in(operands[sums.size()], warp), own.transposes_a, warp, work}
            .read(16 * (warp.index - first_warp), a_words);
  }
  for (Word i = 0; i < 4; ++i) {
    if (has_register_a) std::memcpy(a_words[i % 2][i / 2], warp.in(a[i]), Operand::kRowBytes);
    for (int lane = 0; own.negates && lane < kWarp; ++lane) a_words[i % 2][i / 2][lane] ^= signs;
  }
  const Word group_count = sums.size() / (own.has_f16_sums ? 2 : 4);
  const RowSet undefined_in_b =
      SharedOperand{descriptor_in(operands.end()[-3], warp), own.transposes_b, warp, work}.read(
          0, {b_words, group_count});
  if (undefined_in_a.any() || undefined_in_b.any())
    spoil_sums(warp, sums, undefined_in_a, undefined_in_b, own.has_f16_sums ? 2 : 1);
  std::vector<Kernel::Row> widened_sums;
  if (own.has_f16_sums) widened_sums = widen_sums(warp, sums);
  Columns groups[kMostGroups];
  for (Word group = 0; group < group_count; ++group) {
    for (Word half = 0; half < 2; ++half) groups[group].b[half] = b_words[group][half];
    for (Word i = 0; i < 4; ++i) {
      groups[group].after[i] =
          own.has_f16_sums ? widened_sums[4 * group + i].lanes : warp.out(sums[4 * group + i]);
      groups[group].before[i] = adds ? groups[group].after[i] : kZeros;
    }
  }
  multiply_fragments(warp.block.grid.gpu.arch, fragments, {groups, group_count});
  if (own.has_f16_sums) narrow_sums(widened_sums, warp, sums);
  warp.block.counts.tensor_core_steps += group_count;
}

void run_wgmma_fence(const Step& /*step*/, Warp& warp, Word lanes) {
  first_warp_of_group(warp, lanes);
  warp.block.wgmmas[warp.index].fence();
}

void run_wgmma_commit(const Step& /*step*/, Warp& warp, Word lanes) {
  first_warp_of_group(warp, lanes);
  warp.block.wgmmas[warp.index].commit();
}

// A product has ended only when all four warps have issued it. Any of them may then free its
// operands, as CUTLASS has one thread do. The operand is how many groups may stay in flight.
void run_wgmma_wait(const Step& step, Warp& warp, Word lanes) {
  const int first_warp = first_warp_of_group(warp, lanes);
  const Word groups_left = warp.in(step.operands[0])[0];
  const Word count = warp.block.wgmmas[warp.index].count_leaving(groups_left);
  for (int other = first_warp; other < first_warp + kWarpgroup; ++other) {
    if (warp.block.wgmmas[other].issued() < count)
      return warp.retry({Warp::Wait::For::warpgroup, static_cast<Word>(other)});
  }
  warp.block.wgmmas[warp.index].finish(warp, groups_left);
  warp.block.wgmmas[first_warp].progress->witness(warp.id, kAllLanes, count,
                                                  warp.block.ordering.now());
}

// The operand is the number of registers that each thread is to have. CUTLASS also runs this in a
// warpgroup of fewer warps.
void run_register_change(const Step& step, Warp& warp, Word lanes) {
  require_whole_warp(warp, lanes);
  warp.block.ordering.meet_lanes(warp.id, kAllLanes);
  RegisterPool& pool = warp.block.register_pool;
  if (pool.held[warp.index] == 0) return;  // with no launch bound, it has no effect
  const int more = static_cast<int>(warp.in(step.operands[0])[0]) - pool.held[warp.index];
  if (more > pool.spare) return warp.retry({Warp::Wait::For::registers, static_cast<Word>(more)});
  pool.spare -= more;
  pool.held[warp.index] += more;
  warp.block.cluster.note_progress();
}

// The n of the modifier m64nNkK, where K must be `depth`.
int take_columns(Decoder& d, int depth) {
  for (int columns = 8; columns <= 256; columns += 8) {
    if (d.take(fmt::format("m64n{}k{}", columns, depth))) return columns;
  }
  throw NotDecoded();
}

void take_group_modifiers(Decoder& d) {
  take_sync_aligned(d);
  d.note_async_work();
}

}  // namespace

void decode_wgmma(Decoder& d) {
  take_group_modifiers(d);
  d.require(!d.has("sp"));
  const Type sum = d.take_type(), a = d.take_type(), b = d.take_type();
  Wgmma wgmma{types_of_product(sum, a, b)};
  wgmma.has_f16_sums = sum.is_half();
  int next = 3;
  std::vector<Operand> operands;
  for (const Term& term : d.vector(0, take_columns(d, 256 / a.bits) * sum.bits / 64))
    operands.push_back(d.result(term, kB32));
  const bool has_register_a = wgmma.has_register_a = d.argument(1).form == Argument::Form::vector;
  for (const Term& term : d.vector(1, has_register_a ? 4 : 1))
    operands.push_back(d.source(term, has_register_a ? kB32 : kB64));
  operands.push_back(d.source(2, kB64));
  operands.push_back(d.source(next++, kPredicate));
  const auto next_is = [&](Index value) {
    const Term& term = d.term(next++);
    d.require(term.kind == Term::Kind::integer);
    return static_cast<Index>(term.bits) == value;
  };
  for (int scale = 0; a.is_real() && scale < 2; ++scale) wgmma.negates ^= next_is(-1);
  wgmma.transposes_a = a.is_half() && !has_register_a && next_is(1);
  wgmma.transposes_b = a.is_half() && next_is(1);
  wgmma.saturates = sum.is_integer() && d.take("satfinite");
  Step& step = emit_for_whole_warp(d, run_wgmma, {}, operands);
  step.payload = wgmma;
  step.is_wgmma = true;
}

void decode_wgmma_fence(Decoder& d) {
  take_group_modifiers(d);
  emit_for_whole_warp(d, run_wgmma_fence, {}, {});
}

void decode_wgmma_commit(Decoder& d) {
  take_group_modifiers(d);
  emit_for_whole_warp(d, run_wgmma_commit, {}, {});
}

void decode_wgmma_wait(Decoder& d) {
  take_group_modifiers(d);
  emit_for_whole_warp(d, run_wgmma_wait, {}, {d.source(0, kB32)});
}

void decode_register_change(Decoder& d) {
  take_group_modifiers(d);
  d.require(d.take_one_of({"inc", "dec"}) >= 0 && d.take("u32"));
  emit_for_whole_warp(d, run_register_change, {}, {d.source(0, kB32)});
}

}  // namespace kernvet::cuda::ptx
