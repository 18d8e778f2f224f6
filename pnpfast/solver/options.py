"""The keywords of a solve."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, TypedDict

import torch

from ..core.layout import Array, Layout
from ..descent.regularizer import HuberTV
from ..descent.stopping import StopRule
from ..estimation.parameters import EstimationOptions, MeasurementInfo
from ..methods import Anneal, Method, Variational
from ..methods.plane_denoiser import Denoise
from ..operators import Operator
from .result import Result


class SolveKeywords(TypedDict, total=False):
    """The fields of `SolveOptions`, for editors and type checkers. `solve` documents them."""

    noise: Any
    model_error: Any
    saturation: float | Literal["auto"] | None
    floor: float | None
    data_range: tuple[float, float] | None
    outliers: Literal["auto"] | None
    method: Method | None
    denoiser: Denoise | Literal["none"] | None
    regularizer: HuberTV | None
    weights: Array | None
    spacing: Sequence[float] | None
    start: Array | float | None
    stop: StopRule | Literal["auto"] | None
    max_iterations: int
    safeguard: bool
    axes: str | None
    device: str | torch.device | None
    backend: str
    callback: Callable[[Result], object] | None


def select_device(device: Any, backend: str) -> torch.device:
    """`device` with its index. None selects a GPU, if there is one and `backend` can use it."""
    if device is None:
        device = "cuda" if backend != "native" and torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"torch cannot use device '{device}' here") from error


@dataclass(frozen=True, eq=False, kw_only=True)
class SolveOptions(EstimationOptions):
    """The keywords of `solve`, with their defaults. Raises ValueError for one of the wrong type."""

    method: Method | None = None
    denoiser: Denoise | Literal["none"] | None = None
    regularizer: HuberTV | None = None
    weights: Array | None = None
    spacing: Sequence[float] | None = None
    start: Array | float | None = None
    stop: StopRule | Literal["auto"] | None = "auto"
    max_iterations: int = 500
    safeguard: bool = True
    axes: str | None = None
    device: str | torch.device | None = None
    backend: str = "auto"
    callback: Callable[[Result], object] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.method, Method | None):
            raise ValueError(f"method must be Anneal(), Prox() or another of pnpfast's, not {self.method!r}")
        if not (self.stop in ("auto", None) or isinstance(self.stop, StopRule)):
            raise ValueError(f"stop must be 'auto', None or Discrepancy(beta), not {self.stop!r}")
        if not (isinstance(self.max_iterations, Integral) and self.max_iterations >= 0):
            raise ValueError(f"max_iterations must be a whole number, zero or more, not {self.max_iterations!r}")
        if not (self.outliers is None or (isinstance(self.outliers, str) and self.outliers == "auto")):
            raise ValueError(f"outliers must be 'auto' or None, not {self.outliers!r}: for a mask, pass weights")
        if not isinstance(self.regularizer, HuberTV | None):
            raise ValueError(f"regularizer must be HuberTV(weight, epsilon), not {self.regularizer!r}")
        if not (callable(self.denoiser) or self.denoiser in (None, "none")):
            raise ValueError(f"denoiser must be callable, as what load_denoiser returns is, not {self.denoiser!r}")
        if self.denoiser == "none" and self.method is not None and self.method.uses_denoiser:
            raise ValueError(f"{self.method!r} needs a denoiser: with denoiser='none', leave the method out")

    def get_method(self) -> Method:
        return self.method or (Variational() if self.denoiser == "none" else Anneal())

    def get_device(self, layout: Layout) -> torch.device:
        """Where an image with `layout` is solved."""
        return select_device(layout.user_device if self.device is None else self.device, self.backend)

    def describe_measurement(self, operator: Any, is_volume: bool, stack_size: int) -> MeasurementInfo:
        """What the estimation policy needs to know about `operator`, a built-in one or a user's."""
        blur_kernel = operator.blur_kernel if isinstance(operator, Operator) else None
        is_downsampling = isinstance(operator, Operator) and operator.factor > 1 and not is_volume
        is_varying = isinstance(operator, Operator) and operator.is_varying
        detects_photons = self.get_method().detects_photons
        return MeasurementInfo(blur_kernel, is_varying, is_downsampling, is_volume, stack_size, detects_photons)
