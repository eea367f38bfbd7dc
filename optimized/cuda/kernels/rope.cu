// (a, b) becomes (a·cos - b·sin, a·sin + b·cos). A block takes one token through every head, so its
// angles, which are float64, are made once. A thread owns both halves of its pairs, so `to` may be
// `from`.
#include "optimized/cuda/kernels/dense_rows.cuh"

namespace kernvet::cuda::kernels {

struct Rope {
  using Params = RopeParams;
  using Row = Values<kRun>;
  static constexpr int kThreads = kRowThreads;
  static constexpr int kLeastBlocks = 4;  // left to itself, ptxas spills to fit five on sm_90

  // Neighbouring threads read the same member of neighbouring runs.
  static KERNVET_DEVICE SharedAddress angle_address(int pair, int runs) {
    return 8 * (pair % kRun * runs + pair / kRun);
  }

  static KERNVET_DEVICE Pair cos_and_sin(const Params& p, Index position, int pair) {
    if (pair >= p.pairs) return {1, 0};
    if (p.cos)
      return {load_real(p.cos, p.cos.offset(position, pair)),
              load_real(p.sin, p.sin.offset(position, pair))};
    constexpr double kTurn = 6.283185307179586477;
    const double period = p.inv_freq ? kTurn / load_real(p.inv_freq, p.inv_freq.offset(pair))
                                     : kTurn * pow(p.theta, static_cast<double>(pair) / p.pairs);
    double sine, cosine;
    sin_cos_turns(static_cast<double>(position) / period, sine, cosine);
    return {static_cast<float>(cosine) * p.mscale, static_cast<float>(sine) * p.mscale};
  }

  static KERNVET_DEVICE void turn(float& a, float& b, Pair by) {
    const float turned_a = multiply_add(-b, by.y, a * by.x);
    b = multiply_add(a, by.y, b * by.x);
    a = turned_a;
  }

  static KERNVET_DEVICE void share_angles(const Params& p, int b, int token, int runs) {
    const Index position =
        p.pos_offset +
        (p.positions ? load_integer(p.positions, p.positions.offset(b, token)) : token);
    for (int pair = thread_index(); pair < runs * kRun; pair += block_threads()) {
      const Pair angle = cos_and_sin(p, position, pair);
      store_shared(angle_address(pair, runs), Pair{angle.x, p.inverse ? -angle.y : angle.y});
    }
    sync_block();
  }

  // Turns the pairs of two runs. Interleaved, those are neighbours.
  template <class Angle>
  static KERNVET_DEVICE void turn_runs(Row& x, Row& y, bool interleaved, const Angle& angle) {
    each_of<kRun>([&](int i) {
      if (interleaved) {
        Row& both = i < kRun / 2 ? x : y;
        turn(both.at[2 * i % kRun], both.at[2 * i % kRun + 1], angle(i));
      } else {
        turn(x.at[i], y.at[i], angle(i));
      }
    });
  }

  static KERNVET_DEVICE void run(const Params& p) {
    const int b = block_index() / p.tokens, token = block_index() % p.tokens;
    const int runs = (p.pairs + kRun - 1) / kRun;
    share_angles(p, b, token, runs);
    const int rotated = 2 * p.pairs, per_head = runs + (p.head_dim - rotated + kRun - 1) / kRun;
    for (int item = thread_index(); item < p.heads * per_head; item += block_threads()) {
      const int head = item / per_head, run = item % per_head;
      const auto part = [&](const Strided& tensor, int first, int end) {
        return Run{tensor.offset(b, head, token), tensor.strides[3], first, end};
      };
      if (run >= runs) {
        const int first = rotated + (run - runs) * kRun;
        Row::load(p.from, part(p.from, first, p.head_dim))
            .store(p.to, part(p.to, first, p.head_dim));
        continue;
      }
      const int first = run * kRun * (p.interleaved ? 2 : 1),
                first_end = p.interleaved ? rotated : p.pairs;
      const int second = first + (p.interleaved ? kRun : p.pairs);
      Row x = Row::load(p.from, part(p.from, first, first_end));
      Row y = Row::load(p.from, part(p.from, second, rotated));
      turn_runs(x, y, p.interleaved,
                [&](int i) { return load_shared<Pair>(8 * (i * runs + run)); });
      x.store(p.to, part(p.to, first, first_end));
      y.store(p.to, part(p.to, second, rotated));
    }
  }
};

// A thread keeps the angles of one run of pairs, and takes them through several heads. The
// variant's kind is 1 if the pairs are interleaved.
template <int kVariant>
struct DenseRope : Rope {
  using Bits = DenseRun<kDenseTypeOf<kVariant>>;
  static constexpr bool kInterleaved = kKindOf<kVariant> == 1;

  static KERNVET_DEVICE void run(const Params& p) {
    const int b = block_index() / p.tokens, token = block_index() % p.tokens;
    share_angles(p, b, token, p.runs.value);
    const int run = p.runs.remainder(thread_index()), first_head = p.runs.quotient(thread_index());
    const int heads_a_step = p.runs.quotient(block_threads());
    if (first_head >= heads_a_step) return;
    Pair angles[kRun];
    each_of<kRun>([&](int i) { angles[i] = load_shared<Pair>(8 * (i * p.runs.value + run)); });
    const int first = run * kRun * (kInterleaved ? 2 : 1);
    const Word to_second = (kInterleaved ? kRun : p.pairs) * Bits::kBytes;
    const char* from = p.from.data + (p.from.offset(b, first_head, token) + first) * Bits::kBytes;
    char* to = p.to.data + (p.to.offset(b, first_head, token) + first) * Bits::kBytes;
#pragma unroll 1
    for (int head = first_head; head < p.heads; head += heads_a_step) {
      const auto given_x = load_global<Bits>(from), given_y = load_global<Bits>(from + to_second);
      Row x, y;
      each_of<kRun>([&](int i) {
        x.at[i] = given_x[i];
        y.at[i] = given_y[i];
      });
      turn_runs(x, y, kInterleaved, [&](int i) { return angles[i]; });
      store_global(to, Bits::of([&](int i) { return x.at[i]; }));
      store_global(to + to_second, Bits::of([&](int i) { return y.at[i]; }));
      from += heads_a_step * p.from.strides[1] * Bits::kBytes;
      to += heads_a_step * p.to.strides[1] * Bits::kBytes;
    }
  }
};

void add_rope(KernelTable& table) {
  add_kernel<Rope>(table);
  add_variants<DenseRope, variant_of(0, 2)>(table);
}

}  // namespace kernvet::cuda::kernels
