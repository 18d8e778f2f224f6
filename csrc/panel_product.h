// The matrix product that both convolutions use. Weights are stored in panels of kPanelWidth output channels.

constexpr Index kPanelWidth = 2 * kLanes;

// out = in·panel, while `next_weights` is prefetched.
//   in:    (kProductRows, input_count), with rows `row_stride` apart
//   panel: (input_count, kPanelWidth)
//   out:   (kProductRows, kPanelWidth), with rows `row_stride` apart
inline void multiply_panel(Index input_count, Index row_stride, const float* in, const float* panel,
                           const float* next_weights, float* out) {
    Vec left_sums[kProductRows] = {}, right_sums[kProductRows] = {};
#pragma GCC unroll 4
    for (Index k = 0; k < input_count; ++k) {
        const Vec left_weights = FullVector{2 * k * kLanes}.load(panel);
        const Vec right_weights = FullVector{(2 * k + 1) * kLanes}.load(panel);
        __builtin_prefetch(next_weights + k * kLanes / 2);
#pragma GCC unroll 6
        for (Index row = 0; row < kProductRows; ++row) {
            left_sums[row] += in[row * row_stride + k] * left_weights;
            right_sums[row] += in[row * row_stride + k] * right_weights;
        }
    }
#pragma GCC unroll 6
    for (Index row = 0; row < kProductRows; ++row) {
        FullVector{row * row_stride}.store(out, left_sums[row]);
        FullVector{row * row_stride + kLanes}.store(out, right_sums[row]);
    }
}

// Rounds `row_count` up to a multiple of kProductRows.
inline Index pad_row_count(Index row_count) { return (row_count + kProductRows - 1) / kProductRows * kProductRows; }

// out = in·weights. Returns the end of `weights`.
//   in:      (row_count, input_count), with rows `row_stride` apart; row_count is padded and at most kGroupSize
//   weights: (panels, input_count, kPanelWidth)
//   out:     (row_count, output_count rounded up to whole panels), with rows `row_stride` apart
__attribute__((always_inline)) inline const float* multiply_group(Index row_count, Index input_count,
                                                                  Index output_count, Index row_stride, const float* in,
                                                                  const float* weights, float* out) {
    const Index panel_size = kPanelWidth * input_count;
    for (Index channel = 0; channel < output_count; channel += kPanelWidth, weights += panel_size)
        for (Index row = 0; row < row_count; row += kProductRows) {
            // The products of a full group prefetch the next panel in equal parts.
            const float* const next_weights = weights + panel_size + row * panel_size / kGroupSize;
            multiply_panel(input_count, row_stride, in + row * row_stride, weights, next_weights,
                           out + row * row_stride + channel);
        }
    return weights;
}
