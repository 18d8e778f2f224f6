"""Muon (Jordan et al. 2024) for convolutions. Torch's own insists on bfloat16, which many CPUs only emulate."""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM, DECAY = 0.9, 0.05


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()


def _orthogonalize(x: Tensor) -> Tensor:
    """Each of a batch of wide matrices with its singular values moved near 1, by Newton-Schulz iterations."""
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(torch.bfloat16 if has_bfloat16(x.device) else x.dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor]) -> None:
        groups_by_shape: dict[torch.Size, list[Tensor]] = {}
        for weight in weights:
            groups_by_shape.setdefault(weight.shape, []).append(weight)
        super().__init__([{"params": group} for group in groups_by_shape.values()], {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """An update's root mean square is a fifth of the rate, about what Adam's is."""
        for group in self.param_groups:
            weights, rate = group["params"], group["lr"]
            gradients = torch.stack([weight.grad for weight in weights])
            velocity = self.state[weights[0]].setdefault("velocity", torch.zeros_like(gradients))
            velocity.lerp_(gradients, 1 - MOMENTUM)
            updates = _orthogonalize(gradients.lerp(velocity, MOMENTUM).flatten(2)).reshape(gradients.shape)
            torch._foreach_mul_(weights, 1 - rate * DECAY)
            for weight, update in zip(weights, updates, strict=True):
                weight.add_(update, alpha=-0.2 * rate * weight[0].numel() ** 0.5)
