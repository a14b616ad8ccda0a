"""Rotary embedding for q and k, apart or packed with v."""

from typing import Any

import torch
from torch import Tensor

from kiln.compat._rotary import apply_rotary_emb, in_place

__all__ = [
    "RotaryEmbedding",
    "apply_rotary_emb",
    "apply_rotary_emb_func",
    "apply_rotary_emb_kv_",
    "apply_rotary_emb_qkv_",
    "apply_rotary_emb_torch",
]

apply_rotary_emb_func = apply_rotary_emb


def apply_rotary_emb_torch(
    x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False
) -> Tensor:
    """In PyTorch's own operators. The angles are (tokens, pairs) or (batch, tokens, pairs)."""
    pairs, axis = cos.shape[-1], -1 if interleaved else -2
    halves = torch.unflatten(x[..., : 2 * pairs], -1, (pairs, 2) if interleaved else (2, pairs))
    (first, second), cos, sin = halves.unbind(axis), cos.unsqueeze(-2), sin.unsqueeze(-2)
    turned = torch.stack([first * cos - second * sin, second * cos + first * sin], axis)
    return torch.cat([turned.flatten(-2), x[..., 2 * pairs :]], -1)


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """In place. qkv is (batch, tokens, 3, H, D), or with `num_heads_q` (..., H + 2 Hk, D)."""
    if qkv.ndim == 5:
        parts: tuple[int | slice, ...] = 0, 1
    elif num_heads_q is None or (qkv.shape[2] - num_heads_q) % 2:
        raise ValueError("num_heads_q: a qkv of four axes needs it, and as many heads of v as of k")
    else:
        parts = slice(num_heads_q), slice(num_heads_q, (qkv.shape[2] + num_heads_q) // 2)
    of_keys = cos if cos_k is None else cos_k, sin if sin_k is None else sin_k

    def turn(whole: Tensor) -> None:
        for part, angles in zip(parts, ((cos, sin), of_keys), strict=True):
            apply_rotary_emb(whole[:, :, part], *angles, interleaved, True, seqlen_offsets)

    return in_place(qkv, turn)


def apply_rotary_emb_kv_(
    kv: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
) -> Tensor:
    """In place. kv is (batch, tokens, 2, H, D)."""
    return in_place(
        kv, lambda x: apply_rotary_emb(x[:, :, 0], cos, sin, interleaved, True, seqlen_offsets)
    )


class RotaryEmbedding(torch.nn.Module):
    """With `scale_base`, it scales the pairs as xPos does."""

    inv_freq: Tensor
    _cos_cached: Any = None
    _sin_cached: Any = None
    _cos_k_cached: Any = None
    _sin_k_cached: Any = None

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        self.dim, self.base, self.interleaved = dim, float(base), interleaved
        self.scale_base = scale_base
        self.register_buffer("inv_freq", self._compute_inv_freq(device), persistent=False)

    def _compute_inv_freq(self, device: torch.device | str | None = None) -> Tensor:
        return 1 / torch.pow(
            self.base, torch.arange(0.0, self.dim, 2, device=device).float() / self.dim
        )

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """In place. With `kv`, the first argument is q alone."""
        if max_seqlen is None:
            max_seqlen = qkv.shape[1] + (seqlen_offset if isinstance(seqlen_offset, int) else 0)
        self._update_cos_sin_cache(max_seqlen, qkv.device, qkv.dtype)
        cos, sin = self._cos_cached, self._sin_cached
        cos_k, sin_k = self._cos_k_cached, self._sin_k_cached
        pairing = self.interleaved, seqlen_offset
        if kv is None:
            return apply_rotary_emb_qkv_(qkv, cos, sin, cos_k, sin_k, *pairing, num_heads_q)
        q = apply_rotary_emb(qkv, cos, sin, self.interleaved, True, seqlen_offset)
        return q, apply_rotary_emb_kv_(kv, cos_k, sin_k, *pairing)

    @torch.inference_mode(False)  # Training may come to use them.
    def _update_cos_sin_cache(
        self, seqlen: int, device: torch.device | None = None, dtype: torch.dtype | None = None
    ) -> None:
        """Models' subclasses call this by its name, and then read the tables."""
        kept = self._cos_cached
        if (
            kept is not None
            and len(kept) >= seqlen
            and (kept.dtype, kept.device) == (dtype, device)
        ):
            return
        positions = torch.arange(seqlen, dtype=torch.float32, device=device)[:, None]
        is_exact = self.inv_freq.dtype == torch.float32  # A model may have been cast.
        angles = positions * (self.inv_freq if is_exact else self._compute_inv_freq()).to(device)
        gain = torch.ones_like(positions)
        if self.scale_base is not None:
            shares = (torch.arange(0, self.dim, 2, device=device) / self.dim + 0.4) / 1.4
            gain = shares ** ((positions - seqlen // 2) / self.scale_base)
        self._cos_cached, self._sin_cached, self._cos_k_cached, self._sin_k_cached = (
            (wave * each).to(dtype)
            for each in (gain, 1 / gain)
            for wave in (angles.cos(), angles.sin())
        )
