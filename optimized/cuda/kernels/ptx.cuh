// The hardware's instructions, as functions. The kernels have no inline PTX but this and hopper/.
#pragma once

#include "optimized/cuda/runtime/minifloat.h"
#include "support/gpu.h"

// NOLINTBEGIN(bugprone-branch-clone): it takes any two asm statements to be the same.
namespace kernvet::cuda::kernels {

using SharedAddress = Word;  // bytes into the block's shared memory

extern __shared__ __align__(1024) char shared_memory[];

KERNVET_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
// What follows from these is not hoisted out of a loop, where it would hold registers.
KERNVET_DEVICE int unhoisted(int value) {
  asm volatile("" : "+r"(value));
  return value;
}
KERNVET_DEVICE int unhoisted_thread_index() {
  int index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index & (kMostThreads - 1);
}
// The compiler does not see what these are made of, so it leaves the sums that follow as they are.
KERNVET_DEVICE int opaque(int value) {
  asm("" : "+r"(value));
  return value;
}
template <class Byte>
KERNVET_DEVICE Byte* opaque(Byte* pointer) {  // into global memory
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}
KERNVET_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }
KERNVET_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }

KERNVET_DEVICE void sync_block() { __syncthreads(); }
KERNVET_DEVICE Word shuffle_bits(Word value, int from_lane) {
  return __shfl_sync(0xFFFFFFFF, value, from_lane);
}
// From the lane whose number differs from this one's in these bits.
KERNVET_DEVICE float shuffle_across(float value, int lane_bits) {
  return __shfl_xor_sync(0xFFFFFFFF, value, lane_bits);
}

template <class T>
KERNVET_DEVICE T load_global(const void* address) {
  return *static_cast<const T*>(address);
}
template <class T>
KERNVET_DEVICE void store_global(void* address, const T& value) {
  *static_cast<T*>(address) = value;
}
template <class T>
KERNVET_DEVICE T load_shared(SharedAddress address) {
  return *reinterpret_cast<const T*>(shared_memory + address);
}
template <class T>
KERNVET_DEVICE void store_shared(SharedAddress address, const T& value) {
  *reinterpret_cast<T*>(shared_memory + address) = value;
}

KERNVET_DEVICE Word in_shared_space(SharedAddress address) {
  return static_cast<Word>(__cvta_generic_to_shared(shared_memory)) + address;
}

// Fills 16 bytes: `bytes` of them from `from`, and the rest with zeros.
KERNVET_DEVICE void copy_async(SharedAddress to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(in_shared_space(to)),
               "l"(__cvta_generic_to_global(from)), "r"(bytes));
}
// All 16 bytes or none, which takes fewer instructions.
KERNVET_DEVICE void copy_chunk_async(SharedAddress to, const void* from, bool exists) {
  asm volatile(
      "{ .reg .pred absent; setp.eq.b32 absent, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, "
      "absent; }" ::"r"(in_shared_space(to)),
      "l"(__cvta_generic_to_global(from)), "r"(int{exists}));
}
KERNVET_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;"); }
// Until at most this many of the thread's latest groups are in flight. The instruction takes only
// a constant, and waiting for more is safe.
KERNVET_DEVICE void wait_copies(int groups_left) {
  if (groups_left >= 4) {
    asm volatile("cp.async.wait_group 4;" ::: "memory");
  } else if (groups_left >= 2) {
    asm volatile("cp.async.wait_group 2;" ::: "memory");
  } else if (groups_left == 1) {
    asm volatile("cp.async.wait_group 1;" ::: "memory");
  } else {
    asm volatile("cp.async.wait_group 0;" ::: "memory");
  }
}

// Four 8×8 matrices of 16-bit elements. Lanes 8i to 8i+7 name the rows of matrix i.
template <bool kTransposed>
KERNVET_DEVICE void load_matrices(Word (&fragments)[4], SharedAddress row) {
#define KERNVET_LDMATRIX(trans)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" trans ".shared.b16 {%0,%1,%2,%3}, [%4];"         \
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3]) \
               : "r"(in_shared_space(row)))
  if constexpr (kTransposed) {
    KERNVET_LDMATRIX(".trans");
  } else {
    KERNVET_LDMATRIX("");
  }
#undef KERNVET_LDMATRIX
}

// c[16,8] += a[16,K] b[8,K]ᵀ, where K is 32 bytes. FP8 needs sm_89.
template <DType kA, DType kB>
KERNVET_DEVICE void mma(float (&c)[4], const Word (&a)[4], Word b0, Word b1) {
#define KERNVET_MMA(depth, a_type, b_type)                                          \
  if constexpr (kA == DType::a_type && kB == DType::b_type)                         \
  asm volatile("mma.sync.aligned.m16n8k" #depth ".row.col.f32." #a_type "." #b_type \
               ".f32 "                                                              \
               "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"              \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                     \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  static_assert(is_fp8(kA) || kA == kB);
  KERNVET_MMA(16, f16, f16);
  KERNVET_MMA(16, bf16, bf16);
  KERNVET_MMA(32, e4m3, e4m3);
  KERNVET_MMA(32, e4m3, e5m2);
  KERNVET_MMA(32, e5m2, e4m3);
  KERNVET_MMA(32, e5m2, e5m2);
#undef KERNVET_MMA
}

KERNVET_DEVICE void atomic_add(float* address, float value) { atomicAdd(address, value); }
KERNVET_DEVICE void atomic_max(Word* address, Word value) { atomicMax(address, value); }

KERNVET_DEVICE float exp2_approx(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
// Within 1 ulp; 0 for an x beyond 2^126.
KERNVET_DEVICE float reciprocal_approx(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
// Unlike fminf and fmaxf, these keep a NaN.
KERNVET_DEVICE float at_most(float x, float limit) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
  return x;
}
KERNVET_DEVICE float at_least(float x, float limit) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
  return x;
}
KERNVET_DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
KERNVET_DEVICE void sin_cos_turns(double turns, double& sine, double& cosine) {
  sincospi(2 * turns, &sine, &cosine);
}

KERNVET_DEVICE float widen_f16(Word bits) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(static_cast<unsigned short>(bits)));
  return result;
}

// Two values rounded to nearest even.
template <DType kType>
KERNVET_DEVICE Word pack(float low, float high) {
  Word result;
  if constexpr (kType == DType::f16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  }
  return result;
}

// Four values rounded to nearest even, saturating. It needs sm_89.
template <DType kFormat>
KERNVET_DEVICE Word pack_fp8(float a, float b, float c, float d) {
  Word result;
#define KERNVET_CVT(format)                             \
  asm("{ .reg .b16 low, high; cvt.rn.satfinite." format \
      "x2.f32 low, %2, %1; cvt.rn.satfinite." format    \
      "x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }" \
      : "=r"(result)                                    \
      : "f"(a), "f"(b), "f"(c), "f"(d))
  if constexpr (kFormat == DType::e4m3) {
    KERNVET_CVT("e4m3");
  } else {
    KERNVET_CVT("e5m2");
  }
#undef KERNVET_CVT
  return result;
}

}  // namespace kernvet::cuda::kernels
// NOLINTEND(bugprone-branch-clone)
