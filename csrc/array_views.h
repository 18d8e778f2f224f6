// Validated views of the NumPy arrays that the bindings receive. Nothing is copied. An invalid array raises ValueError.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <tuple>

#include "parallel.h"

namespace pnpfast {

namespace py = pybind11;

using OptionalArray = std::optional<py::array>;

template <class... Arguments>
[[noreturn]] void throw_value_error(const char* format, const Arguments&... arguments) {
    throw py::value_error(std::string(py::str(format).format(arguments...)));
}

// Returns the data of `array`, which must be C-contiguous and of type T. `name` is for the error message.
template <class T>
T* get_data(const char* name, const py::array& array) {
    if (!py::isinstance<py::array_t<T, py::array::c_style>>(array))
        throw_value_error("{} has dtype {} and strides {}; expected a contiguous {} array", name, array.dtype(),
                          array.attr("strides"), py::dtype::of<T>());
    return static_cast<T*>(const_cast<void*>(array.data()));
}

// The same, for an array that must have exactly this `shape`. Returns null if there is no array.
template <class T = float>
T* get_data(const char* name, const OptionalArray& array, std::initializer_list<Index> shape) {
    if (!array) return nullptr;
    if (!std::equal(shape.begin(), shape.end(), array->shape(), array->shape() + array->ndim()))
        throw_value_error("{} has shape {}; expected {}", name, array->attr("shape"),
                          py::tuple(py::cast(std::vector<Index>(shape))));
    return get_data<T>(name, *array);
}

// A float32 array (B, C, Z, H, W). `data` is null for an optional array that is absent.
struct Batch {
    float* data;
    Index image_count, channel_count;
    Shape shape;

    static Batch from_array(const char* name, const py::array& array) {
        if (array.ndim() != 5 || array.size() == 0)
            throw_value_error("{} has shape {}; expected a non-empty (B, C, Z, H, W)", name, array.attr("shape"));
        const Shape shape{array.shape(2), array.shape(3), array.shape(4)};
        return {get_data<float>(name, array), array.shape(0), array.shape(1), shape};
    }
    // Views an array that must have this batch's B and C, and volumes of the shape `expected`.
    Batch view_matching(const char* name, const OptionalArray& array, Shape expected) const {
        float* const values =
            get_data(name, array, {image_count, channel_count, expected.depth, expected.height, expected.width});
        return {values, image_count, channel_count, expected};
    }
    Batch view_matching(const char* name, const OptionalArray& array) const { return view_matching(name, array, shape); }

    Index image_size() const { return channel_count * shape.size(); }
    float* get_pointer(Index offset) const { return data ? data + offset : nullptr; }
    float* get_volume(Index volume) const { return get_pointer(volume * shape.size()); }
};

// The indices of the columns that the kernels use, looked up by name in ScalarColumn of pnpfast/kernels/scalars.py.
struct ScalarColumns {
    Index column_count;
    Index regularizer_weight, epsilon, floor, floor_stiffness, regularizer_value, gg, pg, pp;
    Index proposal_coefficient, gradient_coefficient, dg, dd, data_slope, data_curvature, step, data_value;

    ScalarColumns(const py::object& enumeration, Index column_count) : column_count(column_count) {
        const auto find_column = [&](const char* name) { return validate_column(enumeration.attr(name).cast<Index>()); };
        regularizer_weight = find_column("REGULARIZER_WEIGHT");
        epsilon = find_column("EPSILON");
        floor = find_column("FLOOR");
        floor_stiffness = find_column("FLOOR_STIFFNESS");
        regularizer_value = find_column("REGULARIZER_VALUE");
        gg = find_column("GG");
        pg = find_column("PG");
        pp = find_column("PP");
        proposal_coefficient = find_column("PROPOSAL_COEFFICIENT");
        gradient_coefficient = find_column("GRADIENT_COEFFICIENT");
        dg = find_column("DG");
        dd = find_column("DD");
        data_slope = find_column("DATA_SLOPE");
        data_curvature = find_column("DATA_CURVATURE");
        step = find_column("STEP");
        data_value = find_column("DATA_VALUE");
    }
    Index validate_column(Index column) const {
        if (column < 0 || column >= column_count)
            throw_value_error("column is {}; expected 0 <= column < {}", column, column_count);
        return column;
    }
};

// ScalarTable.values: a float64 array with one row per image of `batch`.
struct ScalarTable {
    double* data;
    Index column_count;

    ScalarTable(const py::array& array, const ScalarColumns& columns, const Batch& batch)
        : data(get_data<double>("scalars", array, {batch.image_count, columns.column_count})),
          column_count(columns.column_count) {}
    float get_value(Index image, Index column) const { return static_cast<float>(data[image * column_count + column]); }
    // Sets `column` to the sum at `sum_index` of each image.
    void store_sum(Index column, const std::vector<Sums>& totals, int sum_index) const {
        for (std::size_t image = 0; image < totals.size(); ++image)
            data[image * column_count + column] = totals[image][sum_index];
    }
};

// BandTable of pnpfast/kernels/cpu/backend.py, and one for each of z, y and x.
using BandTable = std::tuple<py::array_t<std::int32_t, py::array::c_style>, py::array_t<float, py::array::c_style>,
                             Index, Index, Index>;
using BandTables = std::tuple<BandTable, BandTable, BandTable>;

inline Band view_band(const char* axis, const BandTable& table, Index input_length) {
    const auto& [index, values, input_count, uniform_begin, uniform_end] = table;
    if (input_count != input_length)
        throw_value_error("the input has length {} along {}; the tables expect {}", input_length, axis, input_count);
    const Index term_count = values.shape(0), width = index.shape(0), output_count = index.shape(1);
    return {index.data(), values.data(), term_count, width, output_count, input_count, uniform_begin, uniform_end};
}

inline Bands view_bands(const BandTables& tables, Shape input) {
    const auto& [z, y, x] = tables;
    return {view_band("z", z, input.depth), view_band("y", y, input.height), view_band("x", x, input.width)};
}

}  // namespace pnpfast
