"""The command line's inputs: directory scans, multi-file sets, file names and readers' warnings."""

import errno
import json
import logging
import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image

from pnpfast import io
from pnpfast.cli.jobs import create_plan
from pnpfast.cli.settings import RunSettings

IMAGE = np.random.default_rng(0).integers(100, 120, (24, 32), np.uint8)
FAST_FLAGS = "--psf gaussian:1 --denoiser none --steps 2"


def save_images(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGE).save(name)


def list_outputs(directory="out"):
    paths = (path.relative_to(directory) for path in Path(directory).rglob("*") if path.is_file())
    return sorted(str(path) for path in paths if path.parts[0] != ".pnpfast")


def read_report():
    return json.loads(Path("report.json").read_text())


def test_symlinked_directories_are_followed_and_cycles_are_skipped(run):
    save_images("in/a.jfif", "in/b.webp", "real/c.png", "outside.png")
    links = {"in/linked": "../real", "in/self": ".", "in/parent": "..", "real/back": "../in"}
    for name, target in links.items():
        Path(name).symlink_to(target)
    status, _, errors = run(f"deblur in -o out {FAST_FLAGS}")
    assert (status, list_outputs()) == (0, ["a.jfif", "b.webp", "linked/c.png"])
    assert errors == "pnpfast: skipped 3 file(s): 3 (symbolic link cycle)\n"


def test_every_skipped_entry_is_counted(run):
    save_images("in/a.png", "in/.b.png", "in/.cache/c.png")
    np.save("in/psf.npy", np.pad([[1.0]], 1))
    for name in ("notes.txt", "log.TXT", "README", "scan.oir"):
        Path("in", name).touch()
    Path("in/broken.png").symlink_to("missing.png")
    Path("in/loop.png").symlink_to("loop.png")
    os.mkfifo("in/pipe.png")
    for _ in range(2):  # the second run finds the output directory and its records inside the input
        status, _, errors = run("deblur in -o in/out --psf in/psf.npy --denoiser none --steps 2 --report report.json")
        assert (status, list_outputs("in/out")) == (0, ["a.png"])
        assert errors.startswith("pnpfast: skipped 10 file(s): 2 (hidden), ")
    reasons = {Path(entry["path"]).name: entry["reason"] for entry in read_report()["skipped"]}
    assert "bfconvert" in reasons.pop("scan.oir")
    assert reasons == {
        **dict.fromkeys([".b.png", ".cache"], "hidden"),
        **dict.fromkeys(["notes.txt", "log.TXT"], "unsupported suffix .txt"),
        **dict.fromkeys(["broken.png", "loop.png"], "broken symbolic link"),
        "README": "no suffix",
        "pipe.png": "not a regular file",
        "psf.npy": "PSF or mask in use",
    }


def test_unreadable_directory_is_a_failed_input(run, monkeypatch):
    save_images("in/a.png", "in/private/b.png")
    iterdir = Path.iterdir

    def deny_private(directory):
        if directory.name == "private":
            raise PermissionError(errno.EACCES, "Permission denied")
        return iterdir(directory)

    monkeypatch.setattr(Path, "iterdir", deny_private)
    status, _, errors = run(f"deblur in -o out {FAST_FLAGS}")
    assert (status, list_outputs()) == (1, ["a.png"])
    assert "cannot read in/private: Permission denied" in errors


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        (None, ["a.JPG", "a.tif", "b.HEIC.png", "b.png", "c.png"]),
        ("tif", ["a.tif", "a.NEF.tif", "b.HEIC.tif", "b.tif", "c.tif"]),
    ],
)
def test_read_only_formats_get_distinct_writable_names(tmp_path, suffix, expected):
    for name in ("a.JPG", "a.NEF", "b.HEIC", "b.png", "c.heic"):
        (tmp_path / name).touch()
    plan = create_plan([tmp_path], str(tmp_path / "out"), suffix, None, RunSettings("upscale"))
    assert [job.target.name for job in plan.jobs] == expected


@pytest.mark.parametrize("directory", ["run.v2", "results.png"])
@pytest.mark.parametrize("source", ["in", "in/a.png"])
def test_trailing_separator_names_a_directory(run, source, directory):
    save_images("in/a.png")
    assert (run(f"deblur {source} -o {directory}/ {FAST_FLAGS}")[0], list_outputs(directory)) == (0, ["a.png"])


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "ome.tif", "fits", "npy", "zarr"])
def test_non_utf8_names_are_read_written_and_resumed(run, suffix):
    stem = os.fsdecode(b"caf\xe9")
    save_images(f"{stem}/{stem}.png")
    command = f"deblur {stem} -o out{stem} --format {suffix} --report report.json {FAST_FLAGS}"
    status, output, _ = run(command)
    assert (status, f"caf\ufffd.{suffix}" in output) == (0, True)
    result = read_report()["images"][0]["output"]
    assert os.fsencode(result) == b"outcaf\xe9/caf\xe9." + suffix.encode()
    assert "1 of 1 inputs were already done" in run(command)[1]
    assert run(f"deblur {result} -o again.npy {FAST_FLAGS}")[0] == 0
    assert np.load("again.npy").mean() == pytest.approx(IMAGE.mean(), abs=1)


def test_non_utf8_names_in_previews_and_errors(run):
    stem = os.fsdecode(b"caf\xe9")
    save_images(f"{stem}.png")
    np.save(f"{stem}.npy", np.pad([[1.0]], 1))
    options = f"--psf {stem}.npy --denoiser none --steps 2"
    assert run(f"deblur {stem}.png -o out.png --plot {options}")[0] == 0
    assert run(f"sheet {stem}.png -o sheet{stem}.png {options}")[0] == 0
    status, _, errors = run(f"deblur {stem}.tif -o out.tif {options}")
    assert (status, "cannot read caf\ufffd.tif" in errors) == (1, True)


@pytest.mark.parametrize("library", ["tifffile", "imagecodecs"])
def test_reader_warnings_are_printed(run, monkeypatch, library):
    save_images("a.png")
    read = io.read_images

    def warn_and_read(*arguments):
        logging.getLogger(library).warning("invalid tag")
        return read(*arguments)

    monkeypatch.setattr(io, "read_images", warn_and_read)
    status, _, errors = run(f"deblur a.png -o out.png {FAST_FLAGS}")
    assert (status, errors) == (0, f"pnpfast: warning from {library}: invalid tag\n")


def save_set_member(stem, channel, pixels):
    """Write in/<stem><channel>.ome.tif, one file of a three-channel OME-TIFF set."""
    uuids = [f"urn:uuid:00000000-0000-4000-8000-00000000000{index}" for index in range(3)]
    planes = "".join(
        f'<TiffData FirstC="{index}" IFD="0" PlaneCount="1"><UUID FileName="{stem}{index}.ome.tif">{uuid}</UUID>'
        "</TiffData>"
        for index, uuid in enumerate(uuids)
    )
    height, width = pixels.shape
    description = (
        f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{uuids[channel]}">'
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" '
        f'SizeX="{width}" SizeY="{height}" SizeC="3" SizeZ="1" SizeT="1">{planes}</Pixels></Image></OME>'
    )
    Path("in").mkdir(exist_ok=True)
    tifffile.imwrite(f"in/{stem}{channel}.ome.tif", pixels, description=description, metadata=None)


@pytest.fixture
def file_set(run):
    for channel in range(3):
        save_set_member("c", channel, IMAGE + 40 * channel)
    return [f"in/c{channel}.ome.tif" for channel in range(3)]


@pytest.mark.parametrize(
    ("inputs", "expected_name"), [("in", "c0.ome.tif"), ("in/c2.ome.tif in/c1.ome.tif", "c2.ome.tif")]
)
def test_multi_file_set_is_one_input(run, file_set, inputs, expected_name):
    status, _, errors = run(f"deblur {inputs} -o out --report report.json {FAST_FLAGS}")
    assert (status, errors, list_outputs()) == (0, "", [expected_name])
    assert_allclose(tifffile.imread(f"out/{expected_name}").mean((1, 2)), IMAGE.mean() + np.arange(3) * 40, atol=1)
    (entry,) = read_report()["images"]
    assert list(map(os.path.relpath, entry["files"])) == file_set


def test_every_file_of_a_set_counts_for_resuming(run, file_set):
    command = f"deblur in/c0.ome.tif -o out {FAST_FLAGS}"
    assert run(command)[0] == 0
    assert "already done" in run(command)[1]
    save_set_member("c", 2, IMAGE - 50)
    assert run(command)[0] == 0
    assert tifffile.imread("out/c0.ome.tif")[2].mean() == pytest.approx(IMAGE.mean() - 50, abs=1)
    Path(file_set[1]).unlink()
    status, _, errors = run(command)
    assert (status, "c1.ome.tif" in errors) == (1, True)


@pytest.mark.parametrize(
    "command",
    [
        f"deblur in/c0.ome.tif -o in/c1.ome.tif {FAST_FLAGS}",
        f"deblur in/c0.ome.tif -o out.tif --report in/c1.ome.tif {FAST_FLAGS}",
        f"sheet in/c0.ome.tif -o in/c1.ome.tif {FAST_FLAGS}",
        "inpaint a.png -o in/c1.ome.tif --mask in/c0.ome.tif --invert-mask",
    ],
)
def test_no_file_of_a_set_is_overwritten(run, file_set, command):
    save_images("a.png")
    expected = Path(file_set[1]).read_bytes()
    status, _, errors = run(command)
    assert (status, "is an input" in errors, Path(file_set[1]).read_bytes()) == (2, True, expected)
