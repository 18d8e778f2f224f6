"""The C++ convolutions against torch's."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from pnpfast.kernels.cpu import backend
from pnpfast.kernels.cpu.convolution import FILTER_TRANSFORM, StridedConvolution, WinogradConvolution, transform_tiles


@pytest.fixture(params=["avx512", "avx2", "baseline"], autouse=True)
def instruction_set(request, monkeypatch):
    if request.param not in backend.instruction_sets:
        pytest.skip(f"this CPU does not support {request.param}")
    monkeypatch.setattr(backend, "instruction_sets", [request.param])


@pytest.mark.parametrize("shape", [(1, 1, 1, 1, 1), (2, 5, 3, 13, 7), (1, 64, 33, 1, 103), (3, 17, 64, 22, 24)])
@pytest.mark.parametrize("is_fused", [False, True])
def test_winograd_convolution_matches_torch(shape, is_fused):
    torch.manual_seed(0)
    image_count, input_channels, output_channels, *size = shape
    x = torch.randn(image_count, input_channels, *size)
    weight = torch.randn(output_channels, input_channels, 3, 3) / (9 * input_channels) ** 0.5
    if is_fused:
        bias = torch.randn(output_channels)
        addend = torch.randn(image_count, output_channels, *size)
        actual = WinogradConvolution(weight, bias)(x, addend, relu=True)
        expected = F.conv2d(x, weight, bias, padding=1).relu() + addend
    else:
        actual = WinogradConvolution(weight)(x)
        expected = F.conv2d(x, weight, padding=1)
    assert_close(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 1, 1, 2, 2), (2, 5, 3, 14, 6), (1, 64, 33, 2, 106), (3, 17, 64, 22, 24)])
@pytest.mark.parametrize("up", [False, True])
def test_strided_convolution_matches_torch(shape, up):
    torch.manual_seed(0)
    image_count, input_channels, output_channels, *size = shape
    layer_type = torch.nn.ConvTranspose2d if up else torch.nn.Conv2d
    layer = layer_type(input_channels, output_channels, 2, 2, bias=False)
    x = torch.randn(image_count, input_channels, *size)
    assert_close(StridedConvolution(layer.weight.detach(), up)(x), layer(x).detach())


def test_transformed_tiles_give_weight_gradient():
    torch.manual_seed(0)
    x = torch.randn(2, 5, 9, 6)
    output_gradient = torch.randn(2, 19, 9, 6)
    products = transform_tiles(output_gradient, is_gradient=True).mT @ transform_tiles(x, is_gradient=False)
    actual = FILTER_TRANSFORM.T @ products.flatten(1)
    expected = torch.nn.grad.conv2d_weight(x, (19, 5, 3, 3), output_gradient, padding=1)
    assert_close(actual.T.reshape(expected.shape), expected, rtol=0, atol=1e-3)


def test_mismatched_channel_count_raises():
    with pytest.raises(ValueError, match=r"weights has shape \(36, 1, 3, \d+\); expected \(36, 1, 5, \d+\)"):
        WinogradConvolution(torch.ones(4, 3, 3, 3))(torch.ones(1, 5, 8, 8))
