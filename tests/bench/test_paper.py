"""The reproduction of the paper in its quick mode, and the paper's stopping rules."""

import re

import numpy as np
import pytest
from click.testing import CliRunner

from bench.paper import __main__ as command
from bench.paper import runs, tables
from bench.paper.settings import METHODS, NOISE, OPERATORS
from pnpfast import Conv, Discrepancy, GradientDescent, HuberTV, Prox, solve
from pnpfast.descent.status import StopReason

from ..support import add_noise, load_photograph, smooth_image

DNCNN_PATH = "denoisers/dncnn_s25_saoyan.safetensors"
BLUR = OPERATORS["deblur"]


@pytest.fixture
def runner(data_directory, tmp_path):
    return runs.Runner(data_directory / DNCNN_PATH, tmp_path)


@pytest.fixture
def scene(data_directory):
    return runs.Scene(min((data_directory / "test/set12").iterdir()), side=32)


def test_quick_mode_writes_all_outputs_and_resumes(data_directory, tmp_path, monkeypatch):
    arguments = [str(data_directory / "test/set12"), str(data_directory / DNCNN_PATH), "--quick", "-o", str(tmp_path)]
    output = CliRunner().invoke(command.main, arguments, catch_exceptions=False).output
    deblur_rows = re.findall(r"\| (\w+), best .*\*\*(.*)\*\*", output)[:3]
    mean_psnr = {name: float(mean) for name, mean in deblur_rows}
    assert mean_psnr["prox"] > mean_psnr["gd"] > 20
    energies = [float(cell) for cell in re.search(r"E after \d+ steps \| (.*) \|", output)[1].split("|")]
    assert energies == pytest.approx([energies[0]] * 3, rel=1e-3)
    assert {"figure1.png", "figure2.png", "tables.md"} <= {path.name for path in tmp_path.iterdir()}

    monkeypatch.setattr(runs.Runner, "solve", lambda *arguments, **options: pytest.fail("a cached run was repeated"))
    monkeypatch.setattr(runs.Runner, "measure_step_seconds", lambda *arguments: 1.0)
    assert CliRunner().invoke(command.main, arguments).exit_code == 0


def test_discrepancy_stop_of_tables_matches_solver(runner, scene):
    setting = METHODS["deblur"]["gd"]
    result = runner.solve(scene.simulate_measurement("deblur"), BLUR, setting, stop=Discrepancy(1))
    assert tables.count_steps(runner.trace_solve(scene, "deblur", setting), "beta=1") == result.iterations < 100


def test_search_selects_weight_with_higher_psnr(runner, scene, monkeypatch):
    monkeypatch.setattr(command, "SEARCH_METHODS", {"gd": [GradientDescent()]})
    monkeypatch.setattr(command, "SEARCH_WEIGHTS", (0.5, 0.002))
    assert command.search_settings(runner, [scene], "deblur") == {"gd": METHODS["deblur"]["gd"]}


def test_prox_returns_iterate_before_first_ascending_proposal():
    f = add_noise(BLUR.forward(load_photograph(32, 32)), NOISE)
    results = []

    def ascend_after_12_steps(x, sigma):
        return smooth_image(x, sigma / 20) if len(results) < 12 else 2 * x.new_tensor(results[-1].image) - x

    options = {"noise": 2 * NOISE, "denoiser": ascend_after_12_steps, "regularizer": HuberTV(1e-4)}
    result = solve(f, BLUR, method=Prox(1), data_range=(0, 1), callback=results.append, **options)
    assert result.iterations == 12
    assert result.statistics.statuses[0].reason is StopReason.CONVERGED_OR_ASCENT
    np.testing.assert_allclose(result.image, results[11].image, atol=1e-6)
    np.testing.assert_array_equal(result.energy, results[11].energy)


def test_conv_takes_six_steps_from_a_minimum():
    f = add_noise(load_photograph(32, 32), NOISE)
    minimizer = solve(f, BLUR, method=GradientDescent(), noise=NOISE).full
    assert solve(f, BLUR, method=Conv(), noise=NOISE, denoiser=smooth_image, start=minimizer).iterations == 6
