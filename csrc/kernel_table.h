// The argument types of the CPU kernels, and the table of kernels that each instruction set provides.
// pnpfast/kernels/interface.py defines the notation. A kernel processes one chunk of one image and knows neither Python
// nor threads: the caller partitions the work and adds the chunks' sums.
#pragma once

#include <cstdint>

namespace pnpfast {

using Index = std::int64_t;

constexpr Index kMaxLanes = 16;  // floats in the widest vector of any target

// A kernel adds its sums to `double sums[kMaxSumCount]`, at these indices. The names are those of ScalarColumn.
enum ForwardSum { kDataSlope, kDataCurvature };
enum GradientSum { kRegularizerValue, kGG, kPG, kPP };
enum TrialStepSum { kRegularizerChange };
enum DirectionSum { kDG, kDD };
enum DataTermSum { kDataValue };
constexpr int kMaxSumCount = 4;

// The shape (Z, H, W) of a volume, which is one channel of one image.
struct Shape {
    Index depth, height, width;
    Index plane_size() const { return height * width; }
    Index size() const { return depth * plane_size(); }
};

// Rows [begin, end) of plane z. The accompanying array arguments point at the start of the volume.
struct RowRange {
    Index z, begin, end;
};

// The parameters λ, ε, b and ν of one image's regularizer R, and the fields of Geometry.
struct Regularizer {
    float weight, epsilon, floor, floor_stiffness;
    float inverse_spacing_z, inverse_spacing_y, inverse_spacing_x;
    bool has_floor;
};

// A Band of pnpfast/kernels/bands.py. Outputs [uniform_begin, uniform_end) share one stencil.
struct Band {
    const std::int32_t* index;  // (width, output_count)
    const float* values;        // (term_count, width, output_count)
    Index term_count, width, output_count, input_count, uniform_begin, uniform_end;
    Index get_input_index(Index tap, Index output) const { return index[tap * output_count + output]; }
    const float* get_values(Index term, Index tap) const { return values + (term * width + tap) * output_count; }
};

struct Bands {
    Band z, y, x;
    Shape output_shape() const { return {z.output_count, y.output_count, x.output_count}; }
};

// The convolutions are matrix products with one row per tile (Winograd) or per block (strided).
constexpr Index kProductRows = 6;               // rows whose products are accumulated in registers together
constexpr Index kGroupSize = 4 * kProductRows;  // rows that one call of a convolution kernel processes

constexpr Index kTileSide = 4;                   // output pixels per side of a Winograd tile
constexpr Index kTileArea = kTileSide * kTileSide;
constexpr Index kTransformSide = kTileSide + 2;  // input pixels, and coefficients, per side of a tile
constexpr Index kCoefficientCount = kTransformSide * kTransformSide;

// The stride in floats of scratch rows that hold either the inputs or the outputs of a product, in whole panels.
inline Index compute_row_stride(Index input_count, Index output_count) {
    const Index length = input_count > output_count ? input_count : output_count;
    return ((length - 1) | (2 * kMaxLanes - 1)) + 1;
}

// out = relu(weights ⋆ x + bias) + addend: a 3×3 convolution with zero padding.
struct WinogradConvolution {
    const float* x;        // (B, height, width, input_channels)
    const float* weights;  // (kCoefficientCount, panels, input_channels, panel_width), already transformed
    const float* bias;     // (output_channels), or null
    const float* addend;   // like out, or null
    float* out;            // (B, height, width, output_channels)
    Index height, width, input_channels, output_channels;
    bool relu;
    Index tile_rows() const { return (height + kTileSide - 1) / kTileSide; }
    Index tile_columns() const { return (width + kTileSide - 1) / kTileSide; }
    Index row_stride() const { return compute_row_stride(input_channels, output_channels); }
    // Scratch holds one matrix per coefficient. The padding maps the matrices to different cache sets.
    Index matrix_stride() const { return kGroupSize * row_stride() + kMaxLanes; }
    Index scratch_size() const { return (kCoefficientCount + 1) * matrix_stride() + 2 * row_stride(); }
};

// An array (any, row_count, blocks_per_row, row_length), read as blocks of row_count × row_length values.
struct BlockLayout {
    Index row_count, blocks_per_row, row_length;
    Index block_size() const { return row_count * row_length; }
    Index get_row_offset(Index block, Index row) const {
        const Index array_row = block / blocks_per_row * row_count + row;
        return (array_row * blocks_per_row + block % blocks_per_row) * row_length;
    }
};

// Each block of out = the same block of x, times the weight matrix.
struct StridedConvolution {
    const float* x;        // in the layout `input`
    const float* weights;  // (panels, input.block_size(), panel_width)
    float* out;            // in the layout `output`
    BlockLayout input, output;
    Index row_stride() const { return compute_row_stride(input.block_size(), output.block_size()) + kMaxLanes; }
    Index scratch_size() const { return 2 * kGroupSize * row_stride(); }
};

// The `scratch` of a kernel that takes a RowRange has this many rows, each kMaxLanes longer than an input row.
constexpr Index kScratchRows = 5;

// The arguments of Backend.update_multiplicatively for one image. `damping` may be null.
struct MultiplicativeUpdate {
    float *x, *y;
    const float *gradient, *numerator, *backprojection, *damping;
    float epsilon, momentum, max_growth, max_extrapolated_growth;
};

// Images (B, channel_count, height, width), and a recurrent network's state (B, rows, columns, state_channels).
struct PixelBlocks {
    Index channel_count, height, width, rows, columns, state_channels;
    Index scratch_stride() const { return 2 * columns + kMaxLanes; }
    Index scratch_size() const { return 4 * channel_count * scratch_stride(); }
};

struct FeatureSources {
    const float *x, *correction;  // images
    const float* row_means;       // (B, channel_count, mean_rows, width): the local mean of every `mean_side` rows
    const float* constants;       // (B, state_channels − 8·channel_count)
    const float* state;
    Index mean_rows, mean_side;
};

// Each kernel is documented at its definition.
struct KernelTable {
    // banded.h
    void (*forward)(const Bands&, RowRange, const float* d, float* out, const float* r, const float* w, float* scratch,
                    double* sums);
    void (*adjoint)(const Bands&, RowRange, const float* r, const float* w, float* out, float* scratch);
    // regularizer.h
    void (*add_regularizer_gradient)(Shape, RowRange, const Regularizer&, const float* u, float* g, const float* p,
                                     float* scratch, double* sums);
    void (*evaluate_trial_step)(Shape, RowRange, const Regularizer&, const float* u, const float* d, float step,
                                double* sums);
    // elementwise.h
    void (*project_direction)(Index count, float proposal_coefficient, float gradient_coefficient, float* d,
                              const float* g, double* sums);
    void (*subtract_step)(Index count, float step, float* x, const float* direction);
    void (*sum_data_term)(Index count, const float* r, const float* w, double* sums);
    void (*update_multiplicatively)(Index count, const MultiplicativeUpdate&);
    // pixel_blocks.h
    void (*pack_features)(const PixelBlocks&, const FeatureSources&, Index image, Index block_row, float* features,
                          float* scratch);
    void (*add_change)(const PixelBlocks&, Index image, Index block_row, const float* x, const float* output,
                       float* result, float* scratch);
    // winograd.h
    void (*convolve_winograd)(const WinogradConvolution&, Index first_tile, Index tile_count, float* scratch);
    void (*transform_tile)(const WinogradConvolution&, Index tile_index, Index matrix_stride, bool is_gradient,
                           const float* zeros);
    // strided.h
    void (*convolve_strided)(const StridedConvolution&, Index first_block, Index block_count, float* scratch);
    Index panel_width;  // output channels that are contiguous in a convolution's weights
};

namespace avx512 { extern const KernelTable kernel_table; }
namespace avx2 { extern const KernelTable kernel_table; }
namespace baseline { extern const KernelTable kernel_table; }

}  // namespace pnpfast
