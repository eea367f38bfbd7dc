// What the blocks of a cluster do together: their barrier, stores to one another's shared memory,
// and taking over the work of a cluster that has not started.
#include "emulator/isa/access.h"
#include "emulator/isa/lanewise.h"
#include "emulator/isa/matrix.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr Word kRankBits = Word{0xFF} << kRankShift;

void run_cluster_wait(const Step& /*step*/, Warp& warp, Word lanes) {
  if (warp.block.cluster.barrier.try_wait({warp.id, lanes, warp.site})) return;
  warp.retry({Warp::Wait::For::cluster, 0, std::countr_zero(lanes)});
}

// The payload says whether it is relaxed. CUTLASS relies on such a barrier to order an
// mbarrier.init that no fence follows.
void run_cluster_arrival(const Step& step, Warp& warp, Word lanes) {
  const Step& next = warp.kernel().steps[warp.site + 1];
  Cluster& cluster = warp.block.cluster;
  Ordering::Clock fenced = warp.block.fenced;
  cluster.ordering.join(fenced, warp.block.mbarriers.initialized());
  cluster.barrier.arrive({warp.id, lanes, warp.site},
                         {step.as<bool>(), next.run == run_cluster_wait && !next.is_guarded},
                         fenced);
  cluster.note_progress();
}

// The operands are the address, the mbarrier's, and the values.
void run_remote_store(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<Transfer>();
  for_each_bit(lanes, [&](int lane) {
    const SharedPlace place = shared_place_of(step, warp, lane, step.operands[0], own.offset, true),
                      mbarrier = shared_place_of(step, warp, lane, step.operands[1], 0, true);
    const Accessor who = accessor_of(warp, lane);
    if (place.rank != mbarrier.rank) {
      throw Fault(Fault::Kind::memory, "stores to one block, with the mbarrier of another",
                  who.first_thread());
    }
    std::byte values[kAsyncChunk];
    for (int i = 0; i < own.elements; ++i) {
      Undefined::forbid(warp.undefined.of(step.operands[2 + i]) & who.lanes, warp, "stores");
      const Wide value = warp.get(step.operands[2 + i], lane);
      std::memcpy(values + i * own.element_bytes, &value, own.element_bytes);
    }
    Block& target = warp.block.cluster.reach(place.rank, who);
    target.shared.write_few_async(place.address, own.bytes(), who,
                                  target.mbarriers.start_copy(mbarrier.address, own.bytes(), who,
                                                              AsyncWork::Kind::remote_store),
                                  values);
  });
}

// The answer's bytes are opaque to programs. Ours are the place of the cancelled cluster's first
// block, and then whether there is one.
using Answer = std::array<Word, 4>;

// The operands are the addresses of the answer and the mbarrier. The payload says whether every
// block gets it.
void run_cancellation(const Step& step, Warp& warp, Word lanes) {
  Cluster& cluster = warp.block.cluster;
  for_each_bit(lanes, [&](int lane) {
    const Word address = shared_address_of(step, warp, lane, step.operands[0], 0),
               mbarrier = shared_address_of(step, warp, lane, step.operands[1], 0);
    Answer answer{kAllLanes, kAllLanes, kAllLanes, 0};
    if (const std::optional<Word> cancelled = cluster.cancel_another()) {
      const Extent place = cluster.grid.shape.place_of_block(*cancelled, 0);
      answer = {place[0], place[1], place[2], 1};
    }
    const Accessor who = accessor_of(warp, lane);
    for_each_bit(
        step.as<bool>() ? (Word{1} << cluster.ranks()) - 1 : Word{1} << who.rank(), [&](int rank) {
          Block& target = cluster.reach(rank, who);
          target.shared.write_async({&address, 1}, who,
                                    target.mbarriers.start_copy(mbarrier, sizeof answer, who,
                                                                AsyncWork::Kind::remote_store),
                                    reinterpret_cast<const std::byte*>(&answer));
        });
  });
}

}  // namespace

void decode_mapping_to_block(Decoder& d) {
  take_space(d);
  const Type type = d.take_type();
  const Map map = type.is_wide() ? lanewise([](Wide address, Word rank) {
    return (address & ~Wide{kRankBits}) | std::min(rank, Word{0xFF}) << kRankShift;
  })
                                 : lanewise([](Word address, Word rank) {
                                     return (address & ~kRankBits) | std::min(rank, Word{0xFF})
                                                                         << kRankShift;
                                   });
  d.apply(map, d.result(0, type), {d.source(1, type), d.source(2, kB32)});
}

void decode_rank_of_address(Decoder& d) {
  take_space(d);
  const Operand address = d.resized(d.source(1, d.take_type()), false, false);
  d.apply(lanewise([](Word a) { return a >> kRankShift; }), d.result(0, kB32), {address});
}

void decode_cluster_arrival(Decoder& d) {
  d.take("aligned");
  d.kernel().has_partial_barriers = true;
  emit_for_whole_warp(d, run_cluster_arrival, {}, {}).payload =
      d.take_one_of({"release", "relaxed"}) == 1;
}

void decode_cluster_wait(Decoder& d) {
  d.take("aligned");
  d.take("acquire");
  emit_for_whole_warp(d, run_cluster_wait, {}, {});
}

void decode_remote_store(Decoder& d) {
  d.note_async_work();
  d.take("weak");
  d.take("cluster");
  d.take("mbarrier::complete_tx::bytes");
  d.require(take_space(d) != Space::global);
  const int elements = 1 << (d.take_one_of({"v2", "v4"}) + 1);
  const Type type = d.take_type();
  d.require(type.bits >= 32 && elements * type.bits <= 8 * kAsyncChunk);
  const AddressOperand address = take_address(d, 0, Space::shared);
  std::vector<Operand> operands{address.base,
                                with_offset_added(d, take_address(d, 2, Space::shared))};
  for (const Term& term : d.vector(1, elements)) operands.push_back(d.source(term, type));
  Step& step = d.emit(run_remote_store, {}, operands);
  step.payload = describe_access(d, step, address, type, elements, true);
}

void decode_cancellation(Decoder& d) {
  d.note_async_work();
  take_space(d);
  d.require(d.take("async") && d.take("mbarrier::complete_tx::bytes") && d.take("b128"));
  const auto address_at = [&](int index) {
    return with_offset_added(d, take_address(d, index, Space::shared));
  };
  d.emit(run_cancellation, {}, {address_at(0), address_at(1)}).payload =
      d.take("multicast::cluster::all");
}

void decode_query_of_cancellation(Decoder& d) {
  d.require(d.take("b128") && d.take_one_of({"pred", "b32"}) >= 0);
  const std::array<Operand, 2> answer = d.halves(1);
  const auto give = [&](const Operand& result, int word) {
    d.apply(lanewise([](Wide half, Word shift) -> Word { return half >> shift % 64; }), result,
            {answer[word / 2], d.constant(word % 2 * 32)});
  };
  if (d.take("is_canceled")) {
    d.apply(lanewise([](Wide half) { return half >> 32 != 0; }), d.result(0, kPredicate),
            {answer[1]});
  } else if (d.take("get_first_ctaid") && d.take("v4")) {
    for (int word = 0; word < 4; ++word) give(d.result(d.vector(0, 4)[word], kB32), word);
  } else {
    give(d.result(0, kB32),
         d.take_enum<int>({"get_first_ctaid::x", "get_first_ctaid::y", "get_first_ctaid::z"}));
  }
}

}  // namespace kernvet::cuda::ptx
