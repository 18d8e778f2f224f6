"""Images of several beads or stars: measured as a PSF, and refused as one."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from pnpfast import io, psf
from pnpfast.cli.psfs import read_psf
from pnpfast.cli.sources import measure_sources

from ..psf.test_sources import GRID, add_photon_noise, render_sources

STARS = render_sources((150, 200), GRID, 1.5, np.geomspace(1000, 5000, len(GRID)))
BEAD_POSITIONS = [(8, 20, 20), (9.5, 24, 60), (10, 60, 40)]
BEADS = [render_sources((20, 80, 80), BEAD_POSITIONS, (2, sigma, sigma)) for sigma in (1.2, 1.6)]


@pytest.mark.parametrize("suffix", [".tif", ".ome.zarr"])
def test_each_channel_is_measured_and_written_with_its_scale(tmp_path, suffix):
    sizes = {"Z": 0.3, "Y": 0.1, "X": 0.1}
    image = io.ImageData(add_photon_noise(np.stack(BEADS, 1)), "ZCYX", pixel_size=sizes, unit="um")
    result, summary = measure_sources(image, tmp_path / "plot.png")
    first, second = summary.splitlines()
    assert first.startswith("channel 0: FWHM 2.8")
    assert second.endswith("µm), from 3 sources")
    assert Image.open(tmp_path / "plot.png").size == (1600, 800)
    io.write_images(path := tmp_path / f"psf{suffix}", result)
    assert io.read_images(path)[0].get_calibrated_pixel_size() == pytest.approx(sizes)
    kernels, notes = read_psf(str(path), image=image)
    assert notes == []
    assert_allclose(
        [kernel.max() for kernel in kernels], [psf.gaussian((2, s, s)).max() for s in (1.2, 1.6)], rtol=0.08
    )


def test_star_field_keeps_its_angular_scale(tmp_path):
    image = io.ImageData(add_photon_noise(STARS), "YX", angular_pixel_size={"X": 0.2, "Y": 0.2})
    result, summary = measure_sources(image, tmp_path / "plot.png")
    assert summary.endswith("arcsec), from 12 sources")
    io.write_images(tmp_path / "psf.fits", result)
    _, notes = read_psf(str(tmp_path / "psf.fits"), image=replace(image, angular_pixel_size={"X": 0.4, "Y": 0.4}))
    assert "0.5 in x, 0.5 in y" in notes[0]


def test_channel_without_sources_is_named():
    with pytest.raises(ValueError, match="channel 1: the image has no bead"):
        measure_sources(io.ImageData(add_photon_noise(np.stack([STARS, 0 * STARS])), "CYX"), None)


def create_widefield_beads():
    kernel = psf.widefield(1.4, 520, (0.2, 0.1), planes=15)
    return add_photon_noise(np.tile(5000 * kernel / kernel.max(), (1, 1, 2)))


@pytest.mark.parametrize(
    "create_image",
    [
        lambda: STARS.round(),
        lambda: add_photon_noise(STARS),
        lambda: add_photon_noise(STARS).clip(0, 2000),
        lambda: add_photon_noise(STARS[:55, :100]),
        lambda: add_photon_noise(BEADS[0]),
        create_widefield_beads,
    ],
)
def test_image_of_several_sources_is_refused_as_a_psf(tmp_path, create_image):
    np.save(tmp_path / "beads.npy", create_image())
    with pytest.raises(ValueError, match="pnpfast psf --sources"):
        read_psf(str(tmp_path / "beads.npy"))


@pytest.mark.parametrize(
    "create_kernel",
    [
        lambda: add_photon_noise(STARS[:55, :55]),
        lambda: np.tile(np.pad(psf.gaussian(1), 4), 2),  # a double exposure
        lambda: add_photon_noise(render_sources((41, 41), [(20, 15), (20, 25)], 1.5)),  # a double helix
        lambda: psf.widefield(1.4, 520, (0.2, 0.05), planes=21, sample_index=1.33, depth=10),
        lambda: add_photon_noise(1e6 * np.pad(psf.disk(12), 20)),
        lambda: add_photon_noise(1e5 * np.pad(psf.motion(41, 20), 9)),
    ],
)
def test_single_psf_with_several_maxima_is_accepted(tmp_path, create_kernel):
    np.save(tmp_path / "psf.npy", create_kernel())
    assert read_psf(str(tmp_path / "psf.npy"))[0][0].sum() == pytest.approx(1, abs=1e-3)


def test_measured_shake_psfs_are_accepted(data_directory):
    paths = list((data_directory / "psf").glob("*.npy"))
    assert [len(read_psf(str(path))[0]) for path in paths] == [1] * 8
