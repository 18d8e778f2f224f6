import errno
import resource
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import IFDRational

from pnpfast import io

from .photo_files import (
    COPYRIGHT,
    XMP,
    XMP_TEMPLATE,
    convert_to_srgb,
    create_noise,
    encode_chunk,
    save_png,
)
from .results import write_result

PHOTO_SUFFIXES = [".png", ".jpg", ".webp"]
ALL_SUFFIXES = [*PHOTO_SUFFIXES, ".tif"]
RGB = create_noise(6, 8, 3)


def create_exif(tags):
    exif = Image.Exif()
    exif.update(tags)
    return exif


@pytest.mark.parametrize("suffix", PHOTO_SUFFIXES)
@pytest.mark.parametrize("missing_byte_count", [1, 3000])
def test_short_write_raises_and_keeps_previous_output(tmp_path, suffix, missing_byte_count):
    path, image = tmp_path / f"out{suffix}", io.ImageData(create_noise(64, 64, 3), "YXC")
    io.write_images(path, image)
    previous, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(previous) - missing_byte_count, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            io.write_images(path, image)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert path.read_bytes() == previous


@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".png", {}), (".jpg", {}), (".jpg", {"progressive": True}), (".webp", {}), (".webp", {"lossless": True})],
)
@pytest.mark.parametrize("kept_fraction", [0.3, 0.999])
def test_truncated_file_is_refused(tmp_path, suffix, options, kept_fraction):
    path = tmp_path / f"in{suffix}"
    Image.fromarray(create_noise(64, 64, 3)).save(path, **options)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(ValueError, match="truncated"):
        io.read_images(path)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_zero_filled_tail_is_refused(tmp_path, suffix):
    path = tmp_path / f"in{suffix}"
    Image.fromarray(create_noise(64, 64, 3)).save(path)
    path.write_bytes(path.read_bytes()[:-1000] + bytes(1000))
    with pytest.raises(ValueError, match=r"truncated|checksum"):
        io.read_images(path)


def test_jpeg_with_early_end_marker_is_refused(tmp_path):
    path = tmp_path / "in.jpg"
    Image.fromarray(create_noise(64, 64, 3)).save(path)
    path.write_bytes(path.read_bytes()[:-500] + b"\xff\xd9")
    with pytest.raises(ValueError, match="truncated"):
        io.read_images(path)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"optimize": True}])
@pytest.mark.parametrize("side", [1, 17, 600])
def test_complete_jpeg_with_trailer_is_read(tmp_path, options, side):
    path = tmp_path / "in.jpg"
    Image.fromarray(create_noise(side, side, 3)).save(path, **options)
    path.write_bytes(path.read_bytes() + b"the video of a motion photo")
    with Image.open(path) as image:
        assert_array_equal(io.read_images(path)[0].pixels, image)


@pytest.mark.parametrize("suffix", [".png", ".webp"])
def test_animation_is_refused(tmp_path, suffix):
    Image.fromarray(RGB).save(tmp_path / f"in{suffix}", save_all=True, append_images=[Image.fromarray(~RGB)])
    with pytest.raises(ValueError, match="animation"):
        io.read_images(tmp_path / f"in{suffix}")


@pytest.mark.parametrize("suffix", PHOTO_SUFFIXES)
def test_pillow_pixel_limit_is_ignored_and_preserved(tmp_path, monkeypatch, suffix):
    Image.fromarray(RGB).save(tmp_path / f"in{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 5)
    assert io.read_images(tmp_path / f"in{suffix}")[0].pixels.shape == RGB.shape
    assert Image.MAX_IMAGE_PIXELS == 5


@pytest.mark.parametrize("suffix", PHOTO_SUFFIXES)
def test_image_over_decode_limit_is_refused(tmp_path, suffix):
    Image.new("RGB", (400, 400)).save(tmp_path / f"in{suffix}")
    with pytest.raises(ValueError, match="400 × 400 values"):
        io.read_images(tmp_path / f"in{suffix}", max_decode_bytes=100_000)


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
def test_webp_is_lossless_even_under_transparent_pixels(tmp_path, channel_count):
    samples = create_noise(6, 8, channel_count)
    samples[0, :, -1] = 0
    save_png(tmp_path / "in.png", samples)
    expected = samples[..., [0, 0, 0, *range(1, channel_count)]] if channel_count < 3 else samples
    assert_array_equal(io.read_images(write_result(tmp_path / "in.png", tmp_path / "out.webp"))[0].samples, expected)


@pytest.mark.parametrize("suffix", [".jfif", ".jpe"])
def test_jpeg_suffix_aliases(tmp_path, suffix):
    Image.new("L", (8, 6), 90).save(tmp_path / f"in{suffix}", "JPEG")
    with Image.open(write_result(tmp_path / f"in{suffix}", tmp_path / f"out{suffix}")) as image:
        assert (image.format, image.getextrema()) == ("JPEG", (90, 90))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_webp_is_read_upright(tmp_path, orientation):
    Image.fromarray(RGB).save(tmp_path / "in.webp", exif=create_exif({Base.Orientation: orientation}))
    with Image.open(tmp_path / "in.webp") as image:
        assert_array_equal(io.read_images(tmp_path / "in.webp")[0].pixels, ImageOps.exif_transpose(image))


@pytest.mark.parametrize("suffix", PHOTO_SUFFIXES)
@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({Base.Make: "Maker"}, None),
        ({Base.XResolution: 300.0, Base.YResolution: 150.0}, (300, 150)),
        ({Base.XResolution: 100.0, Base.YResolution: 100.0, Base.ResolutionUnit: 3}, (254, 254)),
        ({Base.XResolution: 72.0, Base.YResolution: 72.0, Base.ResolutionUnit: 1}, None),
        ({Base.XResolution: IFDRational(0, 0), Base.YResolution: IFDRational(0, 0)}, None),
    ],
)
def test_resolution_is_read_only_if_stated(tmp_path, suffix, tags, expected):
    Image.fromarray(RGB).save(tmp_path / f"in{suffix}", exif=create_exif(tags))
    for path in tmp_path / f"in{suffix}", write_result(tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"):
        assert io.read_images(path)[0].get_resolution("inch") == (expected and pytest.approx(expected, rel=1e-3))


@pytest.mark.parametrize("suffix", PHOTO_SUFFIXES)
@pytest.mark.parametrize("pixel_size", [0.1, 84.6667, 10000])
def test_pixel_size_survives_beyond_jfif_range(tmp_path, suffix, pixel_size):
    io.write_images(
        tmp_path / f"out{suffix}", io.ImageData(RGB, "YXC", pixel_size={"X": pixel_size, "Y": pixel_size}, unit="um")
    )
    assert_allclose(io.read_images(tmp_path / f"out{suffix}")[0].get_resolution("um"), 1 / pixel_size, rtol=1e-3)


@pytest.mark.parametrize("source_suffix", ALL_SUFFIXES)
@pytest.mark.parametrize("target_suffix", ALL_SUFFIXES)
def test_non_ascii_exif_and_xmp_survive(tmp_path, source_suffix, target_suffix):
    artist, lens = "Zoë".encode("latin-1"), "Trioplan ƒ/2.8".encode()
    exif = create_exif({Base.Artist: artist, Base.Copyright: COPYRIGHT, IFD.Exif: {Base.LensModel: "#" * len(lens)}})
    Image.fromarray(RGB).save(tmp_path / "in.jpg", exif=exif.tobytes().replace(b"#" * len(lens), lens), xmp=XMP)
    source = write_result(tmp_path / "in.jpg", tmp_path / f"source{source_suffix}")
    with Image.open(write_result(source, tmp_path / f"out{target_suffix}", 2)) as image:
        written = image.getexif()
        texts = written[Base.Artist], written[Base.Copyright], written.get_ifd(IFD.Exif)[Base.LensModel]
        assert [text.encode("latin-1") for text in texts] == [artist, COPYRIGHT, lens]
        assert image.info["xmp"] == XMP


@pytest.mark.parametrize("suffix", PHOTO_SUFFIXES)
@pytest.mark.parametrize("byte_order", ["<", ">"])
def test_maker_note_keeps_its_offset(tmp_path, suffix, byte_order):
    note = b"offsets count from the TIFF header"
    exif = create_exif({Base.Orientation: 6, IFD.Exif: {Base.MakerNote: note}, IFD.GPSInfo: {1: "N"}})
    exif.endian = byte_order
    source_block = exif.tobytes()
    Image.fromarray(RGB).save(tmp_path / "in.jpg", exif=source_block, dpi=(300, 300))
    with Image.open(write_result(tmp_path / "in.jpg", tmp_path / f"out{suffix}")) as image:
        assert image.getexif().get_ifd(IFD.Exif)[Base.MakerNote] == note
        assert image.getexif().get_ifd(IFD.GPSInfo) == {1: "N"}
        assert image.info["exif"].removeprefix(b"Exif\0\0").find(note) == source_block[6:].find(note)


@pytest.mark.parametrize(("note", "is_kept"), [(b"Nikon\0\2 relative offsets", True), (b"absolute offsets", False)])
def test_tiff_keeps_only_relocatable_maker_note(tmp_path, note, is_kept):
    Image.fromarray(RGB).save(tmp_path / "in.jpg", exif=create_exif({IFD.Exif: {Base.MakerNote: note, 0xA434: "A"}}))
    assert (note in write_result(tmp_path / "in.jpg", tmp_path / "out.tif").read_bytes()) == is_kept


def test_exif_geometry_follows_rotation_and_upscaling(tmp_path):
    details = {Base.ExifImageWidth: 8, Base.ExifImageHeight: 6, 0x9214: (3, 2)}
    details |= {Base.FocalPlaneXResolution: IFDRational(100), Base.FocalPlaneYResolution: IFDRational(50)}
    Image.fromarray(RGB).save(tmp_path / "in.jpg", exif=create_exif({Base.Orientation: 6, IFD.Exif: details}))
    with Image.open(write_result(tmp_path / "in.jpg", tmp_path / "out.jpg", 2)) as image:
        assert image.getexif().get_ifd(IFD.Exif) == {0xA002: 12, 0xA003: 16, 0xA20E: 100, 0xA20F: 200}


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("block", [b"not a TIFF structure", b"II*\0\xff\xff\0\0\1\0"])
def test_unreadable_exif_does_not_block_pixels(tmp_path, block):
    save_png(tmp_path / "in.png", RGB, [(b"eXIf", block)])
    (image,) = io.read_images(tmp_path / "in.png")
    assert_array_equal(image.pixels, RGB)
    assert image.exif is None


@pytest.mark.parametrize("suffix", ALL_SUFFIXES)
def test_xmp_orientation_is_applied_once_and_stale_geometry_removed(tmp_path, suffix):
    packet = XMP_TEMPLATE.format(' tiff:Orientation="6"', "<exif:PixelXDimension>8</exif:PixelXDimension>")
    Image.fromarray(RGB).save(tmp_path / "in.webp", xmp=packet.encode(), lossless=True)
    assert_array_equal(io.read_images(tmp_path / "in.webp")[0].pixels, np.rot90(RGB, -1))
    with Image.open(write_result(tmp_path / "in.webp", tmp_path / f"out{suffix}")) as image:
        assert (image.size, image.info["xmp"]) == ((6, 8), XMP)


def test_xmp_over_64_kib_round_trips_through_jpeg(tmp_path):
    packet = XMP_TEMPLATE.format("", f"<dc:source>{'history ' * 20000}</dc:source>").encode()
    io.write_images(tmp_path / "out.jpg", io.ImageData(RGB, "YXC", xmp=packet))
    assert io.read_images(tmp_path / "out.jpg")[0].xmp == packet


def test_extended_xmp_of_another_writer_is_merged(tmp_path):
    digest, extension = b"A" * 32, XMP.replace(b"dc:creator", b"dc:contributor")
    payload = b"http://ns.adobe.com/xmp/extension/\0" + digest + struct.pack(">II", len(extension), 0) + extension
    standard = XMP_TEMPLATE.format(f' xmpNote:HasExtendedXMP="{digest.decode()}"', "").encode()
    segment = struct.pack(">HH", 0xFFE1, 2 + len(payload)) + payload
    Image.fromarray(RGB).save(tmp_path / "in.jpg", xmp=standard, extra=segment)
    expected = XMP[: XMP.index(b"</rdf:RDF>")] + extension[extension.index(b"<rdf:Description") :]
    assert io.read_images(tmp_path / "in.jpg")[0].xmp == expected


def test_iptc_and_comment_survive_in_jpeg_and_credits_in_other_formats(tmp_path):
    iptc = b"\x1c\x02\x50\0\x04Anne" + b"\x1c\x02\x74" + struct.pack(">H", len(COPYRIGHT)) + COPYRIGHT
    payload = b"Photoshop 3.0\0" + b"8BIM\x04\x04\0\0" + struct.pack(">I", len(iptc)) + iptc
    segment = struct.pack(">HH", 0xFFED, 2 + len(payload)) + payload
    Image.fromarray(RGB).save(tmp_path / "in.jpg", comment=b"roll 7", extra=segment)
    with Image.open(write_result(tmp_path / "in.jpg", tmp_path / "out.jpg")) as image:
        assert (image.info["photoshop"], image.info["comment"]) == ({0x0404: iptc}, b"roll 7")
    with Image.open(write_result(tmp_path / "in.jpg", tmp_path / "out.png")) as image:
        exif = image.getexif()
        assert (exif[Base.Artist], exif[Base.Copyright].encode("latin-1")) == ("Anne", COPYRIGHT)


def test_png_chunks_are_copied_from_before_and_after_image_data(tmp_path):
    leading = [(b"cICP", bytes([9, 16, 0, 1])), (b"cLLI", bytes(8)), (b"mDCV", bytes(24)), (b"tEXt", b"Author\0Zo\xeb")]
    leading += [(b"pHYs", struct.pack(">IIB", 2, 1, 0))]
    trailing = [(b"tEXt", b"Author\0Anne"), (b"zTXt", b"parameters\0\0" + zlib.compress(b"seed 1"))]
    trailing += [
        (b"iTXt", b"Copyright\0\0\0de\0Urheber\0" + COPYRIGHT),
        (b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + XMP),
    ]
    stale = [(b"tEXt", b"exif:PixelXDimension\08"), (b"sBIT", bytes([10] * 3))]
    save_png(tmp_path / "in.png", create_noise(6, 8, 3, dtype=np.uint16), leading + stale, trailing)
    written = write_result(tmp_path / "in.png", tmp_path / "out.png", 2).read_bytes()
    assert [written.count(encode_chunk(*chunk)) for chunk in leading + trailing] == [1] * 9
    assert not any(marker in written for marker in (b"PixelXDimension", b"sBIT", b"iCCP"))


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".tif"])
def test_png_author_and_copyright_become_exif(tmp_path, suffix):
    save_png(tmp_path / "in.png", RGB, [(b"tEXt", b"Author\0Zo\xeb"), (b"iTXt", b"Copyright" + bytes(5) + COPYRIGHT)])
    with Image.open(write_result(tmp_path / "in.png", tmp_path / f"out{suffix}")) as image:
        texts = [image.getexif()[tag].encode("latin-1") for tag in (Base.Artist, Base.Copyright)]
    assert texts == ["Zoë".encode(), COPYRIGHT]


def test_imagemagick_exif_text_is_applied_once(tmp_path):
    block = create_exif({Base.Orientation: 6, Base.Make: "Maker"}).tobytes()
    text = f"Raw profile type exif\0\nexif\n{len(block):8}\n{block.hex()}\n".encode()
    save_png(tmp_path / "in.png", RGB, trailing=[(b"tEXt", text)])
    with Image.open(write_result(tmp_path / "in.png", tmp_path / "out.png")) as image:
        assert (image.size, dict(image.getexif()), image.text) == ((6, 8), {Base.Make: "Maker"}, {})


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".tif"])
@pytest.mark.parametrize(
    ("chunk", "colour", "expected_srgb"),
    [
        ((b"cICP", bytes([12, 13, 0, 1])), (234, 51, 35), (255, 0, 0)),  # sRGB red in Display P3
        ((b"cICP", bytes([1, 13, 0, 0])), (235, 16, 16), (255, 0, 0)),  # narrow range
        ((b"cICP", bytes([9, 16, 0, 1])), (192, 192, 192), (89, 89, 89)),  # PQ: 1,000 of 10,000 cd/m²
        ((b"cICP", bytes([9, 18, 0, 1])), (191, 191, 191), (140, 140, 140)),  # HLG: reference white at 26.4%
        ((b"gAMA", struct.pack(">I", 100000)), (55, 55, 55), (128, 128, 128)),
    ],
)
def test_png_colour_chunks_become_icc_profile(tmp_path, suffix, chunk, colour, expected_srgb):
    save_png(tmp_path / "in.png", RGB, [chunk])
    with Image.open(write_result(tmp_path / "in.png", tmp_path / f"out{suffix}")) as image:
        profile = image.info["icc_profile"]
    assert_allclose(convert_to_srgb(colour, profile), expected_srgb, atol=3)
    assert (b"cicp\0\0\0\0" + chunk[1] in profile) == (chunk[0] == b"cICP")


@pytest.mark.parametrize("chunks", [[], [(b"sRGB", b"\0")], [(b"gAMA", struct.pack(">I", 45455))]])
def test_srgb_png_gets_no_profile(tmp_path, chunks):
    save_png(tmp_path / "in.png", RGB, chunks)
    assert io.read_images(tmp_path / "in.png")[0].icc is None


def test_grey_profile_becomes_rgb_in_webp(tmp_path):
    profile = imagecodecs.cms_profile("gray", gamma=1.0)
    io.write_images(tmp_path / "out.webp", io.ImageData(RGB[..., :1], "YXC", icc=profile))
    assert_allclose(convert_to_srgb((55, 55, 55), io.read_images(tmp_path / "out.webp")[0].icc), 128, atol=1)


def test_exif_of_third_party_files_survives(data_directory, tmp_path):
    for path in sorted((data_directory / "formats/jpeg").iterdir()):
        with Image.open(path) as source, Image.open(write_result(path, tmp_path / "out.jpg")) as result:
            expected, actual = ({**image.getexif(), **image.getexif().get_ifd(IFD.Exif)} for image in (source, result))
        changed = {tag for tag in expected if actual.get(tag) != expected[tag]}
        assert changed <= {
            Base.Orientation,
            Base.ExifImageWidth,
            Base.ExifImageHeight,
            IFD.Exif,
            IFD.GPSInfo,
            IFD.Interop,
        }
