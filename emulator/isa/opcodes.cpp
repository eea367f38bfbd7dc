// This one table says which instructions the emulator has, and which function decodes each. An
// instruction that fits no row is lacking.
#include <unordered_map>

#include "emulator/isa/decoder.h"

namespace kernvet::cuda::ptx {

Decode decode_mov, decode_address_conversion, decode_space_test, decode_mapping_to_block,
    decode_conversion, decode_sum, decode_product, decode_dot_of_bytes, decode_unary_integer,
    decode_binary_integer, decode_logic, decode_shift_left, decode_shift_right, decode_funnel_shift,
    decode_bit_count, decode_bit_field, decode_permutation, decode_truth_table, decode_real,
    decode_approximation, decode_set_predicate, decode_set, decode_selection, decode_test,
    decode_branch, decode_indexed_branch, decode_call, decode_return, decode_exit, decode_trap,
    decode_load_or_store, decode_atomic, decode_barrier, decode_warp_sync, decode_shuffle,
    decode_vote, decode_warp_reduction, decode_match, decode_election, decode_active_mask,
    decode_fence, decode_copy, decode_copy_commit, decode_copy_wait, decode_copy_wait_all,
    decode_arrival_of_copies, decode_bulk_copy, decode_bulk_commit, decode_bulk_wait,
    decode_map_replace, decode_map_publish, decode_proxy_fence, decode_mbarrier_update,
    decode_mbarrier_arrival, decode_mbarrier_wait, decode_matrix_product, decode_matrix_access,
    decode_matrix_transpose, decode_fragment_access, decode_fragment_product, decode_wgmma,
    decode_wgmma_fence, decode_wgmma_commit, decode_wgmma_wait, decode_register_change;
Decode decode_sum_of_difference, decode_bit_mask, decode_extension, decode_nth_set_bit,
    decode_video, decode_pair_of_halves, decode_dot_of_halves, decode_packing_conversion;
Decode decode_rank_of_address, decode_cluster_arrival, decode_cluster_wait, decode_remote_store,
    decode_cancellation, decode_query_of_cancellation, decode_tensor_allocation,
    decode_tensor_load_or_store, decode_tensor_wait, decode_tensor_copy, decode_tensor_product,
    decode_tensor_commit, decode_narrow_product;

namespace {

void decode_real_or_approximation(Decoder& d) {
  d.has("approx") || d.has("full") ? decode_approximation(d) : decode_real(d);
}

void decode_any_product(Decoder& d) {
  const bool has_kind = d.has("kind::f8f6f4") || d.has("block_scale");
  has_kind ? decode_narrow_product(d) : decode_matrix_product(d);
}

template <Decode* kDecodeWhole>
void decode_halves_or(Decoder& d) {
  d.has("s16x2") || d.has("u16x2") ? decode_pair_of_halves(d) : kDecodeWhole(d);
}

constexpr Opcode::Types kReal = Opcode::Types::real, kNotReal = Opcode::Types::not_real;

// Opcodes that share a decoder share a row, with spaces between their names.
constexpr Opcode kOpcodes[] = {
    {"mov", decode_mov},
    {"cvta", decode_address_conversion},
    {"isspacep", decode_space_test},
    {"mapa", decode_mapping_to_block},
    {"getctarank", decode_rank_of_address},
    {"cvt", decode_conversion},
    {"cvt.pack", decode_packing_conversion},
    {"add", decode_halves_or<decode_sum>, kNotReal},
    {"addc sub subc", decode_sum, kNotReal},
    {"mul mul24 mad mad24 madc", decode_product, kNotReal},
    {"sad", decode_sum_of_difference, kNotReal},
    {"dp2a", decode_dot_of_halves, kNotReal},
    {"dp4a", decode_dot_of_bytes, kNotReal},
    {"abs neg", decode_unary_integer, kNotReal},
    {"div rem", decode_binary_integer, kNotReal},
    {"max min", decode_halves_or<decode_binary_integer>, kNotReal},
    {"vabsdiff vadd vmax vmin vset vshl vshr vsub", decode_video, kNotReal},
    {"vabsdiff2 vadd2 vavrg2 vmax2 vmin2 vset2 vsub2", decode_video, kNotReal},
    {"vabsdiff4 vadd4 vavrg4 vmax4 vmin4 vset4 vsub4", decode_video, kNotReal},
    {"and not or xor", decode_logic, kNotReal},
    {"shl", decode_shift_left, kNotReal},
    {"shr", decode_shift_right, kNotReal},
    {"shf", decode_funnel_shift, kNotReal},
    {"bfind clz popc", decode_bit_count, kNotReal},
    {"bfe bfi brev", decode_bit_field, kNotReal},
    {"bmsk", decode_bit_mask, kNotReal},
    {"szext", decode_extension, kNotReal},
    {"fns", decode_nth_set_bit, kNotReal},
    {"prmt", decode_permutation, kNotReal},
    {"lop3", decode_truth_table, kNotReal},
    {"abs add copysign fma mad max min mul neg sub", decode_real, kReal},
    {"cos ex2 lg2 rsqrt sin tanh", decode_approximation, kReal},
    {"div rcp sqrt", decode_real_or_approximation, kReal},
    {"setp", decode_set_predicate},
    {"set", decode_set},
    {"selp", decode_selection},
    {"testp", decode_test},
    {"bra", decode_branch},
    {"brx.idx", decode_indexed_branch},
    {"call", decode_call},
    {"ret", decode_return},
    {"exit", decode_exit},
    {"brkpt trap", decode_trap},
    {"cp.async.bulk.prefetch createpolicy griddepcontrol nanosleep pmevent prefetch prefetchu",
     decode_hint},
    {"ld ldu st", decode_load_or_store},
    {"st.async", decode_remote_store},
    {"atom red", decode_atomic},
    {"bar barrier", decode_barrier},
    {"barrier.cluster.arrive", decode_cluster_arrival},
    {"barrier.cluster.wait", decode_cluster_wait},
    {"clusterlaunchcontrol.try_cancel", decode_cancellation},
    {"clusterlaunchcontrol.query_cancel", decode_query_of_cancellation},
    {"bar.warp.sync", decode_warp_sync},
    {"shfl", decode_shuffle},
    {"vote", decode_vote},
    {"redux", decode_warp_reduction},
    {"match", decode_match},
    {"elect", decode_election},
    {"activemask", decode_active_mask},
    {"fence membar", decode_fence},
    {"cp.async", decode_copy},
    {"cp.async.commit_group", decode_copy_commit},
    {"cp.async.wait_group", decode_copy_wait},
    {"cp.async.wait_all", decode_copy_wait_all},
    {"cp.async.mbarrier.arrive", decode_arrival_of_copies},
    {"cp.async.bulk cp.reduce.async.bulk", decode_bulk_copy},
    {"cp.async.bulk.commit_group", decode_bulk_commit},
    {"cp.async.bulk.wait_group", decode_bulk_wait},
    {"tensormap.replace", decode_map_replace},
    {"tensormap.cp_fenceproxy", decode_map_publish},
    {"fence.proxy", decode_proxy_fence},
    {"mbarrier.init mbarrier.inval mbarrier.expect_tx mbarrier.complete_tx",
     decode_mbarrier_update},
    {"mbarrier.arrive mbarrier.arrive_drop", decode_mbarrier_arrival},
    {"mbarrier.test_wait mbarrier.try_wait", decode_mbarrier_wait},
    {"mma", decode_any_product},
    {"ldmatrix stmatrix", decode_matrix_access},
    {"movmatrix", decode_matrix_transpose},
    {"wmma.load wmma.store", decode_fragment_access},
    {"wmma.mma", decode_fragment_product},
    {"wgmma.mma_async", decode_wgmma},
    {"wgmma.fence", decode_wgmma_fence},
    {"wgmma.commit_group", decode_wgmma_commit},
    {"wgmma.wait_group", decode_wgmma_wait},
    {"setmaxnreg", decode_register_change},
    {"tcgen05.alloc tcgen05.dealloc tcgen05.relinquish_alloc_permit", decode_tensor_allocation},
    {"tcgen05.ld tcgen05.st", decode_tensor_load_or_store},
    {"tcgen05.wait::ld tcgen05.wait::st", decode_tensor_wait},
    {"tcgen05.cp", decode_tensor_copy},
    {"tcgen05.mma", decode_tensor_product},
    {"tcgen05.commit", decode_tensor_commit},
    // CUTLASS and FlashAttention-4 leave these out, so they are not required.
    {"tcgen05.fence::before_thread_sync tcgen05.fence::after_thread_sync", decode_hint},
};

}  // namespace

const Opcode* find_opcode(std::string_view instruction) {
  static const auto by_name = [] {
    std::unordered_multimap<std::string_view, Opcode> opcodes;
    for (const Opcode& row : kOpcodes) {
      for (const std::string_view name : split(row.name, " "))
        opcodes.emplace(name, Opcode{name, row.decode, row.types});
    }
    return opcodes;
  }();
  const Type* type = type_named(instruction.substr(instruction.rfind('.') + 1));
  const Opcode::Types unfit = type != nullptr && type->is_real() ? kNotReal : kReal;
  for (std::string_view name = instruction;; name = name.substr(0, name.rfind('.'))) {
    for (auto [row, end] = by_name.equal_range(name); row != end; ++row) {
      if (row->second.types != unfit) return &row->second;
    }
    if (name.find('.') == std::string_view::npos) return nullptr;
  }
}

}  // namespace kernvet::cuda::ptx
