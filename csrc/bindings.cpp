// The module pnpfast.kernels._native. Each function validates its arrays, releases the GIL and runs a kernel in
// parallel. pnpfast/kernels/interface.py and pnpfast/kernels/cpu/convolution.py document the operations.
#include "array_views.h"
#include "parallel.h"

using namespace pnpfast;

namespace {

struct Target {
    std::string name;
    const KernelTable* kernels;
};

// The targets that this CPU can run, fastest first.
std::vector<Target> find_supported_targets() {
    std::vector<Target> targets;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq"))
        targets.push_back({"avx512", &avx512::kernel_table});
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        targets.push_back({"avx2", &avx2::kernel_table});
#endif
    targets.push_back({"baseline", &baseline::kernel_table});
    return targets;
}

std::vector<std::string> list_instruction_sets() {
    std::vector<std::string> names;
    for (const Target& target : find_supported_targets()) names.push_back(target.name);
    return names;
}

// The kernels of one instruction set, and the number of threads that run them.
struct Executor {
    const KernelTable* kernels = nullptr;
    int thread_count;

    Executor(const std::string& instruction_set, int thread_count) : thread_count(thread_count) {
        for (const Target& target : find_supported_targets())
            if (target.name == instruction_set) kernels = target.kernels;
        if (!kernels)
            throw_value_error("instruction_set is {!r}; this CPU supports {}", instruction_set,
                              list_instruction_sets());
    }
    template <class Task>
    std::vector<Sums> run_on_rows(const Batch& batch, Task task) const {
        return for_each_row_range(thread_count, batch.image_count, batch.channel_count, batch.shape, task);
    }
    template <class Task>
    std::vector<Sums> run_on_elements(const Batch& batch, Task task) const {
        return for_each_element_range(thread_count, batch.image_count, batch.image_size(), task);
    }
};

// Geometry of pnpfast/kernels/interface.py: the inverse spacing along z, y and x, and has_floor.
using Geometry = std::pair<std::array<float, 3>, bool>;

Regularizer load_regularizer(const ScalarTable& scalars, const ScalarColumns& columns, Index image,
                             const Geometry& geometry) {
    const auto& [inverse_spacing, has_floor] = geometry;
    const auto& [inverse_spacing_z, inverse_spacing_y, inverse_spacing_x] = inverse_spacing;
    return {scalars.get_value(image, columns.regularizer_weight),
            scalars.get_value(image, columns.epsilon),
            scalars.get_value(image, columns.floor),
            scalars.get_value(image, columns.floor_stiffness),
            inverse_spacing_z,
            inverse_spacing_y,
            inverse_spacing_x,
            has_floor};
}

void forward(const Executor& executor, const BandTables& tables, py::array d_array, py::array out_array,
             py::array r_array, OptionalArray w_array, py::array scalar_array, const ScalarColumns& columns) {
    const Batch d = Batch::from_array("d", d_array);
    const Bands bands = view_bands(tables, d.shape);
    const Batch out = d.view_matching("out", out_array, bands.output_shape());
    const Batch r = out.view_matching("residual", r_array);
    const Batch w = out.view_matching("weights", w_array);
    const ScalarTable scalars(scalar_array, columns, d);
    py::gil_scoped_release released_gil;
    const auto totals = executor.run_on_rows(out, [&](Index, Index volume, RowRange rows, double* sums) {
        executor.kernels->forward(bands, rows, d.get_volume(volume), out.get_volume(volume), r.get_volume(volume),
                                  w.get_volume(volume), get_scratch_rows(d.shape.width), sums);
    });
    scalars.store_sum(columns.data_slope, totals, kDataSlope);
    scalars.store_sum(columns.data_curvature, totals, kDataCurvature);
}

void adjoint(const Executor& executor, const BandTables& tables, py::array r_array, OptionalArray w_array,
             py::array out_array) {
    const Batch r = Batch::from_array("input", r_array);
    const Bands bands = view_bands(tables, r.shape);
    const Batch w = r.view_matching("weights", w_array);
    const Batch out = r.view_matching("out", out_array, bands.output_shape());
    py::gil_scoped_release released_gil;
    executor.run_on_rows(out, [&](Index, Index volume, RowRange rows, double*) {
        executor.kernels->adjoint(bands, rows, r.get_volume(volume), w.get_volume(volume), out.get_volume(volume),
                                  get_scratch_rows(r.shape.width));
    });
}

void add_regularizer_gradient(const Executor& executor, py::array u_array, py::array g_array, py::array p_array,
                              const Geometry& geometry, py::array scalar_array, const ScalarColumns& columns) {
    const Batch u = Batch::from_array("u", u_array);
    const Batch g = u.view_matching("g", g_array);
    const Batch p = u.view_matching("p", p_array);
    const ScalarTable scalars(scalar_array, columns, u);
    py::gil_scoped_release released_gil;
    const auto totals = executor.run_on_rows(u, [&](Index image, Index volume, RowRange rows, double* sums) {
        const Regularizer regularizer = load_regularizer(scalars, columns, image, geometry);
        executor.kernels->add_regularizer_gradient(u.shape, rows, regularizer, u.get_volume(volume),
                                                   g.get_volume(volume), p.get_volume(volume),
                                                   get_scratch_rows(u.shape.width), sums);
    });
    scalars.store_sum(columns.regularizer_value, totals, kRegularizerValue);
    scalars.store_sum(columns.gg, totals, kGG);
    scalars.store_sum(columns.pg, totals, kPG);
    scalars.store_sum(columns.pp, totals, kPP);
}

// Stores R(u − t·d) − R(u) in `change_column`, for the t in `step_column`.
void evaluate_trial_step(const Executor& executor, py::array u_array, py::array d_array, const Geometry& geometry,
                         py::array scalar_array, const ScalarColumns& columns, Index step_column, Index change_column) {
    const Batch u = Batch::from_array("u", u_array);
    const Batch d = u.view_matching("d", d_array);
    const ScalarTable scalars(scalar_array, columns, u);
    columns.validate_column(step_column);
    columns.validate_column(change_column);
    py::gil_scoped_release released_gil;
    const auto totals = executor.run_on_rows(u, [&](Index image, Index volume, RowRange rows, double* sums) {
        const Regularizer regularizer = load_regularizer(scalars, columns, image, geometry);
        executor.kernels->evaluate_trial_step(u.shape, rows, regularizer, u.get_volume(volume), d.get_volume(volume),
                                              scalars.get_value(image, step_column), sums);
    });
    scalars.store_sum(change_column, totals, kRegularizerChange);
}

void project_direction(const Executor& executor, py::array d_array, py::array g_array, py::array scalar_array,
                       const ScalarColumns& columns) {
    const Batch d = Batch::from_array("d", d_array);
    const Batch g = d.view_matching("g", g_array);
    const ScalarTable scalars(scalar_array, columns, d);
    py::gil_scoped_release released_gil;
    const auto totals = executor.run_on_elements(d, [&](Index image, Index offset, Index count, double* sums) {
        const float proposal_coefficient = scalars.get_value(image, columns.proposal_coefficient);
        const float gradient_coefficient = scalars.get_value(image, columns.gradient_coefficient);
        executor.kernels->project_direction(count, proposal_coefficient, gradient_coefficient, d.data + offset,
                                            g.data + offset, sums);
    });
    scalars.store_sum(columns.dg, totals, kDG);
    scalars.store_sum(columns.dd, totals, kDD);
}

void apply_step(const Executor& executor, py::array u_array, py::array d_array, py::array r_array, py::array ad_array,
                OptionalArray w_array, py::array scalar_array, const ScalarColumns& columns) {
    const Batch u = Batch::from_array("u", u_array);
    const Batch d = u.view_matching("d", d_array);
    const Batch r = Batch::from_array("residual", r_array);
    const Batch ad = r.view_matching("ad", ad_array);
    const Batch w = r.view_matching("weights", w_array);
    if (r.image_count != u.image_count)
        throw_value_error("residual has {} images; expected {}, like u", r.image_count, u.image_count);
    const ScalarTable scalars(scalar_array, columns, u);
    py::gil_scoped_release released_gil;
    executor.run_on_elements(u, [&](Index image, Index offset, Index count, double*) {
        const float step = scalars.get_value(image, columns.step);
        executor.kernels->subtract_step(count, step, u.data + offset, d.data + offset);
    });
    const auto totals = executor.run_on_elements(r, [&](Index image, Index offset, Index count, double* sums) {
        const float step = scalars.get_value(image, columns.step);
        executor.kernels->subtract_step(count, step, r.data + offset, ad.data + offset);
        executor.kernels->sum_data_term(count, r.data + offset, w.get_pointer(offset), sums);
    });
    scalars.store_sum(columns.data_value, totals, kDataValue);
}

void update_multiplicatively(const Executor& executor, py::array x_array, py::array y_array, py::array gradient_array,
                             py::array numerator_array, py::array backprojection_array, OptionalArray damping_array,
                             py::array epsilon_array, float momentum, float max_growth, float max_extrapolated_growth) {
    const Batch x = Batch::from_array("x", x_array);
    const Batch y = x.view_matching("y", y_array);
    const Batch gradient = x.view_matching("gradient", gradient_array);
    const Batch numerator = x.view_matching("numerator", numerator_array);
    const Batch backprojection = x.view_matching("backprojection", backprojection_array);
    const Batch damping = x.view_matching("damping", damping_array);
    const float* const epsilon = get_data("epsilon", epsilon_array, {x.image_count, 1, 1, 1, 1});
    py::gil_scoped_release released_gil;
    executor.run_on_elements(x, [&](Index image, Index offset, Index count, double*) {
        executor.kernels->update_multiplicatively(
            count, {x.data + offset, y.data + offset, gradient.data + offset, numerator.data + offset,
                    backprojection.data + offset, damping.get_pointer(offset), epsilon[image], momentum, max_growth,
                    max_extrapolated_growth});
    });
}

// Describes the images `x` and a `state` that covers them, and whose channels hold 2×2 blocks twice and some constants.
PixelBlocks describe_blocks(const py::array& x, const py::array& state) {
    const PixelBlocks blocks{x.shape(1), x.shape(2), x.shape(3), state.shape(1), state.shape(2), state.shape(3)};
    const bool is_covered = 2 * blocks.rows >= blocks.height && 2 * blocks.columns >= blocks.width;
    const bool has_room = blocks.state_channels >= 8 * blocks.channel_count && blocks.state_channels % 2 == 0;
    if (x.size() == 0 || !is_covered || !has_room)
        throw_value_error("a state of shape {} does not fit images of shape {}", state.attr("shape"), x.attr("shape"));
    return blocks;
}

// PixelBlocks and FeatureSources in kernel_table.h give the shapes.
void pack_features(const Executor& executor, py::array x, py::array correction, py::array row_means, Index mean_side,
                   py::array constants, py::array state, py::array out) {
    const PixelBlocks blocks = describe_blocks(x, state);
    const auto [channel_count, height, width, rows, columns, state_channels] = blocks;
    const Index image_count = x.shape(0), mean_rows = divide_rounding_up(height, std::max<Index>(mean_side, 1));
    const FeatureSources sources{get_data("x", x, {image_count, channel_count, height, width}),
                                 get_data("correction", correction, {image_count, channel_count, height, width}),
                                 get_data("row_means", row_means, {image_count, channel_count, mean_rows, width}),
                                 get_data("constants", constants, {image_count, state_channels - 8 * channel_count}),
                                 get_data("state", state, {image_count, rows, columns, state_channels}),
                                 mean_rows,
                                 std::max<Index>(mean_side, 1)};
    float* const features = get_data("out", out, {image_count, rows, columns, 2 * state_channels});
    const Index element_count = out.size();
    py::gil_scoped_release released_gil;
    for_each_chunk(executor.thread_count, image_count, rows, element_count, [&](Index image, Index row, double*) {
        executor.kernels->pack_features(blocks, sources, image, row, features, get_scratch(blocks.scratch_size()));
    });
}

void add_change(const Executor& executor, py::array x_array, py::array output_array, py::array out) {
    const PixelBlocks blocks = describe_blocks(x_array, output_array);
    const auto [channel_count, height, width, rows, columns, state_channels] = blocks;
    const Index image_count = x_array.shape(0), element_count = x_array.size();
    const float* const x = get_data("x", x_array, {image_count, channel_count, height, width});
    const float* const output = get_data("output", output_array, {image_count, rows, columns, state_channels});
    float* const result = get_data("out", out, {image_count, channel_count, height, width});
    py::gil_scoped_release released_gil;
    for_each_chunk(executor.thread_count, image_count, rows, element_count, [&](Index image, Index row, double*) {
        executor.kernels->add_change(blocks, image, row, x, output, result, get_scratch(blocks.scratch_size()));
    });
}

// A WinogradConvolution in which only the input x (B, H, W, C) is set.
WinogradConvolution describe_input(const py::array& x) {
    WinogradConvolution layer{};
    layer.height = x.shape(1);
    layer.width = x.shape(2);
    layer.input_channels = x.shape(3);
    layer.x = get_data("x", x, {x.shape(0), layer.height, layer.width, layer.input_channels});
    return layer;
}

// WinogradConvolution in kernel_table.h gives the shapes.
void convolve_winograd(const Executor& executor, py::array x, py::array weights, OptionalArray bias,
                       OptionalArray addend, bool relu, py::array out) {
    WinogradConvolution layer = describe_input(x);
    const Index image_count = x.shape(0);
    layer.output_channels = out.shape(3);
    const Index panel_width = executor.kernels->panel_width;
    const Index panel_count = divide_rounding_up(layer.output_channels, panel_width);
    layer.weights = get_data("weights", weights, {kCoefficientCount, panel_count, layer.input_channels, panel_width});
    layer.bias = get_data("bias", bias, {layer.output_channels});
    layer.addend = get_data("addend", addend, {image_count, layer.height, layer.width, layer.output_channels});
    layer.out = get_data("out", out, {image_count, layer.height, layer.width, layer.output_channels});
    layer.relu = relu;
    py::gil_scoped_release released_gil;
    const Index tile_count = image_count * layer.tile_rows() * layer.tile_columns();
    const Index tile_size = kTileArea * layer.output_channels;
    for_each_group(executor.thread_count, tile_count, tile_size, layer, executor.kernels->convolve_winograd);
}

// StridedConvolution in kernel_table.h gives the shapes.
void convolve_strided(const Executor& executor, py::array x, py::array weights, py::array out) {
    const Index block_rows = x.shape(0);
    const Index blocks_per_row = x.shape(2);
    const BlockLayout input{x.shape(1), blocks_per_row, x.shape(3)};
    const BlockLayout output{out.shape(1), blocks_per_row, out.shape(3)};
    const Index panel_width = executor.kernels->panel_width;
    const Index panel_count = divide_rounding_up(output.block_size(), panel_width);
    const StridedConvolution layer{
        get_data("x", x, {block_rows, input.row_count, blocks_per_row, input.row_length}),
        get_data("weights", weights, {panel_count, input.block_size(), panel_width}),
        get_data("out", out, {block_rows, output.row_count, blocks_per_row, output.row_length}),
        input, output};
    py::gil_scoped_release released_gil;
    const Index block_count = block_rows * blocks_per_row;
    for_each_group(executor.thread_count, block_count, output.block_size(), layer, executor.kernels->convolve_strided);
}

// `x` is (B, H, W, C) and `out` is (kCoefficientCount, rows, C), with at least one row per tile.
void transform_tiles(const Executor& executor, py::array x, bool is_gradient, py::array out) {
    WinogradConvolution layer = describe_input(x);
    const Index channel_count = layer.input_channels;
    const Index row_count = out.shape(1);
    layer.out = get_data("out", out, {kCoefficientCount, row_count, channel_count});
    const Index tile_count = x.shape(0) * layer.tile_rows() * layer.tile_columns();
    if (row_count < tile_count)
        throw_value_error("out has {} rows; expected at least {}, one per tile of x", row_count, tile_count);
    const std::vector<float> zeros(channel_count);
    py::gil_scoped_release released_gil;
    const Index element_count = kTileArea * tile_count * channel_count;
    for_each_chunk(executor.thread_count, 1, tile_count, element_count, [&](Index, Index tile, double*) {
        executor.kernels->transform_tile(layer, tile, row_count * channel_count, is_gradient, zeros.data());
    });
}

}  // namespace

PYBIND11_MODULE(_native, module) {
    py::class_<Executor>(module, "Executor")
        .def(py::init<const std::string&, int>())
        .def_property_readonly("panel_width", [](const Executor& executor) { return executor.kernels->panel_width; });
    py::class_<ScalarColumns>(module, "ScalarColumns").def(py::init<const py::object&, Index>());
    module.def("list_instruction_sets", list_instruction_sets);
    module.def("forward", forward);
    module.def("adjoint", adjoint);
    module.def("add_regularizer_gradient", add_regularizer_gradient);
    module.def("evaluate_trial_step", evaluate_trial_step);
    module.def("project_direction", project_direction);
    module.def("apply_step", apply_step);
    module.def("update_multiplicatively", update_multiplicatively);
    module.def("pack_features", pack_features);
    module.def("add_change", add_change);
    module.def("convolve_winograd", convolve_winograd);
    module.def("convolve_strided", convolve_strided);
    module.def("transform_tiles", transform_tiles);
}
