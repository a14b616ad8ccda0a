"""A mixture of experts in plain PyTorch. After 0.26, vLLM's own for the CPU is only in C++."""

import torch
from torch.nn.functional import silu
from vllm.model_executor.layers.fused_moe.experts import cpu_moe


def activated(x, name):
    if name == "swigluoai":
        gate, up = x[..., ::2].clamp(max=7), x[..., 1::2].clamp(-7, 7)
        return (up + 1) * gate * torch.sigmoid(1.702 * gate)
    assert name == "silu"
    gate, up = x.chunk(2, -1)
    return silu(gate) * up


def mix(out, x, w1, w2, bias1, bias2, shares, ids, activation, isa, shares_go_first):
    assert not shares_go_first
    ids = ids.long()
    inner = torch.einsum("th,tkih->tki", x, w1[ids]) + (0 if bias1 is None else bias1[ids])
    each = torch.einsum("tki,tkhi->tkh", activated(inner, activation), w2[ids])
    out.copy_(((each + (0 if bias2 is None else bias2[ids])) * shares[..., None]).sum(1))


cpu_moe.cpu_prepack_moe_weight = lambda weight, isa: weight
cpu_moe.cpu_fused_moe = mix
cpu_moe.CPUUnquantizedExperts._supports_batch_invariance = staticmethod(lambda: True)
