"""The interface that every backend implements. `reference` is its executable specification.

A solve minimizes the energy E(u) = H(u) + R(u) of each image u, given the measurement f and the operator A:

    r = Au − f                                  the residual
    H(u) = ½ Σ r·ψ(r, w)                        the data term
    R(u) = Σ λ·h(|∇u|) + ν/2·min(u − b, 0)²     the regularizer; its second term exists only with a floor b

The weights w are optional and packed as `weights` describes. The weighted residual ψ(r, w) = ∂H/∂r is w·r, or
|w|·min(r, 0) where w < 0, or r if there are no weights. ∇u is the forward difference divided by the spacing, and zero
across the border. The Huber function h(s) is s²/(2ε) up to s = ε, and s − ε/2 above.

An iteration turns a proposal p and the gradient g = ∇E into a direction d, and moves to u − t·d.

Arrays are contiguous float32 of shape (B, C, Z, H, W). u, g, p and d have the image's shape; r, w and Ad have the
measurement's. The functions write into arrays that the caller owns, and never synchronize with the device. Sums are
per image. Names in capitals are columns of the `ScalarTable`.
"""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from .bands import Bands
from .line_search import Rule
from .scalars import ScalarTable


class Geometry(NamedTuple):
    """The parameters of R that all images share. The others are in the `ScalarTable`.

    Attributes:
        inverse_spacing: 1 / pixel spacing along z, y and x.
        has_floor: Whether R penalizes values below FLOOR.
    """

    inverse_spacing: tuple[float, float, float] = (1.0, 1.0, 1.0)
    has_floor: bool = False


class DataTerm(NamedTuple):
    """The state of the data term H.

    Attributes:
        residual: r = Au − f.
        weights: Packed weights with the shape of `residual`, or None for a weight of 1.
        scalars: The table that receives the sums.
    """

    residual: Tensor
    weights: Tensor | None
    scalars: ScalarTable


class MultiplicativeTerms(NamedTuple):
    """What stays constant during multiplicative updates. The arrays have the image's shape.

    Attributes:
        numerator: The non-negative right side of the damped normal equations.
        backprojection: Aᵀ(|w| f), which turns the gradient of H into the left side.
        damping: The weight μ of each pixel's damping, or None for none.
        epsilon: (B, 1, 1, 1, 1). Keeps pixels that no data depend on constant, and lets dark ones grow again.
    """

    numerator: Tensor
    backprojection: Tensor
    damping: Tensor | None
    epsilon: Tensor


MAX_GROWTH, MAX_EXTRAPOLATED_GROWTH = 3.0, 2.0
"""Of a multiplicative update. A PSF's negative wings could make the growth unbounded."""


class Backend(Protocol):
    """The functions of a backend module.

    Example:
        One safeguarded step, with the proposal p in `d`::

            backend.adjoint(transposed_tables, r, w, g)
            backend.add_regularizer_gradient(u, g, d, geometry, scalars)
            backend.apply_rule(line_search.PROJECT, scalars)
            backend.project_direction(d, g, scalars)
            backend.forward(tables, d, ad, DataTerm(r, w, scalars))
            backend.apply_rule(line_search.BRACKET, scalars)
            backend.evaluate_trial_steps(u, d, geometry, scalars)
            backend.apply_rule(line_search.SELECT_STEP, scalars)
            backend.apply_step(u, d, ad, DataTerm(r, w, scalars))
    """

    def supports_device(self, device: torch.device) -> bool:
        """Return whether this backend can process arrays on `device`."""

    def prepare_tables(self, bands: Bands, device: torch.device) -> Any:
        """Convert `bands` to the tables on `device` that this backend's `forward` and `adjoint` read.

        Raises:
            ValueError: If the backend does not support the width of a band. All support `MAX_BAND_WIDTH`.
        """

    def forward(self, tables: Any, d: Tensor, out: Tensor, data_term: DataTerm | None) -> None:
        """Set out = Ad, where A is the operator in `tables`.

        With a `data_term`, also write DATA_SLOPE = Σ ψ(r, w)·Ad and DATA_CURVATURE, such that
        H(u − t·d) ≤ H(u) − t·DATA_SLOPE + ½t²·DATA_CURVATURE for 0 ≤ t ≤ 1, with equality if no weight is negative.
        """

    def adjoint(self, tables: Any, r: Tensor, w: Tensor | None, out: Tensor) -> None:
        """Set out = Aᵀψ(r, w), which is ∇H. `tables` must be prepared from the transposed bands."""

    def add_regularizer_gradient(
        self, u: Tensor, g: Tensor, p: Tensor, geometry: Geometry, scalars: ScalarTable
    ) -> None:
        """Add ∇R(u) to g. Write REGULARIZER_VALUE = R(u) and, for the new g, GG = ‖g‖², PG = ⟨p,g⟩ and PP = ‖p‖².

        Reads REGULARIZER_WEIGHT, EPSILON, FLOOR and FLOOR_STIFFNESS.
        """

    def project_direction(self, d: Tensor, g: Tensor, scalars: ScalarTable) -> None:
        """Set d = PROPOSAL_COEFFICIENT·d + GRADIENT_COEFFICIENT·g. Write DG = ⟨d,g⟩ and DD = ‖d‖² for the new d.

        A PROPOSAL_COEFFICIENT of zero discards d even if it is not finite.
        """

    def evaluate_trial_steps(self, u: Tensor, d: Tensor, geometry: Geometry, scalars: ScalarTable) -> None:
        """Write REGULARIZER_CHANGE[k] = R(u − TRIAL_STEP[k]·d) − R(u) for each k < TRIAL_COUNT.

        Once every image has a trial step that `line_search.SELECT_STEP` accepts, the remaining changes may be +∞.
        """

    def apply_step(self, u: Tensor, d: Tensor, ad: Tensor, data_term: DataTerm) -> None:
        """Subtract STEP·d from u and STEP·ad from the residual. Write DATA_VALUE = H for the new residual.

        A STEP of zero leaves the image and its residual unchanged even if d or ad is not finite.
        """

    def update_multiplicatively(
        self, x: Tensor, y: Tensor, gradient: Tensor, terms: MultiplicativeTerms, momentum: float
    ) -> tuple[Tensor, Tensor]:
        """Return the next iterate x' and its extrapolation y'. They may overwrite x and y. `gradient` is ∇H(y).

        x' = max(y·min((numerator + ε) / (max(gradient + backprojection + μ·y, 0) + ε), MAX_GROWTH), ε), and
        y' = x'·(1 + momentum·(min(x'/x, MAX_EXTRAPOLATED_GROWTH) − 1)).
        """

    def apply_rule(self, rule: Rule, scalars: ScalarTable) -> None:
        """Evaluate `rule` on each image's row of `scalars`, and write the results to the columns `rule.writes`."""
