// Cooperative groups over a grid and over a cluster. The argument names the one to leave its sync
// out. It exits with 1 if a result is wrong.
#include <cooperative_groups.h>

#include <string_view>

namespace cg = cooperative_groups;

constexpr int kBlocks = 12, kThreads = 64, kRanks = 4;

__global__ void reverse(int* in, int* out, bool syncs) {
  const cg::grid_group grid = cg::this_grid();
  const auto own = static_cast<int>(grid.thread_rank()), count = static_cast<int>(grid.size());
  in[own] = own;
  if (syncs) grid.sync();
  out[own] = in[count - 1 - own];
}

__global__ void __cluster_dims__(kRanks) tally(int* out, bool syncs) {
  __shared__ int counts[kThreads];
  cg::cluster_group cluster = cg::this_cluster();
  counts[threadIdx.x] = 0;
  cluster.sync();
  atomicAdd(cluster.map_shared_rank(counts, threadIdx.x % kRanks) + threadIdx.x / kRanks, 1);
  if (syncs) cluster.sync();
  out[blockIdx.x * kThreads + threadIdx.x] += counts[threadIdx.x];
}

int main(int count, char** words) {
  const std::string_view left_out = count > 1 ? words[1] : "";
  int *in = nullptr, *out = nullptr, first = 0;
  cudaMalloc(&in, sizeof(int) * kBlocks * kThreads);
  cudaMalloc(&out, sizeof(int) * kBlocks * kThreads);
  bool syncs = left_out != "grid";
  void* arguments[] = {static_cast<void*>(&in), static_cast<void*>(&out), &syncs};
  cudaLaunchCooperativeKernel(reverse, kBlocks, kThreads, arguments);
  tally<<<kBlocks, kThreads>>>(out, left_out != "cluster");
  cudaMemcpy(&first, out, sizeof first, cudaMemcpyDeviceToHost);
  return first == kBlocks * kThreads - 1 + kRanks ? 0 : 1;
}
