// A GoogleTest matcher that takes the place of a tolerance. Link kernvet::matcher and GTest::gmock.
//
//   EXPECT_THAT(out, kernvet::IsWithinAllowance("rmsnorm", "out", {{"x", x}, {"gamma", gamma}},
//                                               R"({"eps": 1e-5})"));
#pragma once

#include <gmock/gmock.h>

#include <ostream>
#include <utility>

#include "properties/registry/mismatch.h"

namespace kernvet {

inline void PrintTo(const TensorView& view, std::ostream* stream) {
  *stream << name_of(view.dtype) << to_string(view.shape);
}
inline void PrintTo(const Tensor& tensor, std::ostream* stream) {
  PrintTo(static_cast<const TensorView&>(tensor), stream);
}

// Matches a TensorView that holds `output` of `op` on these inputs.
struct IsWithinAllowance {
  using is_gtest_matcher = void;

  IsWithinAllowance(std::string op_name, std::string output_name, NamedViews input_views,
                    std::string options_json = "{}")
      : op(std::move(op_name)),
        output(std::move(output_name)),
        options(std::move(options_json)),
        inputs(std::move(input_views)) {}

  bool MatchAndExplain(const TensorView& got, std::ostream* explanation) const {
    const std::string mismatch = mismatch_of(op, output, got, inputs, options);
    if (explanation != nullptr && !mismatch.empty()) *explanation << "where\n" << mismatch;
    return mismatch.empty();
  }
  void DescribeTo(std::ostream* stream) const {
    *stream << "is " << op << "'s " << output << ", within its allowance";
  }
  void DescribeNegationTo(std::ostream* stream) const {
    *stream << "is not " << op << "'s " << output << ", within its allowance";
  }

  std::string op, output, options;
  NamedViews inputs;
};

}  // namespace kernvet
