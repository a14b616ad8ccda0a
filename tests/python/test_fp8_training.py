"""The edges of fmha_v2's recipe. Its results are checked by the grid that these borrow."""

import pytest
import torch

from grids.checks.__main__ import check
from kiln import fp8_training
from support import E4M3, E5M2, assert_same_bits, normal, offsets


def step(qkv, d_o, *, size=1.0, lengths=(70, 0, 130), longest=130, **options):
    """Both passes, with the scales of the results at `size`."""
    one, scale, starts = (
        qkv.new_ones((), dtype=torch.float32),
        qkv.new_full((), size, dtype=torch.float32),
        offsets(lengths, qkv.device),
    )
    shared = {"d_scale_qkv": one, "q_scale_s": 256 * one, **options}
    forward = fp8_training.forward(qkv, starts, longest, q_scale_o=scale, **shared)
    scales = {"d_scale_do": one, "q_scale_dp": 4096 * scale, "q_scale_dqkv": scale}
    return forward, fp8_training.backward(d_o, qkv, starts, forward, **scales, **shared)


def draw(device, dtype=E4M3):
    return normal(200, 3, 2, 64, device=device).to(E4M3), normal(200, 2, 64, device=device).to(
        dtype
    )


@pytest.mark.parametrize("kind", ["dropout=0.0 all_e5m2=false", "dropout=0.1 all_e5m2=true"])
@pytest.mark.parametrize("head_dim", [64, 128])
def test_the_recipe(device, head_dim, kind):
    sizes = f"batch=3 longest=200 heads=2 head_dim={head_dim} lengths=linear data=normal"
    result = check(f"fp8_training {sizes} {kind}", torch.device(device))
    assert result["passed"], result


def test_zeros_give_zeros(device):
    forward, backward = step(*(torch.zeros_like(x) for x in draw(device)))
    for x in (
        forward.o,
        forward.m,
        forward.amax_o,
        backward.d_qkv,
        backward.amax_dp,
        backward.amax_dqkv,
    ):
        assert not x.float().any()
    assert fp8_training.scale_for(forward.amax_o) == 1


@pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=["e4m3", "e5m2"])
def test_stale_scales_saturate_and_the_amax_still_tells(device, dtype):
    inputs = draw(device, dtype)
    (fitting, fitting_backward), (forward, backward) = step(*inputs), step(*inputs, size=2.0**20)
    assert forward.o.float().abs().max() == 448
    assert backward.d_qkv.float().abs().max() <= torch.finfo(dtype).max
    assert_same_bits(forward.amax_o, fitting.amax_o)
    assert backward.amax_dp > 0.5 * fitting_backward.amax_dp


def test_scale_for():
    sizes = torch.tensor([1.0, 448.0, 0.3, 1000.0])
    assert fp8_training.scale_for(sizes).tolist() == [256, 1, 1024, 0.5]
    assert fp8_training.scale_for(sizes[0], E5M2) == 32768


def test_refusals():
    qkv, d_o = draw("cpu")
    for inputs, options, message in [
        ((qkv.bfloat16(), d_o), {}, "qkv: expected dtype e4m3"),
        ((qkv[:, :2], d_o), {}, "qkv: expected the shape"),
        ((qkv, d_o.bfloat16()), {}, "d_o: expected dtype"),
        ((qkv, d_o), {"scale": 0.0}, "scale: .* must not be zero"),
        ((qkv, d_o), {"d_scale_qkv": torch.ones(2)}, "d_scale_qkv"),
        ((qkv, d_o), {"longest": 129}, "sequence 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            step(*inputs, **options)
