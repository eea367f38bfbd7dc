// One instruction on its way to steps. An opcode's decoder takes the modifiers and arguments that
// it knows. If any is left, the instruction is lacking, so nothing is ever run with a part ignored.
#pragma once

#include <initializer_list>

#include "emulator/ptx/translation.h"

namespace kernvet::cuda::ptx {

// Appends the steps of an instruction. For one that we lack, that is a step that throws Lacking.
void decode_instruction(Translation& translation, const Statement& statement, int origin);

class Decoder {
 public:
  Decoder(Translation& translation, const Statement& statement, int origin);
  void decode();  // throws NotDecoded, as do the rest

  Translation& translation() { return translation_; }
  Kernel& kernel() { return translation_.kernel(); }
  // The name of its row in the table, such as "add" or "cp.async.wait_group".
  std::string_view opcode() const { return opcode_; }
  const std::optional<Fusion>& fusion() const { return statement_.fusion; }
  static void require(bool condition) {
    if (!condition) throw NotDecoded();
  }

  bool has(std::string_view modifier) const { return contains(modifiers_, modifier); }
  bool take(std::string_view modifier);
  // Takes the first of these that the instruction has, and returns its place in the list, or -1.
  int take_one_of(std::initializer_list<std::string_view> modifiers);
  // The same where one is required, and the list is in the enum's order.
  template <class Enum>
  Enum take_enum(std::initializer_list<std::string_view> modifiers) {
    const int index = take_one_of(modifiers);
    require(index >= 0);
    return static_cast<Enum>(index);
  }
  void take_all_starting(std::string_view prefix);
  bool is_all_taken() const { return modifiers_.empty(); }
  Type take_type();  // the first type among the modifiers that are left; never b128

  void note_async_work() { kernel().has_async_work = kernel().has_partial_barriers = true; }

  int argument_count() const { return static_cast<int>(statement_.arguments.size()); }
  const Argument& argument(int index);
  Operand source(int index, const Type& type) { return source(term(index), type); }
  Operand result(int index, const Type& type) { return result(term(index), type); }
  Operand source(const Term& term, const Type& type);
  Operand result(const Term& term, const Type& type);
  // A register of any width, which ld, st and cvt allow. A literal or `_` has the type's.
  Operand any_source(const Term& term, const Type& type);
  Operand any_result(const Term& term, const Type& type);
  const Term& term(int index);
  std::array<Operand, 2> halves(int index);  // of a 128-bit register
  bool is_predicate(const Term& term) {
    return term.kind == Term::Kind::name && translation_.symbol(term.name).is_predicate;
  }
  // The terms of {a, b}, or a lone one.
  const std::vector<Term>& vector(int index, int count);
  Operand constant(Wide bits, bool is_wide = false) { return translation_.constant(bits, is_wide); }
  Operand temporary(bool is_wide = false) { return translation_.temporary(is_wide); }

  // The step carries the instruction's guard and line. The reference lasts until the next `emit`.
  Step& emit(Run run, std::vector<Operand> results, const std::vector<Operand>& sources);
  Step& apply(Map map, const Operand& result, const std::vector<Operand>& sources);
  // Applies the map into a new temporary, and returns that.
  Operand compute(Map map, const std::vector<Operand>& sources, bool is_wide = false);
  // Emits `result = value`. If the last step computed `value`, it writes `result` instead.
  void assign(const Operand& result, const Operand& value);
  Operand resized(const Operand& value, bool is_wide, bool is_signed);

 private:
  Translation& translation_;
  const Statement& statement_;
  std::string_view opcode_;
  Names modifiers_;
  std::vector<bool> is_taken_;  // by argument
  Step blank_;
  std::optional<Word> last_temporary_;
};

inline void run_nothing(const Step& /*step*/, Warp& /*warp*/, Word /*lanes*/) {}

using Decode = void(Decoder& decoder);
Decode decode_hint;  // of an instruction that changes no result

// A row of the table in opcodes.cpp.
struct Opcode {
  // An instruction is real if its last modifier is a floating-point type, as in add.rn.f32.
  enum class Types { any, real, not_real };

  std::string_view name;  // what the instruction starts with, such as "cp.async.bulk"
  Decode* decode;
  Types types = Types::any;
};

// The row with the longest name that fits an instruction such as "ld.global.f32", or null.
const Opcode* find_opcode(std::string_view instruction);
Special special_named(std::string_view name);  // with no value if specials.cpp lacks it

}  // namespace kernvet::cuda::ptx
