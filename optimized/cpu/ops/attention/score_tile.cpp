#include "optimized/cpu/ops/attention/score_tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optimized/cpu/ops/attention/score_tile.cpp"
#include <hwy/foreach_target.h>

#include "optimized/cpu/blocks/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kernvet::cpu::HWY_NAMESPACE {
namespace {

struct WideProduct {
  Bits high, low;
};

HWY_INLINE WideProduct multiply_wide(Bits a, std::uint32_t constant) {
#if HWY_TARGET == HWY_SCALAR
  const std::uint64_t product = std::uint64_t{hn::GetLane(a)} * constant;
  return {hn::Set(kBits, product >> 32), hn::Set(kBits, product & 0xFFFFFFFF)};
#else
  const hn::RepartitionToWide<BitsTag> wide;
  const Bits b = hn::Set(kBits, constant);
  const auto even = hn::MulEven(a, b);
  const auto odd = hn::MulEven(hn::BitCast(kBits, hn::ShiftRight<32>(hn::BitCast(wide, a))), b);
  return {hn::OddEven(hn::BitCast(kBits, odd), hn::BitCast(kBits, hn::ShiftRight<32>(even))),
          hn::OddEven(hn::BitCast(kBits, hn::ShiftLeft<32>(odd)), hn::BitCast(kBits, even))};
#endif
}

// Philox4x32-10 on every lane at once.
HWY_INLINE void philox(Bits (&words)[4], std::uint64_t seed) {
  auto key_low = static_cast<std::uint32_t>(seed);
  auto key_high = static_cast<std::uint32_t>(seed >> 32);
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round) {
    const WideProduct a = multiply_wide(words[0], 0xD2511F53U);
    const WideProduct b = multiply_wide(words[2], 0xCD9E8D57U);
    words[0] = hn::Xor(b.high, hn::Xor(words[1], hn::Set(kBits, key_low)));
    words[1] = b.low;
    words[2] = hn::Xor(a.high, hn::Xor(words[3], hn::Set(kBits, key_high)));
    words[3] = a.low;
    key_low += 0x9E3779B9U;
    key_high += 0xBB67AE85U;
  }
}

}  // namespace

void finish_scores_simd(float* scores, const TileExtent& extent, const QueryLanes& lanes,
                        const ScoreSteps& given_steps) {
  const ScoreSteps steps = given_steps;
  for (Index lane = 0; lane < extent.lanes; lane += kLanes) {
    const Ints first = hn::LoadU(kInt, &lanes.first_key[lane]);
    const Ints end = hn::LoadU(kInt, &lanes.end_key[lane]);
    const Ints diagonal = hn::LoadU(kInt, &lanes.diagonal[lane]);
    const Floats slope = load(&lanes.alibi_slope[lane]);
    for (Index j = 0, keys = extent.keys; j < keys; ++j) {
      const Index at = j * kTileRows + lane;
      const Ints key = hn::Set(kInt, static_cast<std::int32_t>(extent.first_key + j));
      Floats s = load(scores + at);
      if (steps.softcap > 0) {
        const Floats t = tanh(s);
        s = t * splat(steps.softcap);
        if (steps.cap_slope != nullptr) store(hn::NegMulAdd(t, t, splat(1)), steps.cap_slope + at);
      }
      if (steps.bias != nullptr) s += load(steps.bias + at);
      if (steps.alibi) s = hn::NegMulAdd(slope, hn::ConvertTo(kFloat, hn::Abs(diagonal - key)), s);
      if (steps.window) {
        const auto inside = hn::RebindMask(kFloat, hn::AndNot(key < first, key < end));
        s = hn::IfThenElse(inside, s, splat(-kInfinity));
      }
      store(s, scores + at);
    }
  }
}

void softmax_step_simd(float* scores, const TileExtent& extent, const float* dropout,
                       RunningSoftmax& running) {
  const Index size = extent.keys * kTileRows;
  for (Index lane = 0; lane < extent.lanes; lane += kLanes) {
    const Floats old_top = load(&running.top[lane]);
    // Two chains, to hide the latency of Max.
    Floats top = old_top, other = load(scores + size - kTileRows + lane);
    for (Index at = lane; at + kTileRows < size; at += 2 * kTileRows) {
      top = hn::Max(top, load(scores + at));
      other = hn::Max(other, load(scores + at + kTileRows));
    }
    top = hn::Max(top, other);
    // A lane that has seen nothing yet would get -inf - -inf.
    const Floats base = hn::IfThenZeroElse(top == splat(-kInfinity), top);
    Floats total = splat(0);
#pragma GCC unroll 2
    for (Index at = lane; at < size; at += kTileRows) {
      const Floats weight = exp(load(scores + at) - base);
      total += weight;
      store(dropout != nullptr ? weight * load(dropout + at) : weight, scores + at);
    }
    const Floats rescale = exp(old_top - base);
    store(top, &running.top[lane]);
    store(rescale, &running.rescale[lane]);
    store(hn::MulAdd(load(&running.total[lane]), rescale, total), &running.total[lane]);
  }
}

void softmax_row_step_simd(float* scores, Index rows, Index keys, RunningSoftmax& running) {
  for (Index row = 0; row < rows; ++row, scores += kRowStride) {
    store(splat(-kInfinity), scores + keys);
    const Floats old_top = splat(running.top[row]);
    Floats top = old_top;
    for (Index at = 0; at < keys; at += kLanes) top = hn::Max(top, load(scores + at));
    top = hn::MaxOfLanes(kFloat, top);
    const Floats base = hn::IfThenZeroElse(top == splat(-kInfinity), top);
    Floats total = splat(0);
    for (Index at = 0; at < keys; at += kLanes) {
      const Floats weight = exp(load(scores + at) - base);
      total += weight;
      store(weight, scores + at);
    }
    running.top[row] = hn::GetLane(top);
    running.rescale[row] = hn::GetLane(exp(old_top - base));
    running.total[row] = running.total[row] * running.rescale[row] + sum_of(total);
  }
}

void scale_lanes_simd(float* tile, Index stride, Index count, Index lanes,
                      const PerLane<float>& factors) {
  for (float* row = tile; row < tile + count * stride; row += stride) {
    for (Index lane = 0; lane < lanes; lane += kLanes)
      store(load(row + lane) * load(&factors[lane]), row + lane);
  }
}

void softmax_gradient_simd(float* scores, float* d_weights, const TileExtent& extent,
                           const SoftmaxGradient& given_inputs) {
  const SoftmaxGradient inputs = given_inputs;
  const Index size = extent.keys * kTileRows;
  for (Index lane = 0; lane < extent.lanes; lane += kLanes) {
    const Floats lse = load(inputs.lse + lane), delta = load(inputs.delta + lane);
    for (Index at = lane; at < size; at += kTileRows) {
      const Floats p = exp(load(scores + at) - lse);
      Floats weight = p, d_p = load(d_weights + at);
      if (inputs.dropout != nullptr) {
        weight *= load(inputs.dropout + at);
        d_p *= load(inputs.dropout + at);
      }
      Floats d_s = p * (d_p - delta);
      if (inputs.cap_slope != nullptr) d_s *= load(inputs.cap_slope + at);
      store(weight, scores + at);
      store(d_s, d_weights + at);
    }
  }
}

void draw_dropout_simd(float* dropout, const TileExtent& extent, const QueryLanes& lanes,
                       std::uint64_t seed, std::uint32_t threshold, float kept) {
  const Ints least = hn::Set(kInt, static_cast<std::int32_t>(threshold));
  for (Index lane = 0; lane < extent.lanes; lane += kLanes) {
    for (Index j = 0; j < extent.keys; j += 8) {
      Bits words[4] = {hn::Set(kBits, static_cast<std::uint32_t>((extent.first_key + j) / 8)),
                       hn::LoadU(kBits, &lanes.row[lane]),
                       hn::LoadU(kBits, &lanes.stream_low[lane]),
                       hn::LoadU(kBits, &lanes.stream_high[lane])};
      philox(words, seed);
#pragma GCC unroll 8
      for (Index n = 0; n < 8; ++n) {
        const Bits word = words[n / 2];
        const Bits number =
            n % 2 == 0 ? hn::And(word, hn::Set(kBits, 0xFFFF)) : hn::ShiftRight<16>(word);
        const auto dropped = hn::RebindMask(kFloat, hn::BitCast(kInt, number) < least);
        store(hn::IfThenZeroElse(dropped, splat(kept)), dropout + (j + n) * kTileRows + lane);
      }
    }
  }
}

}  // namespace kernvet::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernvet::cpu {

HWY_EXPORT(finish_scores_simd);
HWY_EXPORT(softmax_step_simd);
HWY_EXPORT(softmax_row_step_simd);
HWY_EXPORT(scale_lanes_simd);
HWY_EXPORT(softmax_gradient_simd);
HWY_EXPORT(draw_dropout_simd);

void finish_scores(float* scores, const TileExtent& extent, const QueryLanes& lanes,
                   const ScoreSteps& steps) {
  HWY_DYNAMIC_DISPATCH(finish_scores_simd)(scores, extent, lanes, steps);
}

void softmax_step(float* scores, const TileExtent& extent, const float* dropout,
                  RunningSoftmax& running) {
  HWY_DYNAMIC_DISPATCH(softmax_step_simd)(scores, extent, dropout, running);
}

void softmax_row_step(float* scores, Index rows, Index keys, RunningSoftmax& running) {
  HWY_DYNAMIC_DISPATCH(softmax_row_step_simd)(scores, rows, keys, running);
}

void scale_lanes(float* tile, Index stride, Index count, Index lanes,
                 const PerLane<float>& factors) {
  HWY_DYNAMIC_DISPATCH(scale_lanes_simd)(tile, stride, count, lanes, factors);
}

void softmax_gradient(float* scores, float* d_weights, const TileExtent& extent,
                      const SoftmaxGradient& inputs) {
  HWY_DYNAMIC_DISPATCH(softmax_gradient_simd)(scores, d_weights, extent, inputs);
}

void draw_dropout(float* dropout, const TileExtent& extent, const QueryLanes& lanes,
                  std::uint64_t seed, std::uint32_t threshold, float kept) {
  HWY_DYNAMIC_DISPATCH(draw_dropout_simd)(dropout, extent, lanes, seed, threshold, kept);
}

}  // namespace kernvet::cpu
#endif
