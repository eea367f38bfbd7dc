// What lies between q·k and a score: soft-cap, bias, ALiBi, the window and the mask; and dropout.
// Bias and dropout reach the registers through shared memory, in short loops that know every type
// and stride, so one kernel serves all options and a plain tile pays for none.
#pragma once

#include "optimized/cuda/kernels/attention_unit.cuh"

namespace kernvet::cuda::kernels {

struct Score {
  float value;      // -inf if hidden
  float cap_slope;  // the soft-cap's derivative
};

class RowScorer {
 public:
  // A row past the unit's last sees nothing.
  KERNVET_DEVICE RowScorer(const Unit& unit, int given_row) : p_(unit.p) {
    const int row = smaller(given_row, unit.rows - 1), head = unit.head(row);
    window_ = given_row == row ? unit.window(row) : Span{0, 0};
    diagonal_ = unit.diagonal(row);
    slope_ = p_.slopes ? load_real(p_.slopes, p_.slopes.offset(unhoisted(unit.b), head)) : 0;
    factor_ =
        p_.scale * unit.head_scale(p_.q_scale, head) * unit.head_scale(p_.k_scale, unit.kv_head);
    if (p_.softcap > 0) factor_ /= p_.softcap;
  }

  KERNVET_DEVICE Score operator()(float dot, float bias, int key) const {
    Score score{dot * factor_, 1};
    if (p_.softcap > 0) {
      const float t = tanhf(score.value);
      score = {t * p_.softcap, multiply_add(-t, t, 1)};
    }
    score.value =
        multiply_add(-slope_, fabsf(static_cast<float>(diagonal_ - key)), score.value + bias);
    if (key < window_.first || key >= window_.end || bias == -kInfinity) score.value = -kInfinity;
    return score;
  }

 private:
  const AttentionParams& p_;
  Span window_;
  int diagonal_;
  float slope_, factor_;
};

// With the mask as -inf.
KERNVET_DEVICE float load_bias(const Unit& unit, int row, int key) {
  const AttentionParams& p = unit.p;
  if (p.mask && load_byte(p.mask, unit.score_offset(p.mask, row, key)) == 0) return -kInfinity;
  return p.bias ? load_real(p.bias, unit.score_offset(p.bias, row, key)) : 0;
}

KERNVET_DEVICE Words<4> philox(Words<4> counter, std::uint64_t seed) {
  auto key_low = static_cast<Word>(seed), key_high = static_cast<Word>(seed >> 32);
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t a = std::uint64_t{counter.words[0]} * 0xD2511F53U;
    const std::uint64_t b = std::uint64_t{counter.words[2]} * 0xCD9E8D57U;
    counter = {{static_cast<Word>(b >> 32) ^ counter.words[1] ^ key_low, static_cast<Word>(b),
                static_cast<Word>(a >> 32) ^ counter.words[3] ^ key_high, static_cast<Word>(a)}};
    key_low += 0x9E3779B9U;
    key_high += 0xBB67AE85U;
  }
  return counter;
}

// Bit i says whether key keys.first + i is kept. At most 32 keys, from a multiple of 8.
KERNVET_DEVICE Word keep_bits(const Unit& unit, int row, Span keys) {
  const AttentionParams& p = unit.p;
  Word bits = 0;
  if (p.keep) {
    const Index base = unit.score_offset(p.keep, row, 0);
#pragma unroll 1
    for (int key = keys.first; key < keys.end; ++key)
      bits |= Word{load_byte(p.keep, base + key * p.keep.strides[3]) != 0} << (key - keys.first);
    return bits;
  }
  const auto value_of = [](const Counter& counter) {
    return counter.value +
           (counter.pointer != nullptr ? load_global<std::uint64_t>(counter.pointer) : 0);
  };
  const std::uint64_t stream =
      value_of(p.offset) + Index{unhoisted(unit.b)} * p.kv_heads * p.group.value + unit.head(row);
#pragma unroll 1
  for (int key = keys.first; key < keys.end; key += 8) {
    const Words<4> numbers =
        philox({{static_cast<Word>(key) / 8, static_cast<Word>(unit.query(row)),
                 static_cast<Word>(stream), static_cast<Word>(stream >> 32)}},
               value_of(p.seed));
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const Word number = numbers.words[n / 2] >> (n % 2 * 16) & 0xFFFF;
      bits |= Word{number >= p.keep_from} << (key - keys.first + n);
    }
  }
  return bits;
}

// One block's tile of scores. Rows and columns count from its corner.
template <int kRows, int kKeys, int kThreads>
struct ScoreTile {
  static constexpr int kKeepWords = (kKeys + 31) / 32;

  const Unit& unit;
  int first_row, first_key;

  KERNVET_DEVICE bool has_bias() const { return unit.p.bias || unit.p.mask; }
  // Every score is just scale · q·k.
  KERNVET_DEVICE bool is_plain() const {
    const AttentionParams& p = unit.p;
    return !has_bias() && !p.slopes && !p.q_scale && !p.k_scale && p.softcap == 0 &&
           is_inside_windows();
  }
  KERNVET_DEVICE bool is_inside_windows() const {
    return unit.window(smaller(first_row + kRows, unit.rows) - 1).first <= first_key &&
           unit.window(first_row).end >= first_key + kKeys;
  }

  // A barrier must come before `bias` and `kept`.
  KERNVET_DEVICE void stage_inputs() const {
    const int rows = smaller(kRows, unit.rows - first_row);
#pragma unroll 1
    for (int i = unhoisted_thread_index(); has_bias() && i < kRows * kKeys; i += kThreads) {
      const int row = i / kKeys, key = first_key + i % kKeys;
      store_shared(bias_tile().at(row, i % kKeys), row < rows && key < unit.used_keys
                                                       ? load_bias(unit, first_row + row, key)
                                                       : 0.0F);
    }
#pragma unroll 1
    for (int i = unhoisted_thread_index(); unit.p.dropout && i < kRows * kKeepWords;
         i += kThreads) {
      const int row = i / kKeepWords, key = first_key + i % kKeepWords * 32;
      const Span keys{key, smaller(key + smaller(kKeys, 32), unit.used_keys)};
      store_shared(unit.p.shared.keep + 4 * i,
                   row < rows ? keep_bits(unit, first_row + row, keys) : 0);
    }
  }

  KERNVET_DEVICE SharedTile<DType::f32, kKeys> bias_tile() const {
    return {static_cast<SharedAddress>(unit.p.shared.p)};
  }
  KERNVET_DEVICE Pair bias(int row, int column) const {
    return has_bias() ? load_shared<Pair>(bias_tile().at(row, column)) : Pair{0, 0};
  }
  // Bits 0 and 1 are those of `column` and the next.
  KERNVET_DEVICE Word kept(int row, int column) const {
    return load_shared<Word>(unit.p.shared.keep + 4 * (row * kKeepWords + (column >> 5))) >>
           (column & 31);
  }
};

}  // namespace kernvet::cuda::kernels
