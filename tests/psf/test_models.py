"""PSF models, and PSFs taken from an image."""

import numpy as np
import pytest

from pnpfast import psf


def compute_moments(kernel):
    """The mean offset from the centre, and the covariance, along y and x."""
    offsets = np.indices(kernel.shape).reshape(2, -1) - np.array(kernel.shape)[:, None] // 2
    return offsets @ kernel.ravel(), np.cov(offsets, aweights=kernel.ravel(), ddof=0)


@pytest.mark.parametrize(
    ("kernel", "covariance"),
    [
        (psf.gaussian(2.5), [[6.25, 0], [0, 6.25]]),
        (psf.disk(6), [[9, 0], [0, 9]]),
        (psf.motion(11, 0), [[0, 0], [0, 10]]),
        (psf.motion(24, 45), [[24, -24], [-24, 24]]),  # up and to the right
    ],
)
def test_model_is_centred_with_expected_covariance(kernel, covariance):
    assert kernel.sum() == pytest.approx(1)
    np.testing.assert_allclose(compute_moments(kernel)[0], 0, atol=1e-12)
    np.testing.assert_allclose(compute_moments(kernel)[1], covariance, rtol=0.025, atol=1e-12)


def test_gaussian_accepts_one_sigma_per_axis():
    kernel = psf.gaussian((3, 1, 2))
    offsets = np.indices(kernel.shape).reshape(3, -1)
    np.testing.assert_allclose(np.diag(np.cov(offsets, aweights=kernel.ravel(), ddof=0)), [9, 1, 4], rtol=2e-3)


@pytest.mark.parametrize("beta", [1.2, 3, 30])
def test_moffat_has_expected_fwhm(beta):
    kernel = psf.moffat(6, beta)
    middle = len(kernel) // 2
    assert kernel[middle, middle + 3] / kernel.max() == pytest.approx(0.5)
    assert kernel[middle, 0] < 2e-3 * kernel.max()


def test_widefield_has_airy_minima_and_constant_flux_per_plane():
    kernel = psf.widefield(0.4, 500, (1.25, 0.05), index=1, planes=13)
    z, y, x = np.array(kernel.shape) // 2
    assert np.argmin(kernel[z, y, x : x + 21]) == pytest.approx(0.61 * 0.5 / 0.4 / 0.05, abs=1)
    assert np.argmin(kernel[z:, y, x]) == round(0.5 / (1 - np.sqrt(1 - 0.4**2)) / 1.25)
    assert kernel[0].sum() / kernel[z].sum() == pytest.approx(1, abs=0.1)


def test_confocal_rejects_out_of_focus_light():
    kernel = psf.confocal(1.4, 520, (0.15, 0.05))
    planes = kernel.sum((1, 2))
    assert planes.argmax() == len(planes) // 2
    assert planes[0] < 0.03 * planes.max()


@pytest.mark.parametrize("sigmas", [(2, 2), (2.5, 1.5, 1.5)])
def test_picked_source_is_centred_with_background_subtracted(sigmas):
    centre, coordinates = (
        np.array([20.4, 23.7, 19.2][: len(sigmas)]),
        np.moveaxis(np.indices([44] * len(sigmas)), 0, -1),
    )
    image = 300 + 5000 * np.exp(-0.5 * (((coordinates - centre) / sigmas) ** 2).sum(-1))
    image += np.random.default_rng(0).normal(0, 2, image.shape)
    expected = psf.gaussian(sigmas)
    actual = psf.picked(image, centre + 1.5, np.array(expected.shape) // 2)
    assert abs(actual - expected).max() < 0.03 * expected.max()
    for changed, position, message in [
        (image, [2] * len(sigmas), "edge"),
        (image.clip(0, 1500), centre, "saturated"),
        (np.random.default_rng(0).normal(size=image.shape), centre, "no bright"),
    ]:
        with pytest.raises(ValueError, match=message):
            psf.picked(changed, position)
