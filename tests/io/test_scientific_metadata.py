"""Axes, pixel sizes, georeferencing and authorship in TIFF and Zarr."""

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pnpfast import io

from .results import convert_file

STACK = np.random.default_rng(0).integers(1000, size=(4, 12, 10), dtype=np.uint16)
SPACE_AXES = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
GRID = {"factor": 2, "origin": (3, 1)}


def write_ome_zarr(path, multiscale, version="0.5"):
    group = zarr.create_group(path, attributes={"ome": {"version": version, "multiscales": [multiscale]}})
    group.create_array("s0", data=STACK)


def build_multiscale(axes, scale):
    return {
        "axes": axes,
        "datasets": [{"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}],
    }


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"axes": "CYX", "mode": "composite"}},
        {"imagej": True, "metadata": {"axes": "TYX", "finterval": 2}},
        {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX", "Channel": {"Name": list("abcd")}}},
        {"photometric": "rgb", "planarconfig": "separate"},
    ],
)
def test_axes_override_tiff_labels(tmp_path, options):
    tifffile.imwrite(tmp_path / "in.tif", STACK, **options)
    written = convert_file(tmp_path / "in.tif", tmp_path / "out.tif", axes="ZYX")
    assert (written.file_axes, written.alpha) == ("ZYXS", None)
    assert written.tiff.imagej in (None, {"mode": "grayscale"})
    assert (written.tiff.ome or {}).get("Channel", [{}]) == [{}]
    assert_array_equal(written.pixels[..., 0], STACK)


@pytest.mark.parametrize(("axes", "expected"), [("CYX", "CYX"), ("BYX", "BYXC"), ("TYX", "BYXC")])
def test_axes_override_z_label(tmp_path, axes, expected):
    tifffile.imwrite(tmp_path / "in.tif", STACK, imagej=True, metadata={"axes": "ZYX"})
    assert io.read_images(tmp_path / "in.tif", axes=axes)[0].axes == expected


def test_axes_that_do_not_fit_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", STACK, imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(ValueError, match=r"--axes ZCYX does not fit its shape \(4, 12, 10\), labelled CYX"):
        io.read_images(tmp_path / "in.tif", axes="ZCYX")


def test_axes_override_ome_zarr_labels(tmp_path):
    write_ome_zarr(tmp_path / "in.zarr", build_multiscale([{"name": "c"}, *SPACE_AXES[1:]], [1, 2, 2]))
    written = convert_file(tmp_path / "in.zarr", tmp_path / "out.zarr", axes="ZYX")
    assert (written.axes, written.pixel_size) == ("ZYX", {"Y": 2, "X": 2})


@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif", "out.zarr", "out.ome.zarr"])
@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2}},
        {"imagej": True, "resolution": (5, 5), "metadata": {"axes": "CYX", "unit": "um"}},
        {"imagej": True, "resolution": (5, 5), "metadata": {"axes": "ZYX", "unit": "um", "zunit": "sec"}},
    ],
)
def test_unknown_z_step_stays_unknown(tmp_path, options, name):
    tifffile.imwrite(tmp_path / "in.tif", STACK, photometric="minisblack", **options)
    written = convert_file(tmp_path / "in.tif", tmp_path / name, axes="ZYX")
    assert (written.pixel_size, written.get_voxel_size()) == ({"X": 0.2, "Y": 0.2}, None)


@pytest.mark.parametrize(("scale", "expected"), [([1, 1, 1], {}), ([3, 1, 1], {"Z": 3, "Y": 1, "X": 1})])
def test_unitless_ome_zarr_scale_is_not_a_length(tmp_path, scale, expected):
    write_ome_zarr(tmp_path / "in.zarr", build_multiscale(list("zyx"), scale))
    written = convert_file(tmp_path / "in.zarr", tmp_path / "out.ome.tif")
    assert (written.pixel_size, written.get_voxel_size()) == (expected, None)


def test_imagej_origin_and_y_unit_follow_the_grid(tmp_path):
    metadata = {"unit": "um", "yunit": "nm", "xorigin": 4, "yorigin": 5}
    tifffile.imwrite(tmp_path / "in.tif", STACK[0], imagej=True, resolution=(1, 0.01), metadata=metadata)
    written = convert_file(tmp_path / "in.tif", tmp_path / "out.tif", **GRID)
    assert written.tiff.imagej == {"mode": "grayscale", "xorigin": 6, "yorigin": 4}
    assert written.pixel_size == pytest.approx({"X": 0.5, "Y": 0.05})


def test_ome_zarr_dimension_names_match_axes(tmp_path):
    axes = [{"name": "channel", "type": "channel"}, {"name": "Y"}, {"name": "X"}]
    write_ome_zarr(tmp_path / "in.zarr", build_multiscale(axes, [1, 1, 1]))
    convert_file(tmp_path / "in.zarr", tmp_path / "out.zarr")
    assert zarr.open_array(tmp_path / "out.zarr/0").metadata.dimension_names == ("channel", "Y", "X")


@pytest.mark.parametrize("names", [("band", "y", "x"), ("depth", "lat", "lon")])
def test_zarr_array_keeps_dimension_names(tmp_path, names):
    zarr.create_array(tmp_path / "in.zarr", data=STACK, dimension_names=names)
    convert_file(tmp_path / "in.zarr", tmp_path / "out.zarr")
    assert zarr.open_array(tmp_path / "out.zarr").metadata.dimension_names == names


def test_ome_zarr_0_6_follows_the_grid(tmp_path):
    def build_sequence(path, scale, translation):
        steps = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": translation}]
        return [{"type": "sequence", "transformations": steps, "input": {"path": path}, "output": {"name": "own"}}]

    to_stage = {"type": "scale", "scale": [7, 7, 7], "input": {"name": "own"}, "output": {"name": "stage"}}
    to_labels = {"type": "identity", "input": {"name": "own"}, "output": {"name": "own", "path": "labels/a"}}
    multiscale = {
        "coordinateSystems": [{"name": "stage", "axes": SPACE_AXES[::-1]}, {"name": "own", "axes": SPACE_AXES}],
        "datasets": [{"path": "s0", "coordinateTransformations": build_sequence("s0", [3, 4, 4], [0, 10, 20])}],
        "coordinateTransformations": [to_stage, to_labels],
    }
    write_ome_zarr(tmp_path / "in.zarr", multiscale, "0.6")
    written = convert_file(tmp_path / "in.zarr", tmp_path / "out.zarr", **GRID)
    assert (written.axes, written.get_voxel_size()) == ("ZYX", (3, 2))
    level = {"path": "0", "coordinateTransformations": build_sequence("0", [3, 2, 2], [0, 21, 23])}
    expected = multiscale | {"datasets": [level], "coordinateTransformations": [to_stage]}
    assert zarr.open_group(tmp_path / "out.zarr").attrs["ome"] == {"version": "0.6", "multiscales": [expected]}


@pytest.mark.parametrize("version", ["0.7", "0.10", "1.0"])
def test_later_ome_zarr_version_is_refused(tmp_path, version):
    write_ome_zarr(tmp_path / "in.zarr", build_multiscale(SPACE_AXES, [1, 1, 1]), version)
    with pytest.raises(ValueError, match=f"OME-Zarr version {version}; expected 0.1 to 0.6"):
        io.read_images(tmp_path / "in.zarr")


def regrid_geotiff(directory, tags, raster_type=1, byteorder="<"):
    """Return the tag values of a GeoTIFF with the double-precision `tags`, after it is moved to `GRID`."""
    keys = (1, 1, 0, 2, 1025, 0, 1, raster_type, 1026, 34737, 7, 0)
    extratags = [(34735, "H", len(keys), keys, True), (34737, "s", 0, "WGS 84|", True)]
    extratags += [(code, "d", len(values), values, True) for code, values in tags.items()]
    tifffile.imwrite(directory / "in.tif", STACK[0], extratags=extratags, byteorder=byteorder)
    convert_file(directory / "in.tif", directory / "out.tif", **GRID)
    with tifffile.TiffFile(directory / "out.tif") as file:
        written = {tag.code: tag.value for tag in file.pages.first.tags}
    assert (written[34735], written[34737]) == (keys, "WGS 84|")
    return written


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(("raster_type", "expected"), [(1, (1030, 4940)), (2, (1022.5, 4945))])
def test_geotiff_tiepoint_and_scale_follow_the_grid(tmp_path, raster_type, expected, byteorder):
    written = regrid_geotiff(tmp_path, {33550: (30, 20, 0), 33922: (0, 0, 0, 1000, 5000, 0)}, raster_type, byteorder)
    assert (written[33550], written[33922]) == ((15, 10, 0), (0, 0, 0, *expected, 0))


def test_geotiff_transformation_follows_the_grid(tmp_path):
    written = regrid_geotiff(tmp_path, {34264: (30, 2, 0, 1000, 4, -20, 0, 5000, *[0] * 7, 1)})
    assert written[34264] == (15, 1, 0, 1036, 2, -10, 0, 4944, *[0] * 7, 1)


def test_geotiff_control_points_and_rpc_follow_the_grid(tmp_path):
    rpc = (0, 0, 6, 5, 40, 30, 0, 6, 5, *[1] * 83)
    written = regrid_geotiff(tmp_path, {33922: (1, 3, 0, 7, 8, 0, 9, 10, 0, 11, 12, 0), 50844: rpc})
    assert_allclose(written[33922], (0, 0, 0, 7, 8, 0, 16, 14, 0, 11, 12, 0))
    assert_allclose(written[50844], (0, 0, 6.5, 8.5, 40, 30, 0, 12, 10, *[1] * 83))


@pytest.mark.parametrize("byteorder", "<>")
def test_tiff_keeps_authorship_and_chromaticities(tmp_path, byteorder):
    packet = '<x:xmpmeta><rdf:Description dc:creator="Zoë"%s/></x:xmpmeta>'
    xmp, iptc = (packet % ' tiff:ImageWidth="10"').encode(), b"\x1c\x02\x50\x00\x03Zoe"
    white_point = (3127, 10000, 3290, 10000)
    tags = [(700, "B", len(xmp), xmp, True), (33723, "B", len(iptc), iptc, True), (318, "2I", 2, white_point, True)]
    tags.append((315, "s", 0, "Zoë".encode(), True))
    tifffile.imwrite(tmp_path / "in.tif", STACK[0], extratags=tags, byteorder=byteorder)
    convert_file(tmp_path / "in.tif", tmp_path / "out.tif", **GRID)
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        written = [file.pages.first.tags.valueof(code) for code in (700, 33723, 318, 315)]
    assert written == [(packet % "").encode(), iptc, white_point, "Zoë"]


def test_ome_tiff_keeps_authorship(tmp_path):
    expected = {"Name": "Cell 3", "Description": "a < b", "AcquisitionDate": "2020-01-02T03:04:05"}
    tifffile.imwrite(tmp_path / "in.ome.tif", STACK[0], metadata=expected | {"Experimenter": {"LastName": "Zoë"}})
    written = convert_file(tmp_path / "in.ome.tif", tmp_path / "out.tif").tiff.ome
    assert ({key: written[key] for key in expected}, written["Experimenter"]["LastName"]) == (expected, "Zoë")


def test_tiff_keeps_caption_and_iptc_byline_reaches_png(tmp_path):
    iptc = b"\x1c\x02\x50\x00\x03Zoe"
    tifffile.imwrite(tmp_path / "in.tif", STACK[0], description="A cell", extratags=[(33723, "B", 8, iptc, True)])
    assert convert_file(tmp_path / "in.tif", tmp_path / "out.tif").tiff.caption == b"A cell"
    assert b"Zoe" in convert_file(tmp_path / "in.tif", tmp_path / "out.png").exif


def test_each_tiff_image_keeps_its_exif(tmp_path):
    images = []
    for lens, pixels in (("Lens A", STACK), ("Lens B", STACK[:2, :5])):
        exif = Image.Exif()
        exif[0x8769] = {0xA434: lens}
        images.append(io.ImageData(pixels, "ZYX", exif=exif.tobytes()))
    io.write_images(tmp_path / "out.tif", *images)
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert [series.keyframe.tags["ExifTag"].value["LensModel"] for series in file.series] == ["Lens A", "Lens B"]
