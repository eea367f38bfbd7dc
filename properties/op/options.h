// Named, typed settings with defaults and ranges: an op's options, and a descriptor's fields. They
// read and write two spellings, JSON and the bare `key=value` of a descriptor.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include <optional>
#include "reference/spec/dtype.h"
#include "support/names.h"

namespace kernvet {

using Integers = std::vector<Index>;
// monostate: no fixed default; the op derives the value from its tensors.
using OptionValue =
    std::variant<std::monostate, bool, Index, std::uint64_t, double, std::string, Integers>;

struct OptionSpec {
  enum class Kind { flag, integer, unsigned64, real, word, words, pair, list };
  // How the search treats it.
  enum class Use {
    feature,   // coverage counts the pairs of these that a run reaches
    size,      // the length of an axis
    detail,    // it refines a feature, or picks the data
    sampling,  // it says how much of the case is judged
  };

  std::string_view name;
  Kind kind = Kind::flag;
  OptionValue fallback;
  Index least = std::numeric_limits<Index>::min();  // of an integer, or of each in a pair or list
  Names choices;                                    // of a word or words; none: any text
  Use use = Use::feature;
  bool is_implicit = false;      // it describes the kernel, or the tensors already say it
  bool is_on_request = false;    // an outside kernel gets it only by pinning it
  std::string_view pinned_with;  // a pin of that field holds for this one too
  // See additions.h. The added input or option that a kernel must take for this to be drawn.
  std::string_view added_for;
  Names added_choices;

  // Each returns a changed copy.
  OptionSpec as(Use new_use) const;
  OptionSpec implicit() const;
  OptionSpec on_request() const;
  OptionSpec following(std::string_view field) const;
  OptionSpec added(std::string_view for_input = {}) const;
  OptionSpec with_added_choices(const Names& more) const;

  static OptionSpec flag(std::string_view name, bool fallback = false);
  static OptionSpec integer(std::string_view name, OptionValue fallback, Index least);
  static OptionSpec unsigned64(std::string_view name);
  static OptionSpec real(std::string_view name, OptionValue fallback);
  static OptionSpec word(std::string_view name, Names choices);   // the first is the default
  static OptionSpec words(std::string_view name, Names choices);  // any of them, joined by '+'
  static OptionSpec text(std::string_view name);
  static OptionSpec pair(std::string_view name, Index fallback, Index least);
  static OptionSpec list(std::string_view name);  // of counts
};

// A choice of OptionSpec::words may be NAME:NUMBER, which stands for any finite number of 0 or
// more.
std::optional<double> number_in(std::string_view word);

using OptionSpecs = std::vector<OptionSpec>;

class Options {
 public:
  Options() = default;
  explicit Options(const OptionSpecs& specs) : specs_(&specs) {}

  const OptionSpecs& specs() const { return *specs_; }
  Names names() const;
  bool knows(std::string_view name) const;
  const OptionSpec& spec(std::string_view name) const;

  // Setters check the name, type and range, and throw InvalidInput.
  void set(std::string_view name, OptionValue value);
  void set_text(std::string_view name, std::string_view text);  // 3,-1 or bshd; JSON works too
  void merge_json(std::string_view object);
  void reset(std::string_view name);

  bool is_set(std::string_view name) const { return values_.contains(name); }
  const OptionValue& value(std::string_view name) const;
  bool is_default(std::string_view name) const { return value(name) == spec(name).fallback; }
  bool flag(std::string_view name) const { return std::get<bool>(value(name)); }
  Index integer(std::string_view name) const { return std::get<Index>(value(name)); }
  std::uint64_t unsigned64(std::string_view name) const {
    return std::get<std::uint64_t>(value(name));
  }
  double real(std::string_view name) const { return std::get<double>(value(name)); }
  const std::string& word(std::string_view name) const {
    return std::get<std::string>(value(name));
  }
  bool has_word(std::string_view name, std::string_view wanted) const;
  const Integers& integers(std::string_view name) const { return std::get<Integers>(value(name)); }

  std::string text(std::string_view name) const;
  std::string to_json() const;  // of those that are set

 private:
  const OptionSpecs* specs_ = nullptr;
  std::map<std::string, OptionValue, std::less<>> values_;
};

}  // namespace kernvet
