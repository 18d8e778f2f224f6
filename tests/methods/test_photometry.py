"""Aperture photometry of restored star fields, with and without the denoiser."""

import numpy as np
import pytest

from bench.common.photometry import STAR_PSF, measure_photometry, simulate_star_grid
from bench.science import PHOTOMETRY_SKIES, score_photometry
from pnpfast import deblur

from ..support import add_noise


@pytest.mark.parametrize("denoiser", [None, "none"])
@pytest.mark.parametrize("snr", [10, 30])
@pytest.mark.parametrize("sky", PHOTOMETRY_SKIES)
def test_flux_and_sky_are_unbiased(sky, snr, denoiser):
    metrics = score_photometry(snr, PHOTOMETRY_SKIES[sky], cell_count=5, denoiser=denoiser)
    assert metrics["flux"] == pytest.approx(1, abs=0.04)
    assert abs(metrics["sky error"]) < 0.1
    assert metrics["false detections"] <= 1


def test_tiles_are_unbiased_without_denoiser():
    grid = simulate_star_grid(20, (200, 200))
    result = deblur(grid.f, STAR_PSF, denoiser="none", memory=2.2e7)
    assert result.full.shape == grid.f.shape
    assert measure_photometry(result.image, grid)["flux"] == pytest.approx(1, abs=0.03)


def test_floor_is_at_the_lowest_level_of_a_sloping_sky():
    photons = deblur(simulate_star_grid(10, (200, 400), 5).f, STAR_PSF, max_iterations=0).photons
    assert photons.background == pytest.approx(200, abs=3)


def test_gradient_without_sources_has_gaussian_noise():
    f = add_noise(np.tile(np.linspace(200, 300, 128), (128, 1)), 3)
    assert deblur(f, STAR_PSF, max_iterations=0).photons is None
