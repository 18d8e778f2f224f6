"""`pnpfast evaluate`."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.metrics import structural_similarity

import pnpfast

from ..support import compute_psnr, load_photograph, write_random_prior

DEBLUR = "evaluate truth --task deblur --psf gaussian:1.5 --steps 2"


def save_png(path, image):
    Image.fromarray(np.round(255 * image).astype(np.uint8)).save(path)


def read_csv(path="scores.csv"):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def truth_directory(run):
    Path("truth").mkdir()
    save_png("truth/colour.png", load_photograph(41, 45, colour=True))
    save_png("truth/grey.png", load_photograph(41, 45))


@pytest.fixture
def score(run):
    """Run a command that must succeed, and return the PSNR of each row of its CSV file."""

    def run_and_read(command):
        status, _, stderr = run(f"{command} --csv scores.csv")
        assert status == 0, stderr
        return [float(row["psnr"]) for row in read_csv()]

    return run_and_read


@pytest.mark.parametrize(
    ("flags", "label"),
    [
        ("--task deblur --psf gaussian:1.5", "gaussian:1.5, noise 1%"),
        ("--task upscale --factor 2 --kernel bicubic", "2× bicubic, noise 0"),
        ("--task inpaint", "50% missing, noise 0"),
        ("--task inpaint --missing 0.2 --noise 2.55", "20% missing, noise 2.55"),
    ],
)
def test_table_shows_improvement_over_input(run, flags, label):
    status, stdout, stderr = run(f"evaluate truth {flags}")
    assert (status, stderr) == (0, "")
    _, input_line, result_line = stdout.splitlines()
    name, image_count, input_psnr, _ = input_line.removeprefix(label).split()
    assert (name, image_count) == ("input", "2")
    name, _, image_count, psnr, _, seconds = result_line.removeprefix(label).split()
    assert (name, image_count) == ("builtin", "2")
    assert float(psnr) > float(input_psnr)
    assert float(seconds) > 0


def test_scores_match_library_and_scikit_image(score):
    _, psnr = score("evaluate truth/grey.png --task deblur --psf gaussian:1 --boundary wrap --noise 0 --steps 2")
    truth = np.asarray(Image.open("truth/grey.png")) / 255
    blur = pnpfast.Blur(pnpfast.psf.gaussian(1), "wrap")
    expected = pnpfast.solve(blur.forward(truth), blur, noise=0, method=pnpfast.Anneal(2)).image.clip(0, 1)
    assert psnr == pytest.approx(compute_psnr(expected, truth), abs=1e-3)
    expected_ssim = structural_similarity(expected.astype(float), truth, data_range=1)
    assert float(read_csv()[1]["ssim"]) == pytest.approx(expected_ssim, abs=1e-5)


def test_every_combination_is_scored_once_and_plotted(score):
    write_random_prior(Path("own.safetensors"))
    denoisers = "--denoiser builtin --denoiser own.safetensors --denoiser none --denoiser none"
    score(f"{DEBLUR} truth/grey.png --psf disk:2 --noise 2 --noise 5 --steps 1 {denoisers} --plot plots/curve.png")
    keys = [(row["image"], row["degradation"], row["denoiser"], row["steps"]) for row in read_csv()]
    assert len(keys) == len(set(keys)) == 2 * 4 * (1 + 3 * 2)
    assert Image.open("plots/curve.png").format == "PNG"


def test_scores_depend_on_seed_but_not_on_file_order(score):
    flags = "--task inpaint --noise 5 --steps 1"
    both = score(f"evaluate truth {flags}")
    assert score(f"evaluate truth/grey.png {flags}") == both[2:]
    assert score(f"evaluate truth/grey.png {flags} --seed 1")[0] != both[2]


def test_noise_is_in_file_units_or_percent(score):
    pixels = np.asarray(Image.open("truth/grey.png"))
    tifffile.imwrite("deep.tif", pixels.astype(np.uint16) * 257)
    tifffile.imwrite("float.tif", pixels.astype(np.float32) / 255)
    tifffile.imwrite("counts.tif", pixels.astype(np.float32) * 4 - 20)
    inputs = ["truth/grey.png --noise 25.5", "deep.tif --noise 6553.5", "float.tif --noise 0.1", "deep.tif --noise 10%"]
    inputs += ["counts.tif --noise 10%", "counts.tif --noise 102 --data-range -20,1000"]
    psnrs = [score(f"evaluate {text} --task upscale --factor 1 --steps 1 --no-clip")[0] for text in inputs]
    assert psnrs == pytest.approx([20] * len(inputs), abs=0.4)


def test_clipping_and_noise_estimation_change_scores(score):
    command = f"{DEBLUR} --noise 20%"
    clipped = score(command)
    assert score(f"{command} --no-clip")[0] < clipped[0]
    estimated = score(f"{command} --estimate-noise")
    assert estimated[0] == clipped[0]
    assert estimated[1] != clipped[1]


@pytest.mark.parametrize("invert", [False, True])
def test_mask_pattern_selects_pixels_and_is_not_scored(score, invert):
    known = np.ones((41, 45), bool)
    known[10:14, 5:30] = False
    for stem in ("colour", "grey"):
        save_png(f"truth/{stem}_mask.png", known != invert)
    psnrs = score("evaluate truth --task inpaint --mask {stem}_mask.png --steps 1" + " --invert-mask" * invert)
    truth = np.asarray(Image.open("truth/grey.png")) / 255
    assert len(psnrs) == 4
    assert psnrs[2] == pytest.approx(compute_psnr(truth * known, truth))


def test_failed_files_are_reported_and_excluded_from_every_row(run):
    Path("truth/damaged.png").write_bytes(b"not an image")
    save_png("truth/small.png", load_photograph(22, 22))  # large enough only for the first PSF
    np.save("truth/stack.npy", np.ones((6, 32, 32)))
    np.save("truth/nan.npy", np.full((32, 32), np.nan))
    status, _, stderr = run(f"{DEBLUR} --psf disk:10 --csv scores.csv")
    assert status == 1
    expected = [
        "cannot read truth/damaged.png",
        "nan.npy: the ground truth has NaN",
        "small.png: the",
        "stack.npy: it is a",
    ]
    assert all(text in line for text, line in zip(expected, stderr.splitlines(), strict=True))
    assert {row["image"] for row in read_csv()} == {"truth/colour.png", "truth/grey.png"}


def test_file_name_stays_text_in_csv(score):
    Path("truth/grey.png").rename("=1+1.png")
    score("evaluate =1+1.png --task inpaint --steps 1")
    assert read_csv()[0]["image"] == "'=1+1.png"


@pytest.mark.parametrize(
    "flags",
    ["--plot truth/grey.png", "--csv link.csv", "--csv psf.csv", "--csv own.safetensors", "--csv a.png --plot a.png"],
)
def test_output_never_overwrites_an_input_or_output(run, flags):
    np.savetxt("psf.csv", pnpfast.psf.gaussian(1), delimiter=",")
    write_random_prior(Path("own.safetensors"))
    Path("link.csv").hardlink_to("truth/grey.png")
    contents = {path: path.read_bytes() for path in Path().rglob("*.*")}
    status, stdout, stderr = run(f"{DEBLUR} --psf psf.csv --denoiser own.safetensors {flags}")
    assert (status, stdout) == (2, "")
    assert "would be overwritten" in stderr
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == contents


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate truth --task deblur", "needs --psf"),
        ("evaluate truth --task upscale", "needs --factor"),
        ("evaluate truth --task inpaint --invert-mask", "needs --mask"),
        ("evaluate truth --task inpaint --missing nan", "above 0 and below 1"),
        ("evaluate truth --task inpaint --boundary wrap", "--boundary does not apply"),
        ("evaluate empty --task inpaint", "no images in empty"),
        (f"{DEBLUR} absent.png", "absent.png does not exist"),
        (f"{DEBLUR} --factor 2", "--factor does not apply"),
        (f"{DEBLUR} --psf disk", "disk:RADIUS"),
        (f"{DEBLUR} --noise -1%", "zero or more"),
        (f"{DEBLUR} --steps 0", "steps must be"),
        (f"{DEBLUR} --data-range 1,1", "LOW < HIGH"),
        (f"{DEBLUR} --denoiser absent.pth", "absent.pth"),
        (f"{DEBLUR} --device abacus", "abacus"),
        (f"{DEBLUR} --plot curve.txt", "--plot must end in"),
    ],
)
def test_usage_error_precedes_any_output(run, command, message):
    Path("empty").mkdir()
    status, stdout, stderr = run(command)
    assert (status, stdout) == (2, "")
    assert message in stderr


def test_matplotlib_is_needed_only_for_plot():
    code = "import sys; sys.modules['matplotlib'] = None; from pnpfast.cli import main; main()"
    command = [
        sys.executable,
        "-c",
        code,
        "evaluate",
        str(Path("truth").resolve()),
        "--task",
        "inpaint",
        "--steps",
        "1",
    ]
    options = {"cwd": Path(pnpfast.__file__).parents[1], "capture_output": True, "text": True}
    assert "builtin" in subprocess.run(command, check=True, **options).stdout
    assert "pnpfast[plot]" in subprocess.run([*command, "--plot", Path("curve.png").resolve()], **options).stderr
