// The kernels, compiled for AVX-512.
#ifdef __x86_64__
#include <immintrin.h>

#include "kernel_table.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512vl,avx512dq,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512vl,avx512dq,fma")
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // raised inside GCC 12's own intrinsics
#endif

namespace pnpfast::avx512 {
constexpr Index kLanes = 16;
using Vec = float __attribute__((vector_size(4 * kLanes)));

inline __mmask16 make_lane_mask(Index count) { return static_cast<__mmask16>((1u << count) - 1); }
inline Vec load_partial(const float* source, Index count) {
    return _mm512_maskz_loadu_ps(make_lane_mask(count), source);
}
inline void store_partial(float* target, Index count, Vec v) {
    _mm512_mask_storeu_ps(target, make_lane_mask(count), v);
}
inline Vec sqrt(Vec v) { return _mm512_sqrt_ps(v); }

#include "target_body.h"
}  // namespace pnpfast::avx512

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
