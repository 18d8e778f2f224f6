"""The solver's state, and the step that turns any proposal into a descent. It never synchronises with the device."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..core.layout import view_per_image
from ..core.linalg import extrapolate
from ..kernels import line_search
from ..kernels.interface import DataTerm, Geometry
from ..kernels.scalars import ScalarColumn, ScalarTable
from ..operators.bound import BoundOperator

ARMIJO = 1e-4
FLOOR_STIFFNESS = 10.0
"""ν, the weight of the floor's penalty."""


class SolverState:
    """The arrays of a solve, allocated once: the image u, the direction d, the gradient g, r = Au − f, and Ad.

    `w` holds the packed weights, if the problem has any.
    """

    def __init__(self, operator: BoundOperator, has_weights: bool, geometry: Geometry) -> None:
        self.operator, self.backend, self.geometry = operator, operator.context.backend, geometry
        self.u, self.d, self.g = (operator.allocate(operator.image_shape) for _ in range(3))
        self.f, self.r, self.ad = (operator.allocate(operator.context.data_shape) for _ in range(3))
        self.w = torch.empty_like(self.f) if has_weights else None
        self.scalars = ScalarTable(self.u, self.f)
        self._data_term = DataTerm(self.r, self.w, self.scalars)

    def configure_energy(self, weight: Tensor, epsilon: Tensor, floor: Tensor, gamma: Tensor, norm: Tensor) -> None:
        """Set each image's λ, ε, b and γ. `norm` is one that a plausible image may have."""
        scalars, inverse_spacing = self.scalars, self.geometry.inverse_spacing
        stiffness = FLOOR_STIFFNESS * self.geometry.has_floor * floor.isfinite()
        laplacian_norm = 4 * sum(x**2 for x in (inverse_spacing if self.u.shape[2] > 1 else inverse_spacing[1:]))
        scalars.values.zero_()
        scalars[ScalarColumn.REGULARIZER_WEIGHT] = weight
        scalars[ScalarColumn.EPSILON] = epsilon
        scalars[ScalarColumn.GAMMA] = gamma
        scalars[ScalarColumn.FLOOR] = floor.clamp(min=-1e15)
        scalars[ScalarColumn.FLOOR_STIFFNESS] = stiffness
        scalars[ScalarColumn.REGULARIZER_CURVATURE] = laplacian_norm * weight / epsilon + stiffness
        scalars[ScalarColumn.MAX_PROPOSAL_NORM] = 10 * norm.clamp(min=self.u[0].numel() ** 0.5)
        scalars[ScalarColumn.ARMIJO] = ARMIJO
        scalars[ScalarColumn.ACTIVE] = 1

    def recompute_residual(self) -> None:
        """Compute r from u, which removes the rounding errors that the steps have accumulated."""
        self.operator.forward(self.u, self.r)
        self.r -= self.f

    def compute_initial_energy(self) -> None:
        """Compute r, H and R of the current u."""
        self.recompute_residual()
        self.g.zero_()
        self.backend.apply_step(self.u, self.d, self.ad, self._data_term)  # the step is 0, so this only sums H
        self.backend.add_regularizer_gradient(self.u, self.g, self.u, self.geometry, self.scalars)
        self.scalars[ScalarColumn.NEW_REGULARIZER_VALUE] = self.scalars[ScalarColumn.REGULARIZER_VALUE]

    def take_step(self, propose: Callable[[], None], follows_gradient: bool, is_safeguarded: bool) -> None:
        """`propose` finds ∇H in g and the last direction in d, and leaves p in d. `follows_gradient` takes g for p."""
        u, d, g, backend, scalars = self.u, self.d, self.g, self.backend, self.scalars
        projection = line_search.PROJECT if is_safeguarded else line_search.UNCHANGED
        self.operator.adjoint(self.r, self.w, g)
        propose()
        backend.add_regularizer_gradient(u, g, d, self.geometry, scalars)
        backend.apply_rule(line_search.STEEPEST if follows_gradient else projection, scalars)
        backend.project_direction(d, g, scalars)
        self.operator.forward(d, self.ad, self._data_term)
        backend.apply_rule(line_search.BRACKET if is_safeguarded else line_search.FULL_STEP, scalars)
        backend.evaluate_trial_steps(u, d, self.geometry, scalars)
        backend.apply_rule(line_search.SELECT_STEP, scalars)
        backend.apply_step(u, d, self.ad, self._data_term)

    def revert_step(self, images: Tensor, previous_scalars: Tensor) -> None:
        """Undo the last step of those `images`, and end them. `previous_scalars` are from before that step."""
        scalars = self.scalars
        step = view_per_image((scalars[ScalarColumn.STEP] * images).to(self.u.dtype))
        self.u.addcmul_(step, self.d)
        self.r.addcmul_(step, self.ad)
        scalars.values.copy_(torch.where(images[:, None], previous_scalars, scalars.values))
        for column in (ScalarColumn.ACTIVE, ScalarColumn.STEP):
            scalars[column].masked_fill_(images, 0)

    def initialize_momentum(self, anchor: Tensor) -> None:
        """Set d = u − anchor and t = 1, so that `extrapolate_state` with a momentum of 1 returns `anchor`."""
        torch.sub(self.u, anchor, out=self.d)
        self.operator.forward(self.d, self.ad)
        self.scalars[ScalarColumn.STEP] = 1

    def extrapolate_state(self, momentum: Tensor) -> tuple[Tensor, Tensor]:
        """u and r, continued by `momentum` (B, 1, 1, 1, 1) times the last step."""
        coefficient = momentum * view_per_image(self.scalars[ScalarColumn.STEP].to(momentum.dtype))
        return extrapolate(self.u, self.d, coefficient), extrapolate(self.r, self.ad, coefficient)

    def set_proposal(self, target: Tensor) -> None:
        """Set p = u − max(target, floor)."""
        if self.geometry.has_floor:
            target = target.maximum(view_per_image(self.scalars[ScalarColumn.FLOOR].to(target.dtype)))
        torch.sub(self.u, target, out=self.d)
