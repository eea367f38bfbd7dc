// Draws one descriptor with RapidCheck. The ops' generators see only this small vocabulary, which
// keeps RapidCheck's templates in one file.
#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <vector>

#include "properties/draw/limits.h"

namespace kernvet {

class Draw {
 public:
  // `shape` picks the sizes and options, and `content` the data and strides.
  struct Key {
    std::uint64_t seed, shape, content, attempt;
  };
  Draw(const Op& op, const Limits& limits, const Key& key);
  Draw(const Draw&) = delete;
  Draw& operator=(const Draw&) = delete;
  ~Draw();

  Index between(Index least, Index most);  // both included
  bool percent(int chance) { return between(0, 99) < chance; }
  std::uint64_t bits();
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  std::string word(const Names& choices) {
    return std::string(choices[between(0, std::ssize(choices) - 1)]);
  }
  // Mostly primes and n·t±1 for the tile sizes t = 8 to 512.
  Index awkward(Index least, Index most);

  // Whether this case should have a very long sequence, as every twentieth does under --large.
  bool is_long() const { return long_; }
  const Descriptor& descriptor() const { return descriptor_; }
  const Limits& limits() const { return *limits_; }
  // Keeps what has been drawn, and applies these limits to the rest of the draw.
  void go_on_under(const Limits& limits);
  // Whether the limits have already fixed the value of this setting in this case.
  bool is_pinned(std::string_view name) const;
  // Does nothing to a pinned setting. An integer moves to the nearest value in its range, and any
  // size that is tied to it changes too.
  void set(std::string_view name, OptionValue value);
  void reset(std::string_view name);  // unless it is pinned or required
  // Returns the case as it would be with these sizes, without changing the draw.
  Descriptor after_setting(const std::vector<std::pair<std::string_view, Index>>& sizes);
  void reconcile() { kernvet::reconcile(descriptor_, *limits_); }
  Index size(std::string_view field) const { return descriptor_.size(field); }
  bool flag(std::string_view field) const { return descriptor_.fields.flag(field); }
  // Draws a value family, which is `normal` in about two cases out of five.
  void family();
  // Whether an op that can do without them gets FP8 operands, and in which format.
  bool fp8_operands(int chance);
  std::string fp8_format();
  bool fp4_operands(int chance);
  // Halves the named sizes, each in turn down to 1, until `cost` is within the budget.
  void fit(const Names& sizes, double budget, const std::function<double()>& cost);
  // Draws the strides of one tensor. An input may get stride 0 along the listed axes.
  void layout(std::string_view tensor, std::initializer_list<int> broadcastable = {});
  // The same for each tensor and, in a backward case, its gradient.
  void layouts_with_gradients(const Names& tensors);
  void make_dense() { descriptor_.strides.clear(); }

 private:
  struct Sources;

  const Limits* limits_;
  Limits chosen_;  // one word of each pin
  Descriptor descriptor_;
  std::unique_ptr<Sources> sources_;
  int odd_layout_percent_ = 0;
  bool long_ = false;
};

}  // namespace kernvet
