// A 3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray 2016), which needs a quarter of the multiplications.
// An input tile d and a filter g give the output tile Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A. A group of tiles is transformed,
// multiplied and transformed back while it is in the cache. A vector holds consecutive channels of one pixel.

// d = Bᵀd
inline void apply_input_matrix(Vec (&d)[kTransformSide]) {
    const Vec inner_even = d[4] - 4 * d[2];
    const Vec inner_odd = d[3] - 4 * d[1];
    const Vec outer_even = d[4] - d[2];
    const Vec outer_odd = d[3] - d[1];
    d[0] = 4 * (d[0] - d[2]) + outer_even;
    d[5] = d[5] - d[3] - 4 * outer_odd;
    d[1] = inner_even + inner_odd;
    d[2] = inner_even - inner_odd;
    d[3] = outer_even + 2 * outer_odd;
    d[4] = outer_even - 2 * outer_odd;
}

// m[0..3] = Aᵀm
inline void apply_output_matrix(Vec (&m)[kTransformSide]) {
    const Vec inner_sum = m[1] + m[2];
    const Vec inner_difference = m[1] - m[2];
    const Vec outer_sum = m[3] + m[4];
    const Vec outer_difference = m[3] - m[4];
    m[0] += inner_sum + outer_sum;
    m[1] = inner_difference + 2 * outer_difference;
    m[2] = inner_sum + 4 * outer_sum;
    m[3] = inner_difference + 8 * outer_difference + m[5];
}

// d = A·d[1..4]: the adjoint of apply_output_matrix.
inline void apply_output_matrix_adjoint(Vec (&d)[kTransformSide]) {
    const Vec inner_even = d[1] + d[3];
    const Vec inner_odd = d[2] + d[4];
    const Vec outer_even = d[1] + 4 * d[3];
    const Vec outer_odd = 2 * d[2] + 8 * d[4];
    d[0] = d[1];
    d[5] = d[4];
    d[1] = inner_even + inner_odd;
    d[2] = inner_even - inner_odd;
    d[3] = outer_even + outer_odd;
    d[4] = outer_even - outer_odd;
}

// The position of an output tile. Tiles are numbered in row-major order over the batch.
struct Tile {
    Index image, top, left;
    Tile(const WinogradConvolution& layer, Index index)
        : image(index / (layer.tile_columns() * layer.tile_rows())),
          top(index / layer.tile_columns() % layer.tile_rows() * kTileSide),
          left(index % layer.tile_columns() * kTileSide) {}
    // The index in the batch of the pixel (top + i, left + j), or -1 if it is outside the image.
    Index get_pixel_index(const WinogradConvolution& layer, Index i, Index j) const {
        const Index y = top + i, x = left + j;
        if (y < 0 || y >= layer.height || x < 0 || x >= layer.width) return -1;
        return (image * layer.height + y) * layer.width + x;
    }
};

// Applies `transform` along both axes of the 6×6 pixels of layer.x around `tile`.
//   zeros: (input_channels), read in place of pixels outside the image
//   out:   (kCoefficientCount, input_channels), with rows `matrix_stride` apart
template <void transform(Vec (&)[kTransformSide])>
inline void transform_input(const WinogradConvolution& layer, Tile tile, const float* zeros, Index matrix_stride,
                            float* __restrict out) {
    const float* pixels[kTransformSide][kTransformSide];
    for (int i = 0; i < kTransformSide; ++i)
        for (int j = 0; j < kTransformSide; ++j) {
            const Index pixel = tile.get_pixel_index(layer, i - 1, j - 1);
            pixels[i][j] = pixel < 0 ? zeros : layer.x + pixel * layer.input_channels;
        }
    for_each_vector(0, layer.input_channels, [&](auto lanes) {
        Vec columns[kTransformSide][kTransformSide], line[kTransformSide];
        for (int i = 0; i < kTransformSide; ++i) {
            for (int j = 0; j < kTransformSide; ++j) line[j] = lanes.load(pixels[i][j]);
            transform(line);
            for (int j = 0; j < kTransformSide; ++j) columns[j][i] = line[j];
        }
        for (int j = 0; j < kTransformSide; ++j) {
            for (int i = 0; i < kTransformSide; ++i) line[i] = columns[j][i];
            transform(line);
            for (int i = 0; i < kTransformSide; ++i)
                lanes.store(out + (kTransformSide * i + j) * matrix_stride, line[i]);
        }
    });
}

// Stores relu(Aᵀ·products·A + bias) + addend in the pixels of `tile` in layer.out.
//   products:  (kCoefficientCount, output_channels), with rows layer.matrix_stride() apart
//   zeros:     (output_channels), read in place of a missing bias or addend
//   discarded: (output_channels), written in place of pixels outside the image
inline void transform_output(const WinogradConvolution& layer, Tile tile, const float* products, const float* zeros,
                             float* discarded) {
    float* pixels[kTileSide][kTileSide];
    const float* addends[kTileSide][kTileSide];
    for (int i = 0; i < kTileSide; ++i)
        for (int j = 0; j < kTileSide; ++j) {
            const Index pixel = tile.get_pixel_index(layer, i, j);
            pixels[i][j] = pixel < 0 ? discarded : layer.out + pixel * layer.output_channels;
            addends[i][j] = pixel < 0 || !layer.addend ? zeros : layer.addend + pixel * layer.output_channels;
        }
    const Index matrix_stride = layer.matrix_stride();
    const Vec lower_bound = broadcast(layer.relu ? 0 : -__builtin_inff());
    for_each_vector(0, layer.output_channels, [&](auto lanes) {
        const Vec bias = lanes.load(layer.bias ? layer.bias : zeros);
        Vec rows[kTileSide][kTransformSide], line[kTransformSide];
        for (int j = 0; j < kTransformSide; ++j) {
            for (int i = 0; i < kTransformSide; ++i)
                line[i] = FullVector{lanes.x}.load(products + (kTransformSide * i + j) * matrix_stride);
            apply_output_matrix(line);
            for (int i = 0; i < kTileSide; ++i) rows[i][j] = line[i];
        }
        for (int i = 0; i < kTileSide; ++i) {
            for (int j = 0; j < kTransformSide; ++j) line[j] = rows[i][j];
            apply_output_matrix(line);
            for (int j = 0; j < kTileSide; ++j) {
                const Vec activation = max(lower_bound, line[j] + bias);
                lanes.store(pixels[i][j], activation + lanes.load(addends[i][j]));
            }
        }
    });
}

// Computes `tile_count` ≤ kGroupSize tiles of layer.out. `scratch` holds layer.scratch_size() floats: first
// kCoefficientCount + 1 matrices with one row per tile, then two rows. The inputs of coefficient k are in matrix k + 1,
// and its products overwrite matrix k, which has been consumed by then.
inline void convolve_winograd(const WinogradConvolution& layer, Index first_tile, Index tile_count, float* scratch) {
    const Index row_stride = layer.row_stride();
    const Index matrix_stride = layer.matrix_stride();
    float* const zeros = scratch + (kCoefficientCount + 1) * matrix_stride;
    float* const discarded = zeros + row_stride;
    __builtin_memset(zeros, 0, row_stride * sizeof(float));
    const Index row_count = pad_row_count(tile_count);
    for (Index row = 0; row < row_count; ++row) {
        const Tile tile(layer, first_tile + (row < tile_count ? row : 0));  // padding rows repeat the first tile
        float* const inputs = scratch + matrix_stride + row * row_stride;
        transform_input<apply_input_matrix>(layer, tile, zeros, matrix_stride, inputs);
    }
    const float* weights = layer.weights;
    for (float* products = scratch; products < scratch + kCoefficientCount * matrix_stride; products += matrix_stride)
        weights = multiply_group(row_count, layer.input_channels, layer.output_channels, row_stride,
                                 products + matrix_stride, weights, products);
    for (Index row = 0; row < tile_count; ++row)
        transform_output(layer, Tile(layer, first_tile + row), scratch + row * row_stride, zeros, discarded);
}

// For the gradient of the weights: stores Bᵀ d B for one tile d of layer.x, or A d Aᵀ if `is_gradient`.
//   layer.out: (kCoefficientCount, tiles, input_channels), with matrices `matrix_stride` apart
//   zeros:     (input_channels)
inline void transform_tile(const WinogradConvolution& layer, Index tile_index, Index matrix_stride, bool is_gradient,
                           const float* zeros) {
    const auto kernel = is_gradient ? transform_input<apply_output_matrix_adjoint> : transform_input<apply_input_matrix>;
    kernel(layer, Tile(layer, tile_index), zeros, matrix_stride, layer.out + tile_index * layer.input_channels);
}
