"""Layouts, shapes and options drawn together, against float64.

KILN_TEST_SEEDS=FIRST:END runs those seeds in place of the usual ones.
"""

import torch

import kiln
from random_calls import draw_call, seeds
from support import Guarded, check_attention, check_gradients, guarded_attention, oracle_for


@seeds(cpu=range(32), cuda=range(200))
def test_forward(device, seed):
    call = draw_call(device, seed)
    check_attention(*call.inputs, aligned=call.aligned, **call.options)


@seeds(cpu=range(1000, 1008), cuda=range(1000, 1060))
def test_backward(device, seed):
    call = draw_call(device, seed, backward=True)
    given = call.out_gradient(), call.lse_gradient() if call.chance(0.4) else None
    if call.chance(0.5):
        check_gradients(*call.inputs, *given, **call.options)
    else:
        check_guarded_gradients(call, *given)


def check_guarded_gradients(call, out_gradient, lse_gradient):
    out, lse = guarded_attention(*call.inputs, aligned=call.aligned, **call.options)
    guards = {
        f"{name}_gradient": Guarded(x.shape, x.dtype, x.device, aligned=call.aligned)
        for name, x in zip("qkv", call.inputs, strict=True)
    }
    if call.options.get("min_seqlen_q"):
        guards["q_gradient"].tensor.zero_()
    wanted = ["q", "k", "v", *(call.options.keys() & {"bias", "sinks"})]
    gradients = kiln.attention_backward(
        out_gradient,
        *call.inputs,
        out,
        lse,
        lse_gradient=lse_gradient,
        wanted=wanted,
        **{name: guard.tensor for name, guard in guards.items()},
        **call.options,
    )
    for name in "qkv":
        assert torch.equal(guards[f"{name}_gradient"].result(), getattr(gradients, name))
    found = {name: getattr(gradients, name) for name in wanted}
    oracle_for(*call.inputs, **call.options).check_gradients(found, out, out_gradient, lse_gradient)
