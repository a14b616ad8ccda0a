"""One call with FlashInfer's conventions, which its functions and wrappers all come down to."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

import kiln
from kiln._spelling import Spelling
from kiln._torch.no_backward import no_backward
from kiln.compat._arguments import attend_as_given
from kiln.compat.flashinfer._nvfp4 import widened
from kiln.compat.flashinfer._positions import Inputs, add_alibi, with_rope

Result = Tensor | tuple[Tensor, Tensor]  # out, or (out, lse)
Scale = float | Tensor | None
Dtype = str | torch.dtype

_BACKENDS = "auto", "fa2", "fa3", "cutlass", "trtllm-gen"
_POSITION_MODES = "NONE", "ROPE_LLAMA", "ALIBI"
_NAMES = {"scale": "sm_scale", "softcap": "logits_soft_cap", "window": "window_left"}


def check_backend(backend: str) -> None:
    """Kiln has one set of kernels for all of them."""
    if backend not in _BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(_BACKENDS)}, not {backend!r}")


def dtype_of(name: str, given: Dtype) -> torch.dtype:
    dtype = getattr(torch, given, None) if isinstance(given, str) else given
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"{name} must be a torch.dtype or the name of one, not {given!r}")
    return dtype


def optional_dtype(name: str, given: Dtype | None) -> torch.dtype | None:
    return None if given is None else dtype_of(name, given)


@dataclass(frozen=True)
class Variant:
    causal: bool = False
    pos_encoding_mode: str = "NONE"
    window_left: int = -1
    logits_soft_cap: float | None = None
    sm_scale: float | None = None
    rope_scale: float | None = None
    rope_theta: float | None = None
    out_dtype: torch.dtype | None = None  # By default q's.

    def __post_init__(self) -> None:
        if self.pos_encoding_mode not in _POSITION_MODES:
            modes = ", ".join(_POSITION_MODES)
            raise ValueError(f"pos_encoding_mode is {self.pos_encoding_mode!r}, not one of {modes}")


class Run(NamedTuple):
    """What only a run is told. Each scale is a number, or has one for each head."""

    q_scale: Scale = None
    k_scale: Scale = None
    v_scale: Scale = None
    out: Tensor | None = None
    lse: Tensor | None = None
    return_lse: bool = False
    sinks: Tensor | None = None
    cache_scales: tuple[Tensor, Tensor] | None = None  # Of k and v in NVFP4, laid out as they are.
    lse_unit: float = math.log2(math.e)

    def scaled_by(self, scales: tuple[Scale, ...]) -> "Run":
        """Callers with fp8 inputs may give the three scales by position."""
        if not scales:
            return self
        if len(scales) != 3 or any(x is not None for x in self[:3]):
            raise TypeError("run takes q_scale, k_scale and v_scale all by position, or by name")
        return self._replace(q_scale=scales[0], k_scale=scales[1], v_scale=scales[2])


@no_backward("flashinfer")
def attend(inputs: Inputs, layout: kiln.Options, variant: Variant, run: Run) -> Result:
    """Results are packed, (T, H, Dv) and (T, H), whatever the layout of q."""
    left = None if variant.window_left < 0 else variant.window_left
    is_masked = "mask" in layout or "mask_bits" in layout
    dtype = variant.out_dtype or inputs[0].dtype
    if inputs[0].dtype == torch.float8_e5m2:  # Kiln multiplies only e4m3 queries in fp8.
        inputs = inputs[0].to(dtype if dtype.itemsize == 2 else torch.float16), *inputs[1:]
    options = layout | {
        "causal": layout.get("causal", bool(variant.causal) and not is_masked),
        "window": (left, None),
        "softcap": variant.logits_soft_cap,
        "sinks": run.sinks,
    }
    if run.cache_scales is not None or inputs[1].dtype == torch.uint8:
        inputs = widened(inputs, run.cache_scales, options)
    if variant.pos_encoding_mode == "ROPE_LLAMA":
        inputs = with_rope(inputs, variant.rope_scale or 1.0, variant.rope_theta or 1e4, options)
    q, k, v = inputs
    shift = None
    if variant.pos_encoding_mode == "ALIBI":
        if run.sinks is not None:
            raise ValueError("sinks and ALIBI exclude each other")
        shift = add_alibi(q, k, layout.get("max_seqlen_q") or q.shape[-3], options)
    q, gain = _apply_scales(q, k, variant.sm_scale, run, options)

    if run.out is not None and run.out.dtype != dtype:
        raise ValueError(f"out: expected dtype {dtype}, got {run.out.dtype}")
    if q.element_size() == 1:
        options["out_dtype"] = dtype
    is_direct = run.out is not None and (dtype == q.dtype or q.element_size() == 1)
    place = None
    if run.out is not None and is_direct:
        place = run.out if q.ndim == 3 else run.out.unflatten(0, q.shape[:2])
    wants_lse = run.return_lse or run.lse is not None
    with Spelling(_NAMES):
        results = attend_as_given(q, k, v, out=place, return_lse=wants_lse, **options)

    out = (results if isinstance(results, Tensor) else results[0]).flatten(0, -3)
    if gain is not None:
        out.mul_(gain)
    if run.out is not None and not is_direct:
        run.out.copy_(out)
    out = out.to(dtype) if run.out is None else run.out
    if isinstance(results, Tensor):
        return out

    natural = (results[1] if shift is None else results[1] + shift).mT.flatten(0, -2)
    lse = natural.new_empty(natural.shape) if run.lse is None else run.lse
    if (lse.shape, lse.dtype) != (natural.shape, natural.dtype):
        raise ValueError(f"lse must be float32 {tuple(natural.shape)}")
    torch.mul(natural, run.lse_unit, out=lse)
    return (out, lse) if run.return_lse else out


def _apply_scales(
    q: Tensor, k: Tensor, sm_scale: float | None, run: Run, options: kiln.Options
) -> tuple[Tensor, Scale]:
    """Returns q, and what is left to multiply the output by. Only fp8 has descales."""
    scale, gain = q.shape[-1] ** -0.5 if sm_scale is None else sm_scale, None

    def for_queries(factors: Tensor) -> Tensor:
        return factors.reshape(-1).repeat_interleave(q.shape[-2] // factors.numel())[:, None]

    if not isinstance(run.q_scale, Tensor):
        scale *= 1.0 if run.q_scale is None else run.q_scale
    elif q.element_size() == 1:
        options["q_descale"] = run.q_scale
    else:
        q = (q * for_queries(run.q_scale)).to(q.dtype)

    if not isinstance(run.k_scale, Tensor):
        scale *= 1.0 if run.k_scale is None else run.k_scale
    elif k.element_size() == 1:
        options["k_descale"] = run.k_scale
    else:
        q = (q * for_queries(run.k_scale)).to(q.dtype)

    if isinstance(run.v_scale, Tensor) or run.v_scale not in (None, 1.0):
        assert run.v_scale is not None
        factors = run.v_scale
        if not isinstance(factors, Tensor):
            factors = q.new_full((), factors, dtype=torch.float32)
        if k.element_size() == 1:
            options["v_descale"] = factors
        else:
            gain = for_queries(factors)
    options["scale"] = scale
    return q, gain
