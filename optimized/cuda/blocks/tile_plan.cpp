#include "optimized/cuda/blocks/tile_plan.h"

#include <bit>

#include "reference/spec/checks.h"
#include "support/integers.h"

namespace kernvet::cuda {
namespace {

constexpr int kDeepest = 256, kMostStages = 16;
constexpr int kProducerThreads = 128;

int instruction_depth(DType shared) { return shared == DType::f32 ? 4 : 16; }

SharedLayout lay_out(const TileRequest& request, const TileShape& tile, int stages) {
  const bool forward = tile.pass == Pass::forward, shares_rows = tile.keys > tile.warp_keys;
  const int element = bytes_of(tile.shared), scores = tile.queries * tile.keys;
  const int q_tile = tile.queries * tile.depth * element,
            kv_tile = tile.keys * tile.depth * element;
  const int p_tiles = !forward ? 2 : shares_rows ? 1 : 0;
  SharedLayout layout;
  layout.k = forward ? q_tile : 2 * stages * q_tile;
  layout.v = layout.k + (forward ? stages : 1) * kv_tile;
  layout.p = 2 * layout.v - layout.k;
  layout.keep = layout.p + std::max(p_tiles * scores * element, request.bias ? 4 * scores : 0);
  layout.scratch = layout.keep + (request.dropout ? 4 * tile.queries * ceil_div(tile.keys, 32) : 0);
  layout.end = layout.scratch + (forward && shares_rows ? 4 * 2 * scores / tile.warp_keys : 0);
  if (tile.loop == Loop::lean && !forward) layout.end += stages * tile.queries * 8;
  // K and V each have an mbarrier for "full" and one for "empty".
  if (tile.loop == Loop::warp_specialized) layout.end += stages * 4 * 8;
  // Results leave through an f32 tile that lies over all of these.
  layout.end = std::max(layout.end, 4 * (forward ? tile.queries : tile.keys) * tile.depth);
  return layout;
}

void check_size(std::string_view name, const std::optional<int>& size, int step, int most) {
  if (size && (*size < step || *size > most || *size % step != 0))
    reject("tile plan: {} is {}, expected a multiple of {} up to {}", name, *size, step, most);
}

TileShape overridden(TileShape tile, const TileOverrides& with) {
  const bool whole_rows = tile.keys == tile.warp_keys;
  tile.queries = with.queries.value_or(tile.queries);
  tile.keys = with.keys.value_or(tile.keys);
  tile.warp_queries =
      with.warp_queries.value_or(tile.queries % tile.warp_queries == 0 ? tile.warp_queries : 16);
  tile.warp_keys = with.warp_keys.value_or(whole_rows                        ? tile.keys
                                           : tile.keys % tile.warp_keys == 0 ? tile.warp_keys
                                                                             : 16);
  return tile;
}

TilePlan plan_with(const TileRequest& request, const Gpu& gpu, const TileShape& given) {
  const TileOverrides& with = request.overrides;
  const TileShape tile = overridden(given, with);
  if (tile.queries % tile.warp_queries != 0 || tile.keys % tile.warp_keys != 0) {
    reject("tile plan: the warp tile {} × {} does not divide the block tile {} × {}",
           tile.warp_queries, tile.warp_keys, tile.queries, tile.keys);
  }
  const bool specialized = tile.loop == Loop::warp_specialized;
  const int usual_k_step = specialized ? 64 : instruction_depth(tile.shared);
  TilePlan plan{.request = request,
                .gpu = gpu,
                .shape = tile,
                .k_step = with.k_step.value_or(usual_k_step),
                .consumer_threads = kWarp * tile.warps(),
                .producer_threads = specialized ? kProducerThreads : 0};
  const auto stage = [&](int stages) {
    plan.stages = stages;
    plan.shared = lay_out(request, tile, stages);
    return plan.blocks_per_multiprocessor();
  };
  const int most_stages = tile.pass == Pass::backward ? 2
                          : tile.loop == Loop::lean   ? 1
                                                      : kMostStages;
  // A second stage, unless it would leave a multiprocessor with fewer than 8 warps.
  stage(with.stages.value_or(most_stages > 1 && stage(2) * tile.warps() >= 8 ? 2 : 1));
  const auto built = std::ranges::find(kBuiltTiles, tile);
  const bool has_inputs_for_it = tile.loop == Loop::general || !(request.bias || request.dropout);
  if (built != kBuiltTiles.end() && has_inputs_for_it && plan.k_step == usual_k_step &&
      plan.stages <= most_stages)
    plan.kernel = built - kBuiltTiles.begin();
  return plan;
}

bool fits(const TilePlan& plan) {
  return plan.shared.end <= plan.gpu.shared_per_block && plan.threads() <= kMostThreads;
}

std::string memory_of(const TilePlan& plan) {
  const SharedLayout& at = plan.shared;
  return fmt::format("{} {}, K {}, V {}, {} {}, dropout {}, scratch {}",
                     plan.shape.pass == Pass::forward ? "Q" : "Q and d_out", at.k, at.v - at.k,
                     at.p - at.v, plan.request.bias ? "P and bias" : "P", at.keep - at.p,
                     at.scratch - at.keep, at.end - at.scratch);
}

}  // namespace

TilePrecision TilePrecision::of(std::initializer_list<DType> operands) {
  const auto in_shared = [](DType type) { return is_fp8(type) ? DType::bf16 : type; };
  TilePrecision precision{*operands.begin(), in_shared(*operands.begin())};
  for (const DType type : operands) {
    if (type != DType::none && in_shared(type) != precision.shared) precision.shared = DType::f32;
  }
  return precision;
}

int TilePlan::blocks_per_multiprocessor() const {
  return gpu.shared_per_multiprocessor / (shared.end + kReservedShared);
}

TilePlan plan_tiles(const TileRequest& request, const Gpu& gpu) {
  const TileOverrides& with = request.overrides;
  const DType type = request.precision.shared;
  const Index widest = std::max(request.head_dim, request.value_dim);
  if (std::min(request.head_dim, request.value_dim) < 1)
    reject("tile plan: a head size is below 1");
  if (widest > kDeepest)
    throw Unsupported(fmt::format("the CUDA kernels take head sizes up to {}", kDeepest));
  const int depth = std::max<int>(64, std::bit_ceil(static_cast<unsigned>(widest)));
  check_size("BM", with.queries, 16, 1024);
  check_size("BN", with.keys, 16, 1024);
  check_size("WM", with.warp_queries, 16, 1024);
  check_size("WN", with.warp_keys, 16, 1024);
  check_size("BK", with.k_step, instruction_depth(type), depth);
  check_size("the stage count", with.stages, 1, kMostStages);

  // The first that fits; but one that a kernel runs, and that the rows fill, comes before it.
  std::optional<TilePlan> best;
  const auto rank = [&](const TilePlan& plan) {
    const bool fills =
        plan.shape.queries <= std::max<Index>(64, 2 * request.rows.value_or(1024) - 1);
    return fits(plan) ? 1 + 2 * plan.kernel.has_value() + fills : 0;
  };
  const auto consider = [&](Loop loop) {
    for (const TileShape& tile : kBuiltTiles) {
      if (tile.loop != loop || tile.pass != request.pass || tile.shared != type ||
          tile.depth != depth)
        continue;
      const TilePlan plan = plan_with(request, gpu, tile);
      if (!best || rank(plan) > rank(*best) || rank(*best) == 0) best = plan;
    }
  };
  if (with.algorithm == Algorithm::warp_specialized) {
    if (gpu.arch < 90 || type == DType::f32 || request.pass != Pass::forward)
      throw Unsupported("the warp-specialized plan is for 16-bit forward on sm_90");
    consider(Loop::warp_specialized);
  } else {
    if (request.lean && request.precision.global == type) consider(Loop::lean);
    consider(Loop::general);
  }
  if (!best) throw Unsupported(fmt::format("the CUDA kernels do not take {}", name_of(type)));
  if (!fits(*best)) {
    throw Unsupported(fmt::format(
        "the tile plan {} × {} does not fit sm_{}: it needs {} threads (limit {}) and {} bytes of "
        "shared memory (limit {}): {}",
        best->shape.queries, best->shape.keys, gpu.arch, best->threads(), kMostThreads,
        best->shared.end, gpu.shared_per_block, memory_of(*best)));
  }
  return *best;
}

std::string describe(const TilePlan& plan) {
  const TileShape& tile = plan.shape;
  const TilePrecision& types = plan.request.precision;
  const bool specialized = plan.producer_threads > 0;
  return fmt::format(
      "attention {}{} on sm_{}, D {} and Dv {} padded to {}\n"
      "  precision      global {}, shared {}, accumulator {}\n"
      "  block          BM {} queries × BN {} keys, K step BK {}, {} stage{}\n"
      "  warp           WM {} × WN {}, {} warps\n"
      "  instruction    {}\n"
      "  threads        {} consumer + {} producer\n"
      "  shared memory  {} of {} bytes: {}\n"
      "  kernel         {}\n",
      tile.pass == Pass::forward ? "forward" : "backward", specialized ? ", warp-specialized," : "",
      plan.gpu.arch, plan.request.head_dim, plan.request.value_dim, tile.depth,
      name_of(types.global), name_of(types.shared), name_of(types.accumulator), tile.queries,
      tile.keys, plan.k_step, plan.stages, plan.stages == 1 ? "" : "s", tile.warp_queries,
      tile.warp_keys, tile.warps(),
      specialized                 ? fmt::format("wgmma m64n{}k16", tile.warp_keys)
      : tile.shared == DType::f32 ? "FMA"
                                  : "mma.sync m16n8k16",
      plan.consumer_threads, plan.producer_threads, plan.shared.end, plan.gpu.shared_per_block,
      memory_of(plan),
      !plan.kernel              ? "NONE: no kernel runs this plan"
      : tile.loop == Loop::lean ? "built, with the lean loop"
                                : "built");
}

}  // namespace kernvet::cuda
