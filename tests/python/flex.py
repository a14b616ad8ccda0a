"""Eager FlexAttention as judge: Kiln may be twice as far from float64, or thrice in a gradient."""

import warnings
from unittest import mock

import torch
from torch.nn.attention import flex_attention as flex

import kiln
from support import learned, poisoned_allocations


def eager_flex(q, k, v, score_mod=None, mask_mod=None, block_mask=None):
    if mask_mod is not None:
        sizes = q.shape[0], q.shape[2], q.shape[1], k.shape[1]
        block_mask = flex.create_block_mask(mask_mod, *sizes, device=q.device)
    by_head = (x.transpose(1, 2) for x in (q, k, v))
    torch.compiler.reset()
    # Only its compiled form lacks a backward pass on the CPU, but both refuse it.
    with (
        mock.patch.object(flex, "_validate_device"),
        mock.patch.object(torch.Tensor, "is_cuda", torch._C.TensorBase.is_cuda),  # Not simulated.
        warnings.catch_warnings(action="ignore"),
    ):
        return flex.flex_attention(*by_head, score_mod, block_mask, enable_gqa=True).transpose(1, 2)


def check_against_flex(q, k, v, variant, *captures, **options):
    """`variant` makes the mods from `captures`, whose gradients are compared too."""
    out_gradient = torch.randn_like(q)

    def run(attention, convert=lambda x: x):
        inputs = learned(*map(convert, (q, k, v, *captures)))
        out = attention(*inputs[:3], **variant(*inputs[3:]))
        return out, *torch.autograd.grad(out, inputs, convert(out_gradient))

    with poisoned_allocations():
        actual = run(lambda *inputs, **mods: kiln.attention(*inputs, **mods, **options))
    exact, plain = run(eager_flex, torch.Tensor.double), run(eager_flex)
    names = "out", "q", "k", "v", *["a capture"] * len(captures)
    for name, ours, theirs, truth in zip(names, actual, plain, exact, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        allowed = (2 if name == "out" else 3) * (theirs - truth).abs().max().item()
        assert (ours - truth).abs().max().item() <= allowed, name
