"""The fused passes before and after a recurrent network, against their torch references."""

from importlib import import_module

import pytest
import torch
from torch.testing import assert_close

from pnpfast.denoisers import recurrent


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 3, 5, 3), (2, 1, 35, 131), (1, 3, 17, 150), (1, 3, 64, 32)])
def test_packing_and_unpacking_match_reference(backend_options, shape):
    if backend_options["backend"] == "torch":
        pytest.skip("this is the reference")
    name, module = {"native": ("cpu", "pixel_blocks"), "triton": ("cuda", "network")}[backend_options["backend"]]
    pack_features = import_module(f"pnpfast.denoisers.{name}_layers").pack_features
    add_change = import_module(f"pnpfast.kernels.{name}.{module}").add_change
    device = backend_options["device"]
    torch.manual_seed(0)
    x, correction = torch.randn(2, *shape, device=device)
    x += torch.arange(shape[3], device=device) / 9 + torch.arange(shape[2], device=device)[:, None] / 5
    constants = torch.randn(len(x), recurrent.CONDITIONING_COUNT, device=device)
    state = recurrent.RecurrentUNet(shape[1], [4, 4, 4], 1, 1).create_state(x).normal_()
    arguments = x, correction, constants, state
    assert_close(pack_features(*arguments), recurrent.pack_features(*arguments), rtol=0, atol=2e-5)
    assert_close(add_change(x, state), recurrent.add_change(x, state))
