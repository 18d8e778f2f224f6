import json
import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image

import pnpfast
from pnpfast.cli import psfs
from pnpfast.kernels.cpu import backend as cpu_backend

from ..support import compute_psnr, load_photograph, make_random_psf

TRUTH = load_photograph(48, 40, colour=True)
PSF = (255 * make_random_psf(5) / make_random_psf(5).max()).astype(np.uint8)
BLURRED = (255 * pnpfast.Blur(PSF, "reflect").forward(TRUTH)).round().astype(np.uint8)


@pytest.fixture
def run(run):
    """In a directory that contains in.png and psf.png."""
    Image.fromarray(BLURRED).save("in.png")
    Image.fromarray(PSF).save("psf.png")
    return run


def test_deblur_matches_python_api(run):
    assert run("deblur in.png -o out.tif --dtype float32 --psf psf.png --report report.json")[0] == 0
    expected = pnpfast.deblur(BLURRED, PSF)
    assert_allclose(tifffile.imread("out.tif"), expected.image, atol=0.3)
    assert compute_psnr(expected.image / 255, TRUTH) > compute_psnr(BLURRED / 255, TRUTH) + 5
    (entry,) = json.loads(Path("report.json").read_text())["images"]
    assert_allclose(entry["energy"], expected.energy, rtol=1e-2)


@pytest.mark.parametrize(
    ("arguments", "task_keys"),
    [
        ("deblur --psf psf.png", "psf refine_psf save_psf recentre boundary"),
        ("upscale --factor 2", "factor kernel boundary"),
        ("inpaint --mask mask.png", "mask invert_mask"),
    ],
)
def test_report_settings_have_only_the_flags_of_the_task(run, arguments, task_keys):
    common_keys = (
        "task strength noise photons gain offset read_noise voxel model_error steps saturation floor denoiser linear "
        "axes crop memory device backend dtype plot spacing keep_outliers"
    )
    Image.fromarray(TRUTH[..., 0] > 0.2).save("mask.png")
    assert run(f"{arguments} in.png -o out.png --steps 1 --report report.json")[0] == 0
    (entry,) = json.loads(Path("report.json").read_text())["images"]
    assert set(entry["settings"]) == {*common_keys.split(), *task_keys.split()}


@pytest.mark.parametrize(("flag", "expected_count"), [("", 2), ("--keep-outliers", 0)])
def test_summary_and_report_count_outliers(run, flag, expected_count):
    f = pnpfast.Blur(pnpfast.psf.gaussian(1.5), "reflect").forward(load_photograph())
    f[[20, 60], [30, 50]] = 5
    np.save("hot.npy", f)
    _, output, _ = run(f"deblur hot.npy -o out.npy --psf gaussian:1.5 --steps 1 --report report.json {flag}")
    assert ("2 outlier values excluded" in output) == bool(expected_count)
    assert json.loads(Path("report.json").read_text())["images"][0]["excluded"] == expected_count


@pytest.mark.parametrize("sigmas", [(1, 1), (0.5, 0.5, 0.5)])
def test_default_step_count_matches_python_api(run, sigmas):
    stack = BLURRED[..., 0].reshape(6, 16, 20)
    psf = pnpfast.psf.gaussian(sigmas)
    np.save("stack.npy", stack)
    assert run(f"deblur stack.npy -o out.npy --psf gaussian:{','.join(map(str, sigmas))} --report report.json")[0] == 0
    (entry,) = json.loads(Path("report.json").read_text())["images"]
    assert (len(entry["steps"]), entry["settings"]["steps"]) == (len(pnpfast.deblur(stack, psf).steps), None)


def test_strength_smooths(run):
    for strength in (1, 8):
        run(f"deblur in.png -o {strength}.npy --psf psf.png --noise 3 --strength {strength}")
    assert np.diff(np.load("8.npy"), axis=0).std() < 0.95 * np.diff(np.load("1.npy"), axis=0).std()


def test_psf_is_independent_of_file_encoding(run):
    Image.fromarray(PSF).convert("RGB").save("rgb.png")
    Image.fromarray(PSF).convert("RGBA").save("opaque.png")
    Image.fromarray(np.dstack([0 * PSF, PSF])).save("drawn.png")
    Image.fromarray(np.pad(PSF, ((20, 19), (8, 8)))).save("canvas.png")
    np.save("float.npy", PSF / 7)
    for name in ("rgb.png", "opaque.png", "drawn.png", "canvas.png", "float.npy"):
        assert_allclose(psfs.read_psf(name)[0], [PSF / PSF.sum()], atol=1e-7)


def test_upscale_keeps_alpha(run):
    alpha = np.arange(48 * 40).reshape(48, 40).astype(np.uint8)
    Image.fromarray(np.dstack([BLURRED, alpha])).save("transparent.png")
    assert run("upscale transparent.png -o out.png --factor 2")[0] == 0
    result = np.asarray(Image.open("out.png"))
    bicubic = Image.fromarray(alpha.astype(np.float32)).resize((80, 96), Image.Resampling.BICUBIC)
    assert_allclose(result[..., 3], np.clip(bicubic, 0, 255), atol=1)
    assert compute_psnr(pnpfast.Downsample(2).forward(result[..., :3]) / 255, BLURRED / 255) > 38


@pytest.mark.parametrize("flag", ["", "--invert-mask"])
def test_inpaint_fills_masked_pixels(run, flag):
    known = np.random.default_rng(0).random((48, 40)) < 0.5
    Image.fromarray(BLURRED * known[..., None]).save("holes.png")
    Image.fromarray(known ^ bool(flag)).save("mask.png")
    assert run(f"inpaint holes.png -o out.png --mask mask.png {flag}")[0] == 0
    assert compute_psnr(np.asarray(Image.open("out.png")) / 255, BLURRED / 255) > 32


def test_directory_is_mirrored_and_invalid_file_fails_alone(run):
    Path("photos/day").mkdir(parents=True)
    for stem, suffix in (("photos/a", ".JPG"), ("photos/bad", ".png"), ("photos/day/{b}", ".tif")):
        Image.fromarray(BLURRED).save(stem + suffix)
        Image.fromarray(PSF).save(f"{stem}_psf.png")
    Path("photos/bad.png").write_text("no image")
    for _ in range(2):
        status, _, errors = run("deblur photos -o photos/out --psf {stem}_psf.png --steps 2")
        assert (status, errors.splitlines()[-1]) == (1, "pnpfast: 1 of 3 inputs failed")
        assert sorted(map(str, Path("photos/out").rglob("*.[Jt]*"))) == ["photos/out/a.JPG", "photos/out/day/{b}.tif"]


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("deblur missing.png -o out.png --psf psf.png", 1, "cannot read missing.png: no such file"),
        ("deblur truncated.png -o out.png --psf psf.png", 1, "cannot read truncated.png"),
        ("deblur truncated.tif -o out.tif --psf psf.png", 1, "cannot read truncated.tif"),
        ("deblur nan.tif -o out.tif --psf psf.png", 1, "no pixel that is both finite"),
        ("deblur nan.tif -o out.png --psf psf.png", 1, "PNG cannot store float32 pixels"),
        ("deblur in.png -o out.png --psf psf.png --noise 0.02", 1, "pass 5.1"),
        ("deblur in.png -o out.png --psf {stem}_psf.png", 1, "cannot read in_psf.png"),
        ("deblur in.png -o psf.png/out.png --psf psf.png", 1, "psf.png"),
        ("inpaint in.png -o out.png --mask psf.png", 1, "the mask has shape"),
        ("deblur in.png -o out.png --psf zero.png", 2, "sums to 0"),
        ("deblur in.png -o out.png --psf corner.npy", 2, "lies in the corners"),
        ("deblur in.png -o out.png --psf motion:9", 2, "motion:LENGTH,DEGREES"),
        ("deblur in.png -o out.png --psf gauss:2", 2, "gaussian:SIGMA"),
        ("deblur in.png -o out.png --psf disk:nan", 2, "radius must be positive"),
        ("deblur in.png -o out.png --psf psf.png --noise -1", 2, "zero or more"),
        ("deblur in.png -o out.png --psf psf.png --sharpen", 2, "No such option"),
        ("deblur in.png -o out.png --psf psf.png --denoiser none.pth", 2, "none.pth"),
        ("deblur in.png -o out.png --psf psf.png --device gpu", 2, "cannot use device"),
        ("deblur in.png -o out.gif --psf psf.png", 2, "must end in"),
        ("deblur in.png -o in.png --psf psf.png", 2, "would be overwritten"),
        ("deblur in.png -o psf.png --psf psf.png", 2, "would be overwritten"),
        ("deblur in.png -o out.png --psf psf.png --report in.png", 2, "would be overwritten"),
        ("deblur . -o . --psf psf.png", 2, "would be overwritten"),
        ("deblur in.png nan.tif -o out.png --psf psf.png", 2, "need a directory"),
        ("deblur in.png -o run.v2 --psf psf.png", 2, "or in / for a directory"),
        ("deblur in.png -o psf.png/ --psf gaussian:1", 2, "is an existing file"),
        ("deblur in.png -o out.heic --psf psf.png", 2, "read but not written"),
        ("deblur in.png -o out.png --psf psf.png --psf disk:2", 1, "--psf is given 2 times, but the image has 3"),
        ("deblur in.png -o out.png --output=other.png --psf psf.png", 2, "--output is given 2 times"),
        ("upscale in.png -o out.png --factor 2 --factor 2", 2, "--factor is given 2 times"),
        ("sheet in.png --noise 1 --noise 2", 2, "--noise is given 2 times"),
        ("sheet missing.png", 1, "cannot read missing.png"),
        ("deblur in.png -o out.png --psf psf.png --dtype float32", 1, "PNG cannot store float32 pixels"),
        ("deblur in.png -o out.tif --psf psf.png --dtype int8", 2, "--dtype"),
        ("upscale in.png -o out.png --factor 0", 2, "--factor"),
    ],
)
def test_invalid_input_prints_one_line_and_changes_no_file(run, command, status, message):
    tifffile.imwrite("nan.tif", np.full((8, 8), np.nan, np.float32))
    Path("truncated.png").write_bytes(Path("in.png").read_bytes()[:900])
    Path("truncated.tif").write_bytes(Path("nan.tif").read_bytes()[:-99])
    Image.fromarray(0 * PSF).save("zero.png")
    np.save("corner.npy", np.fft.ifftshift(np.pad(PSF, 8)))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, output, errors = run(command)
    (error_line,) = (line for line in errors.splitlines() if not line.startswith("pnpfast: warning from "))
    assert (code, output) == (status, "")
    assert message in error_line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_demo_improves_psnr(run):
    status, output, _ = run("demo")
    before, after = map(float, re.findall(r"([\d.]+) dB", output))
    assert (status, Image.open("pnpfast-demo.png").size) == (0, (976, 320))
    assert after > before + 8


def test_info_names_the_instruction_set(run):
    assert cpu_backend.instruction_sets[0] in run("info")[1]
