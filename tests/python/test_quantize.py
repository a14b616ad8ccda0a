"""kiln.quantize and kiln.amax, against PyTorch's own rounding."""

import pytest
import torch

import kiln
from support import (
    E4M3,
    E5M2,
    amid_poison,
    assert_same_bits,
    integers,
    normal,
    offsets,
    relative_error,
)


@pytest.fixture(params=[E4M3, E5M2], ids=["e4m3", "e5m2"])
def narrow(request):
    return request.param


def test_a_given_descale_rounds_to_nearest_and_saturates(device, narrow):
    x = normal(2, 150, 3, 40, device=device, dtype=torch.float32) * 10 ** torch.linspace(
        -4, 6, 40, device=device
    )
    x[0, 0, 0, :2] = torch.tensor([torch.inf, -torch.inf])
    descale, largest = torch.tensor([0.5, 1.0, 4.0], device=device), torch.finfo(narrow).max
    values, _ = kiln.quantize(amid_poison(x), descale=descale, dtype=narrow)
    expected = (x / descale[:, None]).clamp(-largest, largest).to(narrow)
    assert_same_bits(values.float(), expected.float())


def test_amax_passes_over_nan_and_tokens_not_in_use(device, dtype):
    x, lengths = normal(3, 300, 2, 72, device=device, dtype=dtype), integers([300, 0, 129], device)
    x[0, 7, 1, 3], x[1], x[2, 129:] = torch.nan, 1000, 1000
    expected = x.float().nan_to_num().abs().where(x != 1000, 0).amax(dim=(1, 3))
    assert_same_bits(kiln.amax(x, "head", seqused=lengths), expected)
    assert_same_bits(kiln.amax(x, seqused=lengths), expected.max())


@pytest.mark.parametrize("per", ["tensor", "head", 64, 128])
def test_what_shares_a_descale_fills_the_range(device, narrow, per):
    x = normal(2, 256, 3, 32, device=device) * torch.rand(2, 256, 3, 1, device=device).bfloat16()
    values, descale = kiln.quantize(x, per, dtype=narrow)
    shape, axes = {"tensor": ((1, -1, 1), (1, 2)), "head": ((2, 256, 3, 32), (1, 3))}.get(
        per, ((2, -1, per, 3, 32), (2, 4))
    )
    sizes = x.float().view(shape).abs().amax(dim=axes, keepdim=True)
    if isinstance(per, int):
        descale = descale.mT
    torch.testing.assert_close(descale.reshape(sizes.shape), sizes / torch.finfo(narrow).max)
    restored = values.float().reshape(shape) * descale.reshape(sizes.shape)
    bound = torch.finfo(narrow).eps * 0.501 * x.float().view(shape).abs() + sizes * 2**-17
    assert ((restored - x.float().view(shape)).abs() <= bound).all()


def test_packed_sequences_are_rounded_as_if_alone(device):
    lengths = [130, 0, 1, 64, 200]
    x, starts = normal(sum(lengths) + 5, 2, 64, device=device), offsets(lengths, device)
    x[-5:] = torch.nan
    values, descale = kiln.quantize(x, 64, cu_seqlens=starts)
    assert not values[-5:].float().any()
    for batch, (start, length) in enumerate(zip(starts.tolist(), lengths, strict=False)):
        alone = kiln.quantize(x[None, start : start + length], 64)
        first = start // 64 + batch
        assert_same_bits(values[start : start + length].float(), alone.values[0].float())
        assert_same_bits(descale[:, first : first + alone.descale.shape[2]], alone.descale[0])


@pytest.mark.parametrize("head_dim", [20, 96, 128, 256])
def test_rotation_keeps_dot_products_and_spreads_an_outlier(device, head_dim):
    x = normal(1, 200, 1, head_dim, device=device)
    values, descale = kiln.quantize(x, "tensor", rotate=True)
    rotated, plain = values[0, :, 0].double() * descale, x[0, :, 0].double()
    assert rotated.shape[1] == -(-head_dim // 32) * 32
    assert relative_error(rotated @ rotated.T, plain @ plain.T) < 0.04

    x[0, 0, 0, 5] = 1000
    assert kiln.quantize(x, "tensor", rotate=True).descale * 448 < 1000 / 32**0.5 + 5


@pytest.mark.parametrize("per", ["tensor", "head", 128])
def test_zeros_stay_zeros(device, per):
    values, descale = kiln.quantize(torch.zeros(1, 9, 2, 32, device=device), per)
    assert not values.float().any()
    assert ((descale > 0) & (1 / descale).isfinite()).all()


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((9, 2, 32), {}, "x must have 4 axes"),
        ((1, 9, 2, 600), {}, "head_dim: expected 1 to 576"),
        ((1, 9, 2, 32), {"per": 32}, "per must be"),
        ((1, 9, 2, 32), {"dtype": torch.float16}, "dtype must be"),
        ((1, 9, 2, 32), {"per": "head", "descale": torch.ones(2)}, "exclude each other"),
        ((1, 9, 2, 32), {"descale": torch.ones(3)}, "descale"),
    ],
)
def test_refusals(shape, options, message):
    with pytest.raises(ValueError, match=message):
        kiln.quantize(torch.ones(shape), **options)
