"""Bit depth, `dtype`, value calibration, no-data values and alpha."""

import numpy as np
import pytest
import tifffile
import zarr
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pnpfast import io
from pnpfast.io import chunks, icc, tiff
from pnpfast.io.chunks import load_pixels

from .results import convert_file, regrid_image

RNG = np.random.default_rng(0)
ARRAY_SUFFIXES = [".tif", ".ome.tif", ".fits", ".npy", ".zarr", ".ome.zarr"]


def build_nodata_tag(text):
    return (42113, "s", 0, text, True)


@pytest.mark.parametrize("bits", [2, 4, 10, 12, 14])
def test_packed_tiff_white_becomes_png_white(tmp_path, bits):
    white = 2**bits - 1
    stored = np.array([[0, white // 3, white, 1]], np.uint8 if bits < 8 else np.uint16)
    tifffile.imwrite(tmp_path / "in.tif", stored, bitspersample=bits)
    expected = (stored / white * np.iinfo(stored.dtype).max).round()
    assert_array_equal(convert_file(tmp_path / "in.tif", tmp_path / "out.png").pixels[..., 0], expected)
    assert_array_equal(convert_file(tmp_path / "in.tif", tmp_path / "out.tif").pixels[..., 0], stored)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16, np.uint32])
def test_rgb_integer_tiff_keeps_its_type_and_reports_clipping(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "in.tif", np.zeros((1, 2, 3), dtype), photometric="rgb")
    limits = np.iinfo(dtype)
    values = np.array([[[limits.min - 9.0, 0.4, 7.6], [100, 101, limits.max * 1.5]]], np.float32)
    clipped_fraction = io.write_images(
        tmp_path / "out.tif", io.read_images(tmp_path / "in.tif")[0].create_result(values)
    )
    written = tifffile.imread(tmp_path / "out.tif")
    assert (written.dtype, clipped_fraction) == (dtype, 2 / 6)
    assert written.ravel().tolist() == [limits.min, 0, 8, 100, 101, limits.max]


def test_pillow_opens_restored_16_bit_rgb_tiff(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", image := RNG.integers(65535, size=(5, 6, 3), dtype=np.uint16))
    convert_file(tmp_path / "in.tif", tmp_path / "out.tif")
    with Image.open(tmp_path / "out.tif") as opened:
        assert_array_equal(opened, image >> 8)


@pytest.mark.parametrize(
    ("shape", "options"),
    [((5, 6), {}), ((3, 5, 6), {"metadata": {"axes": "CYX"}}), ((5, 6, 3), {"planarconfig": "contig"})],
)
def test_scientific_tiff_becomes_float32(tmp_path, shape, options):
    tifffile.imwrite(tmp_path / "in.tif", np.ones(shape, np.uint16), photometric="minisblack", **options)
    written = convert_file(tmp_path / "in.tif", tmp_path / "out.tif")
    assert (written.pixels.dtype, written.is_rgb) == (np.float32, False)


@pytest.mark.parametrize("suffix", ARRAY_SUFFIXES)
@pytest.mark.parametrize(
    ("source_type", "values", "dtype", "expected_type", "expected"),
    [
        ("uint16", [0, 257, 65535], "uint8", "uint8", [0, 1, 255]),
        ("uint8", [0, 1, 255], "uint16", "uint16", [0, 257, 65535]),
        ("uint16", [0, 257, 65535], "same", "uint16", [0, 257, 65535]),
        ("int16", [-5, 0, 300], "same", "int16", [-5, 0, 300]),
        ("int16", [-5, 0, 300], "uint8", "uint8", [0, 0, 255]),
        ("float64", [-0.5, 0, 1.25], "same", "float64", [-0.5, 0, 1.25]),
        ("float32", [-3, 2.6, 900], "uint16", "uint16", [0, 3, 900]),
        ("uint8", [0, 1, 255], "float32", "float32", [0, 1, 255]),
    ],
)
def test_dtype_converts_samples(tmp_path, suffix, source_type, values, dtype, expected_type, expected):
    np.save(tmp_path / "in.npy", np.array([values], source_type))
    written = convert_file(tmp_path / "in.npy", tmp_path / f"out{suffix}", dtype)
    assert (written.sample_dtype, written.pixels.ravel().tolist()) == (expected_type, expected)


def test_dtype_rescales_alpha(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.array([[[0, 257, 514, 65535]]], np.uint16), photometric="rgb")
    assert convert_file(tmp_path / "in.tif", tmp_path / "out.png", "uint8").samples.tolist() == [[[0, 1, 2, 255]]]


def test_normalised_float_rgb_fills_the_integer_range(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.array([[[0, 0.2, 1]]], np.float32), photometric="rgb")
    assert convert_file(tmp_path / "in.tif", tmp_path / "out.png", "uint8").pixels.tolist() == [[[0, 51, 255]]]


@pytest.mark.parametrize(
    ("source_type", "name", "dtype", "message"),
    [
        ("uint16", "out.jpg", None, "JPEG cannot store uint16 pixels.*--dtype uint8"),
        ("uint8", "out.png", "float32", "PNG cannot store float32 pixels"),
        ("uint8", "out.webp", "uint16", "WebP cannot store uint16 pixels"),
        ("float16", "out.fits", "same", "FITS cannot store float16 pixels"),
        ("float32", "out.tif", "uint16", "largest value is 1, so rounding to uint16 would erase it"),
        ("uint8", "out.tif", "int8", "dtype is 'int8'; expected one of"),
        ("uint8", "out.heic", None, "HEIF is read but not written"),
    ],
)
def test_unsupported_dtype_is_refused_before_solving(tmp_path, source_type, name, dtype, message):
    with pytest.raises(ValueError, match=message):
        io.check_writable([io.ImageData(np.ones((2, 2), source_type), "YX")], tmp_path / name, dtype=dtype)


def test_integer_pyramid_is_rescaled_once(tmp_path):
    multiscale = {"axes": ["y", "x"], "datasets": [{"path": "0"}, {"path": "1"}]}
    attributes = {"multiscales": [multiscale], "omero": {"channels": [{"window": {"end": 100}}]}}
    group = zarr.create_group(tmp_path / "in.zarr", zarr_format=2, attributes=attributes)
    group.create_array("0", data=np.array([[1, 1], [3, 3]], np.uint8))
    convert_file(tmp_path / "in.zarr", tmp_path / "out.zarr", "uint16")
    written = zarr.open_group(tmp_path / "out.zarr", mode="r")
    assert written["1"][:].tolist() == [[514]]
    assert written.attrs["omero"]["channels"][0]["window"] == {"end": 25700}


@pytest.mark.parametrize("suffix", [".tif", ".npy"])
@pytest.mark.parametrize(
    ("calibration", "expected"),
    [
        ({"cf": 0, "c0": -32768.0, "c1": 1.0}, [-32767, -32758, -32668]),
        ({"cf": 0, "c0": -5.0, "c1": 1.0, "zeroclip": "true"}, [0, 5, 95]),
        ({"cf": 1, "c0": 1.0, "c1": 0.0, "c2": 2.0}, [3, 201, 20001]),
        ({"cf": 5, "c0": 3.0, "c1": 2.0}, [3, 300, 30000]),
        ({"cf": 7, "c0": 11.0, "c1": 1.0, "c2": 10.0, "c3": 0.0}, [10, 5.5, 1]),
        ({"cf": 21}, np.log10([255, 25.5, 2.55])),
        ({"cf": 20}, [1, 10, 100]),
    ],
)
def test_imagej_value_calibration_is_applied(tmp_path, calibration, expected, suffix):
    metadata = calibration | {"vunit": "HU"}
    tifffile.imwrite(tmp_path / "in.tif", np.array([[1, 10, 100]], np.uint8), imagej=True, metadata=metadata)
    written = convert_file(tmp_path / "in.tif", tmp_path / f"out{suffix}")
    assert_allclose(written.pixels.ravel(), expected, rtol=1e-6)
    assert suffix == ".npy" or written.tiff.imagej["vunit"] == "HU"


@pytest.mark.parametrize(
    ("dtype", "text"),
    [("int16", "-9999"), ("uint8", "0"), ("float32", "-3.4028234663852886e+38"), ("float32", "nan")],
)
@pytest.mark.parametrize("output_type", [None, "same"])
def test_gdal_nodata_is_unmeasured_and_stays_marked(tmp_path, dtype, text, output_type):
    stored = np.array([[float(text), 5, 7]], dtype)
    tifffile.imwrite(tmp_path / "in.tif", stored, extratags=[build_nodata_tag(text)])
    assert_array_equal(io.read_images(tmp_path / "in.tif")[0].pixels.ravel(), [np.nan, 5, 7])
    written = convert_file(tmp_path / "in.tif", tmp_path / "out.tif", output_type, factor=2)
    assert_array_equal(tifffile.imread(tmp_path / "out.tif"), stored.repeat(2, 0).repeat(2, 1))
    assert_array_equal(written.nodata, float(text))


@pytest.mark.parametrize("suffix", [".fits", ".zarr"])
@pytest.mark.parametrize("dtype", [None, "same"])
def test_nodata_stays_missing_in_other_formats(tmp_path, suffix, dtype):
    tifffile.imwrite(tmp_path / "in.tif", np.array([[9, 5]], np.uint16), extratags=[build_nodata_tag("9")])
    assert_array_equal(convert_file(tmp_path / "in.tif", tmp_path / f"out{suffix}", dtype).pixels, [[np.nan, 5]])


def test_valid_sample_never_becomes_nodata(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.array([[0, 1, 1]], np.uint8), extratags=[build_nodata_tag("0")])
    (image,) = io.read_images(tmp_path / "in.tif")
    io.write_images(tmp_path / "out.tif", image.create_result(np.array([[[8.0], [0.2], [-3]]])), dtype="same")
    assert tifffile.imread(tmp_path / "out.tif").tolist() == [[0, 1, 1]]


@pytest.mark.parametrize("chunk_size", [100, 10**6])
def test_nodata_leaves_alpha_unchanged(tmp_path, monkeypatch, chunk_size):
    monkeypatch.setattr(tiff, "CHUNK_BYTES", chunk_size)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_size)
    samples = RNG.choice(np.array([0, 9, 255], np.uint8), (8, 6, 4))
    tifffile.imwrite(tmp_path / "in.tif", samples, photometric="rgb", extratags=[build_nodata_tag("0")])
    convert_file(tmp_path / "in.tif", tmp_path / "out.tif")
    assert_array_equal(tifffile.imread(tmp_path / "out.tif"), samples, strict=True)


def test_imagej_rgb48_composite_becomes_float32(data_directory, tmp_path):
    written = convert_file(data_directory / "formats/tiff/imagej_hela_3ch_16bit.tif", tmp_path / "out.tif")
    assert written.pixels.dtype == np.float32


def test_linear_light_becomes_srgb_at_8_bits(tmp_path):
    profile = icc.create_profile(icc.SRGB_CHROMATICITIES, 1.0, is_grey=False)
    image = io.ImageData(np.full((2, 2, 3), 0.18 * 65535, np.uint16), "YXC", icc=profile, is_linear=True)
    io.write_images(tmp_path / "out.tif", regrid_image(image), dtype="uint8")
    assert_allclose(tifffile.imread(tmp_path / "out.tif"), 118, atol=1)


def test_inpainting_mask_fills_nodata(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.array([[0, 0, 1]], np.uint8), extratags=[build_nodata_tag("0")])
    known = np.array([[[True], [False], [True]]])
    result = io.read_images(tmp_path / "in.tif")[0].create_result(np.full((1, 3, 1), 4.0), known=known)
    assert_array_equal(result.pixels.ravel(), [np.nan, 4, 4])


def test_nodata_outside_the_output_type_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.array([[-9999, 5]], np.int16), extratags=[build_nodata_tag("-9999")])
    with pytest.raises(ValueError, match="uint16 cannot store its no-data value -9999"):
        io.check_writable(io.read_images(tmp_path / "in.tif"), tmp_path / "out.tif", dtype="uint16")


def test_nodata_does_not_bleed_into_restored_pixels(run):
    stored = RNG.normal(500, 2, (32, 32)).astype(np.int16)
    stored[:, :8] = -9999
    tifffile.imwrite("in.tif", stored, extratags=[build_nodata_tag("-9999")])
    assert run("deblur in.tif -o out.tif --psf gaussian:1 --steps 2")[0] == 0
    assert_allclose(tifffile.imread("out.tif"), np.where(stored < 0, -9999, 500), atol=15)


def test_palette_nodata_becomes_transparent(tmp_path):
    colours = np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))
    indices = np.array([[3, 4]], np.uint8)
    tifffile.imwrite(tmp_path / "in.tif", indices, colormap=colours, extratags=[build_nodata_tag("3")])
    assert io.read_images(tmp_path / "in.tif")[0].samples.tolist() == [[[3, 3, 3, 0], [4, 4, 4, 255]]]


def test_gdal_band_scaling_is_applied_and_statistics_are_dropped(tmp_path):
    items = (
        '<Item name="SCALE" sample="1" role="scale">0.5</Item><Item name="OFFSET" sample="1" role="offset">-1</Item>'
        '<Item name="STATISTICS_MEAN" sample="0">4</Item><Item name="SENSOR">x</Item>'
    )
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", True)]
    tifffile.imwrite(tmp_path / "in.tif", np.full((2, 2, 2), 4, np.uint16), planarconfig="contig", extratags=tags)
    written = convert_file(tmp_path / "in.tif", tmp_path / "out.tif")
    assert written.pixels[0, 0].tolist() == [4, 1]
    assert written.tiff.gdal_xml == '<GDALMetadata><Item name="SENSOR">x</Item></GDALMetadata>'


@pytest.mark.parametrize(
    "options",
    [
        {"attributes": {"_FillValue": -1}},
        {"attributes": {"missing_value": -1}},
        {"attributes": {"_FillValue": "AAAAAAAA8L8="}},
        {"attributes": {"_ARRAY_DIMENSIONS": ["y", "x"]}, "zarr_format": 2, "fill_value": -1},
    ],
)
def test_zarr_cf_encoding_is_decoded(tmp_path, options):
    array = zarr.create_array(tmp_path / "in.zarr", data=np.array([[-1, 4]], np.int16), **options)
    array.update_attributes({"scale_factor": 0.5, "add_offset": 10})
    assert_array_equal(convert_file(tmp_path / "in.zarr", tmp_path / "out.zarr").pixels, [[np.nan, 12]])


def test_blank_in_compressed_fits_is_unmeasured(tmp_path):
    hdu = fits.CompImageHDU(np.array([[-7, 5]], np.int16), fits.Header({"BLANK": -7}))
    hdu.writeto(tmp_path / "in.fits")
    assert_array_equal(io.read_images(tmp_path / "in.fits")[0].pixels, [[np.nan, 5]])


@pytest.mark.parametrize("chunk_size", [500, 10**6])
@pytest.mark.parametrize("origin", [(0, 0), (5, 3)])
def test_alpha_is_enlarged_bicubically(tmp_path, monkeypatch, chunk_size, origin):
    monkeypatch.setattr(tiff, "CHUNK_BYTES", chunk_size)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_size)
    samples = RNG.integers(256, size=(20, 18, 4), dtype=np.uint8)
    samples[:8, :, 3], samples[-1, :, 3] = 255, 0
    tifffile.imwrite(tmp_path / "in.tif", samples, photometric="rgb", rowsperstrip=4)
    alpha = load_pixels(regrid_image(io.read_images(tmp_path / "in.tif")[0], 3, origin).alpha)[..., 0]
    expected = np.asarray(Image.fromarray(samples[..., 3].astype(np.float32)).resize((54, 60), Image.BICUBIC))
    assert_allclose(alpha, expected.clip(0, 255)[3 * origin[0] :, 3 * origin[1] :], atol=0.501)
    assert (alpha[:3] == 255).all()


def test_premultiplied_colour_is_zero_where_alpha_is_zero(tmp_path):
    samples = np.array([[[0, 0, 0, 0], [9, 9, 9, 255]]], np.uint8)
    tifffile.imwrite(tmp_path / "in.tif", samples, photometric="rgb", extrasamples=["assocalpha"])
    assert_array_equal(io.read_images(tmp_path / "in.tif")[0].create_result(np.full((1, 2, 3), 9.0)).samples, samples)
