"""Proposes one PSF of each model, and ranks them with the identity."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.layout import Array, Layout
from ..core.memory import create_placeholder
from ..core.regions import Region
from ..operators import VaryingBlur
from ..psf.kernels import normalize_psf
from ..solver.options import select_device
from .parametric import FITS, Candidate
from .ranking import IDENTITY, rank_by_evidence
from .regions import GreyImage, read_best_region
from .shake import STRATEGIES, estimate_shake, measure_extent
from .spectrum import SpectrumModel
from .varying import find_varying_blur

MODELS = ("auto", "shake", *FITS)
MAX_SIZE, MIN_SIZE = 151, 5

MIN_IMAGE_SIDE = 76

MAX_SPECTRAL_EXTENT, MIN_REDUCED_SIDE, MIN_REDUCTION = 36, 224, 1.2
"""The zeros of a wider PSF are too dense for the spectrum's patches, so a reduced image is scored as well."""


@dataclass(frozen=True, eq=False)
class PsfSearch:
    """The arguments of `estimate_psf`, apart from the image. Raises ValueError for an invalid one."""

    model: str = "auto"
    max_size: int | None = None
    initial: Any = None
    device: Any = None

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            raise ValueError(f"model must be one of {', '.join(MODELS)}, not {self.model!r}")
        size = self.max_size
        if not (size is None or (isinstance(size, Integral) and MIN_SIZE <= size <= MAX_SIZE)):
            raise ValueError(f"max_size must be a whole number from {MIN_SIZE} to {MAX_SIZE}, not {size!r}")
        if self.initial is not None and (np.ndim(self.initial) != 2 or max(np.shape(self.initial)) > MAX_SIZE):
            raise ValueError(
                f"the initial PSF must be 2-D and at most {MAX_SIZE} pixels across, not {np.shape(self.initial)}"
            )

    def _propose_candidates(self, f: Tensor) -> tuple[list[Candidate], list[SpectrumModel]]:
        """The candidates for the grey image `f`, and the spectra that score them."""
        max_size = self.max_size or MAX_SIZE
        initial = None if self.initial is None else normalize_psf(self.initial)
        is_free = self.model in ("auto", "shake")
        # For a parametric model, the last strategy only measures the blur's extent.
        shakes = [estimate_shake(f, strategy, max_size, initial) for strategy in STRATEGIES[0 if is_free else -1 :]]
        spectra = [SpectrumModel(f)]
        ratio = min(max(map(measure_extent, shakes)) / MAX_SPECTRAL_EXTENT, min(f.shape) / MIN_REDUCED_SIDE)
        if ratio > MIN_REDUCTION:
            spectra.append(SpectrumModel(f, ratio))
        candidates = [Candidate("shake", (), shake) for shake in shakes if is_free]
        fits = [fit for name, fit in FITS.items() if self.model in ("auto", name)]
        candidates += [fit(spectrum, max_size) for fit in fits for spectrum in spectra]
        return candidates + ([] if initial is None else [Candidate("initial", (), initial)]), spectra

    @torch.no_grad()
    def rank_candidates(self, read: Callable[[Region], Any], shape: tuple[int, ...], axes: str) -> list[Candidate]:
        """The candidates for one image, best first. `read` returns a region of it."""
        sizes = dict.fromkeys("BCZ", 1) | dict(zip(axes, shape, strict=True))
        if sizes["B"] * sizes["Z"] > 1:
            raise ValueError(
                f"a PSF is estimated for one 2-D image, but this has shape {shape} and axes {axes}: give the PSF"
            )
        image = GreyImage(read, sizes, axes, select_device(self.device, "auto"))
        f = read_best_region(image) if min(sizes["Y"], sizes["X"]) >= MIN_IMAGE_SIDE else None
        if f is None:
            return [IDENTITY if self.initial is None else Candidate("initial", (), normalize_psf(self.initial))]
        ranked = rank_by_evidence(*self._propose_candidates(f), f.numel())
        if self.model == "auto" and self.initial is None:
            varying = find_varying_blur(image, [candidate.psf for candidate in ranked])
            if varying and max(varying.psf.shape[2:]) <= (self.max_size or MAX_SIZE):
                return [varying, *ranked]
        return ranked


def estimate_psf(
    image: Array,
    model: str = "auto",
    max_size: int | None = None,
    initial: Any = None,
    *,
    axes: str | None = None,
    device: Any = None,
) -> NDArray | VaryingBlur:
    """Estimate the point spread function (PSF) of one blurred 2-D image.

    Args:
        image: Grey or colour, as for `deblur`. Only its most informative 1024² pixels are used.
        model: "shake" for any shape, "motion" for a straight line, "disk" for defocus, "gaussian" for lens softness, or
            "auto" for the one that explains the image best.
        max_size: The PSF's largest side in pixels, from 5 to 151, which is the default.
        initial: A rough 2-D PSF to improve. It is returned if nothing explains the image better.
        axes: As for `solve`.
        device: As for `solve`.

    Returns:
        A float64 NumPy array that sums to 1, centred at `shape // 2`. It has one pixel if the image is sharp, is under
        76 pixels across, or gives no evidence of its blur. If `model` is "auto" and camera roll or soft corners explain
        the image much better than any one PSF, a `VaryingBlur` is returned instead.

    Raises:
        ValueError: If an argument is invalid, or `image` is a batch, a stack or a volume.

    Example:
        >>> pnpfast.estimate_psf(np.zeros((96, 96)))
        array([[1.]])
    """
    is_lazy = hasattr(image, "dask")
    image = image if is_lazy or isinstance(image, Tensor) else np.asanyarray(image)
    layout = Layout.from_array(create_placeholder(image.shape) if is_lazy else image, axes, is_volume=False)
    search = PsfSearch(model, max_size, initial, layout.user_device if device is None else device)
    best = search.rank_candidates(image.__getitem__, layout.shape, layout.axes)[0].psf
    return best.copy() if best.ndim == 2 else VaryingBlur(best)
