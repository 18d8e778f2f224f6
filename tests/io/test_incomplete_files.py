"""Truncated inputs, multi-file OME-TIFF sets, and writes that run out of space."""

import errno
import resource

import numpy as np
import pytest
import tifffile
import zarr
from astropy.io import fits
from numpy.testing import assert_array_equal

from pnpfast import io
from pnpfast.io import chunks, tiff
from pnpfast.io.chunks import load_pixels

from .results import convert_file

STACK = np.random.default_rng(0).integers(60000, size=(6, 20, 24), dtype=np.uint16)
OME_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"

TIFF_LAYOUTS = {
    "imagej": {"imagej": True, "metadata": {"axes": "ZYX"}},
    "imagej_single_ifd": {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
    "imagej_compressed": {"imagej": True, "compression": "zlib", "metadata": {"axes": "ZYX"}},
    "ome": {"ome": True, "metadata": {"axes": "ZYX"}},
    "shaped": {},
    "shaped_tiled": {"tile": (16, 16)},
    "plain": {"metadata": None},
    "plain_compressed": {"metadata": None, "compression": "zlib"},
}


def assert_truncation_is_detected(path, expected, step):
    """Every truncated copy of `path` is refused, unless all of `expected` can still be read from it."""
    content, refused_count = path.read_bytes(), 0
    assert_array_equal(np.squeeze([load_pixels(image.pixels) for image in io.read_images(path)]), expected)
    for length in range(0, len(content), step):
        path.write_bytes(content[:length])
        try:
            images = io.read_images(path)
        except ValueError:
            refused_count += 1
            continue
        assert_array_equal(np.squeeze([load_pixels(image.pixels) for image in images]), expected, f"{length} bytes")
    assert refused_count > 10


@pytest.mark.parametrize("chunk_size", [2000, 10**6])
@pytest.mark.parametrize("layout", TIFF_LAYOUTS)
def test_truncated_tiff_is_refused(tmp_path, monkeypatch, layout, chunk_size):
    monkeypatch.setattr(tiff, "CHUNK_BYTES", chunk_size)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_size)
    tifffile.imwrite(tmp_path / "in.tif", STACK, **TIFF_LAYOUTS[layout])
    assert_truncation_is_detected(tmp_path / "in.tif", STACK, 53)


def test_truncated_tiff_with_several_images_is_refused(tmp_path):
    for plane in STACK:
        tifffile.imwrite(tmp_path / "in.tif", plane, append=True)
    assert_truncation_is_detected(tmp_path / "in.tif", STACK, 53)


def test_truncation_error_counts_missing_planes(tmp_path):
    tifffile.imwrite(path := tmp_path / "in.tif", STACK, **TIFF_LAYOUTS["imagej"])
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match="ImageJ header declares 6 planes, but 5 are missing"):
        io.read_images(path)


@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
@pytest.mark.parametrize("hdu_class", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize("name", ["in.fits", "in.fits.gz"])
def test_truncated_fits_is_refused(tmp_path, name, hdu_class):
    primary = fits.PrimaryHDU()
    if name == "in.fits":  # otherwise, a cut at the end of an HDU leaves a valid file
        primary.header["NEXTEND"] = 3
    fits.HDUList([primary, *(hdu_class(plane, name="SCI") for plane in STACK[:3])]).writeto(tmp_path / name)
    assert_truncation_is_detected(tmp_path / name, STACK[:3], 480 if name == "in.fits" else 101)


@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
def test_truncated_fits_table_after_the_image_is_refused(tmp_path):
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "D", array=np.arange(1000))])
    fits.HDUList([fits.PrimaryHDU(STACK[0]), table]).writeto(path := tmp_path / "in.fits")
    path.write_bytes(path.read_bytes()[:-2880])
    with pytest.raises(ValueError, match="HDU 1 lacks 2,240 of its 8,000 bytes"):
        io.read_images(path)


def test_extracted_fits_image_may_keep_nextend(tmp_path):
    fits.writeto(tmp_path / "in.fits", STACK[0], fits.Header({"NEXTEND": 4}))
    assert_array_equal(io.read_images(tmp_path / "in.fits")[0].pixels, STACK[0])


def test_truncated_npy_is_refused(tmp_path):
    np.save(tmp_path / "in.npy", STACK)
    assert_truncation_is_detected(tmp_path / "in.npy", STACK, 211)


def test_missing_ome_zarr_level_is_named(tmp_path):
    zarr.create_group(tmp_path / "in.zarr", attributes={"multiscales": [{"datasets": [{"path": "s0"}]}]})
    with pytest.raises(ValueError, match="'s0' of its finest level is missing"):
        io.read_images(tmp_path / "in.zarr")


def format_image(index, pixel_size, file_indices):
    """Return an OME Image element with one channel in each of the files `c<index>.ome.tif`."""
    blocks = "".join(
        f'<TiffData FirstC="{channel}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="c{file_index}.ome.tif">urn:uuid:{file_index}</UUID></TiffData>'
        for channel, file_index in enumerate(file_indices)
    )
    return (
        f'<Image ID="Image:{index}"><Pixels ID="Pixels:{index}" DimensionOrder="XYCZT" Type="uint16" SizeX="24" '
        f'SizeY="20" SizeZ="1" SizeT="1" SizeC="{len(file_indices) or 1}" PhysicalSizeX="{pixel_size}">'
        f"{blocks or '<MetadataOnly/>'}</Pixels></Image>"
    )


def format_ome(uuid, content):
    return f'<?xml version="1.0"?><OME xmlns="{OME_NAMESPACE}" UUID="urn:uuid:{uuid}">{content}</OME>'


def write_ome_set(directory, images, metadata_file=None):
    """Write three files of one plane each, and return the paths of the set."""
    paths = [directory / f"c{index}.ome.tif" for index in range(3)]
    for index, path in enumerate(paths):
        is_binary_only = metadata_file not in (None, path.name)
        content = f'<BinaryOnly MetadataFile="{metadata_file}" UUID="urn:uuid:m"/>' if is_binary_only else images
        tifffile.imwrite(path, STACK[index], description=format_ome(index, content), metadata=None)
    if metadata_file == "set.companion.ome":
        paths.append(directory / metadata_file)
        paths[-1].write_text(format_ome("m", images))
    return paths


@pytest.mark.parametrize("chunk_size", [1000, 10**6])
@pytest.mark.parametrize("metadata_file", [None, "c1.ome.tif", "set.companion.ome"])
def test_each_member_reads_the_whole_ome_set(tmp_path, monkeypatch, metadata_file, chunk_size):
    monkeypatch.setattr(tiff, "CHUNK_BYTES", chunk_size)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_size)
    paths = write_ome_set(tmp_path, format_image(0, 0.1, range(3)), metadata_file)
    for path in paths[:3]:
        assert io.list_source_files(path) == paths
        (image,) = io.read_images(path)
        assert (image.axes, image.pixel_size) == ("CYX", {"X": 0.1})
        assert_array_equal(load_pixels(image.pixels), STACK[:3])


@pytest.mark.parametrize(("metadata_file", "removed_index"), [(None, 2), ("c1.ome.tif", 1), ("set.companion.ome", 3)])
def test_missing_member_of_ome_set_is_named(tmp_path, metadata_file, removed_index):
    paths = write_ome_set(tmp_path, format_image(0, 0.1, range(3)), metadata_file)
    paths[removed_index].unlink()
    assert paths[removed_index] in io.list_source_files(paths[0])
    with pytest.raises(ValueError, match=f"are missing: {paths[removed_index].name}"):
        io.read_images(paths[0])


def test_truncated_member_of_ome_set_is_refused(tmp_path):
    paths = write_ome_set(tmp_path, format_image(0, 0.1, range(3)))
    paths[2].write_bytes(paths[2].read_bytes()[:-100])
    with pytest.raises(ValueError, match="declares 3 planes, but 1 are missing"):
        io.read_images(paths[0])


def test_each_ome_image_gets_its_own_metadata(tmp_path):
    images = format_image(0, 9, []) + format_image(1, 5, [0]) + format_image(2, 0.1, [1, 2])
    paths = write_ome_set(tmp_path, images)
    convert_file(paths[1], tmp_path / "out.tif")
    first, second = io.read_images(tmp_path / "out.tif")
    assert (first.pixel_size, second.pixel_size) == ({"X": 5}, {"X": 0.1})
    assert_array_equal(second.pixels, STACK[1:3])


def test_renamed_ome_tiff_refers_to_itself(tmp_path):
    path = write_ome_set(tmp_path, format_image(0, 0.1, [0]))[0].rename(tmp_path / "renamed.tif")
    assert io.list_source_files(path) == [path]
    assert_array_equal(io.read_images(path)[0].pixels[..., 0], STACK[0])


@pytest.mark.parametrize("name", ["damaged.tif", "absent.tif", "absent.png"])
def test_unreadable_file_is_its_own_source(tmp_path, name):
    (tmp_path / "damaged.tif").write_bytes(b"II*\0")
    assert io.list_source_files(tmp_path / name) == [tmp_path / name]


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.fits", "a.fits.gz", "a.npy", "a.zarr", "a.ome.zarr"])
@pytest.mark.parametrize("shape", [(1, 20, 24), (2, 20, 24), (1, 400, 400)])
def test_short_write_raises_and_keeps_the_earlier_output(tmp_path, name, shape):
    earlier, later = np.random.default_rng(0).random((2, *shape), np.float32)
    path = tmp_path / name
    io.write_images(path, io.ImageData(later, "ZYX"))
    size = max(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
    io.write_images(path, io.ImageData(earlier, "ZYX"))
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    for limit in (*range(0, size, size // 9), size - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard_limit))
        try:
            with pytest.raises(OSError, check=lambda error: error.errno == errno.EFBIG):
                io.write_images(path, io.ImageData(later, "ZYX"))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert_array_equal(io.read_images(path)[0].pixels.squeeze(), earlier.squeeze())
