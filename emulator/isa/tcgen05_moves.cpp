// The tcgen05 instructions that a whole warp runs: allocating tensor memory, and moving between it
// and registers.
#include <fmt/core.h>

#include "emulator/isa/matrix.h"
#include "emulator/isa/tcgen05.h"

namespace kernvet::cuda::ptx {
namespace {

Accessor whole_warp(Warp& warp, Word lanes) {
  require_whole_warp(warp, lanes);
  warp.block.ordering.meet_lanes(warp.id, kAllLanes);
  return {warp.id, kAllLanes, warp.site};
}

Word uniform_value(const Operand& operand, Warp& warp) {
  Undefined::forbid(warp.undefined.of(operand), warp, "takes an address from");
  const Word* values = warp.in(operand);
  if (std::memcmp(values, values + 1, (kWarp - 1) * sizeof(Word)) == 0) return values[0];
  throw Fault(Fault::Kind::error, "gives tcgen05 an address or a size that differs between lanes",
              warp.thread(0));
}

TensorMemory& peer_of(Warp& warp) {
  Cluster& cluster = warp.block.cluster;
  if (cluster.ranks() % 2 == 0) return *cluster.block(warp.block.rank ^ 1).tensor_memory;
  throw Fault(Fault::Kind::error,
              fmt::format("uses .cta_group::2 in a cluster of {}", cluster.ranks()),
              warp.thread(0));
}

// A pair allocates and frees together. So each block does its part, and then waits for the other.
void run_wait_for_pair(const Step& /*step*/, Warp& warp, Word /*lanes*/) {
  if (peer_of(warp).calls < warp.block.tensor_memory->calls) warp.retry({Warp::Wait::For::peer});
}

// The operands are the shared address that gets the result, and the columns.
void run_allocation(const Step& step, Warp& warp, Word lanes) {
  const Accessor who = whole_warp(warp, lanes);
  const Word columns = uniform_value(step.operands[1], warp);
  const std::optional<Word> address = warp.block.tensor_memory->allocate(columns, who);
  if (!address) return warp.retry({Warp::Wait::For::columns, columns});
  warp.block.shared.write(shared_address_of(step, warp, 0, step.operands[0], 0), sizeof(Word), who,
                          &*address);
  warp.block.ordering.sync_lanes(warp.id, kAllLanes);
}

// The operands are the address and the columns. The payload counts the blocks that free together.
void run_freeing(const Step& step, Warp& warp, Word lanes) {
  const Word address = uniform_value(step.operands[0], warp),
             columns = uniform_value(step.operands[1], warp);
  const Accessor who = whole_warp(warp, lanes);
  warp.block.tensor_memory->free(address, columns, who);
  if (step.as<int>() == 2) peer_of(warp).retire(address, columns, who);
  warp.block.cluster.note_progress();
}

void run_relinquish(const Step& /*step*/, Warp& warp, Word lanes) {
  warp.block.tensor_memory->forbid_allocation(whole_warp(warp, lanes).site);
}

// The first number of a shape's name counts its lanes, and the second a lane's bits.
enum class MoveShape : int { of_32x32, of_16x32_twice, of_16x64, of_16x128, of_16x256 };

struct TensorMove {
  MoveShape shape;
  int registers;
  Word parts;         // 2 if a register's halves are the low halves of two columns
  Word split_offset;  // the columns between the two halves of 16x32bx2

  Word lanes() const { return shape == MoveShape::of_32x32 ? 32 : 16; }
  // Where a thread's register lies, from the instruction's address on.
  TensorAddress cell_of(Word thread, Word i) const {
    const auto at = [&](Word lane, Word column) {
      return TensorAddress(lane << 16 | column * parts);
    };
    switch (shape) {
      case MoveShape::of_32x32: return at(thread, i);
      case MoveShape::of_16x32_twice:
        return TensorAddress(thread % 16 << 16 | (i * parts + thread / 16 * split_offset));
      case MoveShape::of_16x64: return at(thread / 4 + thread % 2 * 8, 2 * i + thread / 2 % 2);
      case MoveShape::of_16x128: return at(thread / 4 + i % 2 * 8, i / 2 * 4 + thread % 4);
      default: return at(thread / 4 + i / 2 % 2 * 8, i / 4 * 8 + thread % 4 * 2 + i % 2);
    }
  }
};

// Checks a load or a store, and gives its address.
TensorAddress start_move(const Step& step, Warp& warp, Word lanes, bool stores) {
  const auto& own = step.as<TensorMove>();
  const Accessor who = whole_warp(warp, lanes);
  const TensorAddress first(uniform_value(step.operands[own.registers], warp));
  const Word quarter = warp.index % kWarpgroup * kWarp;
  if (first.lane % own.lanes() != 0 || first.lane - quarter >= kWarp) {
    throw Fault(
        Fault::Kind::memory,
        fmt::format("uses tensor memory from lane {} on, and its warp reaches only lanes {} to {}",
                    first.lane, quarter, quarter + kWarp - 1),
        who.first_thread());
  }
  TensorMemory& memory = *warp.block.tensor_memory;
  AsyncWork& work = stores
                        ? memory.stores_of(warp.index)
                              .issue(AsyncWork::Kind::tensor_store, who, warp.block.shared.async())
                        : memory.loads_of(warp.index)
                              .issue(AsyncWork::Kind::tensor_load, who, warp.block.shared.async());
  const Word patches = own.shape == MoveShape::of_16x32_twice ? 2 : 1;
  const Word columns = own.registers * own.parts * kWarp / own.lanes() / patches;
  for (Word i = 0; i < patches; ++i) {
    const TensorMemory::Patch patch{first.lane, own.lanes(), first.column + i * own.split_offset,
                                    columns};
    stores ? memory.write(patch, work) : memory.read(patch, work);
  }
  return first;
}

// Calls visit(thread, part, lane, column) for each cell of a register.
template <class Visit>
void for_each_cell(const TensorMove& own, TensorAddress first, int i, Visit visit) {
  for (Word thread = 0; thread < kWarp; ++thread) {
    const TensorAddress cell = own.cell_of(thread, i);
    for (Word part = 0; part < own.parts; ++part)
      visit(thread, part, first.lane + cell.lane, first.column + cell.column + part);
  }
}

// The operands are the registers and the address.
void run_tensor_load(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<TensorMove>();
  const TensorAddress first = start_move(step, warp, lanes, false);
  TensorMemory& memory = *warp.block.tensor_memory;
  for (int i = 0; i < own.registers; ++i) {
    Word *values = warp.out(step.operands[i]), undefined = 0;
    if (own.shape == MoveShape::of_32x32 && own.parts == 1) {
      std::memcpy(values, memory.column(first.column + i) + first.lane, Operand::kRowBytes);
      undefined = memory.undefined(first.lane, first.column + i) |
                  Word{memory.undefined(first.lane + 16, first.column + i)} << 16;
    } else {
      for_each_cell(own, first, i, [&](Word thread, Word part, Word lane, Word column) {
        const Word cell = memory.column(column)[lane];
        values[thread] = part == 0 ? cell : (values[thread] & 0xFFFF) | cell << 16;
        undefined |= (memory.undefined(lane, column) >> lane % 16 & 1U) << thread;
      });
    }
    warp.undefined.set(step.operands[i], lanes, {undefined, warp.site});
  }
  memory.loads_of(warp.index).note_results(step, warp);
}

void run_tensor_store(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<TensorMove>();
  const TensorAddress first = start_move(step, warp, lanes, true);
  TensorMemory& memory = *warp.block.tensor_memory;
  for (int i = 0; i < own.registers; ++i) {
    const Word *values = warp.in(step.operands[i]),
               undefined = warp.undefined.of(step.operands[i]).mask;
    if (own.shape == MoveShape::of_32x32 && own.parts == 1) {
      std::memcpy(memory.column(first.column + i) + first.lane, values, Operand::kRowBytes);
      memory.undefined(first.lane, first.column + i) = undefined;
      memory.undefined(first.lane + 16, first.column + i) = undefined >> 16;
      continue;
    }
    for_each_cell(own, first, i, [&](Word thread, Word part, Word lane, Word column) {
      memory.column(column)[lane] =
          own.parts == 1 ? values[thread] : values[thread] >> 16 * part & 0xFFFF;
      memory.set_undefined(lane, column, (undefined >> thread & 1) != 0);
    });
  }
}

void run_wait_for_tensor_loads(const Step& /*step*/, Warp& warp, Word lanes) {
  whole_warp(warp, lanes);
  TensorLoads& loads = warp.block.tensor_memory->loads_of(warp.index);
  loads.finish(loads.issued, warp);
}

void run_wait_for_tensor_stores(const Step& /*step*/, Warp& warp, Word lanes) {
  whole_warp(warp, lanes);
  const WorkQueue& stores = warp.block.tensor_memory->stores_of(warp.index);
  if (stores.issued > 0)
    stores.ended->witness(warp.id, kAllLanes, stores.issued, warp.block.ordering.now());
}

}  // namespace

void decode_tensor_allocation(Decoder& d) {
  const int blocks = take_cta_group(d);
  take_sync_aligned(d);
  if (d.opcode() == "tcgen05.relinquish_alloc_permit") {
    emit_for_whole_warp(d, run_relinquish, {}, {});
    return;
  }
  d.require(d.take("b32"));
  const bool frees = d.opcode() == "tcgen05.dealloc";
  const Operand address =
      frees ? d.source(0, kB32) : with_offset_added(d, take_address(d, 0, take_space(d)));
  emit_for_whole_warp(d, frees ? run_freeing : run_allocation, {}, {address, d.source(1, kB32)})
      .payload = blocks;
  if (blocks == 2) emit_for_whole_warp(d, run_wait_for_pair, {}, {});
}

void decode_tensor_load_or_store(Decoder& d) {
  note_tensor_memory(d);
  take_sync_aligned(d);
  const bool stores = d.opcode() == "tcgen05.st";
  TensorMove own{d.take_enum<MoveShape>({"32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b"})};
  const int of_shape = own.shape == MoveShape::of_16x256   ? 4
                       : own.shape == MoveShape::of_16x128 ? 2
                                                           : 1;
  own.registers =
      of_shape << d.take_enum<int>({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"});
  own.parts = d.take(stores ? "unpack::16b" : "pack::16b") ? 2 : 1;
  const bool is_split = own.shape == MoveShape::of_16x32_twice;
  if (is_split) own.split_offset = d.term(stores ? 1 : 2).bits;
  d.require(d.take("b32") && own.registers <= 128 && own.split_offset < TensorMemory::kColumns);
  std::vector<Operand> results, sources;
  for (const Term& term : d.vector(!stores ? 0 : is_split ? 2 : 1, own.registers))
    stores ? sources.push_back(d.source(term, kB32)) : results.push_back(d.result(term, kB32));
  sources.push_back(take_tensor_address(d, stores ? 0 : 1));
  Step& step =
      emit_for_whole_warp(d, stores ? run_tensor_store : run_tensor_load, results, sources);
  step.payload = own;
  step.reads_tensor_memory = !stores;
}

void decode_tensor_wait(Decoder& d) {
  note_tensor_memory(d);
  take_sync_aligned(d);
  emit_for_whole_warp(
      d, d.opcode() == "tcgen05.wait::ld" ? run_wait_for_tensor_loads : run_wait_for_tensor_stores,
      {}, {});
}

}  // namespace kernvet::cuda::ptx
