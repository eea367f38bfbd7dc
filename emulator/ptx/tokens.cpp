#include "emulator/ptx/tokens.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "support/reject.h"

namespace kernvet::cuda::ptx {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_part(char c) {
  return is_digit(c) || ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '$' || c == '%';
}

template <class T, class... Base>
bool read_whole(std::string_view text, T& value, Base... base) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
  return error == std::errc() && end == text.end();
}

}  // namespace

bool Tokens::skip_comment() {
  const bool is_block = rest_.starts_with("/*");
  if (!is_block && !rest_.starts_with("//")) return false;
  if (rest_.starts_with("// begin inline asm")) is_in_inline_asm_ = true;
  if (rest_.starts_with("// end inline asm")) is_in_inline_asm_ = false;
  const std::size_t end = std::min(rest_.find(is_block ? "*/" : "\n", 2), rest_.size());
  line_ += std::ranges::count(rest_.substr(0, end), '\n');
  rest_.remove_prefix(std::min(end + (is_block ? 2 : 0), rest_.size()));
  return true;
}

void Tokens::advance() {
  while (!rest_.empty()) {
    if (rest_[0] == ' ' || (rest_[0] >= '\t' && rest_[0] <= '\r')) {
      line_ += rest_[0] == '\n' ? 1 : 0;
      rest_.remove_prefix(1);
    } else if (!skip_comment()) {
      break;
    }
  }
  const auto at = [&](std::size_t i) { return i < rest_.size() ? rest_[i] : '\0'; };
  std::size_t size = 1;
  if (rest_.empty()) {
    kind_ = Kind::end;
    size = 0;
  } else if (at(0) == '"') {
    kind_ = Kind::string;
    size = std::min(rest_.find_first_of("\"\n", 1), rest_.size() - 1) + 1;
  } else if (is_word_part(at(0)) || (at(0) == '.' && is_word_part(at(1)))) {
    kind_ = at(0) == '.' ? Kind::directive : is_digit(at(0)) ? Kind::number : Kind::name;
    const bool is_decimal =
        kind_ == Kind::number && (is_digit(at(1)) || !is_word_part(at(1)) || (at(1) | 32) == 'e');
    while (true) {
      const char next = at(size);
      const bool is_exponents_sign =
          is_decimal && (next == '-' || next == '+') && (at(size - 1) | 32) == 'e';
      if (next == ':' && at(size + 1) == ':') {
        size += 2;
      } else if (is_word_part(next) || (next == '.' && kind_ != Kind::directive) ||
                 is_exponents_sign) {
        ++size;
      } else {
        break;
      }
    }
  } else {
    kind_ = Kind::mark;
  }
  token_ = rest_.substr(0, size);
  rest_.remove_prefix(size);
}

void Tokens::refuse(std::string_view expected) const {
  reject("PTX line {}: expected {}, but found {}", line_, expected,
         kind_ == Kind::end ? "the end" : in_quotes(token_));
}

std::string_view Tokens::take_any() {
  if (kind_ == Kind::end) refuse("more");
  const std::string_view token = token_;
  advance();
  return token;
}

std::string_view Tokens::take(Kind kind, const char* what) {
  if (kind_ != kind) refuse(what);
  return take_any();
}

bool Tokens::take_if(std::string_view token) {
  if (token_ != token) return false;
  advance();
  return true;
}

void Tokens::expect(std::string_view token) {
  if (!take_if(token)) refuse(in_quotes(token));
}

Term Tokens::take_literal() {
  const bool is_negative = take_if("-");
  if (kind_ != Kind::number) refuse("a number");
  std::string_view text = token_;
  const char base = text.size() > 2 && text[0] == '0' ? static_cast<char>(text[1] | 32) : '\0';
  Term term;
  bool is_read = false;
  if (base == 'f' || base == 'd') {
    term.kind = base == 'f' ? Term::Kind::f32 : Term::Kind::f64;
    is_read = text.size() == (base == 'f' ? 10 : 18) && read_whole(text.substr(2), term.bits, 16);
  } else if (base != 'x' && text.find_first_of(".eE") != std::string_view::npos) {
    double value = 0;
    is_read = read_whole(text, value);
    term = {.kind = Term::Kind::f64, .bits = std::bit_cast<std::uint64_t>(value)};
  } else {
    if (text.ends_with('U')) text.remove_suffix(1);
    is_read = base == 'x' || base == 'b'
                  ? read_whole(text.substr(2), term.bits, base == 'x' ? 16 : 2)
                  : read_whole(text, term.bits, text[0] == '0' ? 8 : 10);
  }
  if (!is_read) refuse("a number");
  advance();
  if (is_negative) {
    term.bits = term.kind == Term::Kind::integer
                    ? -term.bits
                    : term.bits ^ std::uint64_t{1} << (term.kind == Term::Kind::f32 ? 31 : 63);
  }
  return term;
}

Index Tokens::take_count() {
  const Tokens before = *this;
  const Term term = take_literal();
  if (term.kind != Term::Kind::integer || term.bits >> 31 != 0)
    before.refuse("an integer from 0 to 2^31");
  return static_cast<Index>(term.bits);
}

std::string_view Tokens::take_braces() {
  if (token_ != "{") refuse("'{'");
  const std::string_view all = rest_;
  for (Index depth = 1; depth > 0;) {
    if (rest_.empty()) reject("PTX line {}: the text ends before a '}}'", line_);
    const char next = rest_[0];
    if (next == '/' && skip_comment()) continue;
    depth += next == '{' ? 1 : next == '}' ? -1 : 0;
    line_ += next == '\n' ? 1 : 0;
    rest_.remove_prefix(1);
  }
  const std::string_view inside = all.substr(0, all.size() - rest_.size() - 1);
  advance();
  return inside;
}

}  // namespace kernvet::cuda::ptx
