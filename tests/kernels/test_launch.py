"""A GPU that cannot run our kernels gets an error that names the alternatives."""

from contextlib import nullcontext
from unittest.mock import MagicMock, Mock

import pytest
import torch

from pnpfast.kernels.cuda import launch
from pnpfast.solver.cuda_graph import GraphReplay

ADVICE = 'backend="torch" or device="cpu". The cause: planted'


def test_compilation_failure_names_alternatives():
    kernel = MagicMock(__name__="apply_step")
    kernel.__getitem__.return_value.side_effect = OSError("planted")
    with pytest.raises(RuntimeError, match=ADVICE):
        launch.launch_kernel(kernel, 1, torch.empty(1))


@pytest.mark.parametrize(("error", "message"), [(RuntimeError, ADVICE), (torch.OutOfMemoryError, r"^planted$")])
def test_capture_failure_names_alternatives_unless_memory_ran_out(monkeypatch, error, message):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(GraphReplay, "_capture_graph", Mock(side_effect=error("planted")))
    replay = GraphReplay(torch.device("cpu"))
    replay(Mock())
    with pytest.raises(error, match=message):
        replay(Mock())
