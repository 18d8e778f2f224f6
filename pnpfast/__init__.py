"""Plug-and-play deblurring, upscaling and inpainting whose energy can only fall."""

# Each name is imported on first use, so that `pnpfast --help` does not load torch.
__lazy_modules__ = [
    "pnpfast",
    "pnpfast.blind.estimator",
    "pnpfast.denoisers",
    "pnpfast.descent.regularizer",
    "pnpfast.descent.stopping",
    "pnpfast.estimation.poisson_noise",
    "pnpfast.methods",
    "pnpfast.operators",
    "pnpfast.solver.api",
    "pnpfast.solver.result",
    "pnpfast.solver.workspace",
    "pnpfast.tasks",
]

from . import psf
from .blind.estimator import estimate_psf
from .denoisers import builtin_denoiser, load_denoiser
from .descent.regularizer import HuberTV, huber_tv
from .descent.stopping import Discrepancy
from .estimation.poisson_noise import PoissonGaussian
from .methods import Anneal, Conv, GradientDescent, Prox, Variational
from .operators import Bayer, Blur, Downsample, Mask, VaryingBlur
from .solver.api import Solver, solve
from .solver.result import Result
from .solver.workspace import release_memory
from .tasks import deblur, inpaint, upscale

__all__ = [
    "Anneal",
    "Bayer",
    "Blur",
    "Conv",
    "Discrepancy",
    "Downsample",
    "GradientDescent",
    "HuberTV",
    "Mask",
    "PoissonGaussian",
    "Prox",
    "Result",
    "Solver",
    "Variational",
    "VaryingBlur",
    "builtin_denoiser",
    "deblur",
    "estimate_psf",
    "huber_tv",
    "inpaint",
    "load_denoiser",
    "psf",
    "release_memory",
    "solve",
    "upscale",
]
