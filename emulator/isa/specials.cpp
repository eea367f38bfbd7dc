// The special registers, such as %tid.x.
#include "emulator/isa/decoder.h"
#include "emulator/machine/block.h"

namespace kernvet::cuda::ptx {
namespace {

using B = const Block&;
constexpr std::pair<std::string_view, decltype(Special::value)> kSpecials[] = {
    {"%tid.x", [](B b, Word thread) { return place_in(b.grid.launch.threads, thread)[0]; }},
    {"%tid.y", [](B b, Word thread) { return place_in(b.grid.launch.threads, thread)[1]; }},
    {"%tid.z", [](B b, Word thread) { return place_in(b.grid.launch.threads, thread)[2]; }},
    {"%ctaid.x", [](B b, Word) { return b.place[0]; }},
    {"%ctaid.y", [](B b, Word) { return b.place[1]; }},
    {"%ctaid.z", [](B b, Word) { return b.place[2]; }},
    {"%ntid.x", [](B b, Word) { return b.grid.launch.threads[0]; }},
    {"%ntid.y", [](B b, Word) { return b.grid.launch.threads[1]; }},
    {"%ntid.z", [](B b, Word) { return b.grid.launch.threads[2]; }},
    {"%nctaid.x", [](B b, Word) { return b.grid.launch.blocks[0]; }},
    {"%nctaid.y", [](B b, Word) { return b.grid.launch.blocks[1]; }},
    {"%nctaid.z", [](B b, Word) { return b.grid.launch.blocks[2]; }},
    {"%clusterid.x", [](B b, Word) { return b.place[0] / b.grid.shape.cluster[0]; }},
    {"%clusterid.y", [](B b, Word) { return b.place[1] / b.grid.shape.cluster[1]; }},
    {"%clusterid.z", [](B b, Word) { return b.place[2] / b.grid.shape.cluster[2]; }},
    {"%nclusterid.x", [](B b, Word) { return b.grid.shape.clusters()[0]; }},
    {"%nclusterid.y", [](B b, Word) { return b.grid.shape.clusters()[1]; }},
    {"%nclusterid.z", [](B b, Word) { return b.grid.shape.clusters()[2]; }},
    {"%cluster_ctaid.x", [](B b, Word) { return place_in(b.grid.shape.cluster, b.rank)[0]; }},
    {"%cluster_ctaid.y", [](B b, Word) { return place_in(b.grid.shape.cluster, b.rank)[1]; }},
    {"%cluster_ctaid.z", [](B b, Word) { return place_in(b.grid.shape.cluster, b.rank)[2]; }},
    {"%cluster_ctarank", [](B b, Word) -> Word { return b.rank; }},
    {"%cluster_nctaid.x", [](B b, Word) { return b.grid.shape.cluster[0]; }},
    {"%cluster_nctaid.y", [](B b, Word) { return b.grid.shape.cluster[1]; }},
    {"%cluster_nctaid.z", [](B b, Word) { return b.grid.shape.cluster[2]; }},
    {"%cluster_nctarank", [](B b, Word) -> Word { return b.grid.shape.ranks(); }},
    {"%is_explicit_cluster", [](B b, Word) { return b.grid.launch.cluster || b.grid.kernel.cluster ? kAllLanes : 0; }},
    // The driver hands cooperative groups their workspace in these.
    {"%envreg1", [](B b, Word) -> Word { return b.grid.workspace >> 32; }},
    {"%envreg2", [](B b, Word) -> Word { return b.grid.workspace; }},
    {"%laneid", [](B, Word thread) { return thread % kWarp; }},
    {"%warpid", [](B, Word thread) { return thread / kWarp; }},
    {"%lanemask_eq", [](B, Word thread) { return Word{1} << thread % kWarp; }},
    {"%lanemask_lt", [](B, Word thread) { return (Word{1} << thread % kWarp) - 1; }},
    {"%lanemask_le", [](B, Word thread) { return (Word{2} << thread % kWarp) - 1; }},
    {"%lanemask_gt", [](B, Word thread) { return -(Word{2} << thread % kWarp); }},
    {"%lanemask_ge", [](B, Word thread) { return -(Word{1} << thread % kWarp); }},
    {"%smid", [](B b, Word) { return (b.cluster.index() * b.grid.shape.ranks() + b.rank) % b.grid.gpu.multiprocessors; }},
    {"%nsmid", [](B b, Word) -> Word { return b.grid.gpu.multiprocessors; }},
    {"%dynamic_smem_size", [](B b, Word) -> Word { return b.grid.launch.shared_bytes; }},
    {kSharedStart, [](B b, Word) -> Word { return b.rank << kRankShift; }},
{kDynamicSharedStart, [](B b, Word) -> Word { return (b.rank << kRankShift) + b.grid.kernel.shared_bytes; }},
    {"WARP_SZ", [](B, Word) -> Word { return kWarp; }}};

}  // namespace

Special special_named(std::string_view name) {
  const bool is_of_block =
      name.starts_with("%ctaid") || name.starts_with("%clusterid") || name == "%smid";
  for (const auto& [its_name, value] : kSpecials) {
    if (its_name == name) return {value, is_of_block};
  }
  return {};
}

}  // namespace kernvet::cuda::ptx
