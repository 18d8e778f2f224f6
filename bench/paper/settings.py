"""The paper's two tasks, and the settings of each method. To compare a method of your own, add it to METHODS."""

from typing import Any, NamedTuple

from pnpfast import Anneal, Blur, Conv, Downsample, GradientDescent, Prox, psf

NOISE = 0.02
EPSILON = 0.01
MAX_ITERATIONS = 500

OPERATORS: dict[str, Any] = {"deblur": Blur(psf.gaussian(1), "reflect"), "upscale4": Downsample(4, "area", "reflect")}


class Setting(NamedTuple):
    method: Any
    weight: float | None = None  # λ, with a start at zero; None leaves both to the method
    uses_builtin_prior: bool = False  # instead of the denoiser file


_ANNEAL = {"anneal": Setting(Anneal()), "built in": Setting(Anneal(), uses_builtin_prior=True)}

METHODS = {
    "deblur": {
        "conv": Setting(Conv(), 0.002),
        "prox": Setting(Prox(30, gamma=2), 0.002),
        "gd": Setting(GradientDescent(), 0.002),
        **_ANNEAL,
    },
    "upscale4": {
        "conv": Setting(Conv(gamma=25), 0.001),
        "prox": Setting(Prox(30, gamma=1), 0.0005),
        "gd": Setting(GradientDescent(), 0.002),
        **_ANNEAL,
    },
}

SEARCH_WEIGHTS = (0.0005, 0.001, 0.002, 0.004)
SEARCH_METHODS: dict[str, list[Any]] = {
    "conv": [Conv(alpha, tau, gamma=gamma) for alpha, tau in ((0, 1), (0.5, 1), (0.5, 15)) for gamma in (1, 5, 25, 50)],
    "prox": [Prox(tau, gamma=gamma) for tau in (15, 25, 30) for gamma in (1, 2, 5)],
    "gd": [GradientDescent()],
}
"""What `--search` tries, each with every one of SEARCH_WEIGHTS."""

SENSITIVITY_CHANGES: dict[tuple[str, str], list[dict[str, float]]] = {
    ("deblur", "prox"): [{"tau": tau} for tau in (15, 25, 30, 31.5)],
    ("upscale4", "conv"): [{"gamma": gamma} for gamma in (25, 50, 100, 200)],
}
"""Changes that show how much the discrepancy stop depends on settings that barely affect the peak PSNR."""
