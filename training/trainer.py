"""The optimisation of both networks and of their schedules through the solver, against a budget of seconds."""

import random
import time
from collections import defaultdict
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from pnpfast.denoisers.loading import SCHEDULE_PREFIX, save_prior, split_recurrent_weights
from pnpfast.denoisers.recurrent import RecurrentPrior, RecurrentUNet, get_network_name
from pnpfast.methods.schedule import LEARNED_COUNT, resample_table
from pnpfast.solver.cuda_graph import GraphReplay

from . import losses, poisson_task
from .checkpoint import HEAD, TAIL, Checkpoint, load_checkpoint, migrate_weights, save_checkpoint
from .datasets import Scenes
from .degradations import TASKS, Task, draw_sample
from .muon import Muon, has_bfloat16
from .psf_bank import draw_kernels
from .sampling import draw_patches

WIDTHS = [64, 128, 192]
"""The channels of each level."""

BLOCKS, BODY = 1, 2
DEFAULT_STEPS = 4
STEP_SHARES = {1: 0.05, 2: 0.06, 3: 0.06, DEFAULT_STEPS: 0.73, 8: 0.09, 16: 0.01}
"""The step counts that get a schedule of their own, and how often each is trained."""

NETWORK_SHARES = {1: 0.42, 3: 0.58}
RATES = {"muon": 1e-3, "ends": 3e-4, "schedules": 6e-3, "tuning": 4e-2}
WARM_UP = 0.01
"""The share of the time over which the learning rates rise. They then fall linearly to zero."""


class Recipe(NamedTuple):
    seconds: float
    batch: int
    side: int
    kernels: int
    tune: str | None = None  # the kind of task whose schedules alone are trained
    network: str | None = None  # the one network that is trained
    rate: float = 1  # multiplies Muon's learning rate
    kinds: tuple[str, ...] = ()  # the kinds of task that are trained, or all if empty
    share_layers: bool = False  # whether the two networks differ only in their first and last layers


class Objective(NamedTuple):
    """What one update trains. On a GPU each objective is one CUDA graph."""

    channels: int
    task: Task
    step_count: int

    @property
    def network_name(self) -> str:
        return get_network_name(self.channels)

    @property
    def schedule_name(self) -> str:
        return f"{self.network_name}.{self.task.kind}.{self.step_count}"


def list_objectives(kind: str | None = None) -> dict[Objective, float]:
    """The objectives of tasks of that `kind`, or of all, and the share of the updates that each gets."""
    objectives = {}
    for channels, network_share in NETWORK_SHARES.items():
        for task in TASKS:
            if kind in (None, task.kind) and (channels == 1 or task.kind != "photon"):
                step_shares = STEP_SHARES if task.all_step_counts else {DEFAULT_STEPS: 1}
                for step_count, step_share in step_shares.items():
                    objectives[Objective(channels, task, step_count)] = network_share * task.share * step_share
    return objectives


def _create_network(channels: int) -> RecurrentUNet:
    """Random weights under which the network is close to the identity."""
    network = RecurrentUNet(channels, WIDTHS, BLOCKS, BODY)
    for name, weight in network.named_parameters():
        weight.detach().mul_(0.1 if name == TAIL else 0.5 if name.endswith("res.2.weight") else 1.5)
    return network


class Trainer:
    def __init__(self, scenes: Scenes, recipe: Recipe, device: torch.device) -> None:
        torch.manual_seed(0)
        self.scenes, self.recipe, self.device = Scenes(*(x.to(device) for x in scenes)), recipe, device
        self.elapsed_seconds, self.update_count = 0.0, 0
        self.objectives = {
            objective: share
            for objective, share in list_objectives(recipe.tune).items()
            if recipe.network in (None, objective.network_name) and self._is_trained(objective.task)
        }
        self.kernels = {task: draw_kernels(task, recipe.kernels).to(device) for task in TASKS if task.has_kernel}
        self.prior = RecurrentPrior(_create_network(1), _create_network(3))
        self.prior.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if recipe.share_layers:
            self.prior.share_inner_layers()
        self.schedules = {
            objective.schedule_name: torch.zeros(objective.step_count, LEARNED_COUNT, 3, device=device)
            for objective in list_objectives()
            if objective.task.kind != "denoise" and self._is_trained(objective.task)
        }
        for parameter in (*self.prior.parameters(), *self.schedules.values()):
            parameter.requires_grad_().grad = torch.zeros_like(parameter)
        self.optimizers: dict[str, torch.optim.Optimizer] = {
            name: torch.optim.Adam([table], betas=(0.8, 0.99)) for name, table in self.schedules.items()
        }
        for name, network in self.prior.named_children():
            weights = dict(network.named_parameters())
            ends = [weights.pop(HEAD), weights.pop(TAIL)]
            self.optimizers[f"{name}.ends"] = torch.optim.Adam(ends, betas=(0.9, 0.99))
            self.optimizers[f"{name}.muon"] = Muon(weights.values())
        if recipe.share_layers:
            self.optimizers["grey.muon"] = self.optimizers["colour.muon"]
        self.prior.requires_grad_(not recipe.tune)
        self._plain_tensors: dict[str, Tensor] = {}
        self._dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
        self._scores = torch.zeros(2, device=device)
        pool = torch.cuda.graph_pool_handle() if device.type == "cuda" else None
        self._replays: dict[Objective, GraphReplay] = defaultdict(partial(GraphReplay, device, pool))

    def _is_trained(self, task: Task) -> bool:
        return not self.recipe.kinds or task.kind in self.recipe.kinds

    def _get_base_table(self, name: str) -> Tensor | float:
        """Other step counts learn an offset from the default count's table, since they get few updates."""
        prefix, _, step_count = name.rpartition(".")
        default = self.schedules[f"{prefix}.{DEFAULT_STEPS}"].detach()
        return 0.0 if int(step_count) == DEFAULT_STEPS else resample_table(default, int(step_count))

    def _compute_losses(self, objective: Objective, scenes: Tensor) -> losses.Losses:
        channels, task, _ = objective
        truth = draw_patches(scenes, self.recipe.batch, self.recipe.side - self.recipe.side % task.factor, channels)
        unrolling = losses.Unrolling(self.prior.select_network(channels), self._dtype)
        if task.kind == "denoise":
            compute = partial(losses.compute_denoising_losses, unrolling, truth)
        else:
            table = self.schedules[objective.schedule_name] + self._get_base_table(objective.schedule_name)
            if task.kind == "photon":
                compute = partial(poisson_task.compute_photon_losses, unrolling, table, truth, self.kernels[task])
            else:
                sample = draw_sample(task, truth, self.kernels.get(task))
                compute = partial(losses.compute_solver_losses, unrolling, table, task, sample)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16):
            return compute()

    def _backpropagate(self, objective: Objective) -> None:
        log_error, energy_rise = self._compute_losses(objective, self.scenes.training)
        self._scores.copy_(torch.stack([log_error, energy_rise]).detach())
        (log_error + 0.3 * energy_rise).backward()

    def compute_gradients(self, objective: Objective) -> None:
        """Overwrites the gradients of the objective's network and schedule with those of one random batch."""
        network = self.prior.select_network(objective.channels)
        parameters: list[Tensor] = [*network.parameters()]
        if objective.schedule_name in self.schedules:
            parameters.append(self.schedules[objective.schedule_name])
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        torch._foreach_zero_(gradients)
        if self._dtype == torch.bfloat16:
            self._backpropagate(objective)
        else:
            with import_module(".winograd", __package__).use_trainable_kernels(network):  # a GPU needs no C++ build
                self._backpropagate(objective)
        for gradient in gradients:
            gradient.nan_to_num_(0, 0, 0)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)

    def run_update(self, progress: float) -> tuple[Objective, Tensor]:
        """One update, at `progress` from 0 to 1. Returns its objective, and its log error and energy rise."""
        (objective,) = random.choices(list(self.objectives), list(self.objectives.values()))
        if self.device.type == "cuda":
            self._replays[objective](partial(self.compute_gradients, objective))
        else:
            self.compute_gradients(objective)
        rates = {objective.schedule_name: RATES["tuning" if self.recipe.tune else "schedules"]}
        if not self.recipe.tune:
            rates[f"{objective.network_name}.muon"] = self.recipe.rate * RATES["muon"]
            rates[f"{objective.network_name}.ends"] = RATES["ends"]
        for name in rates.keys() & self.optimizers.keys():
            for group in self.optimizers[name].param_groups:
                group["lr"] = rates[name] * min(0.05 + progress / WARM_UP, 1 - progress)
            self.optimizers[name].step()
        self.update_count += 1
        return objective, self._scores.clone()

    @torch.no_grad()
    def score_held_out(self, batch_count: int) -> dict[str, float]:
        """Each network's score in dB at the default step count, on seeded blurs of the held-out images."""
        scores = {}
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            for channels in sorted({objective.channels for objective in self.objectives}):
                torch.manual_seed(0)
                objective = Objective(channels, TASKS[0], DEFAULT_STEPS)
                errors = [self._compute_losses(objective, self.scenes.held_out).log_error for _ in range(batch_count)]
                scores[objective.network_name] = round(-4.343 * float(torch.stack(errors).mean()), 3)
        return scores

    def run_training(self, output_directory: Path, interval: float) -> None:
        """Trains until the recipe's seconds have been spent in all, with a report and a checkpoint every `interval`."""
        seconds = self.recipe.seconds
        random.seed(self.update_count)
        torch.manual_seed(self.update_count)
        while self.elapsed_seconds < seconds:
            scores, end = defaultdict(list), min(self.elapsed_seconds + interval, seconds)
            origin = time.monotonic() - self.elapsed_seconds
            while self.elapsed_seconds < end:
                objective, score = self.run_update(self.elapsed_seconds / seconds)
                if objective.step_count == DEFAULT_STEPS:
                    scores[f"{objective.network_name}.{objective.task.kind}"].append(score)
                self.elapsed_seconds = time.monotonic() - origin
            means = {name: torch.stack(rows).nanmean(0).tolist() for name, rows in sorted(scores.items())}
            report = "  ".join(f"{name} {-4.343 * error:.2f} dB ({rise:.3f})" for name, (error, rise) in means.items())
            self.save_files(output_directory)
            status = f"{self.elapsed_seconds:.0f} s, update {self.update_count}, held out {self.score_held_out(4)}"
            print(f"{status}: {report}", flush=True)

    def _collect_tensors(self) -> dict[str, Tensor]:
        tables = {SCHEDULE_PREFIX + name: x.detach() + self._get_base_table(name) for name, x in self.schedules.items()}
        return self._plain_tensors | self.prior.state_dict() | tables

    def save_files(self, output_directory: Path) -> None:
        optimizers = {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()}
        checkpoint = Checkpoint(self._collect_tensors(), optimizers, self.elapsed_seconds, self.update_count)
        save_checkpoint(output_directory / "checkpoint.pt", checkpoint)
        save_prior(checkpoint.tensors, output_directory / "prior.safetensors")

    @torch.no_grad()
    def load_weights(self, tensors: dict[str, Tensor]) -> None:
        """Starts from the tensors of a weight file of any format. What they lack keeps its initial value.

        If only some kinds of task are trained, a plain prior among the tensors is kept for the others.
        """
        if self.recipe.kinds:
            self._plain_tensors = {n: x for n, x in tensors.items() if "grey." not in n and "colour." not in n}
        recurrent, _ = split_recurrent_weights(tensors)
        tensors = tensors | recurrent if recurrent else migrate_weights(tensors)
        self.prior.load_state_dict({n: tensors.get(n, x) for n, x in self.prior.state_dict().items()})
        for tail in (self.prior.grey.m_tail.weight, self.prior.colour.m_tail.weight):
            unused = ~tail.flatten(1).any(1)  # a zero output that meets a zero input weight would never get a gradient
            tail[unused] = tail.std() * torch.randn_like(tail[unused])
        for name in sorted(self.schedules, key=lambda name: not name.endswith(f".{DEFAULT_STEPS}")):
            if SCHEDULE_PREFIX + name in tensors:
                self.schedules[name].copy_(tensors[SCHEDULE_PREFIX + name].to(self.device) - self._get_base_table(name))

    def resume_training(self, output_directory: Path) -> None:
        checkpoint = load_checkpoint(output_directory / "checkpoint.pt")
        self.elapsed_seconds, self.update_count = checkpoint.elapsed_seconds, checkpoint.update_count
        self.load_weights(checkpoint.tensors)
        for name in checkpoint.optimizers.keys() & self.optimizers.keys():
            self.optimizers[name].load_state_dict(checkpoint.optimizers[name])
