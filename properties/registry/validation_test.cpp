// Bad input gets a message that names the tensor or option, and what was found.
#include <cmath>

#include "properties/op/values.h"
#include "testing/cases.h"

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

TEST(Validation, Scales) {
  for (const double bad : {0.0, -1.0, 1e300 * 1e300, std::nan("")}) {
    const Tensor scale = doubles({1, 1}, {bad});
    const auto message = HasSubstr("but a scale must be positive and finite");
    EXPECT_THAT(problem("quantize", {{"given_scale", scale}}), message);
    EXPECT_THAT(problem("scaled_matmul", {{"b_scale", scale}}), message);
    EXPECT_THAT(problem("linear fp8=true", {{"x_scale", scale}}), message);
    EXPECT_THAT(problem("attention fp8=true", {{"v_scale", scale}}), message);
  }
  EXPECT_THAT(problem("scaled_matmul", {{"a_scale", {}}}), HasSubstr("needs the tensor a_scale"));
  EXPECT_THAT(problem("scaled_matmul M=3 K=70", {}, R"({"a_block":[1,32]})"),
              HasSubstr("has [3,3] scales"));
  EXPECT_THAT(problem("quantize", {{"amax_history", doubles({1}, {-2})}}),
              HasSubstr("never negative"));
  EXPECT_THAT(problem("quantize", {{"codes", Tensor::zeros(DType::e5m2, {1, 1})}}),
              HasSubstr("option format is e4m3"));
}

TEST(Validation, Rope) {
  EXPECT_THAT(problem("rope D=8", {}, R"({"rotary_dim":5})"),
              HasSubstr("rotary size 5 (option rotary_dim) is odd"));
  EXPECT_THAT(problem("rope", {{"x", floats({1, 1, 1, 7})}}),
              HasSubstr("rotary size 7 (the head size"));
  EXPECT_THAT(problem("rope D=8", {}, R"({"rotary_dim":10})"),
              HasSubstr("expected 2 to the head size, 8"));
  EXPECT_THAT(problem("rope S=4 tables=f32", {}, R"({"pos_offset":1})"),
              HasSubstr("position 4, outside the 4 rows"));
  EXPECT_THAT(problem("rope tables=f32", {{"sin", {}}}),
              HasSubstr("cos is given, but sin is missing"));
}

TEST(Validation, LayerAndItsOps) {
  EXPECT_THAT(problem("rmsnorm E=4", {{"gamma", floats({5})}}),
              HasSubstr("gamma has shape [5], expected [E] = [4]"));
  EXPECT_THAT(problem("rmsnorm", {}, R"({"eps":-1})"), HasSubstr("eps is -1"));
  EXPECT_THAT(problem("swiglu F=4", {{"up", floats({1, 5})}}), HasSubstr("up has shape [1,5]"));
  EXPECT_THAT(problem("linear K=4", {{"weight", floats({2, 5})}}),
              HasSubstr("weight has shape [2,5]"));
  EXPECT_THAT(problem("layer D=4", {}, R"({"num_heads":null})"), HasSubstr("num_heads is needed"));
  EXPECT_THAT(problem("layer D=4", {}, R"({"num_heads":3})"),
              HasSubstr("do not divide into num_heads = 3"));
  EXPECT_THAT(problem("layer F=3", {{"w1", floats({5, 1})}}), HasSubstr("expected [2F,E] = [6,1]"));
  EXPECT_THAT(problem("layer T=3 D=2 pairs=1", {}, R"({"pos_offset":1})"),
              HasSubstr("outside the 3 rows"));
}

}  // namespace
}  // namespace kernvet::testing
