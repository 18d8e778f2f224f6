// The kernels, compiled for AVX2.
#ifdef __x86_64__
#include <immintrin.h>

#include "kernel_table.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // raised inside GCC 12's own intrinsics
#endif

namespace pnpfast::avx2 {
constexpr Index kLanes = 8;
using Vec = float __attribute__((vector_size(4 * kLanes)));

inline __m256i make_lane_mask(Index count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
inline Vec load_partial(const float* source, Index count) {
    return _mm256_maskload_ps(source, make_lane_mask(count));
}
inline void store_partial(float* target, Index count, Vec v) {
    _mm256_maskstore_ps(target, make_lane_mask(count), v);
}
inline Vec sqrt(Vec v) { return _mm256_sqrt_ps(v); }

#include "target_body.h"
}  // namespace pnpfast::avx2

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
