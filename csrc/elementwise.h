// The elementwise kernels. Every array argument points at `count` consecutive elements of one image.

// d = proposal_coefficient·d + gradient_coefficient·g. A proposal_coefficient of zero discards d even if it is not
// finite. Adds ⟨d,g⟩ and ‖d‖² to `sums`.
inline void project_direction(Index count, float proposal_coefficient, float gradient_coefficient, float* d,
                              const float* g, double* sums) {
    DotProduct dg, dd;
    for_each_vector(0, count, [&](auto lanes) {
        const Vec gradient = lanes.load(g);
        const Vec scaled_proposal = proposal_coefficient > 0 ? proposal_coefficient * lanes.load(d) : Vec{};
        const Vec direction = scaled_proposal + gradient_coefficient * gradient;
        lanes.store(d, direction);
        dg.add_product(direction, gradient);
        dd.add_product(direction, direction);
    });
    sums[kDG] += dg.compute_sum();
    sums[kDD] += dd.compute_sum();
}

// x −= step·direction. A step of zero leaves x unchanged even if `direction` is not finite.
inline void subtract_step(Index count, float step, float* x, const float* direction) {
    if (step > 0)
        for_each_vector(0, count, [&](auto lanes) { lanes.store(x, lanes.load(x) - step * lanes.load(direction)); });
}

// Adds H = ½ Σ r·ψ(r, w) to `sums`. `w` may be null.
inline void sum_data_term(Index count, const float* r, const float* w, double* sums) {
    DotProduct product;
    for_each_vector(0, count, [&](auto lanes) {
        const Vec residual = lanes.load(r);
        product.add_product(residual, w ? compute_weighted_residual(residual, lanes.load(w)) : residual);
    });
    sums[kDataValue] += product.compute_sum() / 2;
}

// Overwrites x with the next iterate, and y with its extrapolation.
inline void update_multiplicatively(Index count, const MultiplicativeUpdate& arguments) {
    const MultiplicativeUpdate update = arguments;  // a copy that the stores cannot alias
    for_each_vector(0, count, [&](auto lanes) {
        const Vec y = lanes.load(update.y);
        Vec denominator = lanes.load(update.gradient) + lanes.load(update.backprojection);
        if (update.damping) denominator += lanes.load(update.damping) * y;
        const Vec growth = (lanes.load(update.numerator) + update.epsilon) / (max(denominator, Vec{}) + update.epsilon);
        const Vec x = max(y * min(growth, broadcast(update.max_growth)), broadcast(update.epsilon));
        const Vec ratio = min(x / lanes.load(update.x), broadcast(update.max_extrapolated_growth));
        lanes.store(update.x, x);
        lanes.store(update.y, x * (1 + update.momentum * (ratio - 1)));
    });
}
