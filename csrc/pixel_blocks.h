// The passes between an image and a recurrent network's 2×2 blocks. Each call processes one row of blocks.
// `scratch` holds 2 rows of pixels per plane, in which the arithmetic is done; pairs of pixels then move as one word.

inline void copy_pair(float* target, const float* source) { __builtin_memcpy(target, source, 2 * sizeof(float)); }

// features = [unshuffle(x − local mean), unshuffle(correction), constants, state], with repeated edges.
inline void pack_features(const PixelBlocks& blocks, const FeatureSources& sources, Index image, Index block_row,
                          float* features, float* scratch) {
    const Index channel_count = blocks.channel_count, height = blocks.height, width = blocks.width;
    const Index block_rows = blocks.rows, block_columns = blocks.columns, state_channels = blocks.state_channels;
    const Index stride = blocks.scratch_stride(), row_count = 4 * channel_count;
    for (Index row = 0; row < 2 * channel_count; ++row) {
        const Index plane = image * channel_count + row / 2;
        const Index y = 2 * block_row + row % 2 < height ? 2 * block_row + row % 2 : height - 1;
        const float position = __builtin_fmaxf((y + 0.5f) / sources.mean_side - 0.5f, 0);
        const Index above = static_cast<Index>(position);
        const float* const upper = sources.row_means + (plane * sources.mean_rows + above) * width;
        const float* const lower = above + 1 < sources.mean_rows ? upper + width : upper;
        const float weight = position - above;
        const Index offset = (plane * height + y) * width;
        float* const detail = scratch + row * stride;
        float* const correction = detail + 2 * channel_count * stride;
        for_each_vector(0, width, [&](auto lanes) {
            const Vec mean = lanes.load(upper) + weight * (lanes.load(lower) - lanes.load(upper));
            lanes.store(detail, lanes.load(sources.x + offset) - mean);
            lanes.store(correction, lanes.load(sources.correction + offset));
        });
        for (Index x = width; x < 2 * block_columns; ++x) {
            detail[x] = detail[width - 1];
            correction[x] = correction[width - 1];
        }
    }
    const Index first_block = (image * block_rows + block_row) * block_columns;
    const Index constant_count = state_channels - 2 * row_count;
    const float* const constants = sources.constants + image * constant_count;
    for (Index column = 0; column < block_columns; ++column) {
        float* const target = features + (first_block + column) * 2 * state_channels;
        const float* const state = sources.state + (first_block + column) * state_channels;
        for (Index row = 0; row < row_count; ++row) copy_pair(target + 2 * row, scratch + row * stride + 2 * column);
        for (Index i = 0; i < constant_count; i += 2) copy_pair(target + 2 * row_count + i, constants + i);
        for_each_vector(0, state_channels, [&](auto lanes) { lanes.store(target + state_channels, lanes.load(state)); });
    }
}

// result = x + pixel_shuffle(the first 4·channel_count channels of `output`), cropped to the image.
inline void add_change(const PixelBlocks& blocks, Index image, Index block_row, const float* x, const float* output,
                       float* result, float* scratch) {
    const Index channel_count = blocks.channel_count, height = blocks.height, width = blocks.width;
    const Index block_rows = blocks.rows, block_columns = blocks.columns, state_channels = blocks.state_channels;
    const Index stride = blocks.scratch_stride();
    const float* block = output + (image * block_rows + block_row) * block_columns * state_channels;
    for (Index column = 0; column < block_columns; ++column, block += state_channels)
        for (Index row = 0; row < 2 * channel_count; ++row)
            copy_pair(scratch + row * stride + 2 * column, block + 2 * row);
    for (Index row = 0; row < 2 * channel_count; ++row) {
        const Index y = 2 * block_row + row % 2;
        if (y >= height) continue;
        const Index offset = ((image * channel_count + row / 2) * height + y) * width;
        const float* const change = scratch + row * stride;
        for_each_vector(0, width, [&](auto lanes) {
            lanes.store(result + offset, lanes.load(x + offset) + lanes.load(change));
        });
    }
}
