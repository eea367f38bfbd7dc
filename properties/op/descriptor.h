// A descriptor is one line that yields the same tensors on any machine and in any release:
//
//   attention dtype=bf16 Hq=6 Hkv=2 Sq=17 Sk=65 D=40 Dv=40 data=7 causal=true strides.k=padded
//
// The search draws and shrinks descriptors, never tensors.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "properties/op/case.h"

namespace kernvet {

// By tensor name; layouts.h lists the layouts. An unnamed tensor is dense.
using StrideChoices = std::map<std::string, std::string, std::less<>>;

struct Descriptor {
  const Op* op;
  Options fields;
  Options options;
  StrideChoices strides;

  explicit Descriptor(const Op& of) : op(&of), fields(of.fields), options(of.options) {}

  // Each takes the name of a field or of an option.
  void set(std::string_view name, OptionValue value);
  void set_text(std::string_view name, std::string_view text);  // strides.NAME too

  const OptionValue& value(std::string_view name) const;
  bool is_default(std::string_view name) const;

  Index size(std::string_view field) const { return fields.integer(field); }
  DType dtype() const;
  const std::string& family() const { return fields.word("values"); }
};

// Leaves out whatever has its default.
std::string to_string(const Descriptor& descriptor);
// Several, for faults of stale state, are separated by ';'.
std::string to_string(const std::vector<Descriptor>& sequence);

// These throw InvalidInput.
Descriptor parse_descriptor(std::string_view text);
std::vector<Descriptor> parse_descriptors(std::string_view text);
Case generate(const Descriptor& descriptor);  // validated inputs, dense

}  // namespace kernvet
