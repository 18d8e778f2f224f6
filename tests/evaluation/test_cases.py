"""Degradation of ground-truth images."""

import numpy as np
import pytest

from pnpfast import Blur, Downsample
from pnpfast.evaluation.cases import create_random_mask, simulate_case

from ..support import load_photograph


@pytest.mark.parametrize("boundary", ["unknown", "wrap"])
@pytest.mark.parametrize("psf_shape", [(5, 5), (4, 7), (6, 2)])
def test_truth_is_aligned_with_measurement_under_identity_psf(psf_shape, boundary):
    psf = np.zeros(psf_shape)
    psf[psf_shape[0] // 2, psf_shape[1] // 2] = 1
    case = simulate_case(load_photograph(30, 27, colour=True), Blur(psf, boundary), noise=0)
    np.testing.assert_allclose(case.measurement, case.truth, atol=1e-7)


@pytest.mark.parametrize("kernel", ["area", "bicubic"])
@pytest.mark.parametrize("factor", [2, 3, 4])
def test_truth_is_aligned_with_downsampled_ramp(factor, kernel):
    ramp = np.add.outer(np.arange(47), 2 * np.arange(53)) / 200
    case = simulate_case(ramp, Downsample(factor, kernel), noise=0)
    height, width = case.measurement.shape
    block_means = case.truth.reshape(height, factor, width, factor).mean((1, 3))
    np.testing.assert_allclose(case.measurement, block_means, atol=1e-6)


def test_seed_determines_noise():
    truth = load_photograph()
    first, repeated, other = (simulate_case(truth, Blur([[1]]), 0.1, seed).measurement for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, repeated)
    assert np.std(first - truth) == pytest.approx(0.1, rel=0.03)
    assert np.std(first - other) > 0.1


def test_missing_pixels_are_zero_in_every_channel():
    truth = load_photograph(colour=True)
    mask = create_random_mask(truth.shape[:2], missing_fraction=0.7)
    is_missing = mask.known.numpy() == 0
    assert is_missing.mean() == pytest.approx(0.7, abs=0.02)
    np.testing.assert_array_equal((simulate_case(truth, mask, 0.1).measurement == 0).all(2), is_missing)


@pytest.mark.parametrize(
    ("truth", "psf", "message"),
    [
        (np.ones((8, 16, 16)), np.ones((3, 3)), r"expected \(H, W\)"),
        (np.full((16, 16), np.nan), np.ones((3, 3)), "NaN"),
        (np.ones((16, 16)), np.ones((11, 3)), r"at least \[17, 9\]"),
        (np.ones((16, 16)), np.ones((3, 3, 3)), "2-D PSF"),
    ],
)
def test_invalid_input_is_rejected(truth, psf, message):
    with pytest.raises(ValueError, match=message):
        simulate_case(truth, Blur(psf), 0.01)
