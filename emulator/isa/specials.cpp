// The special registers, such as %tid.x.
#include "emulator/isa/decoder.h"
#include "emulator/machine/block.h"

namespace kernvet::cuda::ptx {
namespace {

template <int kAxis>
Word coordinate(Word index, const Extent& extent) {
  for (int axis = 0; axis < kAxis; ++axis) index /= extent[axis];
  return index % extent[kAxis];
}

template <Word kValue>
Word constant(const Block& /*block*/, Word /*thread*/) {
  return kValue;
}

using B = const Block&;
constexpr std::pair<std::string_view, decltype(Special::value)> kSpecials[] = {
    {"%tid.x", [](B b, Word thread) { return coordinate<0>(thread, b.grid.launch.threads); }},
    {"%tid.y", [](B b, Word thread) { return coordinate<1>(thread, b.grid.launch.threads); }},
    {"%tid.z", [](B b, Word thread) { return coordinate<2>(thread, b.grid.launch.threads); }},
    {"%ctaid.x", [](B b, Word) { return coordinate<0>(b.index(), b.grid.launch.blocks); }},
    {"%ctaid.y", [](B b, Word) { return coordinate<1>(b.index(), b.grid.launch.blocks); }},
    {"%ctaid.z", [](B b, Word) { return coordinate<2>(b.index(), b.grid.launch.blocks); }},
    {"%ntid.x", [](B b, Word) { return b.grid.launch.threads[0]; }},
    {"%ntid.y", [](B b, Word) { return b.grid.launch.threads[1]; }},
    {"%ntid.z", [](B b, Word) { return b.grid.launch.threads[2]; }},
    {"%nctaid.x", [](B b, Word) { return b.grid.launch.blocks[0]; }},
    {"%nctaid.y", [](B b, Word) { return b.grid.launch.blocks[1]; }},
    {"%nctaid.z", [](B b, Word) { return b.grid.launch.blocks[2]; }},
    // Each block is a cluster of its own.
    {"%clusterid.x", [](B b, Word) { return coordinate<0>(b.index(), b.grid.launch.blocks); }},
    {"%clusterid.y", [](B b, Word) { return coordinate<1>(b.index(), b.grid.launch.blocks); }},
    {"%clusterid.z", [](B b, Word) { return coordinate<2>(b.index(), b.grid.launch.blocks); }},
    {"%nclusterid.x", [](B b, Word) { return b.grid.launch.blocks[0]; }},
    {"%nclusterid.y", [](B b, Word) { return b.grid.launch.blocks[1]; }},
    {"%nclusterid.z", [](B b, Word) { return b.grid.launch.blocks[2]; }},
    {"%cluster_ctaid.x", constant<0>},
    {"%cluster_ctaid.y", constant<0>},
    {"%cluster_ctaid.z", constant<0>},
    {"%cluster_ctarank", constant<0>},
    {"%cluster_nctaid.x", constant<1>},
    {"%cluster_nctaid.y", constant<1>},
    {"%cluster_nctaid.z", constant<1>},
    {"%cluster_nctarank", constant<1>},
    {"%laneid", [](B, Word thread) { return thread % kWarp; }},
    {"%warpid", [](B, Word thread) { return thread / kWarp; }},
    {"%lanemask_eq", [](B, Word thread) { return Word{1} << thread % kWarp; }},
    {"%lanemask_lt", [](B, Word thread) { return (Word{1} << thread % kWarp) - 1; }},
    {"%lanemask_le", [](B, Word thread) { return (Word{2} << thread % kWarp) - 1; }},
    {"%lanemask_gt", [](B, Word thread) { return -(Word{2} << thread % kWarp); }},
    {"%lanemask_ge", [](B, Word thread) { return -(Word{1} << thread % kWarp); }},
    {"%smid", [](B b, Word) { return b.index() % b.grid.gpu.multiprocessors; }},
    {"%nsmid", [](B b, Word) -> Word { return b.grid.gpu.multiprocessors; }},
    {"%dynamic_smem_size", [](B b, Word) -> Word { return b.grid.launch.shared_bytes; }},
    {kDynamicSharedStart, [](B b, Word) -> Word { return b.grid.kernel.shared_bytes; }},
    {"WARP_SZ", constant<kWarp>}};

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
