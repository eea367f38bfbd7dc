#include "optimized/cpu/ops/layer.h"

#include <atomic>
#include <new>

#include "testing/helpers.h"

namespace {
std::atomic<long> allocations = 0;
}  // namespace

void* operator new(std::size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace kernvet::testing {
namespace {

class CpuLayer : public ::testing::Test {
 protected:
  TensorView zeros(const Shape& shape) {
    return kept.emplace_back(Tensor::zeros(DType::f32, shape));
  }
  LayerWeights weights() {
    return {.ln1_gamma = zeros({24}),
            .wq = zeros({32, 24}),
            .wk = zeros({16, 24}),
            .wv = zeros({16, 24}),
            .wo = zeros({24, 32}),
            .ln2_gamma = zeros({24}),
            .w1 = zeros({80, 24}),
            .w2 = zeros({24, 40})};
  }
  LayerArgs args_for(Index tokens) {
    return {.input = zeros({tokens, 24}),
            .weights = weights(),
            .rope_cos = zeros({tokens, 4}),
            .rope_sin = zeros({tokens, 4}),
            .d_out = zeros({tokens, 24}),
            .out = zeros({tokens, 24}),
            .d_input = zeros({tokens, 24}),
            .gradients = weights(),
            .options = {.num_heads = 4, .num_kv_heads = 2}};
  }
  void both_passes(const LayerArgs& args) {
    cpu::layer_forward(args, workspace);
    cpu::layer_backward(args, workspace);
  }

  std::vector<Tensor> kept;
  cpu::LayerWorkspace workspace;
};

TEST_F(CpuLayer, AllocatesNothingOnceItsWorkspaceHasGrown) {
  const LayerArgs args = args_for(300);
  both_passes(args);
  const long before = allocations;
  const Index bytes = workspace.bytes();
  both_passes(args);
  EXPECT_EQ(allocations - before, 0);
  EXPECT_EQ(workspace.bytes(), bytes);
}

// Below 2048 tokens the number of attention's sets of sums still grows, towards its cap.
TEST_F(CpuLayer, KeepsNoScoreMatrix) {
  both_passes(args_for(2048));
  const Index bytes = workspace.bytes();
  both_passes(args_for(10240));
  EXPECT_LE(workspace.bytes(), 5 * bytes);
}

TEST_F(CpuLayer, BackwardNeedsItsForward) {
  cpu::layer_forward(args_for(5), workspace);
  EXPECT_THAT(rejection([&] { cpu::layer_backward(args_for(6), workspace); }),
              HasSubstr("holds no forward call"));
}

}  // namespace
}  // namespace kernvet::testing
