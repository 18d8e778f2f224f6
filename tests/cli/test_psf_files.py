import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose

import pnpfast
from pnpfast.cli.psfs import read_psf

from ..support import make_random_psf

MATRIX = np.array([[0, 1.5, 0.25], [2, 12.5, 3], [0, 1, 0.5]])
MATRIX_CSV = "0,1.5,0.25\n2,12.5,3\n0,1,0.5\n"
SPOT = pnpfast.psf.gaussian(1.5)


@pytest.fixture
def read_kernel(tmp_path):
    def read_kernel(kernel, **options):
        np.save(tmp_path / "psf.npy", kernel)
        (actual,), notes = read_psf(str(tmp_path / "psf.npy"), **options)
        return actual, " ".join(notes)

    return read_kernel


@pytest.mark.parametrize(
    "content",
    [
        MATRIX_CSV.encode(),
        MATRIX_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        MATRIX_CSV.replace(",", "\t").encode("utf-16"),
        MATRIX_CSV.replace(",", ";").replace(".", ",").encode(),
        MATRIX_CSV.replace(",", "  ").replace(".", ",").encode(),
        MATRIX_CSV.replace(",", ", ").replace("\n", ",\n\n").encode(),
        b'# by numpy\n0,"1,5","0,25"\n2,"12,5",3\n0,1,"0,5"',
    ],
)
def test_text_matrix_is_independent_of_encoding_and_separator(tmp_path, content):
    (tmp_path / "psf.csv").write_bytes(content)
    assert_allclose(read_psf(str(tmp_path / "psf.csv"))[0], [MATRIX / MATRIX.sum()])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b,c\n" + MATRIX_CSV, "'a' on line 1 is not a number"),
        ("0,1,2\n" + MATRIX_CSV, "first row counts"),
        (MATRIX_CSV + "1,2", "line 4 has 2 values"),
        ("1;2\n3;1,234", "fraction or thousands"),
        ("0,5;2\n3;1.250", "'1.250' on line 2 could be"),
        ("\n", "no numbers"),
        (MATRIX_CSV[1:], "line 1 has an empty cell"),
        ("597\t1.163\n12.000\t597", "'1.163' on line 1 could be a fraction or thousands"),
        ("597 1,163\n12,000 597", "'1,163' on line 1 could be a fraction or thousands"),
        ("0,25\n0,5\n0,25", "'0,25' on line 1 could be one number or two"),
        ("#DIV/0!" + MATRIX_CSV[1:], "'#DIV/0!' on line 1 is not a number"),
        (MATRIX_CSV + "#N/A,#N/A,#N/A", "'#N/A' on line 4 is not a number"),
        ("#### 1 0\n1 4 1\n0 1 0", "'####' on line 1 is not a number"),
        ("120,121,122\n" + MATRIX_CSV, "first row counts 120, 121"),
        ("-0.2 -0.1 0 0.1\n0 1 2 0\n1 5 3 1", "first row counts -0.2, -0.1"),
        ("10,0,1,0,2\n20,1,4,1,0\n30,1,3,1,0\n40,0,1,0,1", "first column counts 10, 20"),
        ("0,-1,0,1\n-1,0,1,0\n0,1,4,1\n1,0,1,0", "first row counts -1, 0"),
        (MATRIX_CSV + "2,15,3.75", "last row is the sum"),
        ("".join(f"{x / 2} {y / 2} {MATRIX[y, x]}\n" for y, x in np.ndindex(3, 3)), "coordinates and a value"),
        ("".join(f"{y} {x} {MATRIX[y, x]}\n" for y, x in np.argwhere(MATRIX)), "coordinates and a value"),
        ("".join(f"{z} {y} {x} 1\n" for z, y, x in np.ndindex(2, 3, 3)), "coordinates and a value"),
        (MATRIX_CSV + "\n" + MATRIX_CSV, "2 blocks of 3 rows"),
    ],
)
def test_ambiguous_text_matrix_is_refused(tmp_path, content, cause):
    (tmp_path / "psf.txt").write_text(content)
    with pytest.raises(ValueError, match=cause):
        read_psf(str(tmp_path / "psf.txt"))


@pytest.mark.parametrize(
    "kernel", [SPOT, make_random_psf(5), make_random_psf(9)[:, :3], pnpfast.psf.disk(3), pnpfast.psf.motion(9, 30)]
)
@pytest.mark.parametrize(("number_format", "separator"), [("%.18e", " "), ("%.3f", "\t"), ("%g", ","), ("%d", ";")])
def test_saved_kernel_is_not_mistaken_for_labels(tmp_path, read_kernel, kernel, number_format, separator):
    np.savetxt(
        tmp_path / "psf.txt", 255 * kernel / kernel.max(), number_format, separator, header="PSF!", comments="# "
    )
    expected, _ = read_kernel(np.loadtxt(tmp_path / "psf.txt", delimiter=separator))
    assert_allclose(read_psf(str(tmp_path / "psf.txt"))[0], [expected])


@pytest.mark.parametrize(("side", "flags"), [(100_000, ""), (5000, "--memory 1GB")])
def test_huge_psf_is_refused_before_loading(run, side, flags):
    zarr.create_array("psf.zarr", shape=(side, side), chunks=(1024, 1024), dtype="u1")
    status, _, errors = run(f"deblur in.png -o out.png --psf psf.zarr {flags}")
    assert (status, f"has {side**2:,} values, but the limit is" in errors) == (2, True)


def test_text_psf_size_is_limited_by_decode_limit(tmp_path):
    (tmp_path / "psf.csv").write_text(MATRIX_CSV)
    with pytest.raises(ValueError, match="has 28 bytes, but the limit for text is 10"):
        read_psf(str(tmp_path / "psf.csv"), max_decode_bytes=100)


@pytest.mark.parametrize("noise", [0, 3])
def test_camera_background_is_subtracted(read_kernel, noise):
    frame = 100 + np.pad(20000 * SPOT, 40) + noise * np.random.default_rng(0).normal(size=(93, 93))
    kernel, notes = read_kernel(frame.round().astype(np.uint16))
    assert "background of 100" in notes
    assert max(kernel.shape) <= 19
    assert abs(np.pad(kernel, [((19 - n) // 2,) * 2 for n in kernel.shape]) - np.pad(SPOT, 3)).sum() < 0.03


@pytest.mark.parametrize(
    "kernel", [np.ones((9, 9)), SPOT[2:-2, 2:-2], make_random_psf(11), np.eye(9), pnpfast.psf.disk(5)]
)
def test_psf_that_fills_its_frame_is_unchanged(read_kernel, kernel):
    actual, notes = read_kernel(kernel)
    assert_allclose(actual, kernel / kernel.sum())
    assert notes == ""


def test_faint_tails_on_large_canvas_are_trimmed(read_kernel):
    profile = np.exp(-0.5 * (np.arange(-300, 300) / 2) ** 2)
    assert read_kernel(np.outer(profile, profile))[0].shape == (19, 19)


def test_off_centre_psf_is_reported_and_can_be_recentred(read_kernel):
    shifted = np.pad(SPOT, ((0, 6), (4, 0)))
    assert "+2.0 in x, -3.0 in y" in read_kernel(shifted)[1]
    kernel, notes = read_kernel(shifted, recentre=True)
    assert_allclose(kernel, SPOT)
    assert notes == ""


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (np.fft.ifftshift(np.outer([1, 2, 1], [1, 2, 1])), "corners"),
        (np.fft.ifftshift(np.pad(SPOT, 9)) + 0.01, "corners"),
        (1 - np.pad(SPOT, 2), "dark on a bright background"),
    ],
)
def test_fft_shifted_or_inverted_psf_is_refused(read_kernel, kernel, cause):
    with pytest.raises(ValueError, match=cause):
        read_kernel(kernel)


def test_only_off_centre_real_psf_gets_a_note(data_directory):
    notes = {path.name: read_psf(str(path))[1] for path in (data_directory / "real").rglob("*psf*")}
    assert {name for name, file_notes in notes.items() if file_notes} == {"hst_psf.fits.gz"}
    assert "-1.3 in x" in notes["hst_psf.fits.gz"][0]
