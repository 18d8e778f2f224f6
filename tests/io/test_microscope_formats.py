"""CZI, LIF and ND2 files that the vendors' software wrote."""

import sys

import pytest
from numpy.testing import assert_array_equal

from pnpfast import io
from pnpfast.cli.psfs import read_psf

CZI, LIF, ND2 = "CD_s_1_t_3_c_2_z_5.czi", "LeicaLASX_wavelength-sweep_example.lif", "example-zstack.nd2"


@pytest.fixture
def sample_directory(data_directory):
    if not (directory := data_directory / "formats" / "microscopy").is_dir():
        pytest.skip("needs ../shared/data/formats/microscopy")
    return directory


@pytest.mark.parametrize(
    ("name", "count", "axes", "shape", "voxel"),
    [
        (CZI, 1, "BZCYX", (3, 5, 2, 170, 240), (0.32, 0.0906)),
        (LIF, 3, "BZCYX", (2, 11, 10, 64, 64), (0.5, 0.1048)),
        (ND2, 1, "ZYX", (11, 128, 128), (6, 0.3234)),
    ],
)
def test_stack_is_read_and_written_as_ome_tiff(sample_directory, tmp_path, name, count, axes, shape, voxel):
    images = io.read_images(sample_directory / name)
    io.write_images(tmp_path / "out.tif", *images, dtype="same")
    image, written = images[-1], io.read_images(tmp_path / "out.tif")[-1]
    assert (len(images), image.axes, image.pixels.shape) == (count, axes, shape)
    assert written.get_voxel_size() == pytest.approx(voxel, rel=1e-3)
    assert_array_equal(written.pixels.reshape(shape), image.pixels)
    assert image.pixels.std() > 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (CZI, "aperture of 1.2, immersion index of 1.33 and emission at 568, 517 nm"),
        (ND2, "aperture of 0.75, immersion index of 1 and emission at 512 nm"),
    ],
)
def test_optics_give_the_psf(sample_directory, name, expected):
    _, (note,) = read_psf("widefield", image=io.read_images(sample_directory / name)[0])
    assert expected in note


@pytest.mark.parametrize("name", [CZI, LIF, ND2])
def test_truncated_or_oversized_file_is_refused(sample_directory, tmp_path, name):
    content = (sample_directory / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(ValueError, match="cannot read"):
        io.read_images(tmp_path / name)
    with pytest.raises(ValueError, match="memory limit"):
        io.read_images(sample_directory / name, max_decode_bytes=10**5)


@pytest.mark.parametrize(("name", "module"), [(CZI, "czifile"), (LIF, "liffile"), (ND2, "nd2")])
def test_missing_extra_is_named(tmp_path, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).touch()
    with pytest.raises(ValueError, match=r"pnpfast\[microscopy\]"):
        io.read_images(tmp_path / name)
