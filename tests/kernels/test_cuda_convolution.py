"""The Triton convolution against its torch reference."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

pytest.importorskip("triton")
pytestmark = pytest.mark.gpu

from pnpfast.kernels.cuda import network  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize(
    ("inputs", "outputs", "size", "addend_count"),
    [(32, 16, (1, 1), 0), (64, 64, (9, 19), 2), (96, 96, (3, 17), 1), (128, 192, (5, 2), 0), (128, 128, (17, 3), 1)],
)
def test_convolution_matches_float64_reference(inputs, outputs, size, addend_count):
    torch.manual_seed(0)
    options = {"device": DEVICE, "dtype": torch.float16}
    x, weight = torch.randn(2, inputs, *size, **options), torch.randn(outputs, inputs, 3, 3, **options) / 30
    addends = list(torch.randn(addend_count, 2, outputs, *size, **options))
    bias = None if addends else torch.randn(outputs, **options)
    result = network.Convolution(weight, bias)(x, *addends, relu=not addends)
    expected = F.conv2d(x.double(), weight.double(), None if addends else bias.double(), padding=1)
    expected = sum(addends, expected) if addends else expected.relu()
    assert_close(result.double(), expected, rtol=1e-3, atol=1e-3)
