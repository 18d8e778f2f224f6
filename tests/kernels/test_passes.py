"""Every backend against the reference in float64, and the reference against autograd."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pnpfast.kernels import line_search, reference, select_backend
from pnpfast.kernels.bands import Band, Bands
from pnpfast.kernels.interface import DataTerm, Geometry, MultiplicativeTerms
from pnpfast.kernels.scalars import (
    COLUMN_COUNT,
    REGULARIZER_CHANGE_COLUMNS,
    TRIAL_STEP_COLUMNS,
    ScalarColumn,
    ScalarTable,
)

SHAPES = [(1, 1, 1, 1, 1), (1, 1, 1, 1, 131), (1, 1, 1, 37, 1), (2, 3, 1, 13, 17), (1, 1, 1, 35, 257), (2, 1, 3, 9, 16)]
ANISOTROPIC_GEOMETRY = Geometry(inverse_spacing=(0.4, 1.5, 0.9), has_floor=True)
DEFAULT_SCALARS = {
    ScalarColumn.REGULARIZER_WEIGHT: 0.3,
    ScalarColumn.EPSILON: 0.8,
    ScalarColumn.FLOOR: 0.2,
    ScalarColumn.FLOOR_STIFFNESS: 2,
    ScalarColumn.PROPOSAL_COEFFICIENT: 0.7,
    ScalarColumn.GRADIENT_COEFFICIENT: 0.4,
    ScalarColumn.STEP: 0.25,
    **{column: 0.5**trial for trial, column in enumerate(TRIAL_STEP_COLUMNS)},
}


def make_random_arrays(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def make_random_band(output_count, input_count, width, term_count, is_uniform):
    rng = np.random.default_rng(width)
    rows, taps = np.divmod(np.arange(output_count * width), width)
    if is_uniform:
        columns = (rows + taps) % input_count
        values = rng.normal(size=(term_count, width))[:, taps]
    else:
        columns = rng.integers(input_count, size=len(rows))
        values = rng.normal(size=(term_count, len(rows)))
    return Band.from_entries(rows, columns, values / width**0.5, (output_count, input_count))


def make_scalar_table(arrays, overrides):
    """Return a table in which each image has different values, and whose partial sums start as NaN."""
    scalars = ScalarTable(*arrays)
    scalars.partials.fill_(torch.nan)
    image_factors = 1 + torch.arange(len(arrays[0])) / 2
    for column, value in (DEFAULT_SCALARS | overrides).items():
        scalars[column] = value * image_factors
    return scalars


def assert_matches_reference(backend_options, arrays, run_kernels, scalar_overrides=None):
    """Call run_kernels(backend, scalars, *arrays) with the backend and the reference; compare scalars and arrays."""

    def compute_outputs(backend, device, dtype):
        copies = [array.to(device, dtype, copy=True) for array in arrays]
        scalars = make_scalar_table(copies, scalar_overrides or {})
        run_kernels(backend, scalars, *copies)
        return scalars.values.cpu(), [array.double().cpu() for array in copies]

    backend = select_backend(**backend_options)
    actual_scalars, actual_arrays = compute_outputs(backend, backend_options["device"], torch.float32)
    expected_scalars, expected_arrays = compute_outputs(reference, "cpu", torch.float64)
    assert_close(actual_arrays, expected_arrays, rtol=1e-5, atol=2e-5, equal_nan=True)
    max_element_count = max(array.numel() for array in arrays)
    assert_close(actual_scalars, expected_scalars, rtol=1e-5, atol=2e-7 * max_element_count + 1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("geometry", [Geometry(), ANISOTROPIC_GEOMETRY])
def test_regularizer_gradient_and_trial_steps_match_reference(backend_options, shape, geometry):
    def run_kernels(backend, scalars, u, g, p):
        backend.add_regularizer_gradient(u, g, p, geometry, scalars)
        backend.evaluate_trial_steps(u, p, geometry, scalars)

    # With this slope no trial step satisfies Armijo's condition, so every backend evaluates all of them.
    overrides = {ScalarColumn.DATA_SLOPE: -1e9}
    assert_matches_reference(backend_options, make_random_arrays(shape, shape, shape), run_kernels, overrides)


@pytest.mark.parametrize("data_slopes", [(1e3, 1e3), (1e3, 9), (5, 3), (-1e3, 1e3)])
def test_early_exit_from_trial_steps_selects_same_step(backend_options, data_slopes):
    def run_kernels(backend, scalars, u, d):
        scalars[ScalarColumn.DATA_SLOPE] = torch.tensor(data_slopes)
        scalars[ScalarColumn.DATA_CURVATURE] = 40
        backend.evaluate_trial_steps(u, d, Geometry(), scalars)
        backend.apply_rule(line_search.SELECT_STEP, scalars)
        for column in REGULARIZER_CHANGE_COLUMNS:
            scalars[column] = 0

    shape = (2, 1, 1, 5, 9)
    assert_matches_reference(backend_options, make_random_arrays(shape, shape), run_kernels)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_projection_and_step_match_reference(backend_options, shape, is_weighted):
    def run_kernels(backend, scalars, u, d, g, r, ad, w):
        backend.project_direction(d, g, scalars)
        backend.apply_step(u, d, ad, DataTerm(r, w if is_weighted else None, scalars))

    data_shape = (*shape[:4], shape[4] // 2 + 3)
    arrays = make_random_arrays(shape, shape, shape, data_shape, data_shape, data_shape)
    assert_matches_reference(backend_options, arrays, run_kernels)


def test_zero_coefficient_or_step_discards_nonfinite_direction(backend_options):
    def run_kernels(backend, scalars, u, d, g, r, ad):
        backend.apply_step(u, d, ad, DataTerm(r, None, scalars))
        backend.project_direction(d, g, scalars)

    shape = (2, 1, 1, 5, 21)
    u, g, r = make_random_arrays(shape, shape, shape)
    overrides = {ScalarColumn.PROPOSAL_COEFFICIENT: 0, ScalarColumn.STEP: 0}
    assert_matches_reference(backend_options, [u, u * torch.nan, g, r, r * torch.inf], run_kernels, overrides)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("input_shape", "output_shape", "widths", "term_count", "is_uniform"),
    [
        ((1, 1, 1), (1, 1, 1), (1, 1, 1), 1, True),
        ((1, 11, 131), (1, 13, 140), (1, 1, 1), 1, True),
        ((1, 19, 150), (1, 17, 143), (1, 3, 8), 2, True),
        ((1, 36, 139), (1, 33, 135), (1, 4, 4), 2, True),
        ((1, 5, 75), (1, 3, 71), (1, 2, 33), 1, True),
        ((3, 7, 23), (2, 18, 11), (2, 2, 3), 2, False),
    ],
)
def test_forward_and_adjoint_match_reference(
    backend_options, input_shape, output_shape, widths, term_count, is_uniform, is_weighted
):
    axes = zip(output_shape, input_shape, widths, (1, term_count, term_count), strict=True)
    bands = Bands(*(make_random_band(*axis, is_uniform) for axis in axes))

    def run_kernels(backend, scalars, d, r, w, ad, backprojection):
        w = w if is_weighted else None
        backend.forward(backend.prepare_tables(bands, d.device), d, ad, DataTerm(r, w, scalars))
        backend.adjoint(backend.prepare_tables(bands.transpose(), d.device), r, w, backprojection)

    d, r, w = make_random_arrays((2, 1, *input_shape), (2, 1, *output_shape), (2, 1, *output_shape))
    assert_matches_reference(backend_options, [d, r, w, r * torch.nan, d * torch.nan], run_kernels)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("rule_name", ["PROJECT", "STEEPEST", "UNCHANGED", "BRACKET", "FULL_STEP", "SELECT_STEP"])
def test_rule_matches_reference(backend_options, rule_name):
    image_count = 12
    (values,) = make_random_arrays((image_count, COLUMN_COUNT))
    values = values.double().abs()
    values[:, [ScalarColumn.PG, ScalarColumn.DG]] -= 0.5
    values[:, ScalarColumn.ARMIJO] = 1e-4
    values[0, ScalarColumn.PP] = torch.nan
    values[1, ScalarColumn.PP] = torch.inf
    values[2, ScalarColumn.GG] = 0
    values[3, ScalarColumn.DATA_CURVATURE] = 0

    def compute_outputs(backend, device):
        scalars = ScalarTable(torch.empty(image_count, 1, 1, 1, 1, device=device))
        scalars.values.copy_(values)
        backend.apply_rule(getattr(line_search, rule_name), scalars)
        return scalars.values.cpu()

    actual = compute_outputs(select_backend(**backend_options), backend_options["device"])
    assert_close(actual, compute_outputs(reference, "cpu"), rtol=1e-6, atol=0, equal_nan=True)
    assert not torch.equal(actual.nan_to_num(), values.nan_to_num())


@pytest.mark.parametrize("shape", [(1, 2, 1, 7, 5), (1, 1, 4, 3, 6)])
def test_reference_gradients_match_autograd(shape):
    u, d, r, w = (array.double() for array in make_random_arrays(shape, shape, shape, shape))

    def compute_regularizer(u):
        """R with the parameters in DEFAULT_SCALARS."""
        squared_norm = sum(
            (u.diff(dim=axis, append=u.narrow(axis, -1, 1)) * inverse_spacing) ** 2
            for axis, inverse_spacing in enumerate(ANISOTROPIC_GEOMETRY.inverse_spacing, 2)
        )
        huber = torch.where(squared_norm <= 0.8**2, squared_norm / 1.6, squared_norm.clamp(min=0.1).sqrt() - 0.4)
        return 0.3 * huber.sum() + (u - 0.2).clamp(max=0).square().sum()

    scalars = ScalarTable(u)
    for column, value in DEFAULT_SCALARS.items():
        scalars[column] = value
    g = torch.zeros_like(u)
    reference.add_regularizer_gradient(u, g, d, ANISOTROPIC_GEOMETRY, scalars)
    reference.evaluate_trial_steps(u, d, ANISOTROPIC_GEOMETRY, scalars)
    assert_close(g, torch.func.grad(compute_regularizer)(u), rtol=1e-12, atol=1e-12)
    assert_close(scalars[ScalarColumn.REGULARIZER_VALUE][0], compute_regularizer(u), rtol=1e-12, atol=0)
    half_step_change = compute_regularizer(u - d / 2) - compute_regularizer(u)
    assert_close(scalars[REGULARIZER_CHANGE_COLUMNS[1]][0], half_step_change, rtol=1e-10, atol=0)

    def compute_data_term(r):
        return (w.abs() * torch.where(w < 0, r.clamp(max=0), r) ** 2).sum() / 2

    assert_close(reference.compute_weighted_residual(r, w), torch.func.grad(compute_data_term)(r), rtol=1e-12, atol=0)
    assert_close(reference.compute_data_term(r, w)[0], compute_data_term(r), rtol=1e-12, atol=0)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("is_damped", [False, True])
def test_multiplicative_update(backend_options, shape, is_damped):
    gradient, *positive = make_random_arrays(*[shape] * 6, (shape[0], 1, 1, 1, 1))

    def run_kernels(backend, scalars, gradient, x, y, numerator, backprojection, damping, epsilon):
        terms = MultiplicativeTerms(numerator, backprojection, damping if is_damped else None, epsilon / 10)
        for array, result in zip((x, y), backend.update_multiplicatively(x, y, gradient, terms, 0.7), strict=True):
            array.copy_(result)

    assert_matches_reference(backend_options, [gradient, *(array.abs() + 0.1 for array in positive)], run_kernels)
