// The kernels of the regularizer R(u) = Σ λ·h(|∇u|) + ν/2·min(u − b, 0)²: its value and gradient, and its change along a
// direction. The arrays u, g, p and d are volumes of the given `shape`. `IsVolume` is shape.depth > 1.

// ∇u at one vector of pixels.
template <bool IsVolume>
struct Differences {
    Vec z, y, x;
    Vec compute_norm() const { return sqrt(IsVolume ? z * z + y * y + x * x : y * y + x * x); }
    // ∇(u − step·d), given ∇d.
    Differences subtract_scaled(float step, const Differences& d) const {
        return {z - step * d.z, y - step * d.y, x - step * d.x};
    }
};

// The offset of a row in its volume, and those of its successors relative to it, which are zero at the border.
template <bool IsVolume>
struct Row {
    Index offset, next_y, next_z;
    Row(Shape shape, Index z, Index y)
        : offset(z * shape.plane_size() + y * shape.width),
          next_y(y + 1 < shape.height ? shape.width : 0),
          next_z(z + 1 < shape.depth ? shape.plane_size() : 0) {}

    // Forward differences divided by the spacing. They are zero across the border.
    template <class Lanes>
    Differences<IsVolume> load_differences(Lanes lanes, const float* volume, const Regularizer& regularizer) const {
        const float* row = volume + offset;
        const Vec value = lanes.load(row);
        return {IsVolume ? (lanes.load(row + next_z) - value) * regularizer.inverse_spacing_z : Vec{},
                (lanes.load(row + next_y) - value) * regularizer.inverse_spacing_y,
                lanes.load_difference(row) * regularizer.inverse_spacing_x};
    }
};

// ε·h(norm)
inline Vec compute_scaled_huber(Vec norm, float epsilon) {
    const Vec clamped_norm = min(norm, broadcast(epsilon));
    return clamped_norm * (norm - 0.5f * clamped_norm);
}

// min(u − b, 0)
inline Vec compute_floor_violation(Vec u, float floor) { return min(u - floor, Vec{}); }

// Stores the flux λ·∇u / max(|∇u|, ε) of row (z, y), divided by the spacing, in one row of shape.width floats per axis.
// Returns the row's Σ ε·h(|∇u|).
template <bool IsVolume>
double compute_fluxes(Shape shape, Index z, Index y, const Regularizer regularizer, const float* u, float* flux_z,
                      float* flux_y, float* flux_x) {
    const Row<IsVolume> row(shape, z, y);
    Vec huber_sum{};
    for_each_vector_mask_last(0, shape.width, [&](auto lanes) {
        const auto differences = row.load_differences(lanes, u, regularizer);
        const Vec norm = differences.compute_norm();
        const Vec diffusivity = regularizer.weight / max(norm, broadcast(regularizer.epsilon));
        huber_sum += compute_scaled_huber(norm, regularizer.epsilon);
        if (IsVolume) lanes.store(flux_z, diffusivity * differences.z * regularizer.inverse_spacing_z);
        lanes.store(flux_y, diffusivity * differences.y * regularizer.inverse_spacing_y);
        lanes.store(flux_x, diffusivity * differences.x * regularizer.inverse_spacing_x);
    });
    return sum_lanes(huber_sum);
}

// add_regularizer_gradient, specialized. The gradient of the Huber term is −div(flux), by backward differences.
template <bool IsVolume, bool HasFloor>
void add_gradient_rows(Shape shape, RowRange rows, const Regularizer regularizer, const float* u, float* g,
                       const float* p, float* scratch, double* sums) {
    const Index stride = shape.width + kMaxLanes;
    float* previous_flux_y = scratch;
    float* const previous_flux_z = scratch + stride;
    float* flux_y = scratch + 2 * stride;
    float* const flux_z = scratch + 3 * stride;
    float* const flux_x = scratch + 4 * stride + 1;
    // No flux enters across the border.
    __builtin_memset(scratch, 0, 2 * stride * sizeof(float));
    flux_x[-1] = 0;
    if (rows.begin > 0)
        compute_fluxes<IsVolume>(shape, rows.z, rows.begin - 1, regularizer, u, flux_z, previous_flux_y, flux_x);

    for (Index y = rows.begin; y < rows.end; ++y) {
        if (IsVolume && rows.z > 0)
            compute_fluxes<IsVolume>(shape, rows.z - 1, y, regularizer, u, previous_flux_z, flux_y, flux_x);
        const double huber_sum = compute_fluxes<IsVolume>(shape, rows.z, y, regularizer, u, flux_z, flux_y, flux_x);
        sums[kRegularizerValue] += huber_sum * regularizer.weight / regularizer.epsilon;
        const Index offset = Row<IsVolume>(shape, rows.z, y).offset;
        Vec squared_violation{}, gg{}, pg{}, pp{};
        for_each_vector(0, shape.width, [&](auto lanes) {
            Vec gradient = lanes.load(flux_x - 1) - lanes.load(flux_x);
            gradient += lanes.load(previous_flux_y) - lanes.load(flux_y);
            if (IsVolume) gradient += lanes.load(previous_flux_z) - lanes.load(flux_z);
            if (HasFloor) {
                const Vec value = lanes.load(u + offset);
                const Vec violation = lanes.zero_unused_lanes(compute_floor_violation(value, regularizer.floor));
                squared_violation += violation * violation;
                gradient += regularizer.floor_stiffness * violation;
            }
            gradient += lanes.load(g + offset);
            lanes.store(g + offset, gradient);
            const Vec proposal = lanes.load(p + offset);
            gg += gradient * gradient;
            pg += proposal * gradient;
            pp += proposal * proposal;
        });
        if (HasFloor) sums[kRegularizerValue] += sum_lanes(squared_violation) * regularizer.floor_stiffness / 2;
        sums[kGG] += sum_lanes(gg);
        sums[kPG] += sum_lanes(pg);
        sums[kPP] += sum_lanes(pp);
        float* const free_row = previous_flux_y;
        previous_flux_y = flux_y;
        flux_y = free_row;
    }
}

// Returns R(u − step·d) − R(u) over `rows`. Subtracting per pixel avoids the cancellation of two large sums.
template <bool IsVolume, bool HasFloor>
double sum_change_rows(Shape shape, RowRange rows, const Regularizer regularizer, const float* u, const float* d,
                       float step) {
    double change = 0;
    for (Index y = rows.begin; y < rows.end; ++y) {
        const Row<IsVolume> row(shape, rows.z, y);
        Vec huber_change{}, floor_change{};
        for_each_vector_mask_last(0, shape.width, [&](auto lanes) {
            const auto u_differences = row.load_differences(lanes, u, regularizer);
            const auto d_differences = row.load_differences(lanes, d, regularizer);
            const Vec new_norm = u_differences.subtract_scaled(step, d_differences).compute_norm();
            const Vec new_huber = compute_scaled_huber(new_norm, regularizer.epsilon);
            huber_change += new_huber - compute_scaled_huber(u_differences.compute_norm(), regularizer.epsilon);
            if (HasFloor) {
                const Vec value = lanes.load(u + row.offset);
                const Vec violation = compute_floor_violation(value, regularizer.floor);
                const Vec new_value = value - step * lanes.load(d + row.offset);
                const Vec new_violation = compute_floor_violation(new_value, regularizer.floor);
                floor_change += (new_violation - violation) * (new_violation + violation);
            }
        });
        change += sum_lanes(huber_change * (regularizer.weight / regularizer.epsilon) +
                            floor_change * (regularizer.floor_stiffness / 2));
    }
    return change;
}

// g += ∇R(u) in `rows`. Adds R(u), ‖g‖², ⟨p,g⟩ and ‖p‖² to `sums`.
inline void add_regularizer_gradient(Shape shape, RowRange rows, const Regularizer& regularizer, const float* u,
                                     float* g, const float* p, float* scratch, double* sums) {
    const auto volume_kernel = regularizer.has_floor ? add_gradient_rows<true, true> : add_gradient_rows<true, false>;
    const auto plane_kernel = regularizer.has_floor ? add_gradient_rows<false, true> : add_gradient_rows<false, false>;
    const auto kernel = shape.depth > 1 ? volume_kernel : plane_kernel;
    kernel(shape, rows, regularizer, u, g, p, scratch, sums);
}

// Adds R(u − step·d) − R(u) over `rows` to `sums`.
inline void evaluate_trial_step(Shape shape, RowRange rows, const Regularizer& regularizer, const float* u,
                                const float* d, float step, double* sums) {
    const auto volume_kernel = regularizer.has_floor ? sum_change_rows<true, true> : sum_change_rows<true, false>;
    const auto plane_kernel = regularizer.has_floor ? sum_change_rows<false, true> : sum_change_rows<false, false>;
    const auto kernel = shape.depth > 1 ? volume_kernel : plane_kernel;
    sums[kRegularizerChange] += kernel(shape, rows, regularizer, u, d, step);
}
