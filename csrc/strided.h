// A 2×2 convolution of stride 2, or its transpose: one matrix product per block of pixels.

inline void copy_floats(Index count, const float* source, float* target) {
    for_each_vector(0, count, [&](auto lanes) { lanes.store(target, lanes.load(source)); });
}

// Computes `block_count` ≤ kGroupSize blocks of layer.out. `scratch` holds layer.scratch_size() floats.
inline void convolve_strided(const StridedConvolution& layer, Index first_block, Index block_count, float* scratch) {
    const BlockLayout &input = layer.input, &output = layer.output;
    const Index row_stride = layer.row_stride();
    const Index row_count = pad_row_count(block_count);
    float* const products = scratch + kGroupSize * row_stride;
    for (Index row = 0; row < row_count; ++row) {
        const Index block = first_block + (row < block_count ? row : 0);  // padding rows repeat the first block
        for (Index i = 0; i < input.row_count; ++i)
            copy_floats(input.row_length, layer.x + input.get_row_offset(block, i),
                        scratch + row * row_stride + i * input.row_length);
    }
    multiply_group(row_count, input.block_size(), output.block_size(), row_stride, scratch, layer.weights, products);
    for (Index row = 0; row < block_count; ++row)
        for (Index i = 0; i < output.row_count; ++i)
            copy_floats(output.row_length, products + row * row_stride + i * output.row_length,
                        layer.out + output.get_row_offset(first_block + row, i));
}
