#include <fmt/core.h>

#include "properties/op/values.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

TEST(Descriptor, RoundTripsThroughText) {
  const std::string text =
      "attention dtype=bf16 B=2 Sq=17 seqlens_k=3,0 values=peaked data=7 scale=0.1 window=3,-1 "
      "seed=18446744073709551615 strides.k=padded+unaligned";
  EXPECT_EQ(to_string(parse_descriptor(text)), text);
  EXPECT_EQ(to_string(parse_descriptors(text + " ;" + text + ";")), text + "; " + text);
}

TEST(Descriptor, NamesMistakes) {
  const auto problem = [](const char* text) { return rejection([&] { inputs_of(text); }); };
  EXPECT_THAT(problem(""), HasSubstr("is empty"));
  EXPECT_THAT(problem("atention"), HasSubstr("the nearest is 'attention'"));
  EXPECT_THAT(problem("attention Sq"), HasSubstr("expected key=value"));
  EXPECT_THAT(problem("attention Sq=2 Sq=3"), HasSubstr("'Sq' twice"));
  EXPECT_THAT(problem("attention Sq=many"), HasSubstr("Sq is \"many\""));
  EXPECT_THAT(problem("attention D=0"), HasSubstr("at least 1"));
  EXPECT_THAT(problem("attention bias=KQ"), HasSubstr("expected axes such as BHQK"));
  EXPECT_THAT(problem("attention strides.out=broadcast0"), HasSubstr("is an output"));
  EXPECT_THAT(problem("attention Sq=100000000000"), HasSubstr("the limit is"));
}

// Over every value family and type of one descriptor.
std::string fingerprint(const std::string& text, const Names& families) {
  std::uint64_t hash = 0;
  for (const std::string_view family : families) {
    for (const char* dtype : {"f32", "f16", "bf16"}) {
      const Case call = inputs_of(fmt::format("{} dtype={} values={} data=3", text, dtype, family));
      for (const auto& [name, tensor] : call.tensors)
        hash = Stream(hash, name + bits_of(tensor)).bits(0);
    }
  }
  return fmt::format("{:016x}", hash);
}

// Users keep descriptors. A new line's fingerprint is in this test's failure message.
TEST(Descriptor, ReleasedOnesKeepTheirBits) {
  for (const Op* op : all_ops()) {
    std::istringstream lines(contents_of(fmt::format(
        "{}/properties/ops/{}/released_descriptors.txt", KERNVET_SOURCE_DIR, op->name)));
    int count = 0;
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with('#')) continue;
      const Names columns = split(line, "|");
      EXPECT_EQ(fingerprint(std::string(columns[2]), split(columns[1], ",")), columns[0])
          << columns[2];
      ++count;
    }
    EXPECT_GT(count, 0) << op->name;
  }
}

}  // namespace
}  // namespace kernvet::testing
