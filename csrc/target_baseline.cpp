// The kernels, compiled for the vectors that every CPU of the platform has: SSE2 or NEON.
#include "kernel_table.h"

namespace pnpfast::baseline {
constexpr Index kLanes = 4;
using Vec = float __attribute__((vector_size(4 * kLanes)));

inline Vec load_partial(const float* source, Index count) {
    Vec v{};
    for (Index i = 0; i < count; ++i) v[i] = source[i];
    return v;
}
inline void store_partial(float* target, Index count, Vec v) {
    for (Index i = 0; i < count; ++i) target[i] = v[i];
}
inline Vec sqrt(Vec v) {
    return Vec{__builtin_sqrtf(v[0]), __builtin_sqrtf(v[1]), __builtin_sqrtf(v[2]), __builtin_sqrtf(v[3])};
}

#include "target_body.h"
}  // namespace pnpfast::baseline
