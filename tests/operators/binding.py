"""Binds the operators of `cases.OPERATORS` to small arrays."""

import torch

from pnpfast.kernels import reference
from pnpfast.operators.bound import ExecutionContext

from ..cases import OPERATORS

BOUNDARY_CASES = [(name, boundary) for name, case in OPERATORS.items() for boundary in case.boundaries]


def bind_operator(name, boundary, size, backend=reference, device="cpu", dtype=torch.float64):
    """Bind to data whose (H, W) is `size`."""
    case = OPERATORS[name]
    operator = case.operator if boundary is None else case.operator.with_boundary(boundary)
    data_shape = (1, case.channel_count or 2, 2 if operator.volume else 1, *size)
    return operator.bind(ExecutionContext(data_shape, backend, torch.device(device), dtype))


def apply_both_directions(operator, u, r):
    """Return A u and Aᵀr as float64 on the CPU. Prefilling with NaN exposes unwritten elements."""
    forward, adjoint = (operator.allocate(array.shape).fill_(torch.nan) for array in (r, u))
    operator.forward(u.to(forward), forward)
    operator.adjoint(r.to(forward), None, adjoint)
    return forward.double().cpu(), adjoint.double().cpu()
