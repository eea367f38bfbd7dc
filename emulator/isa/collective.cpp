// Instructions that a warp's lanes run together, and barriers. The last operand of each of the
// former is the mask of the lanes that it waits for.
#include <algorithm>

#include "emulator/isa/access.h"
#include "emulator/isa/lanewise.h"

namespace kernvet::cuda::ptx {
namespace {

// Calls visit(group) for the lanes of each mask.
template <class Visit>
void for_each_group(const Step& step, const Warp& warp, Word lanes, Visit visit) {
  while (lanes != 0) {
    const Word group = warp.in(step.operands.back())[std::countr_zero(lanes)] & lanes;
    visit(group);
    lanes &= ~group;
  }
}

void note_meeting(const Step& step, Warp& warp, Word lanes) {
  for_each_group(step, warp, lanes, [&](Word group) {
    warp.block.ordering.meet_lanes(warp.id, warp.as_whole(group));
    warp.bring_together(group);
  });
}

enum class Shuffle { up, down, butterfly, indexed };

struct Shuffled {
  Word values[kWarp], is_in_range[kWarp];
  Word absent, passed_on;  // the lanes whose source took no part, or held an undefined value
};

// The operands are d, p, a, b, c and the mask.
void shuffle_lanes(const Step& step, const Warp& warp, Word lanes, Word undefined,
                   Shuffled& __restrict out) {
  const auto shuffle = step.as<Shuffle>();
  const Word *a = warp.in(step.operands[2]), *b = warp.in(step.operands[3]);
  const Word *c = warp.in(step.operands[4]), *masks = warp.in(step.operands[5]);
  const auto is = [&](Shuffle kind) { return shuffle == kind ? -1 : 0; };
  const int up = is(Shuffle::up), down = is(Shuffle::down), butterfly = is(Shuffle::butterfly),
            indexed = is(Shuffle::indexed);
  int sources[kWarp];
  Word absent = 0, passed_on = 0;
  for (int lane = 0; lane < kWarp; ++lane) {
    const int offset = b[lane] & 31, segment = c[lane] >> 8 & 31, first = lane & segment;
    const int bound = first | (c[lane] & 31 & ~segment);
    const int wanted = (up & (lane - offset)) | (down & (lane + offset)) |
                       (butterfly & (lane ^ offset)) | (indexed & (first | (offset & ~segment)));
    const int is_taken = (up & -int{wanted >= bound}) | (~up & -int{wanted <= bound});
    const int from = sources[lane] = is_taken != 0 ? wanted : lane;
    const Word is_absent = -(~(masks[lane] & lanes) >> from & 1);
    out.values[lane] = is_absent;
    out.is_in_range[lane] = is_taken;
    absent |= is_absent & kLaneBits<>[lane];
    passed_on |= -(undefined >> from & 1) & kLaneBits<>[lane];
  }
  for (int lane = 0; lane < kWarp; ++lane) out.values[lane] |= a[sources[lane]];
  out.absent = absent;
  out.passed_on = passed_on;
}

void run_shuffle(const Step& step, Warp& warp, Word lanes) {
  const Undefined::Lanes undefined = warp.undefined.of(step.operands[2]);
  alignas(64) Shuffled shuffled;
  run_vectorized<shuffle_lanes>(step, warp, lanes, undefined.mask, shuffled);
  const auto& [values, is_in_range, absent, passed_on] = shuffled;
  const Undefined::Lanes of_place = warp.undefined.of(step.operands[3]);
  warp.set_lanes(step.operands[0], values, lanes);
  warp.set_lanes(step.operands[1], is_in_range, lanes);
  warp.undefined.set(step.operands[0], lanes,
                     Undefined::Lanes{passed_on & lanes, undefined.source} | (of_place & lanes) |
                         Undefined::Lanes{absent, warp.site});
  warp.undefined.set(step.operands[1], lanes, of_place);
  note_meeting(step, warp, lanes);
}

enum class Summary : int { all, any, uniform, ballot, add, min, max, bit_and, bit_or, bit_xor };

struct WarpReduction {
  Summary summary;
  bool is_signed = false;
};

// The operands are d, a and the mask.
void run_summary(const Step& step, Warp& warp, Word lanes) {
  const Summary summary = step.as<WarpReduction>().summary;
  const Word* values = warp.in(step.operands[1]);
  const Word flip = step.as<WarpReduction>().is_signed ? Word{1} << 31 : 0;
  const auto combined = [&](Word a, Word b) {
    switch (summary) {
      case Summary::add: return a + b;
      case Summary::min: return std::min(a ^ flip, b ^ flip) ^ flip;
      case Summary::max: return std::max(a ^ flip, b ^ flip) ^ flip;
      case Summary::all:
      case Summary::bit_and: return a & b;
      case Summary::bit_xor: return a ^ b;
      default: return a | b;
    }
  };
  Word results[kWarp] = {};
  for_each_group(step, warp, lanes, [&](Word group) {
    Word result = values[std::countr_zero(group)];
    for_each_bit(group & (group - 1), [&](int lane) { result = combined(result, values[lane]); });
    const Word votes = warp.true_lanes(step.operands[1]) & group;
    if (summary == Summary::ballot) result = votes;
    if (summary == Summary::uniform) result = votes == 0 || votes == group ? kAllLanes : 0;
    for_each_bit(group, [&](int lane) { results[lane] = result; });
  });
  note_meeting(step, warp, lanes);
  warp.set_lanes(step.operands[0], results, lanes);
}

enum class Match { any, all };

// The operands are d, p, a and the mask.
void run_match(const Step& step, Warp& warp, Word lanes) {
  Word results[kWarp] = {}, all_match[kWarp] = {};
  for_each_group(step, warp, lanes, [&](Word group) {
    for_each_bit(group, [&](int lane) {
      for_each_bit(group, [&](int other) {
        const bool is_equal = warp.get(step.operands[2], other) == warp.get(step.operands[2], lane);
        results[lane] |= is_equal ? Word{1} << other : 0;
      });
      all_match[lane] = results[lane] == group ? kAllLanes : 0;
      if (step.as<Match>() == Match::all) results[lane] &= all_match[lane];
    });
  });
  note_meeting(step, warp, lanes);
  warp.set_lanes(step.operands[0], results, lanes);
  warp.set_lanes(step.operands[1], all_match, lanes);
}

// The operands are the leader's lane, whether this is the leader, and the mask.
void run_election(const Step& step, Warp& warp, Word lanes) {
  for_each_group(step, warp, lanes, [&](Word group) {
    for_each_bit(group, [&](int lane) {
      warp.set(step.operands[0], lane, std::countr_zero(group));
      warp.set(step.operands[1], lane, lane == std::countr_zero(group) ? kAllLanes : 0);
    });
  });
  note_meeting(step, warp, lanes);
}

void run_active_mask(const Step& step, Warp& warp, Word lanes) {
  for_each_bit(lanes,
               [&](int lane) { warp.set(step.operands[0], lane, lanes & warp.companions[lane]); });
}

void run_warp_sync(const Step& step, Warp& warp, Word lanes) {
  for_each_group(step, warp, lanes, [&](Word group) {
    warp.block.ordering.sync_lanes(warp.id, warp.as_whole(group));
    warp.bring_together(group);
  });
}

void run_fence(const Step& step, Warp& warp, Word /*lanes*/) {
  note_release(step.as<Semantics>(), warp);
  refresh_cache(step.as<Semantics>(), warp);
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

// The results of an operand such as `d|p`, where p is optional.
std::vector<Operand> value_and_predicate(Decoder& d) {
  const std::vector<Term>& terms = d.argument(0).terms;
  d.require(terms.size() == 1 || terms.size() == 2);
  return {d.result(terms[0], kB32),
          terms.size() == 2 ? d.result(terms[1], kPredicate) : d.temporary()};
}

// The arguments after the first are its sources.
Step& emit_meeting(Decoder& d, Run run, const std::vector<Operand>& results,
                   std::initializer_list<Type> types, std::any payload = {}) {
  d.require(d.take("sync"));
  std::vector<Operand> sources;
  for (const Type& type : types) sources.push_back(d.source(1 + std::ssize(sources), type));
  Step& step = d.emit(run, results, sources);
  step.flow = Step::Flow::meeting;
  step.passes = Step::Passes::by_warp;
  step.payload = std::move(payload);
  return step;
}

// Each f32 becomes an integer that has the same order. NaN becomes the one that loses, or wins.
void decode_real_reduction(Decoder& d, Summary summary) {
  d.require((summary == Summary::min || summary == Summary::max) && d.take("sync"));
  const Word kept = d.take("abs") ? 0x7FFFFFFF : kAllLanes;
  const Word of_nan = (summary == Summary::max) == d.take("NaN") ? kAllLanes : 0;
  const Operand key =
      d.compute(lanewise([](Word a, Word mask, Word nan) {
                  a &= mask;
                  return (a & 0x7FFFFFFF) > 0x7F800000 ? nan : a >> 31 != 0 ? ~a : a | 0x80000000;
                }),
                {d.source(1, kF32), d.constant(kept), d.constant(of_nan)});
  const Operand chosen = d.temporary();
  Step& step = d.emit(run_summary, {chosen}, {key, d.source(2, kB32)});
  step.flow = Step::Flow::meeting;
  step.passes = Step::Passes::by_warp;
  step.payload = WarpReduction{summary};
  d.apply(lanewise([](Word a) { return a == 0         ? 0x7FFFFFFF
                                       : a >> 31 != 0 ? a & 0x7FFFFFFF
                                                      : ~a; }),
          d.result(0, kF32), {chosen});
}

}  // namespace

void decode_barrier(Decoder& d) {
  d.take("cta");
  const int kind = d.take_one_of({"sync", "arrive", "red"}), first = kind == 2 ? 1 : 0;
  BarrierUse use{.is_aligned = d.take("aligned") || d.opcode() == "bar", .only_arrives = kind == 1};
  d.require(kind >= 0);
  std::vector<Operand> results;
  if (kind == 2) {
    use.reduction = d.take_enum<BarrierUse::Reduction>({"popc", "and", "or"});
    d.require(!d.take_type().is_wide());
    results.push_back(d.result(0, kB32));
  }
  const bool has_count = d.argument_count() == 2 + 2 * first;
  d.kernel().has_partial_barriers = d.kernel().has_partial_barriers || has_count;
  const std::vector<Operand> sources{
      d.source(first, kB32), has_count ? d.source(first + 1, kB32) : d.constant(0),
      kind == 2 ? d.source(d.argument_count() - 1, kPredicate) : d.constant(0)};
  Step& step = d.emit(nullptr, results, sources);
  step.flow = Step::Flow::barrier;
  step.passes = Step::Passes::itself;
  step.payload = use;
}

void decode_warp_sync(Decoder& d) {
  d.emit(run_warp_sync, {}, {d.source(0, kB32)}).flow = Step::Flow::warp_sync;
}

void decode_shuffle(Decoder& d) {
  d.require(d.take("b32"));
  const auto shuffle = d.take_enum<Shuffle>({"up", "down", "bfly", "idx"});
  Step& step =
      emit_meeting(d, run_shuffle, value_and_predicate(d), {kB32, kB32, kB32, kB32}, shuffle);
  step.passes = Step::Passes::itself;
  step.is_reduced = shuffle == Shuffle::butterfly;
}

void decode_vote(Decoder& d) {
  d.require(d.take_one_of({"pred", "b32"}) >= 0);
  emit_meeting(d, run_summary, {d.result(0, kB32)}, {kPredicate, kB32},
               WarpReduction{d.take_enum<Summary>({"all", "any", "uni", "ballot"})});
}

void decode_warp_reduction(Decoder& d) {
  const int index = d.take_one_of({"add", "min", "max", "and", "or", "xor"});
  const Type type = d.take_type();
  d.require(index >= 0 && (type.is_integer() || type == kF32) && type.bits == 32);
  const auto summary = static_cast<Summary>(static_cast<int>(Summary::add) + index);
  if (type == kF32) return decode_real_reduction(d, summary);
  emit_meeting(d, run_summary, {d.result(0, kB32)}, {kB32, kB32},
               WarpReduction{summary, type.is_signed()});
}

void decode_match(Decoder& d) {
  emit_meeting(d, run_match, value_and_predicate(d), {d.take_type(), kB32},
               d.take_enum<Match>({"any", "all"}));
}

void decode_election(Decoder& d) { emit_meeting(d, run_election, value_and_predicate(d), {kB32}); }

void decode_active_mask(Decoder& d) {
  d.require(d.take("b32"));
  d.kernel().reads_active_mask = true;
  d.emit(run_active_mask, {d.result(0, kB32)}, {});
}

void decode_fence(Decoder& d) {
  const bool only_acquires = d.take("acquire"), only_releases = d.take("release");
  d.take_one_of({"sc", "acq_rel"});
  if (d.take("mbarrier_init")) return decode_hint(d);  // a cluster's barrier orders those anyway
  d.take_all_starting("sync_restrict::");
  const int scope = d.take_one_of({"cta", "cluster", "gl", "gpu", "sys"});
  d.require(scope >= 0);
  if (scope == 4) d.kernel().may_signal_host = true;
  d.kernel().has_partial_barriers = true;
  d.emit(run_fence, {}, {}).payload = Semantics{.releases = !only_acquires,
                                                .acquires = !only_releases,
                                                .is_for_gpu = scope >= 2,
                                                .is_for_cluster = scope >= 1};
}

}  // namespace kernvet::cuda::ptx
