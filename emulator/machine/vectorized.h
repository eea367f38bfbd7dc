// One binary must run on any CPU. So a function that loops over a warp's lanes is compiled once for
// each of x86's vector widths, and the widest that the CPU has is taken. All give the same bits.
#pragma once

namespace kernvet::cuda::ptx {

#if defined(__x86_64__) && defined(__OPTIMIZE__)
template <auto kFunction>
struct ByWidth;

template <class Result, class... Arguments, Result (*kFunction)(Arguments...)>
struct ByWidth<kFunction> {
  [[gnu::target("avx2,fma,bmi2,avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] static Result
  with_avx512(Arguments... arguments) {
    return kFunction(arguments...);
  }
  [[gnu::target("avx2,fma,bmi2"), gnu::flatten]] static Result with_avx2(Arguments... arguments) {
    return kFunction(arguments...);
  }
};

inline int widest_vector_bits() {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2"))
    return 128;
  return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                 __builtin_cpu_supports("avx512vl")
             ? 512
             : 256;
}

// The function, and all that it calls, in the widest form. Keep the pointer that this returns. The
// wider forms may have code of their own.
template <auto kFunction, auto kFor256 = kFunction, auto kFor512 = kFunction>
auto vectorized() {
  const int bits = widest_vector_bits();
  return bits == 512   ? ByWidth<kFor512>::with_avx512
         : bits == 256 ? ByWidth<kFor256>::with_avx2
                       : kFunction;
}
#else
template <auto kFunction, auto... kWider>
auto vectorized() {
  return kFunction;
}
#endif

// Calls that form.
template <auto kFunction, class... Arguments>
[[gnu::always_inline]] inline auto run_vectorized(Arguments&&... arguments) {
  static const auto widest = vectorized<kFunction>();
  return widest(static_cast<Arguments&&>(arguments)...);
}

}  // namespace kernvet::cuda::ptx
