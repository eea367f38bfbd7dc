// What the blocks of a cluster do together: their barrier, stores to one another's shared memory,
// and taking over the work of a cluster that has not started.
#include "emulator/isa/access.h"
#include "emulator/isa/lanewise.h"
#include "emulator/isa/matrix.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr Word kRankBits = Word{0xFF} << kRankShift;

template <class Address>
Address in_block(Address address, Word rank) {
  return (address & ~Address{kRankBits}) | std::min(rank, Word{0xFF}) << kRankShift;
}

void run_cluster_wait(const Step& /*step*/, Warp& warp, Word lanes) {
  if (warp.block.cluster.barrier.try_wait({warp.id, lanes, warp.site})) return;
  warp.retry({Warp::Wait::For::cluster, 0, std::countr_zero(lanes)});
}

// The payload says whether it is relaxed. CUTLASS relies on such a barrier to order an
// mbarrier.init that no fence follows.
void run_cluster_arrival(const Step& step, Warp& warp, Word lanes) {
  const Step& next = warp.kernel().steps[warp.site + 1];
  Cluster& cluster = warp.block.cluster;
  Ordering::Clock fenced = cluster.ranks() > 1 ? cluster.fenced : warp.block.fenced;
  cluster.ordering.join(fenced, warp.block.mbarriers.initialized());
  cluster.barrier.arrive({warp.id, lanes, warp.site},
                         {step.as<bool>(), next.run == run_cluster_wait && !next.is_guarded},
                         fenced);
  cluster.note_progress();
}

// The operands are the address, the mbarrier's, and the values. It lands late, but is otherwise an
// ordinary store, so TMA and the tensor cores need a proxy fence to see it.
void run_remote_store(const Step& step, Warp& warp, Word lanes) {
  if (warp.block.cluster.ranks() == 1) {
    throw Fault(Fault::Kind::error, "runs st.async in a cluster of one block",
                warp.thread(std::countr_zero(lanes)));
  }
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
    target.shared.write(place.address, own.bytes(), who, values);
    target.shared.async().write_words(
        place.address, own.bytes(),
        target.mbarriers.start_copy(mbarrier.address, own.bytes(), who,
                                    AsyncWork::Kind::remote_store));
  });
}

// The answer's bytes are opaque to programs. Ours are the place of the cancelled cluster's first
// block, and then whether there is one.
using Answer = std::array<Word, 4>;
constexpr int kIsCancelled = 3;

// The operands are the addresses of the answer and the mbarrier. The payload says whether every
// block gets it.
void run_cancellation(const Step& step, Warp& warp, Word lanes) {
  if (warp.has_seen_refusal) {
    throw Fault(Fault::Kind::error,
                "runs clusterlaunchcontrol.try_cancel after it has seen one fail",
                warp.thread(std::countr_zero(lanes)));
  }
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

// The operands are the result and the answer's halves. The payload says which word is asked for.
void run_query_of_cancellation(const Step& step, Warp& warp, Word lanes) {
  const int word = step.as<int>();
  Word refused = 0;
  for_each_bit(lanes, [&](int lane) {
    const auto answer = std::bit_cast<Answer>(
        std::array{warp.get(step.operands[1], lane), warp.get(step.operands[2], lane)});
    refused |= answer[kIsCancelled] == 0 ? Word{1} << lane : 0;
    warp.set(step.operands[0], lane, answer[word]);
  });
  const Undefined::Lanes undefined =
      warp.undefined.of(step.operands[1]) | warp.undefined.of(step.operands[2]);
  if ((refused & ~undefined.mask) != 0) warp.has_seen_refusal = true;
  warp.undefined.set(step.operands[0], lanes,
                     undefined | Undefined::Lanes{word == kIsCancelled ? 0 : refused, warp.site});
}

}  // namespace

void decode_mapping_to_block(Decoder& d) {
  take_space(d);
  const Type type = d.take_type();
  const Map map = type.is_wide() ? lanewise([](Wide a, Word rank) { return in_block(a, rank); })
                                 : lanewise([](Word a, Word rank) { return in_block(a, rank); });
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
    Step& step = d.emit(run_query_of_cancellation, {result}, {answer[0], answer[1]});
    step.passes = Step::Passes::itself;
    step.is_query = true;
    step.payload = word;
  };
  if (d.take("is_canceled")) {
    const Operand word = d.temporary();
    give(word, kIsCancelled);
    d.apply(lanewise([](Word flag) { return flag != 0; }), d.result(0, kPredicate), {word});
  } else if (d.take("get_first_ctaid") && d.take("v4")) {
    for (int word = 0; word < 4; ++word) give(d.result(d.vector(0, 4)[word], kB32), word);
  } else {
    give(d.result(0, kB32),
         d.take_enum<int>({"get_first_ctaid::x", "get_first_ctaid::y", "get_first_ctaid::z"}));
  }
}

}  // namespace kernvet::cuda::ptx
