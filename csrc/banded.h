// The banded operator A = Σ_k Z ⊗ Y_k ⊗ X_k in one pass. For each output row and term k, a linear combination of input
// rows is formed in a scratch row, which stays in cache, and is then filtered along x.

constexpr Index kMaxPendingRows = 36;  // input rows per call of combine_rows
constexpr Index kUnroll = 8;           // independent accumulators

// out[x] = Σ_t coefficients[t]·ψ(source[offsets[t] + x], w[offsets[t] + x]) for x in [begin, end) and t < row_count.
// If `accumulate`, the sum is added to `out`. Unless `Weighted`, ψ(r, w) = r and `w` is not read.
template <bool Weighted>
void combine_rows(Index begin, Index end, Index row_count, const Index* offsets, const float* coefficients,
                  const float* source, const float* w, bool accumulate, float* out) {
    const auto load_scaled_row = [&](auto lanes, Index t) {
        const Vec value = lanes.load(source + offsets[t]);
        return coefficients[t] * (Weighted ? compute_weighted_residual(value, lanes.load(w + offsets[t])) : value);
    };
    Index x = begin;
    for (; x + kUnroll * kLanes <= end; x += kUnroll * kLanes) {
        Vec sum[kUnroll];
        for (Index j = 0; j < kUnroll; ++j) sum[j] = accumulate ? FullVector{x + j * kLanes}.load(out) : Vec{};
        for (Index t = 0; t < row_count; ++t)
            for (Index j = 0; j < kUnroll; ++j) sum[j] += load_scaled_row(FullVector{x + j * kLanes}, t);
        for (Index j = 0; j < kUnroll; ++j) FullVector{x + j * kLanes}.store(out, sum[j]);
    }
    for_each_vector(x, end, [&](auto lanes) {
        Vec sum = accumulate ? lanes.load(out) : Vec{};
        for (Index t = 0; t < row_count; ++t) sum += load_scaled_row(lanes, t);
        lanes.store(out, sum);
    });
}

// Collects any number of rows for combine_rows, and flushes whenever kMaxPendingRows are pending. `w` may be null.
struct RowCombiner {
    Index begin, end;
    const float *source, *w;
    float* out;
    bool accumulate;
    Index row_count, offsets[kMaxPendingRows];
    float coefficients[kMaxPendingRows];

    RowCombiner(Index begin, Index end, const float* source, const float* w, float* out, bool accumulate)
        : begin(begin), end(end), source(source), w(w), out(out), accumulate(accumulate), row_count(0) {}
    void add_row(Index offset, float coefficient) {
        if (coefficient == 0) return;
        if (row_count == kMaxPendingRows) flush();
        offsets[row_count] = offset;
        coefficients[row_count++] = coefficient;
    }
    void flush() {
        const auto combine = w ? combine_rows<true> : combine_rows<false>;
        combine(begin, end, row_count, offsets, coefficients, source, w, accumulate, out);
        accumulate = true;
        row_count = 0;
    }
};

// out[i] = Σ_t band.values[term, t, i]·row[band.index[t, i]] for i in [begin, end), where the stencil is not uniform.
// If `accumulate`, the sum is added to `out`.
inline void filter_by_gather(const Band& band, Index term, Index begin, Index end, const float* row, bool accumulate,
                             float* out) {
    for_each_vector(begin, end, [&](auto lanes) {
        Vec sum = accumulate ? lanes.load(out) : Vec{};
        for (Index tap = 0; tap < band.width; ++tap) {
            Vec gathered{};
            for (Index i = 0; i < lanes.lane_count(); ++i) gathered[i] = row[band.get_input_index(tap, lanes.x + i)];
            sum += lanes.load(band.get_values(term, tap)) * gathered;
        }
        lanes.store(out, sum);
    });
}

// out = row (z, y) of A·ψ(source, w). `source` and `w` are input volumes, and `scratch_row` holds one input row.
inline void compute_output_row(const Bands& bands, Index z, Index y, const float* source, const float* w,
                               float* scratch_row, float* out) {
    const Band& x = bands.x;
    for (Index term = 0; term < x.term_count; ++term) {
        RowCombiner vertical(0, x.input_count, source, w, scratch_row, false);
        for (Index z_tap = 0; z_tap < bands.z.width; ++z_tap)
            for (Index y_tap = 0; y_tap < bands.y.width; ++y_tap) {
                const Index input_z = bands.z.get_input_index(z_tap, z);
                const Index input_y = bands.y.get_input_index(y_tap, y);
                const float coefficient = bands.z.get_values(0, z_tap)[z] * bands.y.get_values(term, y_tap)[y];
                vertical.add_row((input_z * bands.y.input_count + input_y) * x.input_count, coefficient);
            }
        vertical.flush();

        // A uniform stencil is a linear combination of shifted copies of the row.
        const bool accumulate = term > 0;
        RowCombiner horizontal(x.uniform_begin, x.uniform_end, scratch_row, nullptr, out, accumulate);
        for (Index tap = 0; tap < x.width; ++tap) {
            const Index shift = x.get_input_index(tap, x.uniform_begin) - x.uniform_begin;
            horizontal.add_row(shift, x.get_values(term, tap)[x.uniform_begin]);
        }
        horizontal.flush();
        filter_by_gather(x, term, 0, x.uniform_begin, scratch_row, accumulate, out);
        filter_by_gather(x, term, x.uniform_end, x.output_count, scratch_row, accumulate, out);
    }
}

inline Index get_output_offset(const Bands& bands, Index z, Index y) {
    return (z * bands.y.output_count + y) * bands.x.output_count;
}

// out = bands·ψ(r, w) in `rows`, for bands that are already transposed.
//   r, w: volumes of the bands' input shape; `w` may be null
//   out:  a volume of their output shape
inline void adjoint(const Bands& bands, RowRange rows, const float* r, const float* w, float* out, float* scratch) {
    for (Index y = rows.begin; y < rows.end; ++y)
        compute_output_row(bands, rows.z, y, r, w, scratch, out + get_output_offset(bands, rows.z, y));
}

// out = Ad in `rows`. Adds the slope Σ ψ(r, w)·Ad and the curvature Σ |w|·q² to `sums`, where q = Ad, except that
// q = max(Ad − r, 0) at a lower bound that is satisfied (w < 0 and r > 0).
//   d:         a volume of the bands' input shape
//   out, r, w: volumes of their output shape; `w` may be null
inline void forward(const Bands& bands, RowRange rows, const float* d, float* out, const float* r, const float* w,
                    float* scratch, double* sums) {
    for (Index y = rows.begin; y < rows.end; ++y) {
        const Index offset = get_output_offset(bands, rows.z, y);
        compute_output_row(bands, rows.z, y, d, nullptr, scratch, out + offset);
        DotProduct slope, curvature;
        for_each_vector(0, bands.x.output_count, [&](auto lanes) {
            const Vec ad = lanes.load(out + offset);
            const Vec residual = lanes.load(r + offset);
            __builtin_prefetch(r + offset + bands.x.output_count + lanes.x, 0, 2);  // the next row, into L2
            if (w) {
                const Vec weight = lanes.load(w + offset);
                const Vec penalized_change = weight < 0 ? (residual > 0 ? max(ad - residual, Vec{}) : ad) : ad;
                slope.add_product(compute_weighted_residual(residual, weight), ad);
                curvature.add_product(abs(weight) * penalized_change, penalized_change);
            } else {
                slope.add_product(residual, ad);
                curvature.add_product(ad, ad);
            }
        });
        sums[kDataSlope] += slope.compute_sum();
        sums[kDataCurvature] += curvature.compute_sum();
    }
}
