"""fmha_v2's recipe for training in fp8, in which every tensor has one scale that the caller keeps.

Each scale and amax is one float32 on the tensors' device. A q_scale multiplies a tensor before it
is rounded, and a d_scale undoes that. An amax is its tensor's largest magnitude before scaling.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from kiln import _native
from kiln._attention.dropout import draw_seed
from kiln._torch.operators import Given, Operator, Run
from kiln._torch.tensors import aligned_empty, e4m3_beside, expect_count, expect_tensor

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
    given = _arguments(qkv, cu_seqlens, scale, causal, dropout)
    if dropout and philox is None:
        philox = torch.cat([draw_seed(qkv.device), draw_seed(qkv.device)])
    philox = philox if dropout else None
    given |= {"d_scale_qkv": d_scale_qkv, "q_scale_s": q_scale_s, "q_scale_o": q_scale_o}
    given |= {"philox": philox, "max_seqlen": expect_count("max_seqlen", max_seqlen)}
    o, rows, numbers = _forward(given)
    return _forward_result(o, rows, numbers, philox)


def _attended(given: Given, run: Run) -> list[Tensor]:
    tokens, _, heads, width = (qkv := given["qkv"]).shape
    batch = max(given["cu_seqlens"].numel() - 1, 0)
    o = aligned_empty(qkv, (tokens, heads, width), e4m3_beside(qkv))
    rows = qkv.new_zeros((2, batch, heads, given["max_seqlen"], 1), dtype=torch.float32)
    numbers = qkv.new_zeros(4, dtype=torch.float32)
    run(given | _forward_result(o, rows, numbers, given["philox"])._asdict())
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
    given = _arguments(qkv, cu_seqlens, scale, causal, dropout)
    given |= {name: getattr(saved, name) for name in ("o", "m", "z_inv", "d_scale_o", "philox")}
    given["d_o"] = expect_tensor("d_o", d_o)
    given |= {"d_scale_qkv": d_scale_qkv, "d_scale_do": d_scale_do}
    given |= {"q_scale_s": q_scale_s, "q_scale_dp": q_scale_dp, "q_scale_dqkv": q_scale_dqkv}
    d_qkv, numbers = _backward(given)
    return Backward(d_qkv, *numbers.unbind())


def _differentiated(given: Given, run: Run) -> list[Tensor]:
    qkv = given["qkv"]
    d_qkv = aligned_empty(qkv, qkv.shape, given["d_o"].dtype)
    numbers = qkv.new_zeros(4, dtype=torch.float32)
    run(given | Backward(d_qkv, *numbers.unbind())._asdict())
    return [d_qkv, numbers]


def _arguments(
    qkv: Tensor, cu_seqlens: Tensor, scale: float | None, causal: bool, dropout: float
) -> Given:
    if len(shape := expect_tensor("qkv", qkv).shape) != 4:
        raise ValueError(f"qkv must be (tokens, 3, heads, head size), not {tuple(shape)}")
    tensors = {"qkv": qkv, "cu_seqlens": expect_tensor("cu_seqlens", cu_seqlens)}
    return tensors | {"scale": scale, "causal": bool(causal), "dropout": dropout}


_forward = Operator("fp8_training_forward", _attended, _native.train_in_fp8)
_backward = Operator("fp8_training_backward", _differentiated, _native.train_in_fp8)
