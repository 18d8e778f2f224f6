"""The operators and the noise models over which the generic tests are parametrised. Add a new one to its list."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pnpfast import Bayer, Blur, Downsample, Mask, PoissonGaussian, VaryingBlur, psf
from pnpfast.noise_models import NoiseModel
from pnpfast.noise_models.gaussian import GaussianModel
from pnpfast.noise_models.poisson import PoissonModel
from pnpfast.operators import Operator

from .support import add_noise, load_photograph, make_random_psf

COMMON_BOUNDARIES = ("unknown", "reflect", "wrap")
RARE_BOUNDARIES = ("mirror", "nearest", "constant")

DATA_SIZE = (16, 24)
"""The (H, W) of the data in a generic test that runs a whole solve."""


class OperatorCase(NamedTuple):
    operator: Operator  # for data of DATA_SIZE
    boundaries: tuple[str | None, ...] = COMMON_BOUNDARIES  # for `with_boundary`; None if it has no boundary
    channel_count: int | None = None  # if it accepts only one count

    def create_data(self, colour=False):
        """A photograph of DATA_SIZE, with the channels and the planes that the operator requires."""
        image = load_photograph(*DATA_SIZE, colour=True)
        if self.channel_count:
            return image[..., : self.channel_count]
        if self.operator.volume:
            return np.stack([image[..., 0], image[..., 1]])
        return image if colour else image.mean(2)


KNOWN = np.random.default_rng(0).random(DATA_SIZE) < 0.6

OPERATORS = {
    "blur one pixel": OperatorCase(Blur(np.ones((1, 1)))),
    "blur separable": OperatorCase(Blur(psf.gaussian(0.7), "wrap")),
    "blur even": OperatorCase(
        Blur(np.random.default_rng(0).random((2, 4)), "reflect"), COMMON_BOUNDARIES + RARE_BOUNDARIES
    ),
    "blur fft": OperatorCase(Blur(make_random_psf(10))),
    "blur per channel": OperatorCase(Blur([make_random_psf(3), make_random_psf(4)]), channel_count=2),
    "blur 3-D": OperatorCase(Blur(np.random.default_rng(0).random((3, 2, 3)))),
    "blur varying": OperatorCase(VaryingBlur(np.random.default_rng(0).random((2, 2, 3, 3)))),
    "downsample area": OperatorCase(Downsample(3, "area")),
    "downsample bicubic": OperatorCase(Downsample(2, "bicubic")),
    "downsample fft": OperatorCase(Downsample(2, make_random_psf(11)), COMMON_BOUNDARIES + RARE_BOUNDARIES),
    "mask": OperatorCase(Mask(KNOWN), (None,)),
    "bayer": OperatorCase(Bayer(), (None,), channel_count=3),
    "masked blur": OperatorCase(Mask(KNOWN) @ Blur(make_random_psf(3)), (None,)),
}


class NoiseCase(NamedTuple):
    model_type: type[NoiseModel]
    noise: Any  # the `noise` keyword that selects the model
    simulate: Callable[[np.ndarray, int], np.ndarray]  # maps an image on the 0 to 1 scale, and a seed, to noisy data


NOISE_MODELS = {
    "gaussian": NoiseCase(GaussianModel, None, lambda image, seed: add_noise(image, 0.02, seed)),
    "poisson": NoiseCase(
        PoissonModel, PoissonGaussian(), lambda image, seed: np.random.default_rng(seed).poisson(1000 * image) / 1000
    ),
}
