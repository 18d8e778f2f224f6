import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from PIL.ExifTags import IFD, Base
from scipy import ndimage

from pnpfast import io
from pnpfast.io import raw, registry

from ..support import compute_psnr, load_photograph
from .photo_files import COPYRIGHT, XMP, convert_to_srgb, create_noise, encode_chunk, save_dng
from .results import write_result

LOSSLESS = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}
SRGB_TO_REC2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


@pytest.fixture
def save_heif():
    pillow_heif = pytest.importorskip("pillow_heif")

    def save_heif(path, mode, *images, **options):
        file = pillow_heif.HeifFile()
        for samples in images:
            file.add_frombytes(mode, samples.shape[1::-1], samples.tobytes())
        file.save(path, **LOSSLESS, **options)
        return path

    return save_heif


@pytest.fixture
def dng_path(tmp_path):
    pytest.importorskip("rawpy")
    return tmp_path / "in.dng"


@pytest.mark.parametrize(
    ("name", "expected"), [("a.HEIC", ".png"), ("a.CR3", ".tif"), ("a.JFIF", ".JFIF"), ("a.fits.gz", ".fits.gz")]
)
def test_default_output_suffix(name, expected):
    assert registry.get_output_suffix(Path(name)) == expected


@pytest.mark.parametrize(("name", "module"), [("in.heic", "pillow_heif"), ("in.nef", "rawpy")])
def test_missing_extra_is_named(tmp_path, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).touch()
    with pytest.raises(ValueError, match=r"needs the extra pnpfast\[photo\]"):
        io.read_images(tmp_path / name)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_heif_samples_are_exact(tmp_path, save_heif, mode):
    samples = create_noise(64, 72, len(mode))
    assert_array_equal(io.read_images(save_heif(tmp_path / "in.heic", mode, samples))[0].samples, samples)


def test_10_bit_heif_spans_uint16_range(tmp_path, save_heif):
    codes = np.arange(64 * 64 * 3, dtype=np.uint16).reshape(64, 64, 3) % 1024
    (image,) = io.read_images(save_heif(tmp_path / "in.heic", "RGB;16", codes << 6))
    assert image.pixels.dtype == np.uint16
    assert_array_equal(image.pixels, np.round(codes / 1023 * 65535))


def test_premultiplied_heif_alpha_becomes_straight(tmp_path, save_heif):
    samples = np.full((64, 64, 4), (10, 20, 51, 51), np.uint8)
    assert io.read_images(save_heif(tmp_path / "in.heic", "RGBa", samples))[0].samples[0, 0].tolist() == [
        50,
        100,
        255,
        51,
    ]


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_heif_is_rotated_once_and_keeps_authorship(tmp_path, save_heif, suffix):
    samples, exif = create_noise(64, 72, 3), Image.Exif()
    exif.update({Base.Orientation: 6, Base.Copyright: COPYRIGHT})
    source = save_heif(tmp_path / "in.heic", "RGB", samples, exif=exif.tobytes(), xmp=XMP)
    assert_array_equal(io.read_images(source)[0].pixels, np.rot90(samples, -1))
    with Image.open(write_result(source, tmp_path / f"out{suffix}")) as image:
        assert (image.size, image.info["xmp"]) == ((64, 72), XMP)
        assert Base.Orientation not in image.getexif()
        assert image.getexif()[Base.Copyright].encode("latin-1") == COPYRIGHT


def test_heif_hdr_signalling_becomes_png_chunks(tmp_path, save_heif):
    display = {"display_primaries_x": (8500, 6550, 35400), "display_primaries_y": (39850, 2300, 14600)}
    display |= {"white_point_x": 15635, "white_point_y": 16450}
    display |= {"max_display_mastering_luminance": 10**7, "min_display_mastering_luminance": 50}
    source = save_heif(
        tmp_path / "in.hif",
        "RGB;16",
        create_noise(64, 64, 3, dtype=np.uint16),
        color_primaries=9,
        transfer_characteristics=16,
        content_light_level={"max_content_light_level": 1000, "max_pic_average_light_level": 250},
        mastering_display_colour_volume=display,
    )
    written = write_result(source, tmp_path / "out.png").read_bytes()
    assert encode_chunk(b"cICP", bytes([9, 16, 0, 1])) in written
    assert encode_chunk(b"cLLI", struct.pack(">II", 10**7, 2_500_000)) in written
    primaries = 35400, 14600, 8500, 39850, 6550, 2300
    assert encode_chunk(b"mDCV", struct.pack(">8H2I", *primaries, 15635, 16450, 10**7, 50)) in written


def test_heif_yields_every_image_primary_first(tmp_path, save_heif):
    first, second = create_noise(2, 64, 64, 3)
    images = io.read_images(save_heif(tmp_path / "in.heic", "RGB", first, second, primary_index=1))
    assert_allclose([image.pixels for image in images], [second, first], atol=1)


def test_truncated_or_oversized_heif_is_refused(tmp_path, save_heif):
    path = save_heif(tmp_path / "in.heic", "RGB", create_noise(64, 64, 3))
    with pytest.raises(ValueError, match="64 × 64 values"):
        io.read_images(path, max_decode_bytes=10_000)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="truncated"):
        io.read_images(path)


@pytest.mark.parametrize("colour", [(0.05, 0.05, 0.05), (0.8, 0.8, 0.8), (0.6, 0.2, 0.1)])
@pytest.mark.parametrize("neutral", [(1, 1, 1), (0.5, 1, 0.7)])
def test_raw_is_white_balanced_linear_rec2020(dng_path, colour, neutral):
    save_dng(dng_path, np.full((48, 64, 3), colour), neutral)
    (image,) = io.read_images(dng_path)
    assert (image.is_linear, image.pixels.dtype, image.pixels.shape) == (True, np.uint16, (48, 64, 3))
    assert_allclose(image.pixels[24, 32] / 65535, SRGB_TO_REC2020 @ colour, atol=1e-3)


def test_raw_profile_and_8_bit_output_show_scene_colour(dng_path, tmp_path):
    save_dng(dng_path, np.full((48, 64, 3), (0.6, 0.2, 0.1)))
    expected_srgb = (203, 124, 89)
    (linear,) = io.read_images(write_result(dng_path, tmp_path / "out.tif"))
    stored = tuple(round(value / 257) for value in linear.pixels[24, 32].tolist())
    assert_allclose(convert_to_srgb(stored, linear.icc), expected_srgb, atol=2)
    (encoded,) = io.read_images(write_result(dng_path, tmp_path / "out.jpg", dtype="uint8"))
    assert_allclose(encoded.pixels[24, 32], expected_srgb, atol=2)


def test_raw_is_rotated_once_and_keeps_authorship(dng_path, tmp_path):
    scene = np.zeros((48, 64, 3))
    scene[:24, :32] = 0.5
    save_dng(dng_path, scene, extra_tags=[(274, "H", 1, 6), (33432, "s", 0, COPYRIGHT), (700, "B", len(XMP), XMP)])
    with Image.open(write_result(dng_path, tmp_path / "out.png")) as image:
        assert_allclose(np.asarray(image)[16::32, 12::24, 1], [[0, 128], [0, 0]], atol=1)
        assert dict(image.getexif()) == {Base.Copyright: COPYRIGHT.decode("latin-1")}
        assert image.info["xmp"] == XMP


@pytest.mark.parametrize("container", ["ORF", "RAF", "CR3"])
def test_raw_metadata_is_found_in_other_containers(container):
    def encode_tiff(tags):
        exif = Image.Exif()
        exif.endian = "<"
        exif.update(tags)
        return exif.tobytes()[6:]

    main, details = {Base.Artist: "Anne"}, {Base.LensModel: "A lens"}
    encoded = {
        "ORF": b"IIRO" + encode_tiff(main | {IFD.Exif: details})[4:],
        "RAF": b"FUJIFILMCCD-RAW "
        + bytes(132)
        + b"\xff\xd8\xff\xe1\0\0Exif\0\0"
        + encode_tiff(main | {IFD.Exif: details}),
        "CR3": b"\0\0\0\x18ftypcrx "
        + bytes(16)
        + b"CMT1"
        + encode_tiff(main)
        + bytes(4)
        + b"CMT2"
        + encode_tiff(details),
    }[container]
    directories, _ = raw._read_metadata(encoded)
    assert directories == {0: {Base.Artist: (2, b"Anne")}, IFD.Exif: {Base.LensModel: (2, b"A lens")}}


def test_truncated_or_oversized_raw_is_refused(dng_path):
    save_dng(dng_path, np.full((48, 64, 3), 0.5))
    with pytest.raises(ValueError, match="64 × 48 values"):
        io.read_images(dng_path, max_decode_bytes=10_000)
    dng_path.write_bytes(dng_path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="truncated"):
        io.read_images(dng_path)


def test_directory_of_heic_and_raw_is_deblurred(run, save_heif, dng_path):
    scene = np.dstack([load_photograph(64, 64)] * 3)
    blurred = ndimage.gaussian_filter(scene, (1.5, 1.5, 0))
    save_dng(dng_path, blurred)
    save_heif("in.heic", "RGB", (255 * blurred).round().astype(np.uint8))
    assert run("deblur . -o out --psf gaussian:1.5 --steps 4")[0] == 0
    for name, white in ("in.png", 255), ("in.tif", 65535):
        pixels = io.read_images(Path("out", name))[0].pixels
        assert np.iinfo(pixels.dtype).max == white
        assert compute_psnr(pixels / white, scene) > compute_psnr(blurred, scene) + 1
