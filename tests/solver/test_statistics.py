"""`SolveStatistics` reads and writes the records of format 1, which reports and resume files store."""

import json

import pytest
from numpy.testing import assert_array_equal

from pnpfast import Anneal, PoissonGaussian, deblur
from pnpfast.descent.status import StopReason, StopStatus
from pnpfast.solver.statistics import SolveStatistics

from ..support import load_photograph, make_random_psf, smooth_image

SINGLE_RECORD = """{
    "noise": 0.01, "model_error": 0.002, "iterations": 2, "stopped": "the schedule is complete",
    "steps": [1.0, 0.5], "energy": [9.0, 4.0, 3.5], "photons": null
}"""
BATCH_RECORD = """{
    "noise": [0.01, 4.9], "model_error": [0.002, 0.0], "iterations": [1, 2],
    "stopped": [
        "the energy settled",
        "max_iterations was reached; the safeguard cut short 2 of 2 proposals, so the image may be poor"
    ],
    "steps": [[1.0, 0.25], [0.0, 0.125]], "energy": [[9.0, 80.0], [4.0, 70.0], [4.0, 65.0]],
    "photons": [null, {"gain": [1.0, 3.0], "offset": [120.0, 310.0], "read": [4.9, 14.7], "background": [120.0, 310.0]}]
}"""
PHOTON_RECORD = """{
    "noise": 4.9, "model_error": 0.0, "iterations": 1, "stopped": "the schedule is complete",
    "steps": [1.0], "energy": [9.0, 4.0], "photons": {"gain": 2.0, "offset": 110.0, "read": 4.9, "background": 110.0}
}"""
NO_DATA_RECORD = """{
    "noise": [0.0], "model_error": [0.0], "iterations": [0],
    "stopped": ["nothing was measured; a tile with no measured pixel was filled with a constant"],
    "steps": [], "energy": [[0.0]], "photons": [null]
}"""


@pytest.mark.parametrize(
    ("text", "is_batched"),
    [(SINGLE_RECORD, False), (BATCH_RECORD, True), (PHOTON_RECORD, False), (NO_DATA_RECORD, True)],
    ids=["single", "batch", "photons", "no data"],
)
def test_format_1_record_round_trips(text, is_batched):
    record = json.loads(text)
    actual = SolveStatistics.from_json(record).to_json(is_batched)
    assert actual.pop("excluded") == ([0] * len(record["noise"]) if is_batched else 0)
    assert json.dumps(actual, sort_keys=True) == json.dumps(record, sort_keys=True)


def test_from_json_gives_typed_fields():
    statistics = SolveStatistics.from_json(json.loads(BATCH_RECORD))
    assert statistics.statuses == [StopStatus(StopReason.CONVERGED), StopStatus(StopReason.MAX_ITERATIONS, (2, 2))]
    assert statistics.photons[0] is None
    assert vars(statistics.photons[1]) == vars(PoissonGaussian([1, 3], [120, 310], [4.9, 14.7], [120, 310]))
    assert_array_equal(statistics.energy[:, 1], [80, 70, 65])


def test_select_images_drops_the_steps_that_they_did_not_take():
    selected = SolveStatistics.from_json(json.loads(BATCH_RECORD)).select_images(slice(0, 1)).to_json(is_batched=False)
    assert (selected["iterations"], selected["steps"], selected["energy"]) == (1, [1], [9, 4])


@pytest.mark.parametrize("noise", [None, PoissonGaussian()])
def test_statistics_of_a_solve_round_trip_through_json_text(noise):
    result = deblur(load_photograph(24, 24), make_random_psf(3), denoiser=smooth_image, method=Anneal(2), noise=noise)
    restored = SolveStatistics.from_json(json.loads(json.dumps(result.statistics.to_json(is_batched=False))))
    for name in ("noise", "model_error", "iterations", "steps", "energy", "excluded"):
        assert_array_equal(getattr(restored, name), getattr(result.statistics, name), strict=True)
    assert restored.statuses == result.statistics.statuses
    assert repr(restored.photons) == repr([result.photons])
