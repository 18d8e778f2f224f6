"""Whole solves on every backend, against the torch reference."""

import pytest
from numpy.testing import assert_allclose

import pnpfast

from ..cases import OPERATORS
from ..support import add_noise, smooth_image


@pytest.mark.parametrize("name", OPERATORS)
def test_solve_matches_the_reference_backend(backend_options, name):
    case = OPERATORS[name]
    f, options = (
        add_noise(case.create_data(), 0.02),
        {"denoiser": smooth_image, "method": pnpfast.Anneal(3), "floor": 0.1},
    )
    expected = pnpfast.solve(f, case.operator, backend="torch", device="cpu", **options)
    actual = pnpfast.solve(f, case.operator, **backend_options, **options)
    assert_allclose(actual.full, expected.full, atol=2e-4)
    assert_allclose(actual.energy, expected.energy, rtol=1e-3)
