// cp.async.bulk and cp.reduce.async.bulk: TMA's copies of a run of bytes, or of a tensor's box. A
// copy to shared memory is counted by an mbarrier. One to global memory belongs to a group that its
// thread waits for.
#include <fmt/core.h>

#include "emulator/isa/access.h"
#include "emulator/isa/updates.h"

namespace kernvet::cuda::ptx {
namespace {

// The operands of a copy; from kExtent on come its size in bytes, or its box's coordinates. Between
// blocks, the shared side is the destination.
enum BulkOperand { kSharedSide, kOtherSide, kMbarrier, kMask, kExtent };
constexpr Index kMostBulkBytes = 256 << 10;
constexpr Index kRowsAhead = 4;  // of a box, that the CPU is asked to fetch
constexpr int kGatheredRows = 4;

struct BulkTransfer {
  bool stores;  // from shared to global memory
  Index other_offset;
  bool multicasts;
  bool is_for_pair;  // .cta_group::2: the mbarrier may be that of the other block in a pair
  bool gathers;      // or scatters: the box is four rows, each with a coordinate of its own
  std::optional<Operation> reduction;
  const Type* type;  // of a reduction's run of bytes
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
  // An mbarrier counts the bytes of global memory, which are fewer if the copy pads them.
  BulkCopy(const Step& step, Warp& warp, int lane, Index bytes, Word alignment,
           const TensorMap& map = {})
      : block_(warp.block),
        who_(accessor_of(warp, lane)),
        map_(map),
        stores_(step.as<BulkTransfer>().stores) {
    const auto& own = step.as<BulkTransfer>();
    const auto place_of = [&](BulkOperand operand) {
      return shared_place_of(step, warp, lane, step.operands[operand], 0, step.names_cluster);
    };
    const SharedPlace side = place_of(kSharedSide);
    next_ = side.address;
    if (next_ % alignment != 0 || bytes % (map.is_padded() ? 4 : kAsyncChunk) != 0 ||
        bytes > kMostBulkBytes) {
      refuse(
          fmt::format("copies {} bytes at byte {} of shared memory; TMA takes multiples of 16 "
                      "that fit there, at a multiple of {}",
                      bytes, next_, alignment));
    }
    who_.is_bulk = true;
    if (stores_) {
      start_store(own.reduction, own.type != nullptr ? own.type : map.type_of_sums());
      return;
    }
    const SharedPlace mbarrier = place_of(kMbarrier);
    if (own.multicasts) block_.cluster.last_multicast = who_.site;
    if (!own.multicasts && (side.rank ^ mbarrier.rank) > (own.is_for_pair ? 1 : 0))
      refuse("starts a bulk copy to one block, with the mbarrier of another");
    for_each_bit(
        own.multicasts ? ranks_in_mask(step.operands[kMask], warp, lane) : Word{1} << side.rank,
        [&](Word rank) {
          start_load(rank,
                     {own.is_for_pair ? rank / 2 * 2 + mbarrier.rank % 2 : rank, mbarrier.address},
                     bytes);
        });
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
          kAsyncChunk - last % kAsyncChunk, map_.global_bytes_of(map_.sizes[0])));
    }
    Region* region = first < last ? check_row(address + first, last - first) : nullptr;
    for (Index at = 0; at < bytes; at += kMostPieceBytes) {
      Word shared[kMostPieceBytes / kAsyncChunk];
      const std::span chunks(shared, std::min(bytes - at, kMostPieceBytes) / kAsyncChunk);
      for (Word& each : chunks) each = next_chunk();
      const Index size = std::ssize(chunks) * kAsyncChunk,
                  begin = std::clamp<Index>(first - at, 0, size);
      const Piece piece{chunks, region, address + at, begin, std::clamp(last - at, begin, size)};
      stores_ ? store(piece) : load(piece);
    }
  }

  // Each sixteen elements become one chunk. The row is wholly in the tensor, or wholly outside.
  void load_padded_row(Wide address, bool is_inside) {
    if (stores_) throw Lacking("stores with a tensor map of a padded type");
    const Index packed = map_.global_bytes_of(kAsyncChunk),
                bytes = map_.global_bytes_of(map_.box[0]);
    if (is_inside) block_.writer.read_to_copy(*check_row(address, bytes), address, bytes, who_);
    for (Index at = 0; at < bytes; at += packed) {
      std::array<std::byte, kAsyncChunk> values{};
      std::fill(values.begin() + packed, values.end(), block_.grid.leftover);
      if (is_inside) std::memcpy(values.data(), host_pointer(address + at), packed);
      const Word chunk = next_chunk();
      deliver({&chunk, 1}, values.data());
    }
  }

  void send_from_shared(Word source, Index bytes) {
    if (&block_ == ends_[0].block) refuse("starts a bulk copy between blocks, to its own");
    block_.shared.async().take_part_in(*ends_[0].work);
    for (const Word end = source + bytes; source != end; source += kAsyncChunk) {
      block_.shared.read_async({&source, 1}, who_, *ends_[0].work);
      require_defined(source);
      const Word chunk = next_chunk();
      deliver({&chunk, 1}, block_.shared.at(source));
    }
  }

 private:
  static constexpr Index kMostPieceBytes = 256;
  // A block whose shared memory the copy uses.
  struct End {
    Block* block;
    AsyncWork* work;
  };
  // A part of a row. Its bytes from `begin` to `end` are in the tensor.
  struct Piece {
    std::span<const Word> chunks;  // in shared memory
    Region* region;
    Wide address;
    Index begin, end;
  };

  void start_load(Word rank, SharedPlace mbarrier, Index bytes) {
    Block &target = block_.cluster.reach(rank, who_),
          &counter = block_.cluster.reach(mbarrier.rank, who_);
    AsyncWork& work = counter.mbarriers.start_copy(mbarrier.address, bytes, who_);
    if (&target != &counter) target.shared.async().take_part_in(work);
    ends_.push_back({&target, &work});
  }

  void start_store(std::optional<Operation> reduction, const Type* type) {
    if (reduction && type != nullptr) update_ = update_of(*reduction, *type);
    if (reduction && !update_) throw Lacking("this bulk reduction, for its tensor's type");
    Tma::Stores& own = block_.tma.stores[who_.first_thread()];
    if (own.finished == nullptr) own.finished = &block_.shared.async().new_progress();
    const auto group = static_cast<Word>(own.commits.size() + 1);
    ends_.push_back({&block_, &block_.shared.async().start(
                                  {AsyncWork::Kind::store, who_, own.finished, group})});
    // CUTLASS's kernels for Hopper wait for their last stores, and those for Blackwell do not.
    if (block_.grid.gpu.arch < 100) block_.shared.async().take_part_in(*ends_[0].work);
  }

  Word next_chunk() {
    return swizzled(std::exchange(next_, next_ + kAsyncChunk), map_.swizzle_span(),
                    map_.swizzle_atom());
  }

  void deliver(std::span<const Word> chunks, const std::byte* values) const {
    for (const auto& [block, work] : ends_) block->shared.write_async(chunks, who_, *work, values);
  }

  void require_defined(Word chunk) const {
    if (block_.shared.is_any_defined(chunk, kAsyncChunk)) return;
    throw UndefinedUse(fmt::format("stores uninitialized shared memory, from byte {}", chunk),
                       who_.first_thread());
  }

  // Each element is updated atomically.
  void reduce(const Update& update, Region& region, Wide address, std::byte* values) const {
    Accessor who = who_;
    who.is_strong = who.accumulates = true;
    block_.writer.hold(address);
    const auto update_each = [&]<class Element>(Element) {
      Element old[kAsyncChunk / sizeof(Element)], given[kAsyncChunk / sizeof(Element)];
      std::memcpy(old, host_pointer(address), kAsyncChunk);
      std::memcpy(given, values, kAsyncChunk);
      for (std::size_t i = 0; i < std::size(old); ++i)
        given[i] = updated(update, old[i], given[i], 0, true);
      std::memcpy(values, given, kAsyncChunk);
    };
    update.element_bytes == 2   ? update_each(std::uint16_t{})
    : update.element_bytes == 4 ? update_each(Word{})
                                : update_each(Wide{});
    block_.writer.write(region, address, kAsyncChunk, who, values);
  }

  Region* check_row(Wide address, Index bytes) const {
    GlobalMemory& memory = block_.grid.memory;
    Region* region = memory.region_of(address, address + bytes);
    if (region == nullptr || address % kAsyncChunk != 0) {
      for (Index at = 0; at < bytes; at += kAsyncChunk)
        memory.check(address + at, kAsyncChunk, who_, stores_ ? "writes" : "reads");
      refuse("copies a row that lies in two tensors");
    }
    if (region->is_unknown && !stores_) throw UnknownValue();
    region
        ->footprint(update_   ? Footprint::Use::strong
                    : stores_ ? Footprint::Use::write
                              : Footprint::Use::read)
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
      return deliver(chunks, host_pointer(address));
    std::array<std::uint16_t, kMostPieceBytes / 2> filled;
    filled.fill(map_.fills_with_nan != 0 ? 0x7FF7 : 0);  // NaN in every type
    auto* const bytes = reinterpret_cast<std::byte*>(filled.data());
    if (begin < end) std::memcpy(bytes + begin, host_pointer(address + begin), end - begin);
    for (Index i = 0; adjusts && i < std::ssize(chunks); ++i)
      adjust_f32(map_, bytes + i * kAsyncChunk);
    deliver(chunks, bytes);
  }

  void store(const Piece& piece) const {
    const auto& [chunks, region, address, begin, end] = piece;
    block_.shared.read_async(chunks.subspan(begin / kAsyncChunk, (end - begin) / kAsyncChunk), who_,
                             *ends_[0].work);
    std::byte values[kMostPieceBytes];
    for (Index at = begin; at < end; at += kAsyncChunk) {
      const Word shared = chunks[at / kAsyncChunk];
      require_defined(shared);
      std::memcpy(values + at, block_.shared.at(shared), kAsyncChunk);
    }
    GlobalMemory::Writer& writer = block_.writer;
    if (update_) {
      writer.signal(who_.warp, true);
      for (Index at = begin; at < end; at += kAsyncChunk)
        reduce(*update_, *region, address + at, values + at);
    } else if (begin < end && ((address + begin) / kPage != (address + end - 1) / kPage ||
                               !writer.write_untouched(*region, address + begin, end - begin, who_,
                                                       values + begin))) {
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
  Word next_ = 0;  // in shared memory, before the swizzle
  bool stores_;
  std::optional<Update> update_;
  std::vector<End> ends_;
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
        warp.get(step.operands[kOtherSide], lane) + step.as<BulkTransfer>().other_offset;
    BulkCopy(step, warp, lane, bytes, kAsyncChunk).move_row(address, bytes, 0, bytes);
  });
}

void run_copy_between_blocks(const Step& step, Warp& warp, Word lanes) {
  forbid_undefined_operands(step, warp, lanes);
  for_each_bit(lanes, [&](int lane) {
    const Index bytes = warp.in(step.operands[kExtent])[lane];
    BulkCopy(step, warp, lane, bytes, kAsyncChunk)
        .send_from_shared(shared_address_of(step, warp, lane, step.operands[kOtherSide], 0), bytes);
  });
}

void copy_box(const Step& step, Warp& warp, int lane) {
  const auto& own = step.as<BulkTransfer>();
  const TensorMap map =
      read_tensor_map(step, warp, lane, step.operands[kOtherSide], own.other_offset);
  const int given = static_cast<int>(step.operands.size()) - kExtent,
            rank = own.gathers ? 2 : given;
  if (rank != map.last_axis + 1 || (own.gathers && map.box[1] != 1)) {
    throw Fault(
        Fault::Kind::error,
        fmt::format("gives {} coordinates for a tensor map of rank {}", given, map.last_axis + 1),
        warp.thread(lane));
  }
  Index rows = own.gathers ? kGatheredRows : 1;
  for (int axis = 1; axis < rank; ++axis) rows *= map.box[axis];
  TensorMap::ByAxis<Index> corner{};
  for (int i = 0; i < given; ++i)
    corner[i] = warp.in<std::int32_t>(step.operands[kExtent + i])[lane];
  const Index row_bytes = map.global_bytes_of(map.box[0]), skipped = map.global_bytes_of(corner[0]);
  BulkCopy copy(step, warp, lane, rows * row_bytes, 128, map);
  if (skipped % kAsyncChunk != 0 || (map.is_padded() && corner[0] % map.box[0] != 0))
    copy.refuse(fmt::format("copies a box from column {}, not a multiple of 16 bytes", corner[0]));
  if (own.stores && std::ranges::min(corner) < 0) copy.refuse("stores a box at a negative index");
  for (Index row = 0; row < rows; ++row) {
    Wide address = map.address + skipped;
    bool is_inside = true;
    for (Word axis = 1, rest = row; axis < Word(rank); rest /= map.box[axis++]) {
      const Index index = own.gathers ? corner[1 + row] : corner[axis] + rest % map.box[axis];
      is_inside = is_inside && index >= 0 && index < map.sizes[axis];
      address += index * map.strides[axis - 1];
    }
    const Wide later = address + (rank > 1 ? kRowsAhead * map.strides[0] : 0);
    for (Index at = 0; at < row_bytes; at += 64) __builtin_prefetch(host_pointer(later + at));
    const Index last = std::min(row_bytes, map.global_bytes_of(map.sizes[0]) - skipped);
    if (map.is_padded()) {
      copy.load_padded_row(address, is_inside && skipped >= 0 && last > 0);
    } else {
      copy.move_row(address, row_bytes, std::max<Index>(-skipped, 0), is_inside ? last : 0);
    }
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
    own.finished->witness(warp.id, Word{1} << lane, ended, warp.block.ordering.now());
    if (!step.as<bool>()) warp.block.writer.land_stores(warp.thread(lane), own.commits[ended - 1]);
  });
}

}  // namespace

void decode_bulk_copy(Decoder& d) {
  d.note_async_work();
  BulkTransfer own{.stores = d.take("bulk_group"),
                   .multicasts = d.take("multicast::cluster"),
                   .is_for_pair = d.take_one_of({"cta_group::1", "cta_group::2"}) == 1,
                   .gathers = d.take_one_of({"tile", "tile::gather4", "tile::scatter4"}) > 0};
  const bool is_box = d.take("tensor"), is_between_blocks = !d.take("global");
  const int rank = is_box ? 1 + d.take_one_of({"1d", "2d", "3d", "4d", "5d"}) : 0;
  const int coordinates = own.gathers ? 1 + kGatheredRows : rank;
  d.require((own.stores || d.take("mbarrier::complete_tx::bytes")) &&
            take_space(d) == Space::shared && is_box == (rank > 0) &&
            (!is_between_blocks || (d.take("shared::cluster") && !is_box)));
  if (d.opcode() == "cp.reduce.async.bulk") {
    d.require(own.stores);
    own.reduction = take_operation(d);
    own.type = is_box ? nullptr : type_named(d.take_type().name);
  }
  const int other_place = own.stores ? 0 : 1, mbarrier_place = is_box ? 2 : 3;
  take_cache_hints(d, mbarrier_place + (own.stores ? 0 : 1));
  const auto shared_operand = [&](int place) {
    return with_offset_added(d, take_address(d, place, Space::shared));
  };
  const auto global_operand = [&] {
    const AddressOperand global =
        take_address(d, other_place, is_box ? Space::generic : Space::global, coordinates);
    own.other_offset = global.offset;
    return d.compute(
        kAdd64, {d.resized(global.base, true, false), d.constant(window_of(global.space), true)},
        true);
  };
  std::vector<Operand> operands{
      shared_operand(1 - other_place),
      is_between_blocks ? shared_operand(other_place) : global_operand(),
      own.stores ? d.constant(0) : shared_operand(mbarrier_place),
      own.multicasts ? d.source(mbarrier_place + 1, kB32) : d.constant(0)};
  for (int i = 1; i <= coordinates; ++i)
    operands.push_back(d.source(d.argument(other_place).terms[i], kB32));
  if (!is_box) operands.push_back(d.source(2, kB32));
  Step& step = d.emit(is_box              ? run_copy_of_box
                      : is_between_blocks ? run_copy_between_blocks
                                          : run_copy_of_run,
                      {}, operands);
  step.passes = Step::Passes::itself;
  step.payload = own;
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
