// Splits PTX into words, numbers, strings and single marks, one token ahead of the parser.
#pragma once

#include "emulator/ptx/syntax.h"

namespace kernvet::cuda::ptx {

class Tokens {
 public:
  // A name keeps its dotted parts (ld.global.f32, %tid.x), and a directive is one such part.
  enum class Kind { name, directive, number, string, mark, end };

  Tokens(std::string_view text, int first_line) : rest_(text), line_(first_line) { advance(); }

  Kind kind() const { return kind_; }
  std::string_view peek() const { return token_; }
  int line() const { return line_; }
  bool is_in_inline_asm() const { return is_in_inline_asm_; }  // as LLVM's comments say

  // These throw InvalidInput if the text has something else.
  std::string_view take(Kind kind, const char* what);
  std::string_view take_any();
  bool take_if(std::string_view token);
  void expect(std::string_view token);
  Term take_literal();
  Index take_count();  // an integer below 2^31
  // From this "{" to its "}", which are left out. It is fast, as it makes no tokens.
  std::string_view take_braces();
  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  void advance();
  bool skip_comment();

  std::string_view rest_, token_;
  Kind kind_ = Kind::end;
  int line_;
  bool is_in_inline_asm_ = false;
};

}  // namespace kernvet::cuda::ptx
