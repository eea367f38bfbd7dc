#include "emulator/isa/decoder.h"

#include <fmt/core.h>

#include <span>

#include "emulator/isa/lanewise.h"
#include "emulator/machine/warp.h"

namespace kernvet::cuda::ptx {
namespace {

Operand of_width(const Operand& operand, const Type& type) {
  if (operand.is_wide != type.is_wide()) throw NotDecoded{"with a register of another width"};
  return operand;
}

// Marks the steps of an instruction such as mad.lo.s32 or cvt.s64.s32.
void mark_indexing(std::string_view instruction, std::span<Step> steps) {
  using enum Step::Indexing;
  static const std::map<std::string_view, std::vector<Step::Indexing>> kByOpcode{
      {"mov", {copy}},     {"cvt", {copy}},         {"cvta", {copy}},    {"add", {add}},
      {"sub", {subtract}}, {"shl", {shift}},        {"mul", {multiply}}, {"and", {bit_and}},
      {"or", {bit_or}},    {"mad", {multiply, add}}};
  const Names words = split(instruction, ".");
  const auto kinds = kByOpcode.find(words[0]);
  const bool is_plain = std::all_of(words.begin() + 1, words.end(), [](std::string_view word) {
    return contains({"lo", "wide", "to", "global", "s32", "u32", "b32", "s64", "u64", "b64"}, word);
  });
  if (kinds == kByOpcode.end() || !is_plain) return;
  // A cvt that widens takes a second step to store its result.
  const bool converts = words[0] == "cvt";
  for (std::size_t i = 0; i < steps.size() && (converts || steps.size() == kinds->second.size());
       ++i) {
    const Step::Indexing kind = kinds->second[converts ? 0 : i];
    if (steps[i].map == nullptr || steps[i].operands.size() != (kind == copy ? 2 : 3)) continue;
    steps[i].indexing = kind;
    steps[i].is_signed = words.back() == "s32";
  }
}

void run_lacking(const Step& step, Warp& warp, Word /*lanes*/) {
  throw Lacking(warp.kernel().lacking[step.as<std::size_t>()]);
}

}  // namespace

void decode_instruction(Translation& translation, const Statement& statement, int origin) {
  Kernel& kernel = translation.kernel();
  const std::size_t first = kernel.steps.size();
  Decoder decoder(translation, statement, origin);
  try {
    decoder.decode();
    if (kernel.steps.size() > first)
      mark_indexing(statement.name, std::span(kernel.steps).subspan(first));
  } catch (const NotDecoded& failure) {
    kernel.steps.resize(first);
    decoder.emit(run_lacking, {}, {}).payload = kernel.lacking.size();
    kernel.lacking.push_back(fmt::format("the PTX instruction {}{}{}", in_quotes(statement.name),
                                         failure.reason.empty() ? "" : " ", failure.reason));
  }
  if (kernel.steps.size() > first) kernel.steps[first].is_first = true;
}

Decoder::Decoder(Translation& translation, const Statement& statement, int origin)
    : translation_(translation),
      statement_(statement),
      is_taken_(statement.arguments.size()),
      blank_{.ptx_line = statement.line, .origin = origin} {}

void Decoder::decode() {
  if (const std::optional<Term>& guard = statement_.guard) {
    blank_.guard = source(Term{guard->kind, guard->name, guard->bits}, kPredicate);
    // In `@p setp p|q`, writing p would change the guard before q is written, so it is copied.
    if (argument_count() > 0 && statement_.arguments[0].form == Argument::Form::pair)
      blank_.guard = compute(kOr32, {blank_.guard, blank_.guard});
    blank_.is_guarded = true;
    blank_.is_guard_negated = guard->is_negated;
  }
  if (statement_.kind == Statement::Kind::unread) throw NotDecoded{"in this form"};
  if (statement_.name.starts_with('.')) return;  // a hint, or a declaration
  const Opcode* row = find_opcode(statement_.name);
  require(row != nullptr);
  opcode_ = row->name;
  modifiers_ = split(statement_.name.substr(opcode_.size()), ".");
  blank_.is_move = opcode_ == "mov";
  blank_.names_cluster = has("shared::cluster");
  row->decode(*this);
  require(is_all_taken());
  if (std::ranges::count(is_taken_, false) > 0) throw NotDecoded{"with so many operands"};
}

bool Decoder::take(std::string_view modifier) { return std::erase(modifiers_, modifier) > 0; }

int Decoder::take_one_of(std::initializer_list<std::string_view> modifiers) {
  int index = 0;
  for (const std::string_view modifier : modifiers) {
    if (take(modifier)) return index;
    ++index;
  }
  return -1;
}

void Decoder::take_all_starting(std::string_view prefix) {
  std::erase_if(modifiers_, [&](std::string_view each) { return each.starts_with(prefix); });
}

Type Decoder::take_type() {
  const auto found = std::ranges::find_if(modifiers_, type_named);
  require(found != modifiers_.end() && *found != kB128.name);
  const Type type = *type_named(*found);
  modifiers_.erase(found);
  return type;
}

const Argument& Decoder::argument(int index) {
  if (index < 0 || index >= argument_count()) throw NotDecoded{"with so few operands"};
  is_taken_[index] = true;
  return statement_.arguments[index];
}

const std::vector<Term>& Decoder::vector(int index, int count) {
  const Argument& given = argument(index);
  if (std::ssize(given.terms) != count ||
      (given.form != Argument::Form::plain && given.form != Argument::Form::vector))
    throw NotDecoded{"with operands of this form"};
  return given.terms;
}

const Term& Decoder::term(int index) { return vector(index, 1)[0]; }

std::array<Operand, 2> Decoder::halves(int index) {
  const Symbol symbol = translation_.symbol(term(index).name);
  if (!symbol.upper) throw NotDecoded{"with a register of another width"};
  return {symbol.operand, *symbol.upper};
}

Operand Decoder::any_source(const Term& term, const Type& type) {
  if (term.kind != Term::Kind::name) return constant(literal_bits(term, type), type.is_wide());
  const Symbol symbol = translation_.symbol(term.name);
  if (symbol.is_address_in_operand) {
    return resized(compute(kAdd32, {symbol.operand, constant(symbol.address + term.bits)}),
                   type.is_wide(), false);
  }
  if (symbol.space != Space::reg) {
    if (symbol.space == Space::global && !type.is_wide()) throw NotDecoded{"with a 32-bit pointer"};
    return constant(symbol.address + term.bits, type.is_wide());
  }
  if (term.bits != 0 && type.is_integer() && !term.is_negated) {  // as in %r1 + 4
    const bool is_wide = symbol.operand.is_wide;
    return compute(is_wide ? kAdd64 : kAdd32, {symbol.operand, constant(term.bits, is_wide)},
                   is_wide);
  }
  if (term.bits != 0 || (term.is_negated && type != kPredicate))
    throw NotDecoded{"with operands of this form"};
  return term.is_negated ? compute(kNot32, {of_width(symbol.operand, type)}) : symbol.operand;
}

Operand Decoder::any_result(const Term& term, const Type& type) {
  if (term.name == "_") return temporary(type.is_wide());
  require(term.kind == Term::Kind::name && term.bits == 0 && !term.is_negated);
  const Symbol symbol = translation_.symbol(term.name);
  require(symbol.space == Space::reg);
  return symbol.operand;
}

Operand Decoder::source(const Term& term, const Type& type) {
  return of_width(any_source(term, type), type);
}

Operand Decoder::result(const Term& term, const Type& type) {
  return of_width(any_result(term, type), type);
}

Step& Decoder::emit(Run run, std::vector<Operand> results, const std::vector<Operand>& sources) {
  last_temporary_.reset();
  Step& step = kernel().steps.emplace_back(blank_);
  step.run = run;
  step.results = static_cast<std::uint8_t>(results.size());
  step.operands = std::move(results);
  step.operands.insert(step.operands.end(), sources.begin(), sources.end());
  return step;
}

Step& Decoder::apply(Map map, const Operand& result, const std::vector<Operand>& sources) {
  Step& step = emit(map, {result}, sources);
  step.map = map;
  return step;
}

Operand Decoder::compute(Map map, const std::vector<Operand>& sources, bool is_wide) {
  const Operand result = temporary(is_wide);
  apply(map, result, sources);
  last_temporary_ = result.row;
  return result;
}

void Decoder::assign(const Operand& result, const Operand& value) {
  if (result.is_wide != value.is_wide) throw NotDecoded{"with a register of another width"};
  if (!value.is_constant && value.row == last_temporary_) {
    kernel().steps.back().operands[0] = result;
    last_temporary_.reset();
  } else {
    apply(value.is_wide ? lanewise([](Wide a) { return a; }) : lanewise([](Word a) { return a; }),
          result, {value});
  }
}

Operand Decoder::resized(const Operand& value, bool is_wide, bool is_signed) {
  if (value.is_wide == is_wide) return value;
  return compute(!is_wide    ? lanewise([](Wide a) { return static_cast<Word>(a); })
                 : is_signed ? lanewise([](std::int32_t a) { return Index{a}; })
                             : lanewise([](Word a) { return Wide{a}; }),
                 {value}, is_wide);
}

}  // namespace kernvet::cuda::ptx
