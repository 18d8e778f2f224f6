"""The solver's loop, for one shape, operator, method and denoiser. It can be loaded with one problem after another."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..denoisers import Denoiser
from ..descent.regularizer import HuberTV
from ..descent.safeguard import SolverState
from ..descent.stopping import HISTORY_STEPS, StopRule
from ..kernels.interface import Geometry
from ..kernels.scalars import ScalarColumn
from ..kernels.weights import pack_weights
from ..methods.base import Method, ProposalOptions, Schedule
from ..methods.plane_denoiser import Denoise, PlaneDenoiser
from ..operators.bound import BoundOperator
from ..problem.definition import Problem
from . import cuda_graph

RESIDUAL_REFRESH_INTERVAL = 32
STOP_POLL_INTERVAL = 4
"""Steps between the host's reads of a GPU's stop flags."""


class StepConfiguration(NamedTuple):
    """Everything that shapes a step's sequence of kernels."""

    operator: BoundOperator
    method: Method
    denoiser: Denoise | None
    geometry: Geometry
    has_weights: bool
    is_safeguarded: bool
    options: ProposalOptions

    @property
    def supports_capture(self) -> bool:
        """A user's denoiser may synchronise or keep state on the host, and a volume's steps differ from one another."""
        operator, context = self.operator, self.operator.context
        is_own_code = operator.supports_capture and (self.denoiser is None or type(self.denoiser) is Denoiser)
        is_planar = operator.image_shape[2] == 1
        return is_own_code and is_planar and cuda_graph.should_capture(context, operator.factor)


class SolverLoop:
    def __init__(self, configuration: StepConfiguration, schedule: Schedule) -> None:
        operator, device = configuration.operator, configuration.operator.context.device
        self.configuration = configuration
        self.state = SolverState(operator, configuration.has_weights, configuration.geometry)
        self._row = torch.empty_like(schedule.rows[0])
        self._parameters = schedule.view_row(self._row)
        self._denoiser = PlaneDenoiser(configuration.denoiser, operator.frame_size[0])
        self._replay = cuda_graph.GraphReplay(device) if configuration.supports_capture else None

    def load_problem(self, problem: Problem, regularizer: HuberTV, start: Tensor | None) -> None:
        """Copy the data into the buffers, fix the energy, and compute it at `start`, or by default at a flat image."""
        state, method, data = self.state, self.configuration.method, problem.data
        state.f.copy_(data.f)
        if state.w is not None and (packed_weights := pack_weights(data.weights, data.saturated)) is not None:
            state.w.copy_(packed_weights)
        state.u.copy_(data.flat_start if start is None else start)
        if regularizer.epsilon is None:
            epsilon = problem.query_noise_models(lambda model: model.get_huber_epsilon())
        else:
            epsilon = problem.normalize_setting(regularizer.epsilon)
        weight, gamma = regularizer.weight, method.gamma
        state.configure_energy(
            method.get_default_weight(problem) if weight is None else problem.normalize_setting(weight),
            epsilon,
            torch.zeros_like(problem.scale) if data.floor is None else data.floor,
            method.get_default_gamma(problem) if gamma is None else problem.normalize_setting(gamma),
            problem.query_noise_models(lambda model: model.estimate_image_norm(data)),
        )
        state.compute_initial_energy()
        method.initialize_state(state, data.guess if start is None else start)
        self._denoiser.reset_states()

    def _propose_direction(self) -> None:
        self.configuration.method.propose(self.state, self._denoiser, self._parameters, self.configuration.options)

    def _take_step(self) -> None:
        configuration = self.configuration
        self.state.take_step(
            self._propose_direction, configuration.method.follows_gradient, configuration.is_safeguarded
        )

    def _apply_stop_rule(self, rule: StopRule, history: deque[Tensor], problem: Problem) -> None:
        scalars = self.state.scalars
        if (reverted_images := rule.should_revert(history, problem)) is not None:
            self.state.revert_step(reverted_images, history[-2])
            history[-1].copy_(scalars.values)
        scalars[ScalarColumn.ACTIVE].masked_fill_(rule.should_stop(history, problem), 0)

    def run_steps(
        self, problem: Problem, schedule: Schedule, rule: StopRule | None, count: int, ends_with_schedule: bool
    ) -> Iterator[Tensor]:
        """Take up to `count` steps, yielding the scalars after each. Without a `rule`, it never synchronises."""
        scalars = self.state.scalars
        history = deque([scalars.values.clone()], HISTORY_STEPS + 1)
        for index in range(count):
            self._denoiser.remaining_steps = len(schedule.rows) - 1 - index
            if index < len(schedule.rows):
                self._row.copy_(schedule.rows[index])
            if index and index % RESIDUAL_REFRESH_INTERVAL == 0:
                self.state.recompute_residual()
            if self._replay:
                self._replay(self._take_step)
            else:
                self._take_step()
            history.append(scalars.values.clone())
            if schedule.step_counts is not None and ends_with_schedule:
                scalars[ScalarColumn.ACTIVE].masked_fill_(schedule.step_counts == index + 1, 0)
            if rule:
                self._apply_stop_rule(rule, history, problem)
            yield history[-1]
            should_poll = scalars.values.is_cpu or (index + 1) % STOP_POLL_INTERVAL == 0
            if rule and should_poll and not scalars[ScalarColumn.ACTIVE].any():
                return
