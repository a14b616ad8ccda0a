"""A function's result and gradients together, for comparing two ways of running it."""

import torch

from support import learned


def with_gradients(function, *inputs):
    inputs = learned(*inputs)
    out = function(*inputs)
    incoming = torch.linspace(-1, 1, out.numel(), device=out.device).view(out.shape).to(out.dtype)
    return out, *torch.autograd.grad(out, inputs, incoming)
