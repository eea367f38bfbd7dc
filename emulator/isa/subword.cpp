// Integer instructions on the bytes and halves of a register: the video instructions, dp2a,
// cvt.pack, and the types s16x2 and u16x2. All take fields of two sources, work on their exact
// values, and put the results into a third source or add them to it.
#include <algorithm>
#include <functional>

#include "emulator/isa/decoder.h"
#include "emulator/isa/lanewise.h"
#include "emulator/machine/warp.h"

namespace kernvet::cuda::ptx {
namespace {

using Combine = Index (*)(Index a, Index b);

template <class Function>
Index combined_by(Index a, Index b) {
  return Function()(a, b);
}

// By the opcode without its v and its number of fields, or by vset's comparison.
constexpr std::pair<std::string_view, Combine> kCombinations[] = {
    {"add", combined_by<std::plus<>>},
    {"sub", combined_by<std::minus<>>},
    {"min", [](Index a, Index b) { return std::min(a, b); }},
    {"max", [](Index a, Index b) { return std::max(a, b); }},
    {"absdiff", [](Index a, Index b) { return std::abs(a - b); }},
    {"avrg", [](Index a, Index b) { return (a + b + (a + b >= 0 ? 1 : 0)) >> 1; }},
    {"shl.clamp", [](Index a, Index b) { return a << std::min<Index>(b, 32); }},
    {"shr.clamp", [](Index a, Index b) { return a >> std::min<Index>(b, 32); }},
    {"shl.wrap", [](Index a, Index b) { return a << b % 32; }},
    {"shr.wrap", [](Index a, Index b) { return a >> b % 32; }},
    {"set.eq", combined_by<std::equal_to<>>},
    {"set.ne", combined_by<std::not_equal_to<>>},
    {"set.lt", combined_by<std::less<>>},
    {"set.le", combined_by<std::less_equal<>>},
    {"set.gt", combined_by<std::greater<>>},
    {"set.ge", combined_by<std::greater_equal<>>}};

// Finds the row, and takes the modifier that its name has.
Combine take_combination(Decoder& d, std::string_view operation) {
  for (const auto& [name, combine] : kCombinations) {
    const Names words = split(name, ".");
    if (words[0] == operation && (words.size() == 1 || d.take(words[1]))) return combine;
  }
  throw NotDecoded();
}

// One of the equal fields of a register. The second source's are numbered on from the first's.
struct Subword {
  int index, bits;
  bool is_signed;

  Index of(Wide whole) const {
    const Wide at_top = whole >> index * bits << (64 - bits);
    return is_signed ? static_cast<Index>(at_top) >> (64 - bits)
                     : static_cast<Index>(at_top >> (64 - bits));
  }
  Index clamp(Index value) const {
    const Index least = is_signed ? -(Index{1} << (bits - 1)) : 0;
    return std::clamp(value, least, least + (Index{1} << bits) - 1);
  }
  Word put_into(Word whole, Index value) const {
    const Word place = ~Word{0} >> (32 - bits) << index * bits;
    return (whole & ~place) | (static_cast<Word>(value) << index * bits & place);
  }
};

struct SubwordWork {
  struct Piece {
    Subword a, b, result;
  };

  Combine combine;
  bool saturates = false;
  Combine accumulate = nullptr;  // without it, each piece's result replaces its field
  std::vector<Piece> pieces;
};

void run_on_subwords(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<SubwordWork>();
  for_each_bit(lanes, [&](int lane) {
    const Wide sources =
        Wide{warp.in(step.operands[2])[lane]} << 32 | warp.in(step.operands[1])[lane];
    Word whole = warp.in(step.operands[3])[lane];
    for (const auto& [a, b, result] : own.pieces) {
      Index value = own.combine(a.of(sources), b.of(sources));
      if (own.saturates) value = result.clamp(value);
      whole = own.accumulate == nullptr
                  ? result.put_into(whole, value)
                  : own.accumulate(value, Subword{0, 32, result.is_signed}.of(whole));
    }
    warp.out(step.operands[0])[lane] = whole;
  });
}

void emit_on_subwords(Decoder& d, SubwordWork work, const Operand& third) {
  d.emit(run_on_subwords, {d.result(0, kB32)}, {d.source(1, kB32), d.source(2, kB32), third})
      .payload = std::move(work);
}

// An operand such as %r1.b3210, which is a register and a choice of its fields.
struct Selection {
  Term term;
  int bits = 32;
  std::vector<int> indices;  // lowest first

  explicit Selection(const Term& given) : term(given) {
    const std::size_t letter = term.name.find_last_not_of("01234567");
    if (letter == std::string_view::npos || letter == 0 ||
        !contains({".b", ".h"}, term.name.substr(letter - 1, 2)))
      return;
    bits = term.name[letter] == 'b' ? 8 : 16;
    for (const char digit : term.name.substr(letter + 1))
      indices.insert(indices.begin(), digit - '0');
    term.name = term.name.substr(0, letter - 1);
  }

  // Without a choice, an instruction on `count` fields takes those from `first` on.
  void complete(int count, int first) {
    if (bits == 32) {
      bits /= count;
      for (int i = 0; i < count; ++i) indices.push_back(first + i);
    } else if (count == 1 && indices.size() == 1) {  // a scalar's choice is of its own register
      indices[0] += first * 32 / bits;
    }
    Decoder::require(!indices.empty() && std::ranges::max(indices) * bits < 64 &&
                     (count == 1 || count * bits == 32));
  }
};

}  // namespace

// ptxas departs from the ISA where a scalar result goes into a field, and where one of over 32 bits
// meets .min or .max. So those forms are lacking, as is vshl.sat, whose result has too many bits.
void decode_video(Decoder& d) {
  const int count = d.opcode().ends_with('2') ? 2 : d.opcode().ends_with('4') ? 4 : 1;
  const std::string_view operation = d.opcode().substr(1, d.opcode().size() - (count > 1 ? 2 : 1));
  const bool is_signed = operation != "set" && d.take_type().is_signed();
  const bool is_a_signed = d.take_type().is_signed(), is_b_signed = d.take_type().is_signed();
  d.require(!is_b_signed || !operation.starts_with("sh"));
  SubwordWork work{take_combination(d, operation), operation != "shl" && d.take("sat")};
  const bool fits = count == 1 && contains({"min", "max"}, operation) && is_a_signed == is_signed &&
                    is_b_signed == is_signed;
  for (const std::string_view second : {"add", "min", "max"}) {
    if ((second == "add" || fits) && d.take(second)) work.accumulate = take_combination(d, second);
  }
  Selection result(d.term(0)), a(d.term(1)), b(d.term(2));
  result.complete(count, 0);
  a.complete(count, 0);
  b.complete(count, count);
  d.require(result.bits * count == 32 && std::ranges::max(result.indices) < count &&
            std::ssize(a.indices) == count && std::ssize(b.indices) == count);
  for (const int i : result.indices) {
    work.pieces.push_back({{a.indices[i], a.bits, is_a_signed},
                           {b.indices[i], b.bits, is_b_signed},
                           {i, result.bits, is_signed}});
  }
  const Operand third = count > 1 || work.accumulate != nullptr ? d.source(3, kB32) : d.constant(0);
  d.emit(run_on_subwords, {d.result(result.term, kB32)},
         {d.source(a.term, kB32), d.source(b.term, kB32), third})
      .payload = std::move(work);
}

void decode_pair_of_halves(Decoder& d) {
  const bool is_signed = d.take_one_of({"u16x2", "s16x2"}) == 1;
  // For these results, .relu is the same as saturating to an unsigned half.
  SubwordWork work{take_combination(d, d.opcode()), is_signed && d.take("relu")};
  for (int i = 0; i < 2; ++i)
    work.pieces.push_back({{i, 16, is_signed}, {2 + i, 16, is_signed}, {i, 16, false}});
  emit_on_subwords(d, std::move(work), d.constant(0));
}

void decode_dot_of_halves(Decoder& d) {
  const int first_byte = 4 + 2 * d.take_enum<int>({"lo", "hi"});
  const bool is_a_signed = d.take_type().is_signed(), is_b_signed = d.take_type().is_signed();
  SubwordWork work{combined_by<std::multiplies<>>, false, combined_by<std::plus<>>};
  for (int i = 0; i < 2; ++i)
    work.pieces.push_back({{i, 16, is_a_signed}, {first_byte + i, 8, is_b_signed}, {0, 32, false}});
  emit_on_subwords(d, std::move(work), d.source(3, kB32));
}

void decode_packing_conversion(Decoder& d) {
  const int to = d.take_enum<int>({"u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2"});
  const int bits = 16 >> to / 2;
  d.require(d.take("sat") && d.take("s32") && (bits == 16 || d.take("b32")));
  SubwordWork work{[](Index a, Index) { return a; }, true};
  for (int i = 0; i < 2; ++i)  // the first source gives the higher field
    work.pieces.push_back({{1 - i, 32, true}, {0, 32, true}, {i, bits, to % 2 == 1}});
  emit_on_subwords(d, std::move(work),
                   bits == 16 ? d.constant(0)
                              : d.compute(lanewise([](Word c, Word n) { return c << n % 32; }),
                                          {d.source(3, kB32), d.constant(2 * bits)}));
}

}  // namespace kernvet::cuda::ptx
