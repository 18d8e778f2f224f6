import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

from pnpfast import psf


def integrate_gaussian(shape, spacing, centre=None):
    """The flux in each pixel of a Gaussian with a standard deviation of 1."""
    kernel = np.ones(())
    for size, step in zip(shape, np.broadcast_to(spacing, len(shape)), strict=True):
        edges = step * (np.arange(size + 1) - 0.5 - (size // 2 if centre is None else centre))
        kernel = np.multiply.outer(kernel, np.diff(ndtr(edges)))
    return kernel


@pytest.mark.parametrize(
    ("shape", "spacing", "new_spacing"),
    [
        ((41, 41), 0.25, 1),
        ((40, 40), 0.25, 0.7),
        ((17, 17), 0.6, 0.25),
        ((101, 21, 17), (0.1, 0.5, 0.6), (0.3, 0.5, 0.4)),
    ],
)
def test_resampled_kernel_has_the_flux_of_each_new_pixel(shape, spacing, new_spacing):
    actual = psf.resample_kernel(integrate_gaussian(shape, spacing), spacing, new_spacing)
    assert abs(actual - integrate_gaussian(actual.shape, new_spacing)).sum() < 0.005


def test_kernel_centred_between_pixels_stays_centred():
    actual = psf.resample_kernel(integrate_gaussian((40, 40), 0.25, centre=19.5), 1, 4)
    assert_allclose(actual, integrate_gaussian(actual.shape, 1), atol=1e-5)


def test_equal_spacing_changes_nothing():
    kernel = np.random.default_rng(0).random((4, 7))
    assert_allclose(psf.resample_kernel(kernel, 0.1, 0.1), kernel / kernel.sum())


@pytest.mark.parametrize("kernel", [psf.disk(3), np.ones((1, 2)), np.pad([[1]], 2)])
@pytest.mark.parametrize("new_spacing", [0.4, 1.7, 50])
def test_sharp_kernel_stays_non_negative_and_normalised(kernel, new_spacing):
    actual = psf.resample_kernel(kernel, 1, new_spacing)
    assert actual.min() >= 0
    assert actual.sum() == pytest.approx(1)


@pytest.mark.parametrize(("new_spacing", "message"), [(0, "positive"), ((1, 1, 1), "2 axes"), (1e-4, "values")])
def test_invalid_spacing_is_refused(new_spacing, message):
    with pytest.raises(ValueError, match=message):
        psf.resample_kernel(psf.gaussian(1), 1, new_spacing)
