// Hopper's own instructions. This folder is compiled for sm_90a, and no other GPU can run it.
#pragma once

#include "optimized/cuda/kernels/primitives.cuh"
#include "optimized/cuda/runtime/tensor_map.h"

namespace kernvet::cuda::kernels {

inline constexpr int kWarpgroupThreads = 4 * kWarp;

// A barrier of only some whole warps. Number 0 is sync_block's.
template <int kNumber, int kThreads>
KERNVET_DEVICE void sync_some() {
  asm volatile("bar.sync %0, %1;" ::"n"(kNumber), "n"(kThreads) : "memory");
}

// A whole warpgroup gives registers to the block's pool, or waits for them.
template <int kEach>
KERNVET_DEVICE void keep_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kEach));
}
template <int kEach>
KERNVET_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kEach));
}

// Lets TMA and wgmma see what this thread has written to shared memory.
KERNVET_DEVICE void publish_shared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Eight bytes of shared memory. A phase ends with so many arrivals, and the bytes that they expect.
struct Mbarrier {
  SharedAddress address;

  KERNVET_DEVICE void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(in_shared_space(address)),
                 "r"(arrivals)
                 : "memory");
  }
  KERNVET_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(in_shared_space(address))
                 : "memory");
  }
  KERNVET_DEVICE void arrive_expecting(int bytes) const {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(in_shared_space(address)),
        "r"(bytes)
        : "memory");
  }
  // Until the phase of this parity has ended. That before the first is odd.
  KERNVET_DEVICE void wait(int parity) const {
    asm volatile(
        "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
        " @!ended bra again; }" ::"r"(in_shared_space(address)),
        "r"(parity)
        : "memory");
  }
};

// TMA copies the map's box from this corner, innermost axis first, and counts its bytes on `done`.
KERNVET_DEVICE void copy_box(SharedAddress to, const TensorMap& map, int column, int row, int head,
                             int batch, Mbarrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(in_shared_space(to)),
      "l"(&map), "r"(column), "r"(row), "r"(head), "r"(batch), "r"(in_shared_space(done.address))
      : "memory");
}

// Where wgmma finds rows of 128 bytes, swizzled as TMA leaves them. `panel_bytes` leads to the next
// 64 columns, which only a transposed operand needs.
KERNVET_DEVICE std::uint64_t matrix_descriptor(SharedAddress start, Word panel_bytes) {
  constexpr Word kEightRows = 1024 >> 4, kSwizzle128 = Word{1} << 30;
  return std::uint64_t{kSwizzle128 | kEightRows} << 32 | panel_bytes >> 4 << 16 |
         (in_shared_space(start) & 0x3FFFF) >> 4;
}

// A warpgroup's products are started, committed as a group, and waited for.
KERNVET_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KERNVET_DEVICE void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int kGroupsLeft>
KERNVET_DEVICE void wait_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kGroupsLeft) : "memory");
}
// Keeps the compiler from moving a register's uses across those three.
KERNVET_DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
KERNVET_DEVICE void pin(Word& value) { asm volatile("" : "+r"(value)::"memory"); }

#define KERNVET_4_SUMS(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define KERNVET_32_SUMS(n)                                                                      \
  KERNVET_4_SUMS(n), KERNVET_4_SUMS((n) + 1), KERNVET_4_SUMS((n) + 2), KERNVET_4_SUMS((n) + 3), \
      KERNVET_4_SUMS((n) + 4), KERNVET_4_SUMS((n) + 5), KERNVET_4_SUMS((n) + 6),                \
      KERNVET_4_SUMS((n) + 7)
#define KERNVET_FIRST_32                                                                       \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24," \
  "%25,%26,%27,%28,%29,%30,%31"
#define KERNVET_SECOND_32                                                                     \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53," \
  "%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
// The operands after the sums are numbered from 32 or from 64, so each width has its own text.
#define KERNVET_WGMMA(type, after_32, after_64, ...)                           \
  if constexpr (kType == DType::type && kColumns == 64)                        \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." #type "." #type \
                 " {" KERNVET_FIRST_32 "}, " after_32 ";"                      \
                 : KERNVET_32_SUMS(0)                                          \
                 : __VA_ARGS__);                                               \
  if constexpr (kType == DType::type && kColumns == 128)                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32." #type "." #type  \
               " {" KERNVET_FIRST_32 KERNVET_SECOND_32 "}, " after_64 ";"      \
               : KERNVET_32_SUMS(0), KERNVET_32_SUMS(8)                        \
               : __VA_ARGS__)
#define KERNVET_WGMMA_OF_EITHER_TYPE(...)           \
  static_assert(kColumns == 64 || kColumns == 128); \
  KERNVET_WGMMA(f16, __VA_ARGS__);                  \
  KERNVET_WGMMA(bf16, __VA_ARGS__)

// c[64,kColumns] = a[64,16] b[kColumns,16]ᵀ, plus c if kAdds. A warp has 16 rows, as for mma.
template <DType kType, int kColumns, bool kAdds>
KERNVET_DEVICE void start_product(float (*c)[4], std::uint64_t a, std::uint64_t b) {
  KERNVET_WGMMA_OF_EITHER_TYPE("%32, %33, %34, 1, 1, 0, 0", "%64, %65, %66, 1, 1, 0, 0", "l"(a),
                               "l"(b), "n"(int{kAdds}));
}

// c[64,kColumns] += a[64,16] b[16,kColumns], with `a` in registers.
template <DType kType, int kColumns>
KERNVET_DEVICE void start_product(float (*c)[4], const Word (&a)[4], std::uint64_t b) {
  KERNVET_WGMMA_OF_EITHER_TYPE("{%32,%33,%34,%35}, %36, 1, 1, 1, 1",
                               "{%64,%65,%66,%67}, %68, 1, 1, 1, 1", "r"(a[0]), "r"(a[1]),
                               "r"(a[2]), "r"(a[3]), "l"(b));
}

}  // namespace kernvet::cuda::kernels
