import torch
from torch.testing import assert_close

from pnpfast.kernels.reference import compute_weighted_residual
from pnpfast.kernels.weights import get_weight_magnitudes, pack_weights, select_active_weights

WEIGHTS = torch.tensor([2.0, 3.0, 4.0, 5.0, 0.0])
SATURATED = torch.tensor([False, False, True, True, True])
RESIDUAL = torch.tensor([1.0, -1.0, 1.0, -1.0, -1.0])


def test_pack_weights_accepts_missing_arguments():
    assert pack_weights(None, None) is None
    assert_close(pack_weights(WEIGHTS, None), WEIGHTS)
    assert_close(pack_weights(None, SATURATED), torch.tensor([1.0, 1.0, -1.0, -1.0, -1.0]))


def test_packing_preserves_magnitudes():
    assert_close(get_weight_magnitudes(pack_weights(WEIGHTS, SATURATED)), WEIGHTS)


def test_active_weights_exclude_satisfied_bounds():
    packed = pack_weights(WEIGHTS, SATURATED)
    active_weights = select_active_weights(packed, RESIDUAL)
    assert_close(active_weights, torch.tensor([2.0, 3.0, 0.0, 5.0, 0.0]))
    assert_close(active_weights * RESIDUAL, compute_weighted_residual(RESIDUAL, packed))


def test_active_weights_are_differentiable():
    def sum_active_weights(weights):
        return select_active_weights(pack_weights(weights, SATURATED[:4]), RESIDUAL[:4]).sum()

    assert_close(torch.func.grad(sum_active_weights)(WEIGHTS[:4]), torch.tensor([1.0, 1.0, 0.0, 1.0]))
