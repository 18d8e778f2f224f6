"""The command line's outputs: failed writes, protected data, locks and reports."""

import errno
import json
import os
import resource
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from PIL import Image

from pnpfast import io
from pnpfast.cli import checkpoint, executors
from pnpfast.cli.locks import lock_output, lock_output_directory
from pnpfast.io.atomic import get_hidden_path, replace_atomically

IMAGE = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)
FAST_FLAGS = "--psf gaussian:1 --denoiser none --steps 2"


def read_tree(directory="."):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@contextmanager
def limit_file_size(max_bytes):
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


@pytest.fixture
def run(run):
    """In a directory that contains in/a.png."""
    Path("in").mkdir()
    Image.fromarray(IMAGE).save("in/a.png")
    return run


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif", "ome.tif", "fits", "npy", "zarr", "ome.zarr"])
def test_truncated_write_keeps_earlier_output_and_is_not_recorded(run, suffix):
    command = f"deblur in -o out --format {suffix} {FAST_FLAGS}"
    assert run(f"{command} --noise 30")[0] == 0
    expected = read_tree()
    with limit_file_size(1024):
        status, _, errors = run(f"{command} --noise 2")
    assert (status, read_tree()) == (1, expected)
    assert f"cannot write out/a.{suffix}" in errors
    assert f"out/a.{suffix} is from an earlier run" in errors
    status, output, _ = run(f"{command} --noise 2")
    assert (status, f"in/a.png -> out/a.{suffix}" in output) == (0, True)


@pytest.mark.parametrize(
    ("command", "failing_name"),
    [
        (f"deblur in/a.png -o out.png --plot {FAST_FLAGS}", "out.png.plot.png"),
        (f"sheet in/a.png -o sheet.png {FAST_FLAGS}", "sheet.png"),
        (f"sheet in/a.png -o sheet.jpg {FAST_FLAGS}", "sheet.jpg"),
    ],
)
def test_truncated_preview_keeps_all_earlier_outputs(run, command, failing_name):
    assert run(f"{command} --noise 30")[0] == 0
    expected = read_tree()
    with limit_file_size(Path(failing_name).stat().st_size // 2):
        status, _, errors = run(f"{command} --noise 2")
    assert (status, f"cannot write {failing_name}" in errors, read_tree()) == (1, True, expected)


@pytest.mark.parametrize(("directory", "flags"), [("reports", "--report reports/r.json"), ("out/.pnpfast", "")])
def test_failed_json_write_keeps_earlier_file(run, monkeypatch, directory, flags):
    command = f"deblur in -o out {FAST_FLAGS} {flags}"
    assert run(f"{command} --noise 30")[0] == 0
    expected, write_text = read_tree(directory), Path.write_text

    def write_half(path, text, encoding):
        if not path.is_relative_to(directory):
            return write_text(path, text, encoding)
        write_text(path, text[: len(text) // 2], encoding)
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(Path, "write_text", write_half)
    status, _, errors = run(f"{command} --noise 2")
    assert (status, read_tree(directory)) == (1, expected)
    assert f"cannot write {directory}/" in errors
    assert "earlier run" not in errors


def test_failed_rename_restores_replaced_directory(tmp_path, monkeypatch):
    store = tmp_path / "out.zarr"
    zarr.create_array(store, data=IMAGE)
    expected = read_tree(tmp_path)

    def fail_rename(source, destination):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", fail_rename)
    with pytest.raises(OSError, match="No space"), replace_atomically(store) as temporary_path:
        temporary_path.mkdir()
    assert read_tree(tmp_path) == expected


def test_directory_moved_aside_by_killed_run_is_restored(tmp_path):
    store = tmp_path / "out.zarr"
    zarr.create_array(get_hidden_path(store, "part") / "replaced", data=IMAGE)
    with pytest.raises(RuntimeError), replace_atomically(store):
        raise RuntimeError
    assert_array_equal(zarr.open_array(store)[:], IMAGE)


def write_group(path):
    zarr.create_group(path).create_array("raw", data=IMAGE)


def write_ome_image(path):
    multiscale = {"name": "raw", "axes": [{"name": "y"}, {"name": "x"}], "datasets": [{"path": "0"}]}
    group = zarr.create_group(path, attributes={"ome": {"version": "0.5", "multiscales": [multiscale]}})
    group.create_array("0", data=IMAGE.astype(np.float32), dimension_names=["y", "x"])


FOREIGN_STORES = {
    "group": write_group,
    "ome": write_ome_image,
    "uint8": lambda path: zarr.create_array(path, data=IMAGE, dimension_names=["y", "x"]),
    "float32": lambda path: zarr.create_array(path, data=IMAGE.astype(np.float32)),
    "zarr2": lambda path: zarr.create_array(path, data=IMAGE.astype(np.float32), zarr_format=2),
    "attributes": lambda path: zarr.create_array(
        path, data=IMAGE.astype(np.float32), dimension_names=["y", "x"], attributes={"sample": 7}
    ),
}


@pytest.mark.parametrize("kind", FOREIGN_STORES)
@pytest.mark.parametrize(
    "command",
    [
        f"deblur in/a.png -o out/a.zarr {FAST_FLAGS}",
        f"deblur in/a.png -o out/a.zarr/ {FAST_FLAGS}",
        f"deblur in -o out --format zarr {FAST_FLAGS}",
        f"sheet in/a.png -o out/a.zarr {FAST_FLAGS}",
        "demo -o out/a.zarr",
    ],
)
def test_foreign_zarr_store_is_not_replaced(run, kind, command):
    FOREIGN_STORES[kind]("out/a.zarr")
    expected = read_tree()
    status, _, errors = run(command)
    assert (status, "pnpfast did not write" in errors, read_tree()) == (2, True, expected)


def test_zarr_array_is_not_an_output_directory(run):
    write_group("project.zarr")
    expected = read_tree()
    status, _, errors = run(f"deblur in -o project.zarr/raw {FAST_FLAGS}")
    assert (status, "existing Zarr store" in errors, read_tree()) == (2, True, expected)


def test_store_created_during_solve_is_not_replaced(run, monkeypatch):
    solve_subproblem = executors.solve_subproblem
    monkeypatch.setattr(
        executors, "solve_subproblem", lambda subproblem: write_group("out.zarr") or solve_subproblem(subproblem)
    )
    assert run(f"deblur in/a.png -o out.zarr {FAST_FLAGS}")[0] == 1
    assert_array_equal(zarr.open_array("out.zarr/raw")[:], IMAGE)


@pytest.mark.parametrize("name", ["out.zarr", "out.ome.zarr"])
@pytest.mark.parametrize("addition", ["labels/zarr.json", "notes.txt"])
def test_own_store_is_replaced_until_data_is_added(run, name, addition):
    for dtype in ("uint8", "uint16"):
        assert run(f"deblur in/a.png -o {name} --dtype {dtype} {FAST_FLAGS}")[0] == 0
        assert io.read_images(Path(name))[0].pixels.dtype == dtype
    Path(name, addition).parent.mkdir(exist_ok=True)
    Path(name, addition).write_text('{"zarr_format": 3, "node_type": "group"}')
    expected = read_tree()
    assert (run(f"deblur in/a.png -o {name} {FAST_FLAGS}")[0], read_tree()) == (2, expected)


def write_version_01_array(path, **options):
    """Write an array with the arguments that pnpfast 0.1 passed to zarr."""
    options = options or {"dimension_names": ["y", "x"]}
    zarr.create_array(path, shape=(8, 1100), chunks=(8, 1024), dtype="<f4", **options)[:] = 7


@pytest.mark.parametrize("kind", ["array", "calibrated", "ome", "zarr2"])
def test_store_of_version_01_is_read_and_replaced(run, kind):
    source = "in/a.png"
    if kind == "array":
        write_version_01_array("old.zarr")
    elif kind == "calibrated":
        attributes = {"pnpfast": {"format": 1, "pixel": {"pitch": {"X": 0.1, "Y": 0.1}, "unit": "um"}}}
        write_version_01_array("old.zarr", dimension_names=["y", "x"], attributes=attributes)
        assert io.read_images(Path("old.zarr"))[0].get_resolution("um") == (10, 10)
    elif kind == "ome":
        level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1.0, 1.0]}]}
        multiscale = {"axes": [{"name": name, "type": "space"} for name in "yx"], "datasets": [level]}
        zarr.create_group("old.zarr", attributes={"ome": {"version": "0.5", "multiscales": [multiscale]}})
        write_version_01_array("old.zarr/0")
    else:
        source, common = "raw.zarr", {"zarr_format": 2, "attributes": {"sample": 7}}
        zarr.create_array(source, data=IMAGE, **common)
        encoding = {"name": "v2", "separator": "/"}
        write_version_01_array("old.zarr", chunk_key_encoding=encoding, compressors={"id": "blosc"}, **common)
    assert io.read_images(Path("old.zarr"))[0].pixels.shape == (8, 1100)
    assert run(f"deblur {source} -o old.zarr {FAST_FLAGS}")[0] == 0
    assert io.read_images(Path("old.zarr"))[0].pixels.shape == IMAGE.shape


def test_format_1_record_loads(tmp_path):
    """The file name and the digests are those that pnpfast 0.1 computed."""
    stamp_of_no_files = "aed2db130f394a7a11b9d17f5ff61e9464e5dd93bd0cf9a027cf66e10a03d98f"
    stored = {"made": {"format": 1, "key": "abc", "outputs": [stamp_of_no_files]}, "entry": {"noise": np.inf}}
    (tmp_path / ".pnpfast").mkdir()
    (tmp_path / ".pnpfast" / "7cc6c1a6a685dbafcf810fb182377767.json").write_text(json.dumps(stored))
    assert checkpoint.ResumeRecord(tmp_path, [tmp_path / "day/a.tif"], "abc").load() == {"noise": np.inf}
    assert checkpoint.ResumeRecord(tmp_path, [tmp_path / "day/a.tif"], "other").load() is None


def test_special_file_is_not_replaced(run):
    os.mkfifo("report.json")
    status, _, errors = run(f"deblur in -o out --report report.json {FAST_FLAGS}")
    assert (status, "not a regular file" in errors, Path("report.json").is_fifo()) == (2, True, True)


def test_busy_output_directory_is_refused_until_released(run):
    with lock_output_directory(Path("out")):
        status, _, errors = run(f"deblur in -o out {FAST_FLAGS}")
    assert (status, "another pnpfast run is writing to out" in errors, read_tree("out")) == (2, True, {})
    assert run(f"deblur in -o out {FAST_FLAGS}")[0] == 0
    assert sorted(path.name for path in Path("out").iterdir()) == [".pnpfast", "a.png"]


def test_run_holds_its_locks_while_it_solves(run, monkeypatch):
    solve_subproblem, refusals = executors.solve_subproblem, []

    def try_locks(subproblem):
        for lock in (lock_output_directory(Path("out")), lock_output(Path("out/a.png"))):
            with pytest.raises(ValueError, match="another pnpfast run") as refusal, lock:
                pass
            refusals.append(refusal)
        return solve_subproblem(subproblem)

    monkeypatch.setattr(executors, "solve_subproblem", try_locks)
    assert (run(f"deblur in -o out {FAST_FLAGS}")[0], len(refusals)) == (0, 2)


def test_busy_output_file_blocks_only_itself(run):
    shutil.copy("in/a.png", "in/b.png")
    with lock_output(Path("out/a.png")):
        assert run(f"deblur in/a.png -o out/a.png {FAST_FLAGS}")[0] == 1
        assert run(f"deblur in/a.png -o out/c.png {FAST_FLAGS}")[0] == 0
        status, _, errors = run(f"deblur in -o out {FAST_FLAGS}")
    assert (status, "another pnpfast run is writing to out/a.png" in errors) == (1, True)
    assert sorted(path.name for path in Path("out").iterdir()) == [".pnpfast", "b.png", "c.png"]


def test_report_has_null_for_non_finite_numbers(run, monkeypatch):
    solve_subproblem = executors.solve_subproblem

    def overflow_energy(subproblem):
        image, statistics, outliers = solve_subproblem(subproblem)
        return image, replace(statistics, energy=np.array([[np.inf], [np.nan], [1.5]])), outliers

    monkeypatch.setattr(executors, "solve_subproblem", overflow_energy)
    for resumed in (False, True):
        assert run(f"deblur in -o out --report report.json {FAST_FLAGS}")[0] == 0
        report = json.loads(Path("report.json").read_text(), parse_constant=pytest.fail)
        (entry,) = report["images"]
        assert (report["format"], entry["energy"], entry["resumed"]) == (1, [None, None, 1.5], resumed)


@pytest.mark.parametrize(
    ("channel_count", "flag", "expected_dtype", "scale"),
    [
        (3, "", "uint16", 1),
        (3, "--dtype float32", "float32", 1),
        (3, "--dtype uint8", "uint8", 1 / 257),
        (1, "", "float32", 1),
        (1, "--dtype same", "uint16", 1),
    ],
)
def test_dtype_selects_sample_type(run, channel_count, flag, expected_dtype, scale):
    image = np.dstack([20000 + 20 * IMAGE.astype(np.uint16)] * channel_count).squeeze()
    tifffile.imwrite("deep.tif", image)
    assert run(f"deblur deep.tif -o out.tif {FAST_FLAGS} {flag}")[0] == 0
    result = tifffile.imread("out.tif")
    assert (result.dtype, result.mean()) == (expected_dtype, pytest.approx(scale * image.mean(), rel=0.01))


def test_clipped_fraction_is_reported(run):
    command = f"deblur in/a.png --noise 1 {FAST_FLAGS} -o"
    assert run(f"{command} exact.npy")[0] == 0
    rounded = np.load("exact.npy").round()
    expected = np.mean((rounded < 0) | (rounded > 255))
    status, output, _ = run(f"{command} out.tif --dtype uint8 --report report.json")
    assert (status, f"{100 * expected:.2g}% of values clipped" in output) == (0, True)
    assert json.loads(Path("report.json").read_text())["images"][0]["clipped"] == pytest.approx(expected)
