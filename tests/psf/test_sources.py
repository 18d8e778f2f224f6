import numpy as np
import pytest
from numpy.testing import assert_allclose

from pnpfast import psf
from pnpfast.psf.sources import compute_source_average

GRID = [(30.3 + 45 * row + column / 5, 30.6 + 45 * column - row / 4) for row in range(3) for column in range(4)]


def render_sources(shape, positions, sigmas, heights=3000):
    coordinates = np.moveaxis(np.indices(shape), 0, -1)
    pairs = zip(positions, np.broadcast_to(heights, len(positions)), strict=True)
    return sum(height * np.exp(-0.5 * (((coordinates - centre) / sigmas) ** 2).sum(-1)) for centre, height in pairs)


def add_photon_noise(scene):
    return np.random.default_rng(0).poisson(scene + 100).astype(np.float32)


def compute_error(kernel, sigmas):
    """The greatest difference from a centred Gaussian, relative to its peak."""
    expected = render_sources(kernel.shape, [np.array(kernel.shape) // 2], sigmas)
    return abs(kernel * expected.sum() - expected).max() / expected.max()


def test_unsuitable_stars_are_rejected_and_the_others_averaged():
    shape, sigmas = (220, 200), (1.5, 2)
    scene = render_sources(shape, [*GRID, (2, 100), (180, 30), (184, 38), (180, 80), (180, 83.5)], sigmas)
    scene += render_sources(shape, [(180, 150)], sigmas, 1e5) + np.linspace(0, 40, 200)
    scene += render_sources(shape, [(175, 115)], 3)
    image = add_photon_noise(scene).clip(0, 20000)
    image[100, 8] = 9000  # a hot pixel
    image[31, 33] = np.nan
    average = compute_source_average(image)
    assert average.rejected_counts == {
        "saturated": 1,
        "too wide": 1,
        "at the frame": 1,
        "with a neighbour": 2,
        "of another shape": 1,
        "with missing pixels": 1,
    }
    assert len(average.positions) == len(GRID) - 1
    assert_allclose(average.fwhm, 2.355 * np.array(sigmas), rtol=0.03)
    assert compute_error(average.psf, sigmas) < 0.025


def test_beads_are_aligned_to_a_fraction_of_a_voxel():
    sigmas = (2, 1.2, 1.2)
    positions = [(11.5, 20.5, 20.4), (12.4, 20.6, 60.5), (10.6, 60.5, 20.5), (13.5, 59.4, 61.6)]
    kernel = psf.average_sources(add_photon_noise(render_sources((24, 84, 84), positions, sigmas)))
    assert kernel.sum() == pytest.approx(1)
    assert compute_error(kernel, sigmas) < 0.03


def test_axial_lobes_of_an_aberrated_bead_are_not_neighbours():
    kernel = psf.widefield(1.2, 520, (0.25, 0.1), planes=25, sample_index=1.33, depth=15)
    bead = kernel[(slice(None), *(slice(size // 2 - 30, size // 2 + 31) for size in kernel.shape[1:]))]
    average = compute_source_average(add_photon_noise(np.tile(2e4 * bead / bead.max(), (1, 2, 2))))
    assert len(average.positions) == 4


def test_radius_shrinks_in_a_crowded_field():
    positions = [(15 + 14 * row, 15 + 14 * column) for row in range(5) for column in range(5)]
    kernel = psf.average_sources(add_photon_noise(render_sources((90, 90), positions, 1.3)))
    assert max(kernel.shape) < 28
    assert compute_error(kernel, 1.3) < 0.05


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (add_photon_noise(np.zeros((64, 64))), "no bead or star that is clearly above the noise"),
        (np.zeros((64, 64)), "no bead or star that"),
        (np.full((64, 64), np.nan), "no finite pixel"),
        (render_sources((64, 64), [(30, 30)], 2).clip(0, 900), "saturated, at 900"),
        (render_sources((64, 64), [(3, 30)], 2), "1 at the frame"),
        (np.zeros((64, 64, 3)), "must be grey"),
    ],
)
def test_image_without_usable_source_is_refused(image, message):
    with pytest.raises(ValueError, match=message):
        psf.average_sources(image)
