// Bad input gets a message that names the tensor or option, and what was found.
#include "properties/core/test_support.h"
#include "properties/core/values.h"

namespace kernvet::testing {
namespace {

Tensor floats(const Shape& shape) { return Tensor::zeros(DType::f32, shape); }

// An absent tensor is removed.
std::string problem(std::string_view descriptor, const TensorMap& changes = {},
                    const char* options = "{}") {
  Case call = inputs_of(descriptor);
  for (const auto& [name, tensor] : changes) {
    call.tensors[name] = tensor;
    if (!tensor) call.tensors.erase(name);
  }
  return rejection([&] {
    call.options.merge_json(options);
    call.op->plan(call);
  });
}

constexpr const char* kAttention = "attention B=2 Hq=4 Hkv=2 Sq=3 Sk=5 D=8 Dv=6";
constexpr const char* kPacked = "attention B=2 Sq=3 Sk=5 layout=thd";

TEST(AttentionValidation, Shapes) {
  EXPECT_THAT(problem(kAttention, {{"v", {}}}), HasSubstr("tensor 'v' is missing"));
  EXPECT_THAT(problem(kAttention, {{"q", floats({4, 3, 8})}}),
              HasSubstr("q has shape [4,3,8], expected 4 axes"));
  EXPECT_THAT(problem(kAttention, {{"k", floats({2, 2, 5, 7})}}),
              HasSubstr("k has shape [2,2,5,7], expected [B,Hkv,Sk,D] = [2,2,5,8]"));
  EXPECT_THAT(problem(kAttention, {{"v", floats({2, 2, 4, 6})}}),
              HasSubstr("v has shape [2,2,4,6]"));
  EXPECT_THAT(problem(kAttention, {{"q", floats({2, 3, 3, 8})}}),
              HasSubstr("Hq = 3 heads, which is not a multiple"));
  EXPECT_THAT(problem(kAttention, {{"q", floats({2, 0, 3, 8})}}),
              HasSubstr("head count must be at least 1"));
  EXPECT_THAT(problem(kAttention, {{"bias", floats({3, 4})}}),
              HasSubstr("bias has shape [3,4], which does not broadcast"));
  EXPECT_THAT(problem(kAttention, {{"mask", floats({3, 5})}}),
              HasSubstr("mask is f32, expected bool"));
  EXPECT_THAT(problem(kAttention, {{"lse", floats({2, 3, 4})}}),
              HasSubstr("lse has shape [2,3,4]"));
  EXPECT_THAT(problem(kAttention, {{"d_q", floats({2, 4, 3, 8})}}),
              HasSubstr("d_q is given, but d_out is missing"));
}

TEST(AttentionValidation, Lengths) {
  EXPECT_THAT(problem(kAttention, {{"seqlens_k", integer_tensor({5, 6})}}),
              HasSubstr("seqlens_k[1] is 6"));
  EXPECT_THAT(problem(kAttention, {{"cu_seqlens_q", integer_tensor({0, 3})}}),
              HasSubstr("layout is not thd"));
  EXPECT_THAT(problem(kPacked, {{"cu_seqlens_q", integer_tensor({0, 7, 6})}}),
              HasSubstr("cu_seqlens_q decreases from 7 to 6 at index 2"));
  EXPECT_THAT(problem(kPacked, {{"cu_seqlens_k", integer_tensor({0, 5, 11})}}),
              HasSubstr("ends at 11, but k has 10 rows"));
  EXPECT_THAT(problem(kPacked, {{"cu_seqlens_k", {}}}), HasSubstr("needs the tensor cu_seqlens_k"));
}

TEST(AttentionValidation, Options) {
  EXPECT_THAT(problem(kAttention, {}, R"({"dropout_p":1})"),
              HasSubstr("dropout_p is 1, expected a value in [0, 1)"));
  EXPECT_THAT(problem(kAttention, {}, R"({"softcap":-2})"), HasSubstr("softcap is -2"));
  EXPECT_THAT(problem(kAttention, {}, R"({"casual":true})"),
              HasSubstr("unknown option 'casual'; the nearest is 'causal'"));
  EXPECT_THAT(problem(kAttention, {}, R"({"causal":"yes"})"),
              HasSubstr("causal is \"yes\", expected true or false"));
  EXPECT_THAT(problem(kAttention, {}, R"({"window":[3]})"),
              HasSubstr("window is [3], expected two integers"));
  EXPECT_THAT(problem(kAttention, {}, R"({"seed":1e30})"), HasSubstr("expected a 64-bit integer"));
  EXPECT_THAT(problem(kAttention, {}, R"({"precision":"loose"})"),
              HasSubstr("expected any of default"));
}

}  // namespace
}  // namespace kernvet::testing
