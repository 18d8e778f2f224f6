import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms, ImageOps
from PIL.TiffImagePlugin import IFDRational

from pnpfast import io
from pnpfast.io import chunks, tiff
from pnpfast.io.atomic import replace_atomically
from pnpfast.io.chunks import load_pixels

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_depth_and_alpha_survive(tmp_path, channels, dtype, suffix):
    samples = RNG.integers(np.iinfo(dtype).max, size=(6, 5, channels)).astype(dtype)
    (tmp_path / "in.png").write_bytes(imagecodecs.png_encode(samples))
    image = io.read_images(tmp_path / "in.png")[0]
    assert io.write_images(tmp_path / f"out{suffix}", image.create_result(image.pixels.astype(np.float32))) == 0
    reread = io.read_images(tmp_path / f"out{suffix}")[0]
    assert_array_equal(reread.samples, samples)
    expected_dtype = dtype if suffix == ".png" or channels >= 3 else np.float32
    assert (reread.alpha is None, reread.pixels.dtype) == (channels % 2, expected_dtype)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied(tmp_path, orientation, suffix):
    path, exif = tmp_path / f"in{suffix}", Image.Exif()
    exif[274] = orientation
    Image.fromarray(RNG.integers(255, size=(6, 5, 3), dtype=np.uint8)).save(path, exif=exif)
    with Image.open(path) as image:
        assert_array_equal(io.read_images(path)[0].pixels, ImageOps.exif_transpose(image))


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_icc_and_exif_are_kept_without_orientation(tmp_path, suffix):
    exif, icc = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[274], exif[271] = 6, "Maker"
    Image.new("RGB", (8, 4)).save(tmp_path / "in.jpg", exif=exif, icc_profile=icc)
    image_data = io.read_images(tmp_path / "in.jpg")[0]
    io.write_images(tmp_path / f"out{suffix}", image_data)
    with Image.open(tmp_path / f"out{suffix}") as image:
        assert (image.size, dict(image.getexif()), image.info["icc_profile"]) == ((4, 8), {271: "Maker"}, icc)


@pytest.mark.parametrize("is_bigtiff", [False, True])
def test_tiff_keeps_exposure_and_gps_directories(tmp_path, monkeypatch, is_bigtiff):
    monkeypatch.setattr(tiff, "BIGTIFF_BYTES", 0 if is_bigtiff else tiff.BIGTIFF_BYTES)
    exif = Image.Exif()
    exif[0x8769], exif[0x8825] = (
        {0x829A: IFDRational(1, 8), 0xA002: 8, 0xA434: "A lens"},
        {1: "N", 2: (50.0, 52.0, 30.5)},
    )
    Image.new("RGB", (8, 4)).save(tmp_path / "in.jpg", exif=exif)
    io.write_images(tmp_path / "out.tif", enlarge_image(io.read_images(tmp_path / "in.jpg")[0]))
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        tags = file.pages.first.tags
        assert (file.is_bigtiff, tags["ExifTag"].value["ExposureTime"]) == (is_bigtiff, (1, 8))
    exif = Image.Exif()
    exif.load(io.read_images(tmp_path / "out.tif")[0].exif)
    assert exif.get_ifd(0x8769) == {0x829A: 0.125, 0xA002: 16, 0xA434: "A lens"}
    assert exif.get_ifd(0x8825) == {1: "N", 2: (50, 52, 30.5)}


@pytest.mark.parametrize(
    ("stored", "expected_axes"), [("ZYX", "ZYXC"), ("CYX", "CYX"), ("TZCYX", "BZCYX"), ("TYX", "ZYXC")]
)
def test_stack_keeps_axes(tmp_path, stored, expected_axes):
    stack = RNG.random((2, 4, 3, 6, 5)[-len(stored) :]).astype(np.float32)
    tifffile.imwrite(tmp_path / "in.tif", stack, imagej=True, metadata={"axes": stored})
    image = io.read_images(tmp_path / "in.tif")[0]
    io.write_images(tmp_path / "out.tif", image)
    with tifffile.TiffFile(tmp_path / "out.tif") as written:
        assert (image.axes, written.series[0].axes) == (expected_axes, stored)
        assert_array_equal(written.asarray(), stack)


def test_clipping_is_counted_and_never_wraps(tmp_path):
    source = io.ImageData(np.zeros((1, 4, 1), np.uint8), "YXC")
    assert (
        io.write_images(tmp_path / "out.png", source.create_result(np.array([[[-3.0], [0.4], [254.6], [300]]]))) == 0.5
    )
    assert io.read_images(tmp_path / "out.png")[0].pixels.ravel().tolist() == [0, 0, 255, 255]


def test_failed_write_keeps_previous_file_and_removes_temporary_files(tmp_path):
    (tmp_path / "out.png").write_text("old")
    with pytest.raises(OSError, match="full"), replace_atomically(tmp_path / "out.png") as temporary_path:
        temporary_path.write_text("half")
        raise OSError("full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_third_party_files_match_pillow(data_directory):
    paths = [*(data_directory / "formats/png").iterdir(), *(data_directory / "formats/jpeg").iterdir()]
    paths += [data_directory / f"formats/tiff/shapes_{kind}.tif" for kind in ("lzw", "lzw_palette", "lzw_tiled_planar")]
    for path in paths:
        pixels = io.read_images(path)[0].pixels
        with Image.open(path) as image:
            expected = (
                np.asarray(image) >> 8 if image.mode == "I;16" else ImageOps.exif_transpose(image).convert("RGBA")
            )
        assert (pixels >> 8 * (pixels.itemsize - 1) == np.atleast_3d(expected)[..., :3]).all(), path


def enlarge_image(image):
    return image.create_result(image.pixels.repeat(2, image.axes.index("Y")).repeat(2, image.axes.index("X")), 2)


def test_third_party_files_round_trip_or_are_refused(data_directory, tmp_path):
    refused = {}
    for path in sorted((data_directory / "formats").glob("*/*")):
        try:
            images = io.read_images(path)
        except ValueError as error:
            refused[path.name] = str(error).partition(": ")[2]
            continue
        target = tmp_path / ("out.fits" if path.suffix == ".fits" else "out.tif")
        io.write_images(target, *images, dtype="float32")
        for image, reread in zip(images, io.read_images(target), strict=True):
            assert_array_equal(reread.samples, image.samples, str(path))
            assert (reread.axes, reread.icc) == (image.axes, image.icc), path
            assert image.get_resolution("inch") is None or np.allclose(
                reread.get_resolution("inch"), image.get_resolution("inch")
            ), path
    assert refused == {
        "table.fits": "it contains no image, only tables or headers",
        "cmyk-3c-8b.tiff": "its colours are SEPARATED: convert it to RGB",
    }


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".zarr"])
def test_resolution_follows_rotation_and_upscaling(tmp_path, suffix):
    exif = Image.Exif()
    exif[274], exif[33432] = 6, "Someone"
    Image.new("RGB", (8, 4)).save(tmp_path / "in.jpg", dpi=(300, 150), exif=exif)
    io.write_images(tmp_path / f"out{suffix}", enlarge_image(io.read_images(tmp_path / "in.jpg")[0]))
    (reread,) = io.read_images(tmp_path / f"out{suffix}")
    assert_allclose(reread.get_resolution("inch"), (300, 600), rtol=1e-3)
    assert suffix == ".zarr" or b"Someone" in reread.exif


def test_png_keeps_gamma(data_directory, tmp_path):
    io.write_images(tmp_path / "out.png", *io.read_images(data_directory / "formats/png/g25n2c08.png"))
    assert Image.open(tmp_path / "out.png").info["gamma"] == 2.5


@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif", "out.ome.zarr"])
@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (10, 10), "metadata": {"axes": "ZCYX", "spacing": 0.3, "unit": "micron"}},
        {
            "ome": True,
            "metadata": {
                "axes": "ZCYX",
                "PhysicalSizeX": 0.1,
                "PhysicalSizeY": 0.1,
                "PhysicalSizeZ": 300,
                "PhysicalSizeZUnit": "nm",
            },
        },
    ],
)
def test_voxel_size_follows_upscaling(tmp_path, options, name):
    tifffile.imwrite(tmp_path / "in.tif", stack := RNG.random((5, 2, 6, 7), np.float32), **options)
    io.write_images(tmp_path / name, enlarge_image(io.read_images(tmp_path / "in.tif")[0]))
    (reread,) = io.read_images(tmp_path / name)
    assert_allclose([*reread.get_resolution("um"), reread.pixel_size["Z"]], [20, 20, 0.3])
    assert_array_equal(reread.pixels.transpose([reread.axes.index(axis) for axis in "ZCYX"])[..., ::2, ::2], stack)


def test_each_image_of_a_tiff_is_kept_with_its_channel_names(tmp_path):
    images, names = [RNG.random((2, n, 7), np.float32) for n in (5, 6)], ["a <b> & c", "µ"]
    with tifffile.TiffWriter(tmp_path / "in.tif", ome=True) as file:
        for image in images:
            file.write(image, metadata={"axes": "CYX", "Channel": {"Name": names}})
    io.write_images(tmp_path / "out.tif", *io.read_images(tmp_path / "in.tif"))
    for reread, image in zip(io.read_images(tmp_path / "out.tif"), images, strict=True):
        assert_array_equal(reread.pixels, image)
        assert [channel["Name"] for channel in reread.tiff.ome["Channel"]] == names
    with pytest.raises(ValueError, match="NPY cannot store 2 separate images"):
        io.write_images(tmp_path / "out.npy", *io.read_images(tmp_path / "in.tif"))


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_transformations_follow_upscaling(tmp_path, version):
    axes = [{"name": "c", "type": "channel"}, *({"name": name, "type": "space", "unit": "nanometer"} for name in "yx")]
    steps = [{"type": "scale", "scale": [1, 4, 4]}, {"type": "translation", "translation": [0, 10, 20]}]
    ome = {
        "multiscales": [
            {"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": steps}, {"path": "s1"}]}
        ],
        "omero": 7,
    }
    group = zarr.create_group(tmp_path / "in.zarr", zarr_format=version, attributes={2: ome, 3: {"ome": ome}}[version])
    group.create_array("s0", data=(image := RNG.random((2, 6, 7), np.float32)))
    for _ in range(2):  # the second replaces the first
        io.write_images(tmp_path / "out.zarr", enlarge_image(io.read_images(tmp_path / "in.zarr")[0]))
    written = zarr.open_group(tmp_path / "out.zarr", mode="r", zarr_format=version)
    metadata = written.attrs.get("ome", written.attrs)
    level, coarser = metadata["multiscales"][0]["datasets"]
    assert coarser["coordinateTransformations"] == steps
    assert_array_equal(written[coarser["path"]], image)
    assert [step[step["type"]] for step in level["coordinateTransformations"]] == [[1, 2, 2], [0, 9, 19]]
    assert metadata["omero"] == 7
    assert_array_equal(written[level["path"]][:, ::2, ::2], image)


@pytest.mark.parametrize("target", ["out.tif", "out.zarr", "out.npy", "out.png"])
@pytest.mark.parametrize("source", ["tiled.tif", "strips.tif", "in.zarr", "in.npy"])
def test_large_file_is_read_and_written_in_blocks(tmp_path, monkeypatch, source, target):
    for module, name, value in ((chunks, "CHUNK_BYTES", 8000), (tiff, "CHUNK_BYTES", 8000), (tiff, "TILE_SIDE", 16)):
        monkeypatch.setattr(module, name, value)
    image = RNG.integers(60000, size=(37, 150, 3), dtype=np.uint16)
    tifffile.imwrite(tmp_path / "tiled.tif", image, tile=(16, 32), compression="zlib", bigtiff=True)
    tifffile.imwrite(tmp_path / "strips.tif", image, byteorder=">")
    zarr.create_array(tmp_path / "in.zarr", data=image, chunks=(20, 50, 3))
    np.save(tmp_path / "in.npy", np.asfortranarray(image))
    (image_data,) = io.read_images(tmp_path / source)
    assert image_data.pixels.npartitions > 1
    io.write_images(tmp_path / target, image_data)
    assert_array_equal(load_pixels(io.read_images(tmp_path / target)[0].pixels), image)


def write_oversized_header(path, side):
    """Write a file of a few bytes whose header declares `side`² pixels."""
    if path.suffix == ".png":
        small = imagecodecs.png_encode(np.zeros((1, 1), np.uint8))
        header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
        path.write_bytes(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    elif path.suffix == ".tif":
        tifffile.imwrite(path, np.zeros((1, 1), np.uint8), metadata=None, compression="zlib")
        with tifffile.TiffFile(path, mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                file.pages[0].tags[tag].overwrite(side)
    elif path.suffix == ".fits":
        cards = {"SIMPLE": "T", "BITPIX": 8, "NAXIS": 2, "NAXIS1": side, "NAXIS2": side}
        path.write_text(
            ("".join(f"{key:8}= {value:>20}".ljust(80) for key, value in cards.items()) + "END").ljust(2880)
        )
    else:
        zarr.create_array(path, shape=(side, side), chunks=(side, side), dtype="u1")


@pytest.mark.parametrize("suffix", [".png", ".tif", ".fits", ".zarr"])
@pytest.mark.parametrize(("side", "cause"), [(10**6, "but the limit is"), (10**4, "but the memory limit is")])
def test_decompression_bomb_is_refused_from_header(tmp_path, suffix, side, cause):
    write_oversized_header(tmp_path / f"bomb{suffix}", side)
    with pytest.raises(ValueError, match=cause):
        io.read_images(tmp_path / f"bomb{suffix}", max_decode_bytes=10**7)


@pytest.mark.parametrize(("name", "converter"), [("a.EXR", "magick"), ("a.oir", "bfconvert")])
def test_unsupported_format_error_names_converter(tmp_path, name, converter):
    with pytest.raises(ValueError, match=converter):
        io.read_images(tmp_path / name)


@pytest.mark.parametrize("chunk_bytes", [200, 10**6])
def test_imagej_keeps_its_colours_labels_and_frame_interval(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    stack, tables = RNG.random((3, 2, 5, 6), np.float32), list(RNG.integers(255, size=(2, 3, 256), dtype=np.uint8))
    metadata = {"finterval": 2.5, "mode": "composite", "Info": "µ=1\n", "Labels": list("abcdef"), "LUTs": tables}
    tifffile.imwrite(tmp_path / "in.tif", stack, imagej=True, truncate=True, metadata={"axes": "TCYX"} | metadata)
    io.write_images(tmp_path / "out.tif", *io.read_images(tmp_path / "in.tif"))
    with tifffile.TiffFile(tmp_path / "out.tif") as written:
        np.testing.assert_equal({key: written.imagej_metadata[key] for key in metadata}, metadata)
        assert_array_equal(written.asarray(), stack)
