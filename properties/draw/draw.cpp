#include "properties/draw/draw.h"

#include <fmt/core.h>
#include <rapidcheck.h>

#include <algorithm>

#include <utility>
#include "properties/op/op.h"
#include "properties/op/values.h"
#include "support/error.h"

namespace kernvet {
namespace {

bool is_prime(Index n) {
  for (Index divisor = 2; divisor * divisor <= n; ++divisor) {
    if (n % divisor == 0) return false;
  }
  return n > 1;
}

}  // namespace

class RandomSource {
 public:
  explicit RandomSource(const rc::Random::Key& key) : random_(key) {}

  template <class T>
  T operator()(const rc::Gen<T>& generator) {
    return generator(random_.split(), rc::kNominalSize).value();
  }
  Index between(Index least, Index most) { return (*this)(rc::gen::inRange(least, most + 1)); }

 private:
  rc::Random random_;
};

struct Draw::Sources {
  RandomSource shape;
  RandomSource content;
};

Draw::Draw(const Op& op, const Limits& limits, const Key& key) : limits_(&limits), descriptor_(op) {
  long_ = limits.large && key.content % 20 == 1;
  sources_ =
      std::make_unique<Sources>(Sources{RandomSource({key.seed, key.shape, 0, key.attempt}),
                                        RandomSource({key.seed, key.content, 1, key.attempt})});
  for (const auto& [name, pin] : limits.pinned) {
    if (setting_named(op, name) == nullptr) continue;
    const std::string& word = pin[between(0, std::ssize(pin) - 1)];
    chosen_.pinned[name] = {word};
    if (!is_integer_setting(op, name) || (!range_in(word) && !is_tie(op, name, word)))
      descriptor_.set_text(name, word);
  }
  for (const auto& [name, pin] : chosen_.pinned) {
    if (const auto range = is_integer_setting(op, name) ? range_in(pin[0]) : std::nullopt) {
      set_with_ties(descriptor_, chosen_, name, range->nearest(1));
      descriptor_.set(name, range->nearest(1));
    }
  }
  std::vector<DType> types = limits.working_types();
  if (types.empty()) types = {DType::f32, DType::f16, DType::bf16};
  set("dtype", std::string(name_of(types[between(0, std::ssize(types) - 1)])));
  set("data", static_cast<std::uint64_t>(sources_->content.between(0, 999'999)));
  odd_layout_percent_ = sources_->content(rc::gen::element(0, 30, 30, 80));
}

Draw::~Draw() = default;

Index Draw::between(Index least, Index most) { return sources_->shape.between(least, most); }

std::uint64_t Draw::bits() { return sources_->shape(rc::gen::arbitrary<std::uint64_t>()); }

Index Draw::awkward(Index least, Index most) {
  Index size = between(least, most);
  const Index kind = between(0, 9);
  if (kind < 2) {
    while (size > least && !is_prime(size)) --size;
  } else if (kind < 8) {
    Index tile = Index{8} << between(0, 6);
    while (tile > 8 && (least + tile - 2) / tile * tile > most + 1) tile /= 2;
    while (tile > 8 && tile > most + 1) tile /= 2;
    const Index near = std::max<Index>((size + tile / 2) / tile, 1) * tile + between(-1, 1);
    if (near >= least && near <= most) size = near;
  }
  return size;
}

void Draw::go_on_under(const Limits& limits) {
  limits_ = &limits;
  chosen_.pinned.clear();
  for (const auto& [name, pin] : limits.pinned) {
    for (const std::string& word : pin) {
      if (setting_named(*descriptor_.op, name) != nullptr && matches(descriptor_, name, word))
        chosen_.pinned[name] = {word};
    }
  }
}

bool Draw::is_pinned(std::string_view name) const {
  const Op& op = *descriptor_.op;
  const auto pin = chosen_.pinned.find(chosen_.leader_of(op, name));
  if (pin == chosen_.pinned.end()) return false;
  const std::string& word = pin->second[0];
  return !is_integer_setting(op, name) ||
         (word.find(':') == std::string::npos && !is_tie(op, name, word));
}

void Draw::set(std::string_view name, OptionValue value) {
  if (is_pinned(name)) return;
  const Op& op = *descriptor_.op;
  if (!is_integer_setting(op, name) || chosen_.pinned.empty())
    return descriptor_.set(name, std::move(value));
  const auto pin = chosen_.pinned.find(chosen_.leader_of(op, name));
  if (pin != chosen_.pinned.end()) {
    if (!std::holds_alternative<Index>(value)) return;
    value = nearest_in(pin->second, std::get<Index>(value)).value_or(std::get<Index>(value));
  }
  Descriptor changed = descriptor_;
  try {
    set_with_ties(changed, chosen_, name, value);
    changed.set(name, value);
    descriptor_ = changed;
  } catch (const InvalidInput&) {  // it is tied to a size that cannot be 0
  }
}

Descriptor Draw::after_setting(const std::vector<std::pair<std::string_view, Index>>& sizes) {
  Descriptor before = descriptor_;
  for (const auto& [name, size] : sizes) set(name, size);
  return std::exchange(descriptor_, std::move(before));
}

void Draw::reset(std::string_view name) {
  if (!chosen_.pinned.contains(name) && !limits_->is_required(name))
    (descriptor_.fields.knows(name) ? descriptor_.fields : descriptor_.options).reset(name);
}

void Draw::family() {
  Names families = descriptor_.fields.spec("values").choices;
  std::erase_if(families, is_bulk);
  if (!percent(35)) set("values", word(families));
}

bool Draw::fp8_operands(int chance) {
  if (limits_->dtypes.empty()) return percent(chance);
  return !limits_->fp8_types().empty() && (limits_->working_types().empty() || percent(50));
}

bool Draw::fp4_operands(int chance) {
  if (limits_->dtypes.empty()) return limits_->additions.value_or(false) && percent(chance);
  return limits_->allows(DType::e2m1) && (limits_->fp8_types().empty() || percent(50));
}

std::string Draw::fp8_format() {
  const std::vector<DType> types = limits_->fp8_types();
  if (types.empty()) return word({"e4m3", "e4m3", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"});
  return std::string(name_of(types[between(0, std::ssize(types) - 1)]));
}

void Draw::fit(const Names& sizes, double budget, const std::function<double()>& cost) {
  for (const std::string_view name : sizes) {
    for (Index before = 0; size(name) > 1 && size(name) != before && cost() > budget;) {
      before = size(name);
      set(name, (before + 1) / 2);
    }
  }
}

void Draw::layout(std::string_view tensor, std::initializer_list<int> broadcastable) {
  RandomSource& source = sources_->content;
  if (limits_->dense) return;
  if (limits_->large && !long_ && source.between(0, 1) == 0) {
    // The innermost of these axes that is longer than 1 is the far one.
    descriptor_.strides[std::string(tensor)] =
        source(rc::gen::element<std::string>("far0", "far0+far1", "far0+far1+far2"));
    return;
  }
  if (source.between(0, 99) >= odd_layout_percent_) return;
  std::vector<std::string> choices{"permuted", "swapped", "transposed", "padded",
                                   "sliced",   "spaced",  "unaligned"};
  for (const int axis : broadcastable) choices.push_back(fmt::format("broadcast{}", axis));
  std::string chosen = choices[source.between(0, std::ssize(choices) - 1)];
  const std::string& second = choices[source.between(0, std::ssize(choices) - 1)];
  if (source.between(0, 3) == 0 && second != chosen) chosen += "+" + second;
  descriptor_.strides[std::string(tensor)] = chosen;
}

void Draw::layouts_with_gradients(const Names& tensors) {
  for (const std::string_view tensor : tensors) {
    layout(tensor);
    const TensorSpec* gradient = descriptor_.op->schema.gradient_of(tensor);
    if (gradient != nullptr && flag("backward")) layout(gradient->name);
  }
}

}  // namespace kernvet
