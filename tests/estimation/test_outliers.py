"""Spikes and padding are excluded from the data term, and nothing that a blurred scene can contain is."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import pnpfast
from bench.common.captures import store_as_8_bit
from pnpfast import Anneal, Blur
from pnpfast.psf import disk, gaussian, motion

from ..support import add_noise, compute_psnr, load_photograph, smooth_image

PSF = gaussian(1.5)
FAST = {"denoiser": smooth_image, "method": Anneal(2)}
ROWS, COLUMNS = np.indices((96, 80))


def capture_photograph(psf=PSF, **shape):
    return add_noise(Blur(psf, "reflect").forward(0.2 + 0.6 * load_photograph(**shape)), 0.004)


def select_pixels(*positions, shape=ROWS.shape):
    mask = np.zeros(shape, bool)
    mask[*np.transpose(positions)] = True
    return mask


def find_outliers(f, psf=PSF, **options):
    return pnpfast.deblur(f, psf, max_iterations=0, **options).outliers


SCATTERED = select_pixels((0, 0), (20, 30), (50, 79), (70, 11))
TRACK = (abs(ROWS - 0.6 * COLUMNS - 20) < 0.6) & (abs(COLUMNS - 40) < 6)
DEFECTS = {
    "hot": (SCATTERED, 3),
    "dead": (select_pixels((20, 30), (40, 50)), 0),
    "track": (TRACK, 3 + np.random.default_rng(0).random(ROWS.shape)),
    "staircase": (select_pixels((18, 28), (19, 29), (20, 30), (20, 31), (21, 31), (21, 32), (22, 33), (23, 34)), 3),
    "wedge": (COLUMNS < 25 - ROWS / 5, 0),
    "bars": ((ROWS < 10) | (ROWS >= 86), 0),
    "CT padding": (np.hypot(ROWS - 48, COLUMNS - 40) > 46, -2),
}


@pytest.mark.parametrize("name", DEFECTS)
def test_defect_is_excluded_as_if_it_were_masked(name):
    mask, value = DEFECTS[name]
    f = np.where(mask, value, capture_photograph())
    actual, expected = pnpfast.deblur(f, PSF, **FAST), pnpfast.deblur(np.where(mask, np.nan, f), PSF, **FAST)
    assert_array_equal(actual.outliers, mask)
    assert_allclose(actual.image[~mask], expected.image[~mask], atol=1e-5)
    assert actual.statistics.excluded == [mask.sum()]


def test_padding_keeps_its_value_and_a_spike_is_filled():
    bars, spike = DEFECTS["bars"][0], select_pixels((40, 40))
    clean = capture_photograph()
    image = pnpfast.deblur(np.where(bars, 0, clean + 3 * spike), PSF, **FAST).image
    assert not image[bars].any()
    assert abs(image - clean)[spike] < 0.1


def test_extreme_spike_does_not_spoil_the_result():
    f = capture_photograph()
    expected = pnpfast.deblur(f, PSF, **FAST).image
    f[40, 40] = 1e12
    assert compute_psnr(pnpfast.deblur(f, PSF, **FAST).image, expected) > 45


def test_spike_in_one_channel_is_excluded_from_that_channel():
    mask = select_pixels((30, 30, 1), shape=(96, 80, 3))
    assert_array_equal(find_outliers(capture_photograph(colour=True) + 2 * mask), mask)


def test_spikes_in_a_volume_are_found():
    psf, mask = gaussian((1, 1.5, 1.5)), select_pixels((0, 5, 5), (4, 20, 30), shape=(8, 48, 48))
    volume = ndimage.gaussian_filter(np.random.default_rng(0).random(mask.shape), 2)
    assert_array_equal(find_outliers(add_noise(volume, 0.002) + mask, psf), mask)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_tiles_exclude_and_count_each_outlier_once(is_lazy):
    mask = np.random.default_rng(1).random((384, 320)) < 4e-4
    mask[:12] = True
    f = np.where(mask, 3, capture_photograph(height=384, width=320)).astype("f4")
    f[:12] = 0
    result = pnpfast.deblur(da.from_array(f, 128) if is_lazy else f, PSF, memory=14e6, **FAST)
    outliers, statistics = da.compute(result.outliers, result.statistics)
    assert result.full.shape == f.shape
    assert_array_equal(outliers, mask)
    assert statistics.excluded == [mask.sum()]
    assert not np.asarray(result.image)[:12].any()


@pytest.mark.parametrize("psf", [gaussian(0.5), gaussian(0.8), PSF, disk(1), disk(3), motion(7, 0), motion(7, 30)])
@pytest.mark.parametrize("background", [0, 0.02, 50])
def test_stars_and_photons_are_no_outliers(psf, background):
    rng = np.random.default_rng(2)
    stars = (rng.random((128, 128)) < 1e-3) * 10 ** rng.uniform(1, 5, (128, 128))
    photons = rng.poisson(Blur(psf, "reflect").forward(stars).clip(0) + background)
    assert find_outliers(photons, psf) is None


def test_clipped_shadows_and_highlights_are_no_outliers():
    scene = load_photograph()
    scene[:30, :30], scene[-30:, -30:], scene[50, 20] = -0.05, 1.1, 200
    assert find_outliers(add_noise(Blur(PSF, "reflect").forward(scene), 0.004).clip(0, 1)) is None


@pytest.mark.parametrize("psf", [motion(9, 0), motion(9, 45), np.ones((5, 5)), disk(4)])
@pytest.mark.parametrize("subject", [np.s_[48, 40], np.s_[10::19, 10::19], np.s_[30:66, 8:72]])
def test_black_background_is_no_padding(psf, subject):
    scene = np.zeros(ROWS.shape)
    scene[subject] = 200
    assert find_outliers(Blur(psf, "reflect").forward(scene).round(), psf) is None


def test_gradient_at_the_frame_is_no_track():
    f = capture_photograph()
    f[:3, 30:36] += np.array([[0.9], [0.6], [0.3]])
    assert find_outliers(f) is None


def test_outliers_option():
    f = capture_photograph() + SCATTERED
    assert find_outliers(f, outliers=None) is None
    with pytest.raises(ValueError, match="outliers"):
        find_outliers(f, outliers="all")


@pytest.mark.parametrize("name", ["wedge", "bars"])
def test_padding_beside_a_dark_background_is_found(name):
    mask, scene = DEFECTS[name][0], np.full(ROWS.shape, 0.01)
    scene[40:50, 40:50] = 1
    assert_array_equal(find_outliers(np.where(mask, 0, add_noise(Blur(PSF, "reflect").forward(scene), 0.002))), mask)


@pytest.mark.parametrize("quality", [70, 90])
def test_padding_of_a_jpeg_is_found(quality):
    mask = (ROWS < 19) | (ROWS >= 77)
    outliers = find_outliers(store_as_8_bit(capture_photograph(colour=True) * ~mask[..., None], quality))
    assert np.mean(outliers[..., 0] != mask) < 0.005


def test_track_in_a_small_image_is_found():
    mask = select_pixels(*((10 + index, 8 + index) for index in range(10)), shape=(32, 32))
    assert_array_equal(find_outliers(capture_photograph(height=32, width=32) + 2 * mask), mask)
