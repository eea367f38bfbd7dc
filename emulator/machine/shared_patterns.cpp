#include "emulator/machine/shared_patterns.h"

#include <algorithm>
#include <cstring>

#include "emulator/machine/vectorized.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr Word kChunkBytes = SharedPattern::kChunkBytes;

// Returns their hash.
Word take_offsets(const LaneAccess& access, Word* __restrict offsets) {
  static constexpr auto kFactors = [] {
    std::array<Word, kWarp> factors{0x9E3779B1};
    for (int lane = 1; lane < kWarp; ++lane) factors[lane] = factors[lane - 1] * 0x2C9277B5 + 2;
    return factors;
  }();
  const Address first = access.lowest / kChunkBytes * kChunkBytes;
  Word hash = access.lanes + access.bytes;
  for (int lane = 0; lane < kWarp; ++lane) {
    offsets[lane] = static_cast<Word>(access.addresses[lane] - first);
    hash += (offsets[lane] ^ offsets[lane] >> 5) * kFactors[lane];
  }
  return (hash ^ hash >> 15) * kFactors[0];
}

// The hardware serves 128 bytes' worth of lanes at a time, and a bank one word in each pass.
int bank_conflicts_of(const SharedPattern& own) {
  const int shift = std::countr_zero<Word>(std::max(own.bytes, 4)), at_once = 128 >> shift;
  const auto unit_of = [&](int lane) { return own.offsets[lane] >> shift; };
  int conflicts = 0;
  for (int first = 0; first < kWarp; first += at_once) {
    // Each pass serves, in every bank, the lanes that want the same unit as the last of them.
    for (Word waiting = own.lanes & kAllLanes >> (kWarp - at_once) << first; waiting != 0;) {
      Word served[kWarp];
      for_each_bit(waiting,
                   [&](int lane) { served[unit_of(lane) & (at_once - 1)] = unit_of(lane); });
      for_each_bit(waiting, [&](int lane) {
        waiting ^= Word{served[unit_of(lane) & (at_once - 1)] == unit_of(lane)} << lane;
      });
      conflicts += waiting != 0 ? 1 : 0;
    }
  }
  return conflicts;
}

void find_chunks(SharedPattern& own) {
  own.overlaps = false;
  SharedPattern::Chunk* end = own.chunks;
  for_each_bit(own.lanes, [&](int lane) {
    for (Word at = own.offsets[lane]; at < own.offsets[lane] + own.bytes; at += kChunkBytes) {
      const Word bytes = ((Word{1} << std::min<Word>(own.bytes, kChunkBytes)) - 1)
                         << at % kChunkBytes;
      auto* chunk =
          std::ranges::find(own.chunks, end, at / kChunkBytes, &SharedPattern::Chunk::number);
      if (chunk == end) *end++ = {at / kChunkBytes, 0};
      own.overlaps = own.overlaps || (chunk->bytes & bytes) != 0;
      chunk->bytes |= bytes;
    }
  });
  own.chunk_count = static_cast<int>(end - own.chunks);
}

}  // namespace

const SharedPattern& SharedPatterns::of(const LaneAccess& access) {
  alignas(64) Word offsets[kWarp];
  std::unique_ptr<SharedPattern>& own =
      by_hash_[run_vectorized<take_offsets>(access, offsets) >> 24];
  if (!own) own = std::make_unique<SharedPattern>();
  if (own->lanes == access.lanes && own->bytes == access.bytes &&
      std::memcmp(own->offsets, offsets, sizeof offsets) == 0)
    return *own;
  std::ranges::copy(offsets, own->offsets);
  own->lanes = access.lanes;
  own->bytes = access.bytes;
  own->bank_conflicts = bank_conflicts_of(*own);
  find_chunks(*own);
  return *own;
}

}  // namespace kernvet::cuda::ptx
