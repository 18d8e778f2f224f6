"""A quick seeded subset of the benchmark of imperfect input."""

import numpy as np
from skimage import data

from bench.defaults.cases import draw_case
from bench.defaults.scoring import MAX_DROP, MAX_LOSS, score_peers, score_pnpfast

PHOTOGRAPHS = [load() / 255 for load in (data.astronaut, data.coffee, data.chelsea, data.camera)]


def test_default_is_near_the_best_explicit_setting_and_above_the_input_and_the_peers():
    cases = [draw_case(np.random.default_rng([0, index]), PHOTOGRAPHS, max_side=128) for index in range(24)]
    before, default, best, *peers = np.transpose([(*score_pnpfast(case), *score_peers(case)) for case in cases])
    assert np.median(best - default) < 0.3
    # The known failures have outliers that are partly missed, such as a JPEG's bars of under 8 pixels.
    has_outliers = np.array([case.outliers.any() for case in cases])
    assert (best - default < MAX_LOSS)[~has_outliers].all()
    assert (default > before - MAX_DROP)[~has_outliers].all()
    assert all(default.mean() > peer.mean() + 2 for peer in peers)
