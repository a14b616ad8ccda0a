"""fp8 inputs in every layout, with every option and kind of descale, against float64."""

import random

import torch

import kiln
from oracle import E5m2Oracle, Fp8Oracle
from random_calls import draw_call, seeds
from support import E4M3, E5M2, guarded_attention, oracle_for
from textbook import Problem


def in_fp8(x, dtype=E4M3):
    """With the same strides, and NaN wherever x's memory has it."""
    whole = x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0)
    return whole.to(dtype).as_strided(x.shape, x.stride(), x.storage_offset())


def draw_descale(x, sequences, block, offsets):
    """(a descale, the values that it gives x). Tokens come before heads."""
    batch, heads, tokens = len(sequences.counts), x.shape[-2], x.shape[-3]
    numbers = sequences.numbers[None, :].expand(batch, -1)

    def uniform(*shape):
        signs = torch.where(torch.rand(shape, device=x.device) < 0.1, -1, 1)
        return signs * (0.4 + 1.2 * torch.rand(shape, device=x.device))

    if not block:
        descale = uniform(*random.choice([(), (heads,), (batch, 1), (batch, heads)]))
        each = descale.expand(batch, heads)[..., None].expand(-1, -1, numbers.shape[1])
    elif offsets is not None and random.random() < 0.5:
        descale = uniform(heads, tokens // block + batch)
        firsts = offsets[:-1] // block + torch.arange(batch, device=x.device)
        index = (firsts[:, None] + numbers // block).clamp(max=descale.shape[1] - 1)
        each = descale[:, index].transpose(0, 1)
    else:
        is_dense = len(x) == batch and x.ndim == 4 and tokens >= numbers.shape[1] - 1
        blocks = -(-(tokens if is_dense else numbers.shape[1]) // block)
        descale = uniform(batch, heads, blocks)
        each = torch.nn.functional.pad(descale, (0, 1))[..., numbers[0] // block]
    return descale, x.float() * sequences.scatter(each, x)


def narrowed(call, seed):
    """(inputs in fp8, their options, their values, the textbook's problem)"""
    random.seed(seed)
    inputs, options = [in_fp8(x) for x in call.inputs], dict(call.options)
    problem = Problem(*call.inputs[:2], **options | {"dropout": 0})
    blocks = random.choice([(0, 0, 0), (0, 0, 0), (128, 128, 128), (64, 32, 32), (1, 256, 7)])
    options |= {"descale_block": blocks, "out_dtype": torch.float32}
    values = []
    for name, x, block in zip("qkv", inputs, blocks, strict=True):
        sequences, side = (problem.queries, "q") if name == "q" else (problem.keys, "k")
        swap = (lambda x: x) if name == "q" else problem._tokens_first
        offsets = options.get(f"cu_seqlens_{side}")
        options[f"{name}_descale"], value = draw_descale(swap(x), sequences, block, offsets)
        values.append(swap(value))
    return inputs, options, values, problem


@seeds(cpu=[*range(2000, 2016), 2029, 2058], cuda=range(2000, 2100))
@torch.no_grad()
def test_forward(device, seed):
    call = draw_call(device, seed)
    inputs, options, values, _ = narrowed(call, seed)
    out, lse, *statistics = guarded_attention(*inputs, aligned=call.aligned, **options)
    oracle = oracle_for(*values, kind=Fp8Oracle, **call.options)
    oracle.check_out(out)
    oracle.check_lse(lse)
    if statistics:
        oracle.check_statistics(*statistics)
    elif seed % 3 == 0:  # With no lse, the weights are codes.
        oracle.check_out(kiln.attention(*inputs, **options))


@seeds(cpu=range(3000, 3006), cuda=range(3000, 3040))
def test_backward(device, seed):
    call = draw_call(device, seed, backward=True)
    inputs, options, values, problem = narrowed(call, seed)
    out, lse = guarded_attention(*inputs, aligned=call.aligned, **options)
    incoming = in_fp8(call.out_gradient(), random.choice([E4M3, E5M2]))
    layout = problem.queries, options["descale_block"][0], options.get("cu_seqlens_q")
    descale, out_gradient = draw_descale(incoming, *layout)
    lse_gradient = call.lse_gradient() if call.chance(0.4) else None

    wanted = ["q", "k", "v", *(options.keys() & {"bias", "sinks"})]
    given = {"lse_gradient": lse_gradient, "out_gradient_descale": descale, "wanted": wanted}
    gradients = kiln.attention_backward(incoming, *inputs, out, lse, **given, **options)
    found = {name: getattr(gradients, name) for name in wanted}
    rescores = options.keys() & {"bias", "softcap", "alibi_slopes"}
    has_digests = not rescores and not any(block % 128 for block in options["descale_block"])
    oracle = oracle_for(*values, kind=E5m2Oracle if has_digests else Fp8Oracle, **call.options)
    oracle.check_gradients(found, out, out_gradient, lse_gradient)
