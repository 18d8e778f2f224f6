"""A solve is equivariant under scaling of the image, over the whole range of float32."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import pnpfast
from pnpfast import Anneal, Blur, HuberTV, PoissonGaussian, Prox, deblur

from ..support import add_noise, load_photograph, make_random_psf, smooth_image

PSF, STAR_PSF = make_random_psf(5), pnpfast.psf.gaussian(1.5)
PHOTO = add_noise(Blur(make_random_psf(7), "reflect").forward(load_photograph(96, 80)), 0.01).astype(np.float32)
WIDE_PHOTO = np.tile(PHOTO, (2, 6))
KNOWN = np.random.default_rng(0).random(PHOTO.shape) < 0.6
FAST_OPTIONS = {"denoiser": smooth_image, "method": Anneal(3)}
TILED_OPTIONS = FAST_OPTIONS | {"memory": 24e6}

# Powers of two scale float32 exactly, so the unscaled result is the expected one.
SCALES = [2.0**-110, 2.0**-40, 2.0**60, 2.0**122]


def simulate_stars(shape):
    generator = np.random.default_rng(0)
    counts = generator.poisson(100 + ndimage.convolve((generator.random(shape) < 0.002) * 2e4, STAR_PSF))
    return (counts / 2000).astype(np.float32)


STARS, WIDE_STARS = simulate_stars((96, 96)), simulate_stars((160, 512))


class GainOperator:
    def forward(self, u):
        return 0.5 * u

    adjoint = forward


TASKS = {
    "deblur": lambda scale: deblur(PHOTO * scale, PSF, **FAST_OPTIONS),
    "negative": lambda scale: deblur((PHOTO - 2) * scale, PSF, **FAST_OPTIONS),
    "saturated": lambda scale: deblur(PHOTO.clip(None, 0.7) * scale, PSF, **FAST_OPTIONS),
    "upscale": lambda scale: pnpfast.upscale(PHOTO * scale, 2, **FAST_OPTIONS),
    "inpaint": lambda scale: pnpfast.inpaint(PHOTO * scale, KNOWN, **FAST_OPTIONS),
    "user operator": lambda scale: pnpfast.solve(PHOTO * scale, GainOperator(), noise=0.01 * scale, **FAST_OPTIONS),
    "settings": lambda scale: deblur(
        PHOTO * scale,
        PSF,
        denoiser=smooth_image,
        method=Prox(gamma=0.5 * scale),
        regularizer=HuberTV(0.002 * scale, 0.02 * scale),
        noise=0.01 * scale,
        model_error=0.005 * scale,
        data_range=(0, scale),
        saturation=0.7 * scale,
        floor=0.2 * scale,
        start=PHOTO * scale,
        max_iterations=3,
    ),
    "estimated photons": lambda scale: deblur(STARS * scale, STAR_PSF, **FAST_OPTIONS),
    "given photons": lambda scale: deblur(
        STARS * scale, STAR_PSF, noise=PoissonGaussian(scale / 2000, 0, scale / 1000, scale / 20), **FAST_OPTIONS
    ),
    "photons beside a zero channel": lambda scale: deblur(
        np.dstack([STARS, 0 * STARS]) * scale, STAR_PSF, **FAST_OPTIONS
    ),
    "tiles": lambda scale: deblur(WIDE_PHOTO.clip(None, 0.7) * scale, PSF, **TILED_OPTIONS),
    "photons with tiles of zeros": lambda scale: deblur(
        WIDE_PHOTO * (np.arange(480) < 100) * scale, PSF, outliers=None, **TILED_OPTIONS
    ),
    "tiles of padding": lambda scale: deblur(WIDE_PHOTO * (np.arange(480) < 100) * scale, PSF, **TILED_OPTIONS),
    "spike": lambda scale: deblur(np.where(PHOTO[40, 40] == PHOTO, 3, PHOTO) * scale, PSF, **FAST_OPTIONS),
    "tiled photons": lambda scale: deblur(WIDE_STARS * scale, STAR_PSF, **TILED_OPTIONS),
}


@pytest.mark.parametrize("task", TASKS)
def test_result_scales_with_image(task):
    expected = TASKS[task](1.0)
    assert np.isfinite(expected.image).all()
    assert (expected.photons is not None) == ("photons" in task)
    for scale in SCALES:
        actual = TASKS[task](scale)
        assert_allclose(actual.image / scale, expected.image, rtol=1e-3, atol=1e-3)
        assert_allclose(actual.energy / scale**2, expected.energy, rtol=1e-3)
        assert actual.noise / scale == pytest.approx(expected.noise, rel=1e-3)
        assert actual.model_error / scale == pytest.approx(expected.model_error, rel=1e-3, abs=1e-5)
        if expected.photons:
            parameters = [np.array(list(vars(result.photons).values())) for result in (actual, expected)]
            assert_allclose(parameters[0] / scale, parameters[1], rtol=1e-3, atol=1e-6)


def test_each_image_of_a_batch_has_its_own_unit():
    scales = np.float32([1e-30, 1, 1e30])[:, None, None]
    actual = deblur(STARS * scales, STAR_PSF, axes="BYX", **FAST_OPTIONS).image / scales
    assert_allclose(actual, [deblur(STARS, STAR_PSF, **FAST_OPTIONS).image] * 3, rtol=5e-3, atol=1e-3)


def test_very_faint_plane_does_not_affect_its_stack():
    actual = deblur(np.stack([STARS, 1e-30 * STARS]), STAR_PSF, **FAST_OPTIONS).image
    assert_allclose(actual[0], deblur(STARS, STAR_PSF, **FAST_OPTIONS).image, rtol=5e-3, atol=1e-3)
    assert abs(actual[1]).max() < 1e-9


def test_dask_array_in_small_units():
    actual = deblur(da.from_array(WIDE_STARS * SCALES[0], 100), STAR_PSF, **TILED_OPTIONS).image.compute()
    assert_allclose(actual / SCALES[0], TASKS["tiled photons"](1.0).image, rtol=1e-3, atol=1e-3)


def test_range_wider_than_float32_maximum():
    signed, scale = PHOTO - PHOTO.mean(), 2.0**129
    image = (signed.astype(float) * scale).clip(-3e38, 3e38)
    expected = pnpfast.inpaint(image / scale, KNOWN, **FAST_OPTIONS).image
    assert np.ptp(image) > 4e38
    assert_allclose(pnpfast.inpaint(image, KNOWN, **FAST_OPTIONS).image.astype(float) / scale, expected, atol=1e-4)


def test_subnormal_values():
    counts, scale = np.round(PHOTO * 4096), 2.0**-149
    actual = deblur(counts.astype(float) * scale, PSF, **FAST_OPTIONS).image.astype(float) / scale
    assert_allclose(actual, deblur(counts, PSF, **FAST_OPTIONS).image, atol=0.6)


def test_result_that_overflows_float32_is_refused():
    with pytest.raises(ValueError, match="overflows float32"):
        deblur(STARS / STARS.max() * 3e38, STAR_PSF, **FAST_OPTIONS)


def test_noise_free_point_source_is_scaled_by_its_peak():
    y, x = np.ogrid[-256:256, -256:256]
    image = np.exp(-(x**2 + y**2))
    actual = deblur(image, pnpfast.psf.gaussian(0.5), **FAST_OPTIONS).image
    assert actual.sum() == pytest.approx(image.sum(), rel=0.05)
    assert actual[256, 256] > 1


@pytest.mark.parametrize("no_data_value", [1e20, -3.4e38])
def test_unmarked_no_data_value_is_refused(no_data_value):
    image = PHOTO.copy()
    image[5, 5] = no_data_value
    with pytest.raises(ValueError, match="Mark no-data values as NaN"):
        deblur(image, PSF, **FAST_OPTIONS)
