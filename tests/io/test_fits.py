from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal

import pnpfast
from pnpfast import io

from ..support import add_noise, load_photograph
from .results import convert_file, regrid_image

SKY = (1000 * add_noise(load_photograph(24, 20), 0.01) + 500).astype(np.uint16)
TANGENT = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 30, "CRVAL2": 40, "CRPIX1": 7.5, "CRPIX2": -3}
MATRIX = {"CD1_1": 1e-3, "CD1_2": 2e-4, "CD2_1": -3e-4, "CD2_2": 1e-3}
SIP = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 3, "B_ORDER": 3, "A_2_0": 1e-3, "B_1_2": 1e-4}


@pytest.mark.parametrize("suffix", [".fits", ".fits.gz"])
def test_every_science_extension_is_restored_and_the_rest_is_kept(run, suffix):
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1, 2])])
    chips = [fits.ImageHDU(SKY, name="CCD1"), fits.CompImageHDU(SKY[::-1], name="CCD2")]
    primary = fits.PrimaryHDU(header=fits.Header({"OBJECT": "it's M 31"}))
    fits.HDUList([primary, *chips, fits.ImageHDU(SKY, name="DQ"), table]).writeto(f"in{suffix}", checksum=True)
    assert run(f"deblur in{suffix} -o out{suffix} --psf gaussian:1 --steps 2")[0] == 0
    with fits.open(f"out{suffix}") as hdus:
        for name, image in (("CCD1", SKY), ("CCD2", SKY[::-1])):
            expected = pnpfast.deblur(image, pnpfast.psf.gaussian(1), method=pnpfast.Anneal(2)).image
            assert_allclose(hdus[name].data, expected, atol=0.5)
        assert_array_equal(hdus["DQ"].data, SKY)
        assert (hdus[0].header["OBJECT"], hdus[4].data["flux"].tolist()) == ("it's M 31", [1, 2])
        assert all(hdu.verify_checksum() for hdu in hdus)


@pytest.mark.parametrize("crop", ["", "--crop 4,6,10,12"])
@pytest.mark.parametrize(
    "cards", [MATRIX, MATRIX | SIP, {"PC1_1": 1e-3, "PC2_2": 2e-3}, {"CDELT1": -1e-3, "CDELT2": 1e-3, "CROTA2": 20}]
)
def test_sky_coordinates_follow_crop_and_upscaling(run, cards, crop):
    header = fits.Header(TANGENT | cards | {"XPIXSZ": 3.0})
    fits.HDUList([fits.PrimaryHDU(SKY, header), fits.ImageHDU(SKY, header, "ERR")]).writeto("in.fits")
    assert run(f"upscale in.fits -o out.fits --factor 3 --denoiser none --steps 1 {crop}")[0] == 0
    (left, top), pixels = (4, 6) if crop else (0, 0), np.array([[0, 0], [9, 2], [3, 11]])
    with fits.open("out.fits") as hdus:
        for hdu in hdus:
            actual = WCS(hdu.header).all_pix2world(3 * pixels + 1, 0)
            assert_allclose(actual, WCS(header).all_pix2world(np.add(pixels, (left, top)), 0), atol=1e-9, rtol=0)
            assert (hdu.shape, hdu.header["XPIXSZ"]) == ((36, 30) if crop else (72, 60), 1)
        assert hdus["ERR"].data[4, 7] == SKY[top + 1, left + 2]


@pytest.mark.parametrize("blank", [0, -32768])
def test_blank_pixels_are_unmeasured_in_a_scaled_image(tmp_path, blank):
    hdu = fits.PrimaryHDU(np.array([[blank, 5]], np.int16))
    hdu.header.update(BZERO=32768, BLANK=blank)
    hdu.writeto(tmp_path / "in.fits")
    assert_array_equal(io.read_images(tmp_path / "in.fits")[0].pixels, [[np.nan, 32773]])


def test_third_party_files_match_astropy(data_directory):
    for name, count in {"arange": 1, "blank": 1, "comp": 1, "o4sp040b0_raw": 2, "scale": 1, "test0": 4}.items():
        images = io.read_images(path := data_directory / f"formats/fits/{name}.fits")
        assert len(images) == count
        for image in images:
            assert_allclose(image.pixels, fits.getdata(path, image.fits.hdu_index), rtol=1e-6, atol=1e-3)


@pytest.mark.parametrize(("cards", "cause"), [({"BAYERPAT": "RGGB"}, "debayer"), ({"CPDIS1": "Lookup"}, "reproject")])
def test_bayer_mosaic_and_distortion_table_are_refused(run, cards, cause):
    fits.writeto("in.fits", SKY, fits.Header(cards))
    status, _, errors = run("upscale in.fits -o out.fits --factor 2")
    assert (status, cause in errors, Path("out.fits").exists()) == (1, True, False)


@pytest.mark.parametrize("length", [6000, 8640 + 100])
def test_truncated_extension_is_refused(run, length):
    fits.HDUList([fits.PrimaryHDU(SKY), fits.ImageHDU(SKY)]).writeto("whole.fits")
    Path("in.fits").write_bytes(Path("whole.fits").read_bytes()[:length])
    status, _, errors = run("deblur in.fits -o out.fits --psf gaussian:1")
    assert (status, errors.startswith("pnpfast: cannot read in.fits")) == (1, True)


@pytest.mark.parametrize("own_keys", [(), ("CRPIX1", "CRPIX2"), ("CRVAL1", "CRVAL2", *MATRIX)])
@pytest.mark.parametrize("cards", [MATRIX, {"CDELT1": -1e-3, "CDELT2": 1e-3}])
def test_inherited_wcs_follows_the_grid(tmp_path, cards, own_keys):
    cards = TANGENT | cards | {"PIXSCALE": 0.36}
    primary = fits.PrimaryHDU(header=fits.Header({key: cards[key] for key in cards if key not in own_keys}))
    own = fits.Header({key: cards[key] for key in cards if key in own_keys} | {"INHERIT": True})
    fits.HDUList([primary, fits.ImageHDU(SKY, own, "SCI")]).writeto(tmp_path / "in.fits")
    convert_file(tmp_path / "in.fits", tmp_path / "out.fits", factor=3, origin=(6, 4))
    merged = fits.getheader(tmp_path / "out.fits", 0)
    merged.update(fits.getheader(tmp_path / "out.fits", 1))
    expected = WCS(fits.Header(cards)).all_pix2world([[13, 8]], 0)
    assert_allclose(WCS(merged).all_pix2world([[28, 7]], 0), expected, atol=1e-9, rtol=0)
    assert merged["PIXSCALE"] == pytest.approx(0.12)


@pytest.mark.parametrize("grid", [{}, {"size": (12, 10)}, {"size": (12, 10), "origin": (2, 3), "factor": 2}])
@pytest.mark.parametrize("hdu_class", [fits.ImageHDU, fits.CompImageHDU])
def test_ancillary_values_are_copied_exactly(tmp_path, hdu_class, grid):
    errors = np.random.default_rng(0).normal(5, 1, SKY.shape).astype(np.float32)
    extensions = [hdu_class(data, name=name) for name, data in (("SCI", SKY), ("ERR", errors), ("DQ", SKY))]
    fits.HDUList([fits.PrimaryHDU(), *extensions]).writeto(tmp_path / "in.fits", checksum=True)
    convert_file(tmp_path / "in.fits", tmp_path / "out.fits", **grid)
    for name in ("ERR", "DQ"):
        expected = regrid_image(io.ImageData(fits.getdata(tmp_path / "in.fits", name), "YX"), **grid).pixels
        assert_array_equal(fits.getdata(tmp_path / "out.fits", name), expected)
    assert fits.getdata(tmp_path / "out.fits", "DQ").dtype == np.uint16


def test_constant_array_extension_follows_the_grid(tmp_path):
    constant = fits.ImageHDU(header=fits.Header(TANGENT | {"NPIX1": 20, "NPIX2": 24, "PIXVALUE": 0}), name="DQ")
    fits.HDUList([fits.PrimaryHDU(SKY), constant]).writeto(tmp_path / "in.fits")
    convert_file(tmp_path / "in.fits", tmp_path / "out.fits", factor=2)
    header = fits.getheader(tmp_path / "out.fits", "DQ")
    assert (header["NPIX1"], header["NPIX2"], header["CRPIX1"]) == (40, 48, 14.5)


@pytest.mark.parametrize("hdu_class", [fits.ImageHDU, fits.CompImageHDU])
def test_dtype_same_keeps_unsigned_fits(tmp_path, hdu_class):
    fits.HDUList([fits.PrimaryHDU(), hdu_class(SKY)]).writeto(tmp_path / "in.fits")
    convert_file(tmp_path / "in.fits", tmp_path / "out.fits", "same")
    assert_array_equal(fits.getdata(tmp_path / "out.fits"), SKY, strict=True)
