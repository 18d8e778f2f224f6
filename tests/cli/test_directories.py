"""Directories: batches, tiles on disk, resuming, previews."""

import errno
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import pnpfast
from pnpfast import io
from pnpfast.cli import executors
from pnpfast.core import memory
from pnpfast.tiling import eager

from ..support import add_noise, compute_psnr, load_photograph

PSF = pnpfast.psf.gaussian(1)
WIDE_IMAGE = (
    (255 * add_noise(pnpfast.Blur(PSF, "reflect").forward(load_photograph(100, 330)), 0.01))
    .clip(0, 255)
    .astype(np.uint8)
)
COMMAND = "deblur in -o out --psf gaussian:1 --steps 2 --format tif"


def read_outputs(directory):
    """Return the content of each file in `directory`, except the resume records."""
    paths = (path for path in Path(directory).rglob("*") if path.is_file() and ".pnpfast" not in path.parts)
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def read_report_entries():
    return json.loads(Path("report.json").read_text())["images"]


@pytest.fixture
def run(run, monkeypatch):
    """With a directory of three small images, one that takes three tiles, and two more small ones."""
    monkeypatch.setattr(memory, "DEFAULT_BUDGET_BYTES", {"cpu": 1.15e7})
    monkeypatch.setattr(memory, "PROGRAM_BYTES", 0)
    monkeypatch.setattr("pnpfast.tiling.grid.PSF_WIDTH_COUNT", 1)
    Path("in").mkdir()
    for index, name in enumerate("abcef"):
        Image.fromarray(WIDE_IMAGE[:32, 40 * index : 40 * index + 32]).save(f"in/{name}.png")
    zarr.create_array("in/d.zarr", data=WIDE_IMAGE)
    return run


@pytest.fixture
def solved_shapes(monkeypatch):
    """The shape of each array that is solved."""
    shapes, solve_subproblem = [], executors.solve_subproblem
    monkeypatch.setattr(
        executors,
        "solve_subproblem",
        lambda subproblem: shapes.append(subproblem.f.shape) or solve_subproblem(subproblem),
    )
    return shapes


def test_batched_results_match_single_solves(run):
    assert run(f"{COMMAND} --report report.json")[0] == 0
    assert [(entry["batch"], entry["tiles"]) for entry in read_report_entries()] == [(3, 1)] * 3 + [(1, 3)] + [
        (2, 1)
    ] * 2
    for entry in read_report_entries():
        f = WIDE_IMAGE if entry["tiles"] > 1 else np.asarray(Image.open(entry["input"]))
        expected = pnpfast.deblur(f, PSF, method=pnpfast.Anneal(2))
        assert compute_psnr(tifffile.imread(entry["output"]) / 255, expected.image / 255) > 55
        assert_allclose(entry["noise"], expected.noise, rtol=1e-4)
        assert (np.shape(entry["energy"]), entry["stopped"], entry["settings"]["steps"]) == ((3,), expected.stopped, 2)


def test_invalid_image_in_batch_fails_alone(run):
    for name, value in (("x", 1), ("y", np.nan), ("z", 2)):
        np.save(f"in/{name}.npy", value * WIDE_IMAGE[:9, :9].astype(np.float32))
    status, _, errors = run(COMMAND)
    assert (status, errors.splitlines()[-2]) == (1, "pnpfast: not done: in/y.npy")
    assert len(read_outputs("out")) == 8


def test_only_changed_inputs_and_outputs_are_recomputed(run, solved_shapes):
    run(COMMAND)
    first = read_outputs("out")
    solved_shapes.clear()
    assert ("6 of 6 inputs were already done" in run(COMMAND)[1], solved_shapes) == (True, [])
    Path("out/b.tif").write_text("corrupt")
    Path("out/d.tif").unlink()
    run(COMMAND)
    assert read_outputs("out") == first
    Image.fromarray(WIDE_IMAGE[40:72, :32]).save("in/f.png")
    run(f"{COMMAND} --report report.json")
    assert [entry["resumed"] for entry in read_report_entries()] == [True] * 5 + [False]
    run(f"{COMMAND} --strength 2")
    assert all(content != first[name] for name, content in read_outputs("out").items())


def test_changed_psf_file_invalidates_records(run):
    command = "deblur in/a.png in/b.png -o out --psf psf.npy --steps 1 --format npy --report report.json"
    for sigma in (1, 0.7):
        np.save("psf.npy", pnpfast.psf.gaussian(sigma))
        for expected_resumed in (False, True):
            assert run(command)[0] == 0
            assert [entry["resumed"] for entry in read_report_entries()] == [expected_resumed] * 2
        expected = pnpfast.deblur(WIDE_IMAGE[:32, :32], pnpfast.psf.gaussian(sigma), method=pnpfast.Anneal(1))
        assert compute_psnr(np.load("out/a.npy") / 255, expected.image / 255) > 55


@pytest.mark.parametrize("write_count", range(0, 16, 3))
def test_run_resumes_after_disk_full_error(run, monkeypatch, write_count):
    run(COMMAND.replace("out", "uninterrupted"))
    remaining_writes = iter(range(write_count))

    def fsync(file):
        if next(remaining_writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        status, _, errors = run(COMMAND)
    assert (status, "the disk is full" in errors) == (1, True)
    assert run(f"{COMMAND} --report report.json")[0] == 0
    assert read_outputs("out") == read_outputs("uninterrupted")
    assert (
        sum(entry["resumed"] for entry in read_report_entries()) == {0: 0, 3: 1, 6: 3, 9: 3, 12: 3, 15: 4}[write_count]
    )


def test_saved_tiles_are_reused_only_with_same_settings(run, monkeypatch, solved_shapes):
    command = "deblur in/d.zarr -o d.zarr --psf gaussian:1 --steps 1"
    for extra_flags, expected in (("", 0), (" --noise 3", 3)):
        with monkeypatch.context() as patch:
            patch.setattr("pnpfast.io.write_images", lambda *_, **__: 1 / 0)
            assert run(command)[0] == 1
        solved_shapes.clear()
        assert (run(command + extra_flags)[0], len(solved_shapes), list(Path().glob(".*"))) == (0, expected, [])


@pytest.mark.parametrize(
    "command",
    [
        "deblur in/a.png other/a.jpg -o out --format tif",
        "deblur in/d.zarr -o in/d.zarr",
        "deblur in/d.zarr -o in/d.zarr/c/x.tif",
        "deblur in/a.png -o link.png",
        "deblur in/a.png -o out.png --plot --report out.png.plot.png",
    ],
)
def test_inputs_and_other_outputs_are_not_overwritten(run, command):
    Path("link.png").symlink_to("in/a.png")
    before = read_outputs(".")
    status, _, errors = run(f"{command} --psf gaussian:1")
    assert (status, "would be overwritten" in errors, read_outputs(".")) == (2, True, before)


def test_crop_matches_whole_result(run):
    assert run("deblur in/d.zarr -o crop.npy --psf gaussian:1 --crop 300,30,50,40 --report report.json")[0] == 0
    whole = pnpfast.deblur(WIDE_IMAGE, PSF)
    assert_allclose(read_report_entries()[0]["noise"], whole.noise, rtol=1e-4)
    assert compute_psnr(np.load("crop.npy") / 255, whole.image[30:70, 300:] / 255) > 45


@pytest.mark.parametrize("task", ["deblur --psf gaussian:1 --crop 3,3,20,20", "upscale --factor 2"])
def test_plot_accepts_math_syntax_in_file_name(run, task):
    Path("in/a.png").rename("$\\x{$.png")
    assert run(f"{task} $\\x{{$.png -o out.png --steps 1 --plot")[0] == 0
    assert np.asarray(Image.open("out.png.plot.png")).std() > 30


def test_contact_sheet_contains_crop_and_each_result(run):
    options = "--crop 100,20,64,48 --steps 2"
    assert (
        run(f"sheet in/d.zarr -o sheet.png --psf gaussian:1 --psf disk:2 --strength 1 --strength 3 {options}")[0] == 0
    )
    run(f"deblur in/d.zarr -o one.png --psf disk:2 --strength 3 {options}")
    sheet = np.asarray(Image.open("sheet.png"))[..., 0]
    for top, cell in ((22, WIDE_IMAGE[20:68, 100:164]), (98, np.asarray(Image.open("one.png")))):
        assert np.array_equal(sheet[top : top + 48, 3:67], cell)


def test_voxel_spacing_is_read_from_file(run):
    volume, psf = WIDE_IMAGE[:96, :16].reshape(6, 16, 16), np.ones((3, 3, 3))
    tifffile.imwrite("stack.tif", volume, imagej=True, resolution=(10, 10), metadata={"axes": "ZYX", "spacing": 0.4})
    np.save("psf.npy", np.pad(psf, 1))
    assert run("deblur stack.tif -o out.tif --psf psf.npy --denoiser none --steps 20 --noise 20")[0] == 0
    options = {"denoiser": "none", "max_iterations": 20, "noise": 20}
    assert_allclose(
        tifffile.imread("out.tif"), pnpfast.deblur(volume, psf, spacing=(4, 1, 1), **options).image, atol=0.01
    )


def test_linear_flag_improves_image_blurred_in_linear_light(run):
    truth = 0.1 + 0.8 * np.kron(np.random.default_rng(0).random((8, 8)) < 0.5, np.ones((6, 6)))
    light = pnpfast.Blur(PSF, "reflect").forward(((truth + 0.055) / 1.055) ** 2.4)
    Image.fromarray((65535 * (1.055 * light ** (1 / 2.4) - 0.055)).round().astype(np.uint16)).save("srgb.png")
    for name, flag in (("plain", ""), ("linear", "--linear")):
        run(f"deblur srgb.png -o {name}.png --psf gaussian:1 --noise 30 {flag}")
    plain, linear = (compute_psnr(np.asarray(Image.open(f"{name}.png")) / 65535, truth) for name in ("plain", "linear"))
    assert linear > plain + 3


def test_linear_flag_does_not_change_a_linear_input(run, monkeypatch):
    read = io.read_images
    monkeypatch.setattr(io, "read_images", lambda *arguments: [replace(read(*arguments)[0], is_linear=True)])
    for name, flag in (("plain", ""), ("linear", "--linear")):
        assert run(f"deblur in/a.png -o {name}.npy --psf gaussian:1 --steps 1 {flag}")[0] == 0
    assert_array_equal(np.load("linear.npy"), np.load("plain.npy"))


@pytest.mark.parametrize(
    ("flags", "tiled", "region"),
    [
        ("--memory 2GB", False, np.s_[:, :]),
        ("", True, np.s_[:, :]),
        ("--linear", True, np.s_[:, :]),
        ("--crop 140,30,40,30", False, np.s_[30:60, 140:180]),
        ("--crop 2,3,320,95", True, np.s_[3:98, 2:322]),
    ],
)
def test_inpaint_returns_known_pixels_unchanged(run, flags, tiled, region):
    known = np.ones(WIDE_IMAGE.shape, bool)
    known[40:43, 100:200] = False
    Image.fromarray(known).save("mask.png")
    np.save("holes.npy", WIDE_IMAGE * known)
    assert run(f"inpaint holes.npy -o out.npy --mask mask.png --steps 2 --report report.json {flags}")[0] == 0
    result, truth, known = np.load("out.npy"), WIDE_IMAGE[region], known[region]
    assert (read_report_entries()[0]["tiles"] > 1) == tiled
    assert_array_equal(result[known], truth[known])
    assert compute_psnr(result[~known] / 255, truth[~known] / 255) > 25


@pytest.mark.parametrize(("flag", "expected_unchanged"), [("", True), ("--noise 10", False), ("--gain 2", False)])
def test_batched_inpaint_denoises_known_pixels_only_with_a_noise_level(run, flag, expected_unchanged):
    known = np.random.default_rng(0).random((32, 32)) < 0.8
    Image.fromarray(known).save("mask.png")
    assert run(f"inpaint in/a.png in/b.png -o out --mask mask.png --steps 2 --report report.json {flag}")[0] == 0
    for entry in read_report_entries():
        before, after = (np.asarray(Image.open(entry[name]))[known] for name in ("input", "output"))
        assert (entry["batch"], np.array_equal(before, after)) == (2, expected_unchanged)


def test_inpaint_fills_only_the_nodata_samples_that_the_mask_covers(run):
    heights = 1000 + WIDE_IMAGE[:32, :32].astype(np.int16)
    heights[5:7, 5:7] = heights[20:22, 20:22] = -9999
    tifffile.imwrite("terrain.tif", heights, extratags=[(tifffile.TIFF.TAGS["GDAL_NODATA"], "s", 0, "-9999", True)])
    known = np.ones(heights.shape, bool)
    known[5:7, 5:7] = False
    Image.fromarray(known).save("mask.png")
    assert run("inpaint terrain.tif -o out.tif --mask mask.png --steps 2")[0] == 0
    result = tifffile.imread("out.tif")
    assert_array_equal(result[known], heights[known])
    assert_allclose(result[5:7, 5:7], 1000.0 + WIDE_IMAGE[5:7, 5:7], atol=20)


@pytest.mark.parametrize("label", ["C", "T"])
def test_mislabelled_stack_is_refused_under_a_3d_psf_until_axes_are_given(run, label):
    for axis in ("Z", label):
        tifffile.imwrite(
            f"{axis}.tif", WIDE_IMAGE[:96, :16].reshape(6, 16, 16), imagej=True, metadata={"axes": f"{axis}YX"}
        )
    options = "--psf gaussian:0.5,0.5,0.5 --denoiser none --steps 3"
    assert run(f"deblur Z.tif -o expected.npy {options}")[0] == 0
    status, _, errors = run(f"deblur {label}.tif -o out.npy {options}")
    assert (status, f"its axes are {label}YX" in errors, "--axes ZYX" in errors) == (1, True, True)
    assert run(f"deblur {label}.tif -o out.npy {options} --axes ZYX")[0] == 0
    assert_array_equal(np.load("out.npy"), np.load("expected.npy"))


def test_batch_is_split_after_out_of_memory_error(run, monkeypatch):
    run_solve = eager.run_solve

    def fail_on_batches(f, operator, options):
        if f.ndim == 4 and len(f) > 1:
            raise torch.OutOfMemoryError
        return run_solve(f, operator, options)

    monkeypatch.setattr(eager, "run_solve", fail_on_batches)
    assert (run(f"{COMMAND} --report report.json")[0], read_report_entries()[0]["batch"]) == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "expected_status", "unused_modules"),
    [
        ("--help", 0, {"torch", "numpy", "dask"}),
        ("deblur --help", 0, {"torch", "numpy", "dask"}),
        ("deblur in", 2, {"torch", "numpy", "dask"}),
        ("deblur in/a.png -o out.png --psf gaussian:1 --steps 1", 0, {"matplotlib", "zarr", "astropy"}),
    ],
)
@pytest.mark.usefixtures("run")
def test_command_imports_no_unused_module(arguments, expected_status, unused_modules):
    script = "import atexit, runpy, sys; atexit.register(lambda: print(*sys.modules)); runpy.run_module('pnpfast')"
    process = subprocess.run([sys.executable, "-c", script, *arguments.split()], capture_output=True, text=True)
    modules = set(process.stdout.splitlines()[-1].split())
    assert (process.returncode, "pnpfast.cli" in modules) == (expected_status, True)
    assert modules & unused_modules == set()


def test_killed_run_resumes_and_removes_temporary_files(run):
    command = "deblur in/a.png in/b.png in/d.zarr --psf gaussian:1 --denoiser none --steps 2 -o"
    script = (
        "import itertools, os, pnpfast.cli; calls = itertools.count();"
        "os.fsync = lambda file: next(calls) == 5 and os.kill(os.getpid(), 9); pnpfast.cli.main()"
    )
    assert subprocess.run([sys.executable, "-c", script, *command.split(), "out"], check=False).returncode == -9
    assert (list(Path("out").glob(".*.part")) != [], Path("out/d.zarr").exists()) == (True, False)
    assert "2 of 3 inputs were already done" in run(f"{command} out")[1]
    run(f"{command} uninterrupted")
    assert read_outputs("out") == read_outputs("uninterrupted")
