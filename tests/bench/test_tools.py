"""The shared benchmark code, and the commands at small sizes."""

import json
import sys
from itertools import islice

import pytest
import torch
from click.testing import CliRunner

import pnpfast
from bench import quality
from bench.common import kernel_benchmarks, solver_benchmarks, step_traffic
from bench.common.backends import CPU
from bench.cpu import page
from bench.cpu.comparison import Entry, compare_methods
from pnpfast.evaluation.cases import simulate_case

from ..support import load_photograph


def test_step_has_minimum_memory_traffic():
    pytest.importorskip("triton")
    counts = kernel_benchmarks.count_memory_traffic(64, CPU)
    assert counts["bytes per pixel"] == counts["min bytes per pixel"] == 80
    assert counts["launches"] <= 14


def test_recurrent_step_keeps_its_launch_count_and_memory_traffic():
    pytest.importorskip("triton")
    counts = step_traffic.count_recurrent_step(1024)
    assert 14 < counts["launches"] <= 103
    assert 3 * 80 < counts["bytes per pixel"] <= 1270


def test_eager_baselines_reach_solver_energy():
    rows = list(solver_benchmarks.measure_iteration(24, 10, CPU, include_compiled=False))  # raises if they differ
    assert [row["iteration"] for row in rows] == ["pnpfast", "eager, separable_blur", "eager, fft_blur"]


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_comparison_reports_psnr_and_memory(tmp_path):
    truth = torch.full((1, 4), 0.5)
    entries = {"a: 1": Entry(lambda: truth + 0.1, truth), "b: 1": Entry(lambda: torch.ones(25_000_000))}
    small, large = rows = list(compare_methods("case", entries, round_count=2))
    assert (small["dB"], small["× the first"], "dB" in large) == (20, 1, False)
    assert small["MB"] < 50 < large["MB"] < 150
    section = page.Section("Description.", {"hardware": "a CPU", "torch": "2"}, rows)
    page.write_page({"part": section}, tmp_path / "speed.md")
    assert (tmp_path / "speed.md").read_text().count("| case |") == 2  # the header, and only the first row


def test_only_cbsd68_is_scored_unclipped(data_directory):
    suites = quality.create_suites(data_directory)
    unclipped = [name for name, suite in suites.items() if not all(case.clips_result for case in islice(suite(), 1))]
    assert unclipped == ["CBSD68, noise 2.55", "CBSD68, noise 7.65", "CBSD68, noise 12.75"]


def test_quality_command_uses_given_denoiser_and_steps(data_directory, tmp_path, monkeypatch):
    case = simulate_case(load_photograph(32, 32), pnpfast.Downsample(2), 0.02)
    monkeypatch.setattr(quality, "create_suites", lambda *arguments: {"small": lambda: iter([case])})
    weights = data_directory / "denoisers/fdncnn_gray.safetensors"
    options = ["-c", "built in", "--denoiser", weights, "--steps", 2, "--device", "cpu", "-o", tmp_path / "rows.json"]
    CliRunner().invoke(quality.main, list(map(str, [data_directory, *options])), catch_exceptions=False)
    _, row = json.loads((tmp_path / "rows.json").read_text())
    expected = quality.measure_psnr(case, denoiser=pnpfast.load_denoiser(weights), method=pnpfast.Anneal(2))
    assert row["built in"] == round(expected, 2) != round(quality.measure_psnr(case), 2)
