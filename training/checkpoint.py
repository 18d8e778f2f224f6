"""Training checkpoints, and the migration of those of format 1, which hold one non-recurrent network."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pnpfast.denoisers.loading import SCHEDULE_PREFIX
from pnpfast.denoisers.recurrent import CONDITIONING_COUNT
from pnpfast.methods.schedule import LEARNED_COUNT

FORMAT_VERSION = 2
HEAD, TAIL = "m_head.weight", "m_tail.weight"
STATE_CHANNELS, GREY_STATE_CHANNELS = 24 + CONDITIONING_COUNT, 8 + CONDITIONING_COUNT


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]  # named as in a weight file
    optimizers: dict[str, dict[str, Any]]  # each optimiser's state dict
    elapsed_seconds: float
    update_count: int


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    partial = path.with_suffix(".part")
    torch.save({"format_version": FORMAT_VERSION, **checkpoint._asdict()}, partial)
    partial.replace(path)


def load_checkpoint(path: Path) -> Checkpoint:
    """Reads a checkpoint of format 1 or 2 without running code. Raises ValueError for a later format."""
    stored = torch.load(path, "cpu", weights_only=True)
    if isinstance(stored, tuple):
        return _migrate_checkpoint(Checkpoint(*stored))
    if (version := stored.pop("format_version")) != FORMAT_VERSION:
        raise ValueError(f"{path} has checkpoint format {version}; this version reads formats 1 to {FORMAT_VERSION}")
    return Checkpoint(**stored)


def _migrate_tensor(name: str, tensor: Tensor) -> Tensor:
    """Moves a tensor of format 1 to its recurrent layout. New inputs, outputs and embeddings are zero."""
    if name == HEAD:  # the inputs were 2×2 pixels of (red, green, blue, 4σ)
        planes = tensor.unflatten(1, (4, 4)).transpose(1, 2)
        head = tensor.new_zeros(len(tensor), 2 * STATE_CHANNELS, 3, 3)
        head[:, :12], head[:, 24] = planes[:, :3].flatten(1, 2), planes[:, 3].sum(1)
        return head
    if name == TAIL:
        changes = tensor.unflatten(0, (4, 4)).transpose(0, 1)[:3].flatten(0, 1)
        return F.pad(changes, (0, 0, 0, 0, 0, 0, 0, STATE_CHANNELS - len(changes)))
    return F.pad(tensor, (0, 0, 0, LEARNED_COUNT - tensor.shape[1])) if name.startswith(SCHEDULE_PREFIX) else tensor


def _fold_to_grey(name: str, tensor: Tensor) -> Tensor:
    """A tensor of the migrated colour network, for a grey image that is fed to it as three equal channels."""
    if name == HEAD:
        head = tensor.new_zeros(len(tensor), 2 * GREY_STATE_CHANNELS, 3, 3)
        head[:, :4], head[:, 8] = tensor[:, :12].unflatten(1, (3, 4)).sum(1), tensor[:, 24]
        return head
    if name == TAIL:
        return F.pad(tensor[:12].unflatten(0, (3, 4)).mean(0), (0, 0, 0, 0, 0, 0, 0, GREY_STATE_CHANNELS - 4))
    return tensor.clone()


def migrate_weights(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The network and the schedules of format 1 initialise both networks."""
    migrated = {}
    for name, tensor in tensors.items():
        if name.startswith(SCHEDULE_PREFIX):
            for network in ("grey", "colour"):
                migrated[f"{SCHEDULE_PREFIX}{network}.{name.removeprefix(SCHEDULE_PREFIX)}"] = _migrate_tensor(
                    name, tensor
                )
        elif name.startswith("m_"):
            migrated[f"colour.{name}"] = _migrate_tensor(name, tensor)
            migrated[f"grey.{name}"] = _fold_to_grey(name, migrated[f"colour.{name}"])
    return migrated


def _migrate_adam_state(optimizer: dict[str, Any], parameter_names: list[str]) -> dict[str, Any]:
    state = {}
    for index, moments in optimizer["state"].items():
        mean, square = (_migrate_tensor(parameter_names[index], moments[key]) for key in ("exp_avg", "exp_avg_sq"))
        # Adam's bias correction has decayed, so a second moment of zero would make a new entry's first step too long.
        square = torch.where(square > 0, square, moments["exp_avg_sq"].mean())
        state[index] = moments | {"exp_avg": mean, "exp_avg_sq": square}
    return optimizer | {"state": state}


def _migrate_checkpoint(old: Checkpoint) -> Checkpoint:
    optimizers = {
        "colour.muon": old.optimizers.pop("muon"),
        "colour.ends": _migrate_adam_state(old.optimizers.pop("ends"), [HEAD, TAIL]),
    }
    for name, optimizer in old.optimizers.items():
        for network in ("grey", "colour"):
            optimizers[f"{network}.{name}"] = _migrate_adam_state(optimizer, [SCHEDULE_PREFIX + name])
    return old._replace(tensors=migrate_weights(old.tensors), optimizers=optimizers)
