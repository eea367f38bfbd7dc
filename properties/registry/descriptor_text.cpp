// Reading a descriptor needs the registry, since its first word names an op.
#include "properties/op/descriptor.h"
#include "reference/spec/checks.h"

namespace kernvet {

Descriptor parse_descriptor(std::string_view text) {
  const Names words = split(text, " \t\r\n");
  if (words.empty()) reject("the descriptor is empty; it looks like 'attention Sq=3 Sk=5 D=8'");
  Descriptor descriptor(op_named(words[0]));
  Names seen;
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::size_t equals = words[i].find('=');
    if (equals == std::string_view::npos) {
      reject("the descriptor has {}, expected key=value", in_quotes(words[i]));
    }
    const std::string_view key = words[i].substr(0, equals);
    if (contains(seen, key)) reject("the descriptor gives {} twice", in_quotes(key));
    seen.push_back(key);
    descriptor.set_text(key, words[i].substr(equals + 1));
  }
  return descriptor;
}

std::vector<Descriptor> parse_descriptors(std::string_view text) {
  std::vector<Descriptor> sequence;
  for (const std::string_view piece : split(text, ";")) {
    if (!split(piece, " \t\r\n").empty()) sequence.push_back(parse_descriptor(piece));
  }
  if (sequence.empty()) sequence.push_back(parse_descriptor(""));
  return sequence;
}

}  // namespace kernvet
