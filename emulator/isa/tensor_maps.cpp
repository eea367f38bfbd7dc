// Reading a tensor map, making one on the device, and the proxy fences.

#include "emulator/isa/access.h"
#include "emulator/isa/matrix.h"

namespace kernvet::cuda::ptx {
namespace {

// A map's bytes, moved as a lane's own accesses of 16 bytes.
class MapInMemory {
 public:
  MapInMemory(const Step& step, Warp& warp, int lane, const Operand& base, Index offset,
              Space space)
      : step_(step), warp_(warp), lane_(lane), base_(base), offset_(offset), space_(space) {}

  const TensorMap::Bytes& read() {
    each_chunk([&](Access& access, Space space, std::byte* chunk) {
      if (space == Space::global) access.check_global(Word{1} << lane_, "reads");
      if (space == Space::shared)
        access.shared().read(access.shared_address(lane_), kAsyncChunk, access.by(lane_));
      std::memcpy(chunk,
                  space == Space::global   ? access.global(lane_)
                  : space == Space::shared ? access.shared().at(access.shared_address(lane_))
                                           : access.parameter(lane_),
                  kAsyncChunk);
    });
    return bytes_;
  }

  void write(const TensorMap::Bytes& bytes) {
    Block& block = warp_.block;
    bytes_ = bytes;
    each_chunk([&](Access& access, Space space, const std::byte* chunk) {
      if (space == Space::shared)
        return access.shared().write(access.shared_address(lane_), kAsyncChunk, access.by(lane_),
                                     chunk);
      access.check_global(Word{1} << lane_, "writes");
      block.writer.hold(access.address(lane_));
      block.writer.write(access.region(lane_), access.address(lane_), kAsyncChunk, access.by(lane_),
                         chunk);
      block.writer.let_go();
    });
  }

  // These two tell of the last `read`.
  Space space() const { return found_in_; }
  const TensorMap::Bytes& bytes() const { return bytes_; }

 private:
  template <class Visit>
  void each_chunk(Visit visit) {
    for (int first = 0; first < TensorMap::kBytes; first += kAsyncChunk) {
      Access access(step_, warp_, Word{1} << lane_, base_, offset_ + first, kAsyncChunk);
      access.for_each_space(space_, [&](Space space, Word /*lanes*/) {
        if (space == Space::local || (access.address(lane_) - first) % TensorMap::kAlignment != 0) {
          throw Fault(
              Fault::Kind::memory,
              space == Space::local
                  ? "uses a tensor map in local memory; a parameter must be __grid_constant__"
                  : "uses a tensor map that is not on a multiple of 64 bytes",
              warp_.thread(lane_));
        }
        visit(access, found_in_ = space, bytes_.data() + first);
      });
    }
  }

  const Step& step_;
  Warp& warp_;
  int lane_;
  Operand base_;
  Index offset_;
  Space space_, found_in_ = Space::generic;
  TensorMap::Bytes bytes_{};
};

enum class Field : int {
  address,
  rank,
  type,
  interleave,
  swizzle,
  fill,
  atomicity,
  box,  // from here on, of an axis
  size,
  stride,
  step
};

struct Replacement : Transfer {
  Field field;
};

// The operands are the address, the axis and the value.
void run_replace(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<Replacement>();
  Undefined::forbid(warp.undefined.of(step.operands[2]) & lanes, warp, "gives a tensor map");
  for_each_bit(lanes, [&](int lane) {
    MapInMemory memory(step, warp, lane, step.operands[0], own.offset, own.space);
    TensorMap map = TensorMap::of_bytes(memory.read());
    const Wide axis = warp.get(step.operands[1], lane), value = warp.get(step.operands[2], lane);
    const auto byte = static_cast<std::uint8_t>(std::min<Wide>(value, 255));
    switch (own.field) {
      case Field::address: map.address = value; break;
      case Field::rank: map.last_axis = byte; break;
      case Field::type: map.type = byte; break;
      case Field::interleave: map.interleave = byte; break;
      case Field::swizzle: map.swizzle = byte; break;
      case Field::fill: map.fills_with_nan = byte; break;
      case Field::atomicity: map.atomicity = byte; break;
      case Field::box: map.box[axis] = static_cast<Word>(value); break;
      case Field::size: map.sizes[axis] = static_cast<Word>(value); break;
      case Field::stride: map.strides[axis] = value; break;
      case Field::step: map.steps[axis] = byte;
    }
    memory.write(map.bytes());
  });
}

struct Publication {
  Index global_offset, shared_offset;
};

// The operands are the global address, the shared one and the mask.
void run_publish(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<Publication>();
  const int lane = std::countr_zero(lanes);
  MapInMemory(step, warp, lane, step.operands[0], own.global_offset, Space::global)
      .write(
          MapInMemory(step, warp, lane, step.operands[1], own.shared_offset, Space::shared).read());
  // All the lanes take part, and what they do next comes after it.
  warp.block.ordering.sync_lanes(warp.id, warp.as_whole(lanes));
}

// The operand is the map's address, and the payload is that address's offset.
void run_acquire_map(const Step& step, Warp& warp, Word lanes) {
  for_each_bit(lanes, [&](int lane) {
    MapInMemory memory(step, warp, lane, step.operands[0], step.as<Index>(), Space::generic);
    memory.read();
    warp.block.tma.acquired_maps[warp.get(step.operands[0], lane) + step.as<Index>()] =
        memory.bytes();
  });
}

// The memory that a fence.proxy.async is for.
struct FencedMemory {
  bool global, own_block, other_blocks;
};

void run_async_fence(const Step& step, Warp& warp, Word /*lanes*/) {
  const auto& own = step.as<FencedMemory>();
  Cluster& cluster = warp.block.cluster;
  cluster.ordering.tick();
  for (int rank = 0; rank < cluster.ranks(); ++rank) {
    if (rank == warp.block.rank ? own.own_block : own.other_blocks)
      cluster.block(rank).shared.async().fences.pass(warp.id);
  }
  if (own.global) warp.block.writer.pass_proxy_fence(warp.id);
}

// TMA caches maps, so a block needs a fence for one that any block of the launch has changed.
void require_acquired(const MapInMemory& memory, Address address, Warp& warp, int lane) {
  Block& block = warp.block;
  Region& region = *block.grid.memory.region_of(address, address + kAsyncChunk);
  block.writer.read_to_copy(region, address, TensorMap::kBytes, accessor_of(warp, lane));
  const Site writer = block.writer.writer_of(region, address, TensorMap::kBytes);
  const auto acquired = block.tma.acquired_maps.find(address);
  if (writer == kNoSite ||
      (acquired != block.tma.acquired_maps.end() && acquired->second == memory.bytes()))
    return;
  throw Fault(Fault::Kind::race,
              "copies with a tensor map that was changed, with no fence.proxy.tensormap since",
              warp.thread(lane), writer);
}

}  // namespace

void decode_map_replace(Decoder& d) {
  const auto field = d.take_enum<Field>(
      {"global_address", "rank", "elemtype", "interleave_layout", "swizzle_mode", "fill_mode",
       "swizzle_atomicity", "box_dim", "global_dim", "global_stride", "element_stride"});
  d.require(d.take("tile") && d.take("b1024"));
  const bool has_axis = field >= Field::box;
  const Wide axis = has_axis ? d.term(1).bits : 0;
  d.require(axis < TensorMap::kMostAxes);
  const Operand value = d.source(has_axis ? 2 : 1, d.take_type());
  const AddressOperand address = take_address(d, 0, take_space(d));
  Step& step = d.emit(run_replace, {}, {address.base, d.constant(axis), value});
  step.payload = Replacement{describe_access(d, step, address, kB32, 4, true), field};
}

void decode_map_publish(Decoder& d) {
  d.require(d.take("global") && take_space(d) == Space::shared && d.take("tensormap::generic") &&
            d.take("sync") && d.take("aligned") && take_semantics(d).is_strong);
  const AddressOperand to = take_address(d, 0, Space::global),
                       from = take_address(d, 1, Space::shared);
  d.require(d.term(2).bits == TensorMap::kBytes && from.offset == static_cast<int>(from.offset));
  emit_for_whole_warp(d, run_publish, {}, {to.base, from.base}).payload =
      Publication{to.offset, from.offset};
}

void decode_proxy_fence(Decoder& d) {
  if (d.take("async")) {
    d.note_async_work();
    const bool is_for_block = d.has("shared::cta");
    const Space space = take_space(d);
    d.emit(run_async_fence, {}, {}).payload = FencedMemory{
        space != Space::shared, space != Space::global, space != Space::global && !is_for_block};
    return;
  }
  if (d.take("async::generic")) {
    d.note_async_work();
    d.take_all_starting("sync_restrict::");
    d.require(take_semantics(d).is_strong);
    d.emit(run_async_fence, {}, {}).payload = FencedMemory{false, true, true};
    return;
  }
  const bool acquires = d.has("acquire");
  d.require(d.take("tensormap::generic") && take_semantics(d).is_strong);
  if (!acquires) {
    d.emit(run_nothing, {}, {});
    return;
  }
  const AddressOperand address = take_address(d, 0, Space::generic);
  d.argument(1);
  d.emit(run_acquire_map, {}, {address.base}).payload = address.offset;
}

TensorMap read_tensor_map(const Step& step, Warp& warp, int lane, const Operand& base,
                          Index offset) {
  MapInMemory memory(step, warp, lane, base, offset, Space::generic);
  const TensorMap map = TensorMap::of_bytes(memory.read());
  if (memory.space() == Space::shared)
    throw Fault(Fault::Kind::memory, "copies with a tensor map in shared memory",
                warp.thread(lane));
  if (memory.space() == Space::global)
    require_acquired(memory, warp.get(base, lane) + offset, warp, lane);
  if (const std::string objection = map.objection(warp.block.grid.gpu.arch); !objection.empty()) {
    throw Fault(Fault::Kind::error, "copies with an invalid tensor map: " + objection,
                warp.thread(lane));
  }
  const bool has_steps = std::any_of(map.steps.begin() + 1, map.steps.begin() + 1 + map.last_axis,
                                     [](int each) { return each != 1; });
  if (map.interleave != 0 || has_steps)
    throw Lacking("tensor maps that interleave or skip elements");
  if (map.swizzle != 0 && map.shared_bytes_of(map.box[0]) != map.swizzle_span())
    throw Lacking("tensor maps whose box is narrower than their swizzle");
  if (map.atomicity == 2) throw Lacking("tensor maps whose swizzle flips 8 bytes");
  return map;
}

}  // namespace kernvet::cuda::ptx
