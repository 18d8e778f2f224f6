"""The data-quality, error and weight extensions of FITS files."""

import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal

from pnpfast import io

from .results import convert_file

SCIENCE = np.random.default_rng(0).normal(100, 1, (40, 50)).astype(np.float32)
SCIENCE[10:13, 10:13] = 5000 + np.arange(9).reshape(3, 3)


def create_plane(background, values, dtype=np.float32):
    """`values` are at the start of the first row."""
    plane = np.full(SCIENCE.shape, background, dtype)
    plane[0, : len(values)] = values
    return plane


def write_file(path, *extensions, primary_cards=None):
    """Each of `extensions` is a name, the data and header cards."""
    hdus = [fits.ImageHDU(data, fits.Header(cards), name) for name, data, cards in extensions]
    fits.HDUList([fits.PrimaryHDU(header=fits.Header(primary_cards or {})), *hdus]).writeto(path)
    return io.read_images(path)


def list_unmeasured(image):
    return np.flatnonzero(np.isnan(image.pixels)).tolist()


@pytest.mark.parametrize(
    ("name", "plane", "science_cards", "primary_cards", "expected"),
    [
        ("DQ", create_plane(0, [1, 4, 0, 32768], np.uint16), {}, {}, [0, 1, 3]),
        ("DQ", create_plane(0, [1, 4, 6], np.int16), {"SDQFLAGS": 4}, {}, [1, 2]),
        ("DQ", create_plane(0, [1, 4, 2**31 + 1], np.uint32), {}, {"TELESCOP": "JWST"}, [0, 2]),
        ("BPM", create_plane(1, [0], np.uint8), {}, {}, []),
        ("WHT", create_plane(3, [1, 0]), {}, {}, [1]),
        ("WHT", create_plane(0, []), {}, {}, []),
        ("ERR", create_plane(1, [np.nan, 0, np.inf]), {}, {}, [0, 2]),
    ],
)
def test_bad_pixels_are_unmeasured(tmp_path, name, plane, science_cards, primary_cards, expected):
    extensions = ("SCI", SCIENCE, science_cards), (name, plane, {})
    (image,) = write_file(tmp_path / "in.fits", *extensions, primary_cards=primary_cards)
    assert list_unmeasured(image) == expected


@pytest.mark.parametrize("names", [("SCI", "SCI"), ("CCD1", "CCD2")])
def test_each_image_gets_its_own_flags(tmp_path, names):
    versions = [{"EXTVER": version} if names[0] == "SCI" else {} for version in (1, 2)]
    images = [(name, SCIENCE, cards) for name, cards in zip(names, versions, strict=True)]
    flags = [("DQ", create_plane(0, row, np.uint8), cards) for row, cards in zip(([1], [0, 1]), versions, strict=True)]
    order = [*images, *flags[::-1]] if names[0] == "SCI" else [images[0], flags[0], images[1], flags[1]]
    assert [list_unmeasured(image) for image in write_file(tmp_path / "in.fits", *order)] == [[0], [1]]


@pytest.mark.parametrize(
    ("name", "exponent", "cards"),
    [("ERR", 0.5, {}), ("VAR", 1, {}), ("WHT", -1, {}), ("UNCERT", -1, {"UTYPE": "InverseVariance"})],
)
@pytest.mark.parametrize("gain", [0, 0.01])
def test_weights_are_the_inverse_variance_without_the_photon_noise(tmp_path, name, exponent, cards, gain):
    expected = create_plane(1, [0.25, 2])
    variance = (1 + gain * (SCIENCE - 100)) / expected
    (image,) = write_file(tmp_path / "in.fits", ("SCI", SCIENCE, {}), (name, variance**exponent, cards))
    assert_allclose(image.weights, expected, rtol=0.05)


def test_error_planes_are_marked_in_a_result(tmp_path):
    names = ["SCI", "ERR", "VAR_POISSON", "WHT", "DQ"]
    write_file(tmp_path / "in.fits", *((name, SCIENCE, {}) for name in names))
    convert_file(tmp_path / "in.fits", tmp_path / "once.fits")
    convert_file(tmp_path / "once.fits", tmp_path / "twice.fits")
    with fits.open(tmp_path / "twice.fits") as hdus:
        assert [hdu.name for hdu in hdus[1:]] == names
        assert [hdu.name for hdu in hdus if hdu.header.get("PNPSTALE")] == ["ERR", "VAR_POISSON", "WHT"]
        assert_array_equal(hdus["ERR"].data, SCIENCE)
    assert io.read_images(tmp_path / "once.fits")[0].weights is None


def test_flagged_pixels_are_filled_by_the_command(run, tmp_path):
    damaged, flags = np.full((24, 24), 100, np.uint16), np.zeros((24, 24), np.uint8)
    damaged[8:14, 8:14], flags[8:14, 8:14] = 900, 4
    write_file(tmp_path / "in.fits", ("SCI", damaged, {}), ("DQ", flags, {}))
    assert run("deblur in.fits -o out.fits --psf gaussian:1 --steps 1 --dtype same")[0] == 0
    assert_array_equal(fits.getdata("out.fits", "SCI"), np.full((24, 24), 100, np.uint16), strict=True)


def test_noisy_region_with_the_brightest_pixels_keeps_its_low_weight(tmp_path):
    science, errors = SCIENCE.copy(), np.ones_like(SCIENCE)
    science[20:30] += 50
    errors[:, :15] = 5
    (image,) = write_file(tmp_path / "in.fits", ("SCI", science, {}), ("ERR", errors, {}))
    assert_allclose(image.weights, errors**-2, rtol=0.05)
