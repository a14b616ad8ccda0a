"""fmha_v2's recipe for training in fp8, in which every tensor has one scale that the caller keeps.

Each scale and amax is one float32 on the tensors' device. A q_scale multiplies a tensor before it
is rounded, and a d_scale undoes that. An amax is its tensor's largest magnitude before scaling.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kiln import _native, _options
from kiln._dropout import draw_seed
from kiln._operator import has_no_memory, operator
from kiln._plans import training_plan
from kiln._tensors import (
    aligned_empty,
    current_stream,
    describe,
    e4m3_beside,
    expect_tensor,
    workspace_beside,
)

__all__ = ["Backward", "Forward", "backward", "forward", "scale_for"]


class Forward(NamedTuple):
    o: Tensor
    """float8_e4m3fn (T, H, D)"""
    m: Tensor
    """(B, H, S, 1): each query's highest score. Past a sequence's end, this and z_inv are zero."""
    z_inv: Tensor
    """1 / sum(exp(score - m))"""
    amax_s: Tensor
    amax_o: Tensor
    d_scale_s: Tensor
    d_scale_o: Tensor
    philox: Tensor | None
    """With dropout, two int64. `kiln.dropout_mask` takes them as its seed."""


class Backward(NamedTuple):
    d_qkv: Tensor
    amax_dp: Tensor
    amax_dqkv: Tensor
    d_scale_dp: Tensor
    d_scale_dqkv: Tensor


def scale_for(amax: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The recipe's q_scale: 2 ** trunc(log2(largest / amax)), and 1 for an amax of zero.

    `dtype` is by default the e4m3 of its device.
    """
    exponent = (
        (torch.finfo(dtype or e4m3_beside(amax)).max / amax.float()).log2().trunc().clamp(-126, 126)
    )
    return torch.where(amax > 0, exponent.exp2(), 1.0)


@torch.no_grad()
def forward(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    *,
    d_scale_qkv: Tensor,
    q_scale_s: Tensor,
    q_scale_o: Tensor,
    scale: float | None = None,
    causal: bool = False,
    dropout: float = 0.0,
    philox: Tensor | None = None,
) -> Forward:
    """`qkv` is float8_e4m3fn (T, 3, H, D). By default `philox` comes from PyTorch's generator."""
    if dropout and philox is None:
        device = expect_tensor("qkv", qkv).device
        philox = torch.cat([draw_seed(device), draw_seed(device)])
    read = {"d_scale_qkv": d_scale_qkv, "q_scale_s": q_scale_s, "q_scale_o": q_scale_o}
    o, rows, numbers = _forward(
        qkv, cu_seqlens, max_seqlen, philox, scale=scale, causal=causal, dropout=dropout, **read
    )
    return _forward_result(o, rows, numbers, philox if dropout else None)


@operator("fp8_training_forward")
def _forward(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, philox: Tensor | None, **rest: Any
) -> list[Tensor]:
    tokens, _, heads, width = _shape_of(qkv)
    if not isinstance(max_seqlen, torch.SymInt) and _options.integer("max_seqlen", max_seqlen) < 0:
        raise ValueError(f"max_seqlen: expected 0 or more, got {max_seqlen}")
    batch = max(_options.indices("cu_seqlens", cu_seqlens).numel() - 1, 0)
    o = aligned_empty(qkv, (tokens, heads, width), e4m3_beside(qkv))
    rows = qkv.new_zeros((2, batch, heads, max_seqlen, 1), dtype=torch.float32)
    numbers = qkv.new_zeros(4, dtype=torch.float32)
    result = _forward_result(o, rows, numbers, philox if rest["dropout"] else None)
    _run(qkv, cu_seqlens, **rest, **result._asdict())
    return [o, rows, numbers]


def _forward_result(o: Tensor, rows: Tensor, numbers: Tensor, philox: Tensor | None) -> Forward:
    (m, z_inv), (amax_s, amax_o, d_scale_s, d_scale_o) = rows.unbind(), numbers.unbind()
    return Forward(o, m, z_inv, amax_s, amax_o, d_scale_s, d_scale_o, philox)


@torch.no_grad()
def backward(
    d_o: Tensor,
    qkv: Tensor,
    cu_seqlens: Tensor,
    saved: Forward,
    *,
    d_scale_qkv: Tensor,
    d_scale_do: Tensor,
    q_scale_s: Tensor,
    q_scale_dp: Tensor,
    q_scale_dqkv: Tensor,
    scale: float | None = None,
    causal: bool = False,
    dropout: float = 0.0,
) -> Backward:
    """d_qkv gets the dtype of `d_o`: float8_e4m3fn, or float8_e5m2 for the all-e5m2 recipe."""
    read = {name: getattr(saved, name) for name in ("o", "m", "z_inv", "d_scale_o", "philox")}
    read |= {"d_scale_qkv": d_scale_qkv, "d_scale_do": d_scale_do}
    read |= {"q_scale_s": q_scale_s, "q_scale_dp": q_scale_dp, "q_scale_dqkv": q_scale_dqkv}
    d_qkv, numbers = _backward(
        d_o, qkv, cu_seqlens, scale=scale, causal=causal, dropout=dropout, **read
    )
    return Backward(d_qkv, *numbers.unbind())


@operator("fp8_training_backward")
def _backward(d_o: Tensor, qkv: Tensor, cu_seqlens: Tensor, **rest: Any) -> list[Tensor]:
    dtype = expect_tensor("d_o", d_o).dtype
    d_qkv = aligned_empty(qkv, _shape_of(qkv), dtype)
    numbers = qkv.new_zeros(4, dtype=torch.float32)
    _run(qkv, cu_seqlens, d_o=d_o, **rest, **Backward(d_qkv, *numbers.unbind())._asdict())
    return [d_qkv, numbers]


def _shape_of(qkv: Tensor) -> tuple[int, ...]:
    if len(shape := expect_tensor("qkv", qkv).shape) != 4:
        raise ValueError(f"qkv must be (tokens, 3, heads, head size), not {tuple(shape)}")
    return shape


def _run(
    qkv: Tensor,
    cu_seqlens: Tensor,
    scale: float | None,
    causal: bool,
    dropout: float,
    **others: Tensor | None,
) -> None:
    if has_no_memory(qkv):
        return
    tensors = others | {"qkv": qkv, "cu_seqlens": _options.indices("cu_seqlens", cu_seqlens)}
    described = {name: describe(name, x) for name, x in tensors.items() if x is not None}
    _, _, device, (tokens, _, heads, width), _ = described["qkv"]
    plan = training_plan(
        device,
        head_dim=width,
        scale=None if scale is None else _options.real("scale", scale),
        dropout=_options.real("dropout", dropout),
        causal=bool(causal),
        all_e5m2="d_o" in described and described["d_o"][1] == _native.DTYPES["e5m2"],
        strided=any(
            _native.needs_strided(described[x]) for x in described.keys() & {"qkv", "o", "d_o"}
        ),
        backward="d_o" in described,
    )
    workspace = workspace_beside(qkv, size := plan.workspace_bytes(tokens, heads))
    plan.run(described, current_stream(device), workspace.data_ptr(), size)
