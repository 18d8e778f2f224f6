"""Solving and scoring cases."""

import time
from dataclasses import replace

import numpy as np
import pytest
import torch

import pnpfast
from pnpfast.evaluation import timing
from pnpfast.evaluation.cases import Case, create_random_mask, simulate_case
from pnpfast.evaluation.scoring import Configuration, Evaluator, score_case, score_input

from ..support import compute_psnr, load_photograph, smooth_image

OPERATORS = {
    "deblur": pnpfast.Blur(pnpfast.psf.gaussian(1.5)),
    "upscale": pnpfast.Downsample(2, "bicubic"),
    "inpaint": create_random_mask((48, 40), 0.5),
}


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("task", OPERATORS)
def test_score_matches_direct_solve_and_exceeds_input(task, colour):
    case = simulate_case(load_photograph(48, 40, colour), OPERATORS[task], 0.02)
    result = pnpfast.solve(case.measurement, case.operator, noise=0.02)
    score, baseline = score_case(case), score_input(case)
    assert score.psnr == pytest.approx(compute_psnr(result.image.clip(0, 1), case.truth), abs=1e-4)
    assert score.steps == result.iterations
    assert score.psnr > baseline.psnr
    assert score.ssim > baseline.ssim


def test_clipping_and_border_change_the_score():
    measurement = np.pad(np.full((8, 8), 1.9), 2)
    case = Case(np.full((12, 12), 0.9), measurement, pnpfast.Blur([[1]]), None, border=2)
    assert score_input(case).psnr == pytest.approx(20)
    assert score_input(replace(case, clips_result=False)).psnr == pytest.approx(0, abs=1e-9)
    assert score_input(replace(case, border=0)).psnr < 5


def test_evaluator_scores_input_and_each_configuration():
    configurations = [Configuration("mean", smooth_image, 1), Configuration("mean", smooth_image, 3)]
    configurations.append(Configuration("none", "none", 5))
    case = simulate_case(load_photograph(32, 32), OPERATORS["deblur"], 0.02)
    records = Evaluator(configurations, "cpu").evaluate_case(case, "image", "blur")
    assert [record.configuration for record in records] == [None, *configurations]
    assert [record.score.steps for record in records] == [None, 1, 3, 5]


def test_first_call_is_excluded_from_time(monkeypatch):
    call_costs, clock = iter([100, 1, 1]), [0]

    def denoise(x, sigma):
        clock[0] += next(call_costs)
        return x

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    evaluator = Evaluator([Configuration("slow start", denoise, 1)], "cpu")
    case = simulate_case(load_photograph(32, 32), OPERATORS["deblur"], 0.02)
    assert [evaluator.evaluate_case(case, "image", "blur")[1].score.seconds for _ in range(2)] == [1, 1]


def test_accelerator_is_synchronized_around_timed_call(monkeypatch):
    events = []
    device = torch.device("cuda:1")
    monkeypatch.setattr(torch.accelerator, "synchronize", events.append)
    timing.time_call(lambda: events.append("call"), device)
    assert events == [device, "call", device]


def test_invalid_step_count_is_rejected_before_any_solve():
    with pytest.raises(ValueError, match="steps must be"):
        Configuration("built-in", steps=0)
