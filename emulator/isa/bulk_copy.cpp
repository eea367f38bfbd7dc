// cp.async.bulk: TMA's copies of a run of bytes, or of a tensor's box. A load is counted by an
// mbarrier, and a store belongs to a group that its thread waits for.
#include <fmt/core.h>

#include "emulator/isa/access.h"
#include "emulator/isa/lanewise.h"

namespace kernvet::cuda::ptx {
namespace {

// The operands of a copy; from kExtent on come its size in bytes, or its box's coordinates.
enum BulkOperand { kSharedSide, kGlobalSide, kMbarrier, kExtent };
constexpr Index kMostBulkBytes = 256 << 10;
constexpr Index kRowsAhead = 4;  // of a box, that the CPU is asked to fetch

struct BulkTransfer {
  bool stores;  // from shared to global memory
  Index global_offset;
};

void adjust_f32(const TensorMap& map, std::byte* chunk) {
  for (int first = 0; first < kAsyncChunk; first += 4) {
    Word bits = 0;
    std::memcpy(&bits, chunk + first, 4);
    const Word exponent = bits & 0x7F800000;
    if (map.flushes_subnormals() && exponent == 0) bits &= 0x80000000;
    if (map.is_tf32() && exponent != 0x7F800000)
      bits = (bits + 0xFFF + (bits >> 13 & 1)) & 0xFFFFE000;
    std::memcpy(chunk + first, &bits, 4);
  }
}

// One thread's copy. It is made of rows, which follow one another in shared memory.
class BulkCopy {
 public:
  BulkCopy(const Step& step, Warp& warp, int lane, Index bytes, Word alignment,
           const TensorMap& map = {})
      : block_(warp.block),
        who_(accessor_of(warp, lane)),
        map_(map),
        next_(shared_address_of(step, warp, lane, step.operands[kSharedSide], 0)),
        stores_(step.as<BulkTransfer>().stores) {
    if (next_ % alignment != 0 || bytes % kAsyncChunk != 0 || bytes > kMostBulkBytes) {
      refuse(
          fmt::format("copies {} bytes at byte {} of shared memory; TMA takes multiples of 16 "
                      "that fit there, at a multiple of {}",
                      bytes, next_, alignment));
    }
    who_.is_bulk = true;
    if (!stores_) {
      work_ = &block_.mbarriers.start_copy(
          shared_address_of(step, warp, lane, step.operands[kMbarrier], 0), bytes, who_);
      return;
    }
    Tma::Stores& own = block_.tma.stores[warp.thread(lane)];
    if (own.finished == nullptr) own.finished = &block_.shared.async().new_progress();
    work_ = &block_.shared.async().start({AsyncWork::Kind::store, who_.site, who_.first_thread(),
                                          own.finished, static_cast<Word>(own.commits.size() + 1)});
  }

  [[noreturn]] void refuse(const std::string& text) const {
    throw Fault(Fault::Kind::memory, text, who_.first_thread());
  }

  // Of the row at `address`, only the bytes from `first` to `last` are in the tensor.
  void move_row(Wide address, Index bytes, Index first, Index last) {
    if (stores_ && first < last && last % kAsyncChunk != 0) {
      refuse(fmt::format(
          "stores a box that writes {} bytes past the end of its tensor's row: TMA writes "
          "whole chunks of 16 bytes, and a row has {}",
          kAsyncChunk - last % kAsyncChunk, Index{map_.sizes[0]} * map_.element_bytes()));
    }
    Region* region = first < last ? check_row(address + first, last - first) : nullptr;
    for (Index at = 0; at < bytes; at += kMostPieceBytes) {
      Word shared[kMostPieceBytes / kAsyncChunk];
      const std::span chunks(shared, std::min(bytes - at, kMostPieceBytes) / kAsyncChunk);
      for (Word& each : chunks)
        each = swizzled(std::exchange(next_, next_ + kAsyncChunk), map_.swizzle_span());
      const Index size = std::ssize(chunks) * kAsyncChunk,
                  begin = std::clamp<Index>(first - at, 0, size);
      const Piece piece{chunks, region, address + at, begin, std::clamp(last - at, begin, size)};
      stores_ ? store(piece) : load(piece);
    }
  }

 private:
  static constexpr Index kMostPieceBytes = 256;
  // A part of a row. Its bytes from `begin` to `end` are in the tensor.
  struct Piece {
    std::span<const Word> chunks;  // in shared memory
    Region* region;
    Wide address;
    Index begin, end;
  };

  Region* check_row(Wide address, Index bytes) const {
    GlobalMemory& memory = block_.grid.memory;
    Region* region = memory.region_of(address, address + bytes);
    if (region == nullptr || address % kAsyncChunk != 0) {
      for (Index at = 0; at < bytes; at += kAsyncChunk)
        memory.check(address + at, kAsyncChunk, who_, stores_ ? "writes" : "reads");
      refuse("copies a row that lies in two tensors");
    }
    if (region->is_unknown && !stores_) throw UnknownValue();
    region->footprint(stores_ ? Footprint::Use::write : Footprint::Use::read)
        .add(address, address + bytes);
    block_.counts.global_sectors += (bytes + 31) / 32;
    return region;
  }

  void load(const Piece& piece) const {
    const auto& [chunks, region, address, begin, end] = piece;
    for (Index at = begin; at < end && region->note_read(); at += kAsyncChunk)
      block_.writer.read_to_copy(*region, address + at, std::min<Index>(end - at, kAsyncChunk),
                                 who_);
    const bool adjusts = map_.is_tf32() || map_.flushes_subnormals();
    if (end - begin == std::ssize(chunks) * kAsyncChunk && !adjusts)
      return block_.shared.write_async(chunks, who_, *work_, host_pointer(address));
    std::array<std::uint16_t, kMostPieceBytes / 2> filled;
    filled.fill(map_.fills_with_nan != 0 ? 0x7FF7 : 0);  // NaN in every type
    auto* const bytes = reinterpret_cast<std::byte*>(filled.data());
    if (begin < end) std::memcpy(bytes + begin, host_pointer(address + begin), end - begin);
    for (Index i = 0; adjusts && i < std::ssize(chunks); ++i)
      adjust_f32(map_, bytes + i * kAsyncChunk);
    block_.shared.write_async(chunks, who_, *work_, bytes);
  }

  void store(const Piece& piece) const {
    const auto& [chunks, region, address, begin, end] = piece;
    block_.shared.read_async(chunks.subspan(begin / kAsyncChunk, (end - begin) / kAsyncChunk), who_,
                             *work_);
    std::byte values[kMostPieceBytes];
    for (Index at = begin; at < end; at += kAsyncChunk) {
      const Word shared = chunks[at / kAsyncChunk];
      if (!block_.shared.is_any_defined(shared, kAsyncChunk)) {
        throw UndefinedUse(fmt::format("stores uninitialized shared memory, from byte {}", shared),
                           who_.first_thread());
      }
      std::memcpy(values + at, block_.shared.at(shared), kAsyncChunk);
    }
    GlobalMemory::Writer& writer = block_.writer;
    if (begin < end &&
        ((address + begin) / kPage != (address + end - 1) / kPage ||
         !writer.write_untouched(*region, address + begin, end - begin, who_, values + begin))) {
      for (Index at = begin; at < end; at += kAsyncChunk) {
        writer.hold(address + at);
        writer.write(*region, address + at, kAsyncChunk, who_, values + at);
      }
    }
    writer.let_go();
  }

  Block& block_;
  Accessor who_;
  TensorMap map_;
  Word next_;  // in shared memory, before the swizzle
  bool stores_;
  AsyncWork* work_ = nullptr;
};

void forbid_undefined_operands(const Step& step, Warp& warp, Word lanes) {
  for (const Operand& operand : step.operands)
    Undefined::forbid(warp.undefined.of(operand) & lanes, warp, "starts a bulk copy with");
}

void run_copy_of_run(const Step& step, Warp& warp, Word lanes) {
  forbid_undefined_operands(step, warp, lanes);
  for_each_bit(lanes, [&](int lane) {
    const Index bytes = warp.in(step.operands[kExtent])[lane];
    const Wide address =
        warp.get(step.operands[kGlobalSide], lane) + step.as<BulkTransfer>().global_offset;
    BulkCopy(step, warp, lane, bytes, kAsyncChunk).move_row(address, bytes, 0, bytes);
  });
}

void copy_box(const Step& step, Warp& warp, int lane) {
  const TensorMap map = read_tensor_map(step, warp, lane, step.operands[kGlobalSide],
                                        step.as<BulkTransfer>().global_offset);
  const int rank = static_cast<int>(step.operands.size()) - kExtent;
  if (rank != map.last_axis + 1) {
    throw Fault(
        Fault::Kind::error,
        fmt::format("gives {} coordinates for a tensor map of rank {}", rank, map.last_axis + 1),
        warp.thread(lane));
  }
  const Index element = map.element_bytes(), row_bytes = map.box[0] * element;
  Index rows = 1;
  TensorMap::ByAxis<Index> corner{};
  for (int axis = 0; axis < rank; ++axis) {
    corner[axis] = warp.in<std::int32_t>(step.operands[kExtent + axis])[lane];
    rows *= axis > 0 ? map.box[axis] : 1;
  }
  BulkCopy copy(step, warp, lane, rows * row_bytes, 128, map);
  if (corner[0] * element % kAsyncChunk != 0)
    copy.refuse(fmt::format("copies a box from column {}, not a multiple of 16 bytes", corner[0]));
  if (step.as<BulkTransfer>().stores && std::ranges::min(corner) < 0)
    copy.refuse("stores a box at a negative index");
  for (Index row = 0; row < rows; ++row) {
    Wide address = map.address + corner[0] * element;
    bool is_inside = true;
    for (Word axis = 1, rest = row; axis < Word(rank); rest /= map.box[axis++]) {
      const Index index = corner[axis] + rest % map.box[axis];
      is_inside = is_inside && index >= 0 && index < map.sizes[axis];
      address += index * map.strides[axis - 1];
    }
    const Wide later = address + (rank > 1 ? kRowsAhead * map.strides[0] : 0);
    for (Index at = 0; at < row_bytes; at += 64) __builtin_prefetch(host_pointer(later + at));
    const Index last = std::min(row_bytes, (map.sizes[0] - corner[0]) * element);
    copy.move_row(address, row_bytes, std::max<Index>(-corner[0] * element, 0),
                  is_inside ? last : 0);
  }
}

void run_copy_of_box(const Step& step, Warp& warp, Word lanes) {
  forbid_undefined_operands(step, warp, lanes);
  for_each_bit(lanes, [&](int lane) { copy_box(step, warp, lane); });
}

void run_commit_stores(const Step& /*step*/, Warp& warp, Word lanes) {
  Block& block = warp.block;
  block.ordering.tick();
  for_each_bit(lanes, [&](int lane) {
    block.tma.stores[warp.thread(lane)].commits.push_back(block.ordering.now());
  });
}

// Its operand is how many of a thread's latest groups may stay in flight. The payload says
// whether it waits only until their sources have been read.
void run_wait_for_stores(const Step& step, Warp& warp, Word lanes) {
  const Word groups_left = warp.in(step.operands[0])[0];
  for_each_bit(lanes, [&](int lane) {
    const Tma::Stores& own = warp.block.tma.stores[warp.thread(lane)];
    if (own.finished == nullptr || own.commits.size() <= groups_left) return;
    const auto ended = static_cast<Word>(own.commits.size() - groups_left);
    own.finished->witness(warp.index, Word{1} << lane, ended, warp.block.ordering.now());
    if (!step.as<bool>()) warp.block.writer.land_stores(warp.thread(lane), own.commits[ended - 1]);
  });
}

}  // namespace

void decode_bulk_copy(Decoder& d) {
  d.note_async_work();
  if (d.has("multicast::cluster")) throw NotDecoded{"of clusters"};
  const bool stores = d.take("bulk_group"), is_box = d.take("tensor");
  const int rank = is_box ? 1 + d.take_one_of({"1d", "2d", "3d", "4d", "5d"}) : 0;
  d.take("tile");
  d.require((stores || d.take("mbarrier::complete_tx::bytes")) && d.take("global") &&
            take_space(d) == Space::shared && is_box == (rank > 0));
  const int global_place = stores ? 0 : 1, mbarrier_place = is_box ? 2 : 3;
  take_cache_hints(d, mbarrier_place + (stores ? 0 : 1));
  const auto shared_operand = [&](int place) {
    return with_offset_added(d, take_address(d, place, Space::shared));
  };
  const AddressOperand global =
      take_address(d, global_place, is_box ? Space::generic : Space::global, rank);
  std::vector<Operand> operands{
      shared_operand(1 - global_place),
      d.compute(kAdd64,
                {d.resized(global.base, true, false), d.constant(window_of(global.space), true)},
                true),
      stores ? d.constant(0) : shared_operand(mbarrier_place)};
  for (int axis = 1; axis <= rank; ++axis)
    operands.push_back(d.source(d.argument(global_place).terms[axis], kB32));
  if (!is_box) operands.push_back(d.source(2, kB32));
  Step& step = d.emit(is_box ? run_copy_of_box : run_copy_of_run, {}, operands);
  step.passes = Step::Passes::itself;
  step.payload = BulkTransfer{stores, global.offset};
}

void decode_bulk_commit(Decoder& d) {
  d.note_async_work();
  d.emit(run_commit_stores, {}, {});
}

void decode_bulk_wait(Decoder& d) {
  d.note_async_work();
  d.emit(run_wait_for_stores, {}, {d.source(0, kB32)}).payload = d.take("read");
}

}  // namespace kernvet::cuda::ptx
