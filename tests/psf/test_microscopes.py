"""The microscope models, against a sum of plane waves that shares no formula with their Bessel integrals."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import fftconvolve

from pnpfast import psf
from pnpfast.psf.diffraction import Objective


def sum_plane_waves(aperture, wavelength, x, z, index=1.515, sample_index=None, depth=0, pupil_size=200):
    """|E|² of circularly polarised light on the grid (z, x, x), in micrometres: Richards and Wolf's integral in 2-D."""
    sample_index, wavenumber = sample_index or index, 2 * np.pi / wavelength
    directions = aperture * ((np.arange(pupil_size) + 0.5) * 2 / pupil_size - 1)
    direction_x, direction_y = np.meshgrid(directions, directions)
    lateral = np.hypot(direction_x, direction_y)
    coverage = ((aperture - lateral) * pupil_size / 2 / aperture + 0.5).clip(0, 1)
    radial = np.stack([direction_x, direction_y, 0 * lateral]) / lateral
    s_axis = np.stack([-radial[1], radial[0], radial[2]])
    lateral = np.minimum(lateral, aperture)
    axial, sample_axial = (np.sqrt(n**2 - lateral**2 + 0j) for n in (index, sample_index))
    p_axis = np.stack([radial[0] * sample_axial, radial[1] * sample_axial, -lateral]) / sample_index
    s_transmission = 2 * axial / (axial + sample_axial)
    p_transmission = 2 * index * sample_index * axial / (sample_index**2 * axial + index**2 * sample_axial)
    field = (
        p_transmission * (radial[0] + 1j * radial[1]) * p_axis + s_transmission * (s_axis[0] + 1j * s_axis[1]) * s_axis
    )
    field *= coverage / np.sqrt(axial) * np.exp(1j * wavenumber * sample_axial * depth)
    waves = np.exp(1j * wavenumber * np.outer(x, directions))
    planes = (waves @ (field * np.exp(-1j * wavenumber * axial * position)) @ waves.T for position in z)
    return np.array([(abs(plane) ** 2).sum(0) for plane in planes])


def create_subsamples(count, step, factor=5):
    """`factor` midpoints in each of `count` voxels."""
    return (np.arange(count * factor) - (count * factor - 1) / 2) * step / factor


def assert_centre_matches(kernel, subsampled, tolerance=0.01, factor=5):
    shape = np.array(subsampled.shape) // factor
    expected = subsampled.reshape(shape[0], factor, shape[1], factor, shape[2], factor).sum((1, 3, 5))
    start = (kernel.shape - shape) // 2
    actual = kernel[tuple(map(slice, start, start + shape))]
    assert abs(actual / actual.sum() - expected / expected.sum()).sum() < tolerance


def convolve_planes(intensity, x, centres, radius):
    """Convolve with disks of `radius` at `centres`."""
    distances = [np.hypot(x[:, None] - centre_y, x - centre_x) for centre_y, centre_x in centres]
    mask = sum(((radius - distance) / (x[1] - x[0]) + 0.5).clip(0, 1) for distance in distances)
    return fftconvolve(intensity, mask[None], "same", axes=(1, 2))


@pytest.mark.parametrize(
    ("aperture", "spacing", "media"),
    [
        (1.4, (0.2, 0.065), {}),
        (0.75, (1, 0.325), {"index": 1}),
        (1.2, (0.25, 0.1), {"sample_index": 1.33, "depth": 10}),
        (1.4, (0.25, 0.1), {"sample_index": 1.33, "depth": 1}),  # with evanescent waves
        (0.7, (0.6, 0.2), {"index": 1, "sample_index": 1.45, "depth": 30}),
    ],
)
def test_widefield_matches_plane_wave_sum(aperture, spacing, media):
    index = media.get("index", 1.515)
    focus = Objective(aperture, index, media.get("sample_index", index), media.get("depth", 0)).find_focus(0.52)
    z, x = focus + create_subsamples(7, spacing[0]), create_subsamples(13, spacing[1])
    kernel = psf.widefield(aperture, 520, spacing, planes=7, **media)
    assert_centre_matches(kernel, sum_plane_waves(aperture, 0.52, x, z, **media))
    assert kernel.argmax() == kernel.size // 2


def test_widefield_planes_have_equal_flux():
    flux = psf.widefield(1.4, 520, (0.3, 0.1), planes=33).sum((1, 2))
    assert flux.min() > 0.97 * flux.max()


def test_negative_depth_mirrors_the_aberration():
    deeper, shallower = (psf.widefield(1.2, 520, (0.3, 0.1), planes=9, sample_index=1.33, depth=d) for d in (10, -10))
    assert_allclose(shallower, deeper[::-1])
    assert abs(shallower - deeper).sum() > 0.1


@pytest.mark.parametrize("pinhole", [0.5, 1, 2])
def test_confocal_matches_plane_wave_sum(pinhole):
    z, x = create_subsamples(5, 0.15), create_subsamples(27, 0.06)
    detection = convolve_planes(sum_plane_waves(1.4, 0.52, x, z), x, [(0, 0)], pinhole * 0.61 * 0.52 / 1.4)
    expected = (sum_plane_waves(1.4, 0.45, x, z) * detection)[:, 40:-40, 40:-40]
    assert_centre_matches(psf.confocal(1.4, 520, (0.15, 0.06), pinhole=pinhole, excitation=450), expected)


def test_spinning_disc_matches_hexagonal_pinhole_array():
    z, x, diameter = create_subsamples(9, 0.3, 3), create_subsamples(111, 0.1, 3), 1.22 * 0.52 / 1.2
    centres = [3 * diameter * np.array([i * 0.75**0.5, j + i / 2]) for i, j in product(range(-5, 6), repeat=2)]
    illumination = convolve_planes(sum_plane_waves(1.2, 0.488, x, z), x, centres, diameter / 2)
    expected = (sum_plane_waves(1.2, 0.52, x, z) * illumination)[:, 75:-75, 75:-75]
    kernel = psf.spinning_disc(1.2, 520, (0.3, 0.1), planes=15, pitch=3, excitation=488)
    assert_centre_matches(kernel, expected, 0.1, factor=3)
    flux = kernel.sum((1, 2))
    assert flux[0] / flux.max() > 0.1  # a single pinhole passes about 0.01


def test_light_sheet_matches_plane_wave_sum():
    z, x = create_subsamples(7, 0.5), create_subsamples(13, 0.16)
    sheet = np.exp(-0.5 * (z * 2.3548 / 2) ** 2)[:, None, None]
    assert_centre_matches(psf.light_sheet(0.8, 520, (0.5, 0.16), 2), sheet * sum_plane_waves(0.8, 0.52, x, z, 1.333))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"aperture": 1.6}, "under the refractive index 1.515"),
        ({"wavelength": 0.52}, "wavelength is in nanometres"),
        ({"spacing": (200, 65)}, "in micrometres"),
        ({"spacing": (1, 0.01)}, "67,108,864 values"),
        ({"spacing": (20, 20)}, "500 Airy units"),
        ({"sample_index": 0.5}, "sample_index is a refractive index"),
        ({"depth": np.nan}, "depth is in micrometres"),
        ({"pinhole": 50}, "at most 6 Airy units"),
        ({"pitch": 250}, "pinhole diameters"),
    ],
)
def test_invalid_parameter_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        psf.spinning_disc(**{"aperture": 1.4, "wavelength": 520, "spacing": (0.2, 0.1)} | changes)
