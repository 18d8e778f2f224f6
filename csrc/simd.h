// Vector helpers. A loop body is written once, as a generic lambda of `lanes`: a FullVector or a PartialVector.

inline Vec broadcast(float value) { return value - Vec{}; }
inline Vec min(Vec a, Vec b) { return a < b ? a : b; }
inline Vec max(Vec a, Vec b) { return a > b ? a : b; }
inline Vec abs(Vec v) { return max(v, -v); }

inline double sum_lanes(Vec v) {
    float sum = 0;
    for (Index i = 0; i < kLanes; ++i) sum += v[i];
    return sum;
}

// Σ a·b. Three accumulators are used in rotation, which hides the latency of the addition.
struct DotProduct {
    Vec oldest{}, middle{}, newest{};
    void add_product(Vec a, Vec b) {
        const Vec sum = oldest + a * b;
        oldest = middle;
        middle = newest;
        newest = sum;
    }
    double compute_sum() const { return sum_lanes(oldest + middle + newest); }
};

// ψ(r, w) = |w|·r, or |w|·min(r, 0) where w < 0 marks a lower bound.
inline Vec compute_weighted_residual(Vec r, Vec w) { return abs(w) * (w < 0 ? min(r, Vec{}) : r); }

// Elements [x, x + kLanes) of a row.
struct FullVector {
    Index x;
    Vec load(const float* row) const {
        Vec v;
        __builtin_memcpy(&v, row + x, sizeof v);
        return v;
    }
    void store(float* row, Vec v) const { __builtin_memcpy(row + x, &v, sizeof v); }
    // row[i + 1] − row[i]. Element x + kLanes must exist.
    Vec load_difference(const float* row) const { return load(row + 1) - load(row); }
    Vec zero_unused_lanes(Vec v) const { return v; }
    Index lane_count() const { return kLanes; }
};

// The last `size` elements of a row, from x on, with 1 ≤ size ≤ kLanes. The other lanes load as zero.
struct PartialVector {
    Index x, size;
    Vec load(const float* row) const { return load_partial(row + x, size); }
    void store(float* row, Vec v) const { store_partial(row + x, size, v); }
    // row[i + 1] − row[i], and zero for the last element.
    Vec load_difference(const float* row) const {
        return load_partial(row + x + 1, size - 1) - load_partial(row + x, size - 1);
    }
    Vec zero_unused_lanes(Vec v) const { return load_partial(reinterpret_cast<const float*>(&v), size); }
    Index lane_count() const { return size; }
};

// Calls body(lanes) for each vector of [begin, end). A full last vector is not masked, which is faster on some CPUs.
template <class Body>
__attribute__((always_inline)) inline void for_each_vector(Index begin, Index end, Body body) {
    Index x = begin;
    for (; x + kLanes <= end; x += kLanes) body(FullVector{x});
    if (x < end) body(PartialVector{x, end - x});
}

// Like for_each_vector, but the last vector is always a PartialVector, as `load_difference` requires.
template <class Body>
__attribute__((always_inline)) inline void for_each_vector_mask_last(Index begin, Index end, Body body) {
    Index x = begin;
    for (; x + kLanes < end; x += kLanes) body(FullVector{x});
    if (x < end) body(PartialVector{x, end - x});
}
