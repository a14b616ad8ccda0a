"""The drop-in modules: each function's results, and each library's conventions."""

import importlib
import inspect
import math
import sys
import types
from unittest import mock

import pytest
import torch

import kiln.compat
from kiln.compat import aiter, flash_attn, flashinfer, vllm_flash_attn
from kiln.compat import flash_attn_interface as flash_attn_3
from kiln.compat.flash_attn import bert_padding
from kiln.compat.flash_attn import flash_attn_interface as entries
from oracle import Oracle
from support import (
    as_saved,
    assert_same_bits,
    differentiate,
    draw,
    draw_packed,
    integers,
    learned,
    offsets,
    oracle_for,
)

QUERIES, KEYS = [70, 0, 9, 130], [150, 3, 4, 130]


def packed_call(device):
    """([q, k, v], the four arguments that follow them, Kiln's options)"""
    inputs, layout = draw_packed(device, QUERIES, KEYS)
    return inputs, (*layout.values(), max(QUERIES), max(KEYS)), layout


def check_training(oracle, out, *inputs, **others):
    """`out` and its gradients, whose inputs may be views of the leaves."""
    named, out_gradient = dict(zip("qkv", inputs, strict=True)) | others, torch.randn_like(out)
    saved = as_saved(out)
    gradients = torch.autograd.grad(out, list(named.values()), out_gradient)
    oracle.check_out(out)
    oracle.check_gradients(dict(zip(named, gradients, strict=True)), saved, out_gradient)


def assert_same_training(out, leaves, inputs, stack, **options):
    """The bits of `kiln.attention`, with the gradients of its inputs stacked as the leaves are."""
    out_gradient = torch.randn_like(out)
    expected, _, gradients = differentiate(*inputs, out_gradient, **options)
    assert_same_bits(out, expected)
    assert_same_bits(torch.autograd.grad(out, leaves, out_gradient), stack(*gradients.values()))


STACKINGS = {
    "": lambda q, k, v: (q, k, v),
    "kvpacked_": lambda q, k, v: (q, torch.stack([k, v], dim=-3)),
    "qkvpacked_": lambda q, k, v: (torch.stack([q, k, v], dim=-3),),
}


@pytest.mark.parametrize("stacking", STACKINGS)
@pytest.mark.parametrize("varlen", ["", "varlen_"])
def test_flash_attn_functions(device, varlen, stacking):
    inputs, layout, lengths = draw(device, 130, 130, heads=(2, 2)), {}, ()
    if varlen:
        inputs, layout = draw_packed(device, QUERIES, QUERIES, heads=(2, 2))
        lengths = (*layout.values(), 130, 130)[:: 2 if stacking == "qkvpacked_" else 1]
    leaves = learned(*STACKINGS[stacking](*inputs))
    slopes = torch.rand(2, device=device)
    function = getattr(flash_attn, f"flash_attn_{varlen}{stacking}func")

    torch.manual_seed(1)
    seed = kiln.draw_seed(device)
    torch.manual_seed(1)
    out = function(*leaves, *lengths, 0.2, 0.1, True, (40, 7), 5.0, slopes, True)
    options = {"dropout": 0.2, "dropout_seed": seed, "scale": 0.1, "causal": True}
    options |= {"window": (40, None), "softcap": 5.0, "alibi_slopes": slopes}
    assert_same_training(out, leaves, inputs, STACKINGS[stacking], **layout, **options)


def test_lse_of_a_row_that_sees_no_key(device):
    q, k, v = learned(*draw(device, 5, 2))
    results = {
        math.inf: [flash_attn.flash_attn_func(q, k, v, causal=True, return_attn_probs=True)],
        -math.inf: [
            flash_attn_3.flash_attn_func(q, k, v, causal=True, return_attn_probs=True),
            aiter.flash_attn_func(q, k, v, causal=True, return_lse=True),
        ],
    }
    oracle = Oracle(q, k, v, causal=True)
    for expected, calls in results.items():
        for out, lse, *_ in calls:
            assert (lse[..., :3] == expected).all()
            oracle.check_lse(lse.masked_fill(lse == expected, -math.inf))
            check_training(oracle, out, q, k, v)
    _, lse = flash_attn_3.flash_attn_func(q, k[:, :0], v[:, :0], return_attn_probs=True)
    assert (lse == math.inf).all()


@pytest.mark.parametrize("left", [-1, 2])
@pytest.mark.parametrize("shape", [(4,), (4, 4)], ids=str)
def test_flash_attn_s_lse_under_alibi(device, shape, left):
    """With a causal mask alone, it is that of slope * key."""
    inputs, lengths, _ = packed_call(device)
    slopes = torch.rand(shape, device=device) / 8
    options = {"causal": True, "window_size": (left, -1), "return_attn_probs": True}
    _, lse, _ = flash_attn.flash_attn_varlen_func(*inputs, *lengths, alibi_slopes=slopes, **options)

    parts = (x.split(n) for x, n in zip(inputs, [QUERIES, KEYS, KEYS], strict=True))
    for *own, own_slopes, own_lse in zip(
        *parts, slopes.expand(4, 4), lse.split(QUERIES, 1), strict=True
    ):
        dense = [x[None] for x in own]
        term = {"alibi_slopes": own_slopes}
        if left < 0:
            term = {"bias": own_slopes[:, None, None] * torch.arange(len(own[1]), device=device)}
        oracle = Oracle(*dense, causal=True, window=(left, -1), **term)
        _, dense_lse, _ = flash_attn.flash_attn_func(*dense, alibi_slopes=own_slopes, **options)
        for found in own_lse[None], dense_lse:
            oracle.check_lse(found.masked_fill(found == math.inf, -math.inf))


@pytest.mark.parametrize("varlen", [False, True], ids=["dense", "varlen"])
def test_s_dmask(device, varlen):
    if varlen:
        inputs, lengths, layout = packed_call(device)
        function = flash_attn.flash_attn_varlen_func
    else:
        inputs, lengths, layout = draw(device, 130, 150, batch=4), (), {}
        function = flash_attn.flash_attn_func
    assert function(*inputs, *lengths, causal=True, return_attn_probs=True)[2].numel() == 0
    out, _, found = function(*inputs, *lengths, 0.3, causal=True, return_attn_probs=True)
    assert (found.shape, found.dtype) == ((4, 4, 256, 256), out.dtype)

    scores = Oracle(*inputs, **layout, causal=True).exact.steps.scores.detach()
    scores = torch.nn.functional.pad(scores, (0, 256 - 151, 0, 256 - 130), value=-math.inf)
    width = entries._get_block_size_n(out.device, 64, True, True)
    for start in range(0, 256, width):
        block, highest = slice(start, start + width), scores[..., start:].amax(-1, keepdim=True)
        expected = (scores[..., block] - highest).exp().nan_to_num(0)
        torch.testing.assert_close(found[..., block].abs().double(), expected, rtol=2**-7, atol=0)

    kept = found[:, :, :130, :150] >= 0
    if varlen:
        kept = torch.cat([own[:, :count] for own, count in zip(kept, QUERIES, strict=True)], dim=1)
    Oracle(*inputs, **layout, causal=True, dropout=0.3, kept=kept).check_out(out)


@pytest.mark.parametrize("library", [flash_attn, aiter])
def test_block_table(device, library):
    (q, _, _), lengths, layout = packed_call(device)
    _, k, v = draw(device, 0, 16, batch=40)
    table = torch.randperm(40, device=device).int().view(4, 10)
    out = library.flash_attn_varlen_func(q, k, v, *lengths, block_table=table)
    paging = {"block_table": table, "seqused_k": integers(KEYS, device)}
    Oracle(q, k, v, cu_seqlens_q=layout["cu_seqlens_q"], **paging).check_out(out)


def call_as_ring_libraries_do(function, **known):
    """They give each parameter that `getfullargspec` shows: what they know, or its default."""
    spec = inspect.getfullargspec(function)
    defaults = dict(zip(reversed(spec.args), reversed(spec.defaults or ()), strict=False))
    known |= {"window_size_left": -1, "window_size_right": -1, "softcap": 0.0}
    return function(**{name: known.get(name, defaults.get(name)) for name in spec.args})


def test_ring_attention_over_two_halves_of_the_keys(device):
    q, k, v = draw(device, 70, 300)
    halves = [{"k": x, "v": y} for x, y in zip(k.chunk(2, 1), v.chunk(2, 1), strict=True)]
    common = {"q": q, "dropout_p": 0.0, "softmax_scale": 0.125}
    parts = [
        call_as_ring_libraries_do(entries._flash_attn_forward, **common, **half, causal=bool(last))
        for last, half in enumerate(halves)
    ]
    lse = torch.logaddexp(parts[0][1], parts[1][1])
    out = sum(part[0] * (part[1] - lse).exp().mT[..., None] for part in parts).to(q.dtype)

    dout, dq, dk, dv = torch.randn_like(q), q.new_empty(2, *q.shape), k.clone(), v.clone()
    common |= {"dout": dout, "out": out, "softmax_lse": lse}
    for last, half in enumerate(halves):
        written = {"dq": dq[last], "dk": dk.chunk(2, 1)[last], "dv": dv.chunk(2, 1)[last]}
        delta = call_as_ring_libraries_do(
            entries._flash_attn_backward, **common, **half, **written, causal=bool(last)
        )
        torch.testing.assert_close(delta, (out.float() * dout).sum(-1).mT)
    Oracle(q, k, v, causal=True).check_gradients({"q": dq.sum(0), "k": dk, "v": dv}, out, dout)


@pytest.mark.parametrize("library", [flash_attn, aiter])
@pytest.mark.parametrize(("longest", "hint"), [(7, 7), (-1, None), (7.0, None)])
def test_the_longest_sequence_is_only_a_hint(device, library, longest, hint):
    inputs, layout = draw_packed(device, [5, 7], [5, 7])
    with mock.patch("kiln.attention", wraps=kiln.attention) as attention:
        out = library.flash_attn_varlen_func(*inputs, *layout.values(), longest, 7)
    assert attention.call_args.kwargs.get("max_seqlen_q") == hint
    assert_same_bits(out, kiln.attention(*inputs, **layout, max_seqlen_q=hint))


def test_varlen_backward_entry_takes_what_the_forward_entry_gives(device):
    """Its lse has +inf in it, and ALiBi's shift; its rng_state brings back the mask."""
    inputs, lengths, layout = packed_call(device)
    slopes = torch.rand(4, device=device) / 8
    middle = 0.2, 0.125, True, -1, -1, 0.0, slopes
    out, lse, _, state = entries._flash_attn_varlen_forward(*inputs, *lengths, *middle)
    dout, gradients = torch.randn_like(out), [torch.full_like(x, math.nan) for x in inputs]
    arguments = dout, *inputs, out, lse, *gradients, *lengths, *middle, False
    entries._flash_attn_varlen_backward(*arguments, state)

    options = {"dropout": 0.2, "dropout_seed": state[:1], "causal": True, "alibi_slopes": slopes}
    named = dict(zip("qkv", gradients, strict=True))
    oracle_for(*inputs, **layout, **options).check_gradients(named, out, dout)
    with pytest.raises(ValueError, match=r"^rng_state\b"):
        entries._flash_attn_varlen_backward(*arguments)


def test_flash_attn_3_functions(device):
    inputs, lengths, layout = packed_call(device)
    used = {
        "seqused_q": integers([60, 0, 9, 1], device),
        "seqused_k": integers([99, 3, 0, 130], device),
    }
    theirs = {"softmax_scale": 0.1, "window_size": (30, 9), "attention_chunk": 64, "softcap": 5.0}
    ours = {"scale": 0.1, "window": (30, 9), "chunk": 64, "softcap": 5.0}
    hints = {"num_splits": 4, "sm_margin": 8}
    leaves = learned(*inputs)
    out = flash_attn_3.flash_attn_varlen_func(*leaves, *lengths, *used.values(), **theirs, **hints)
    check_training(Oracle(*inputs, **layout, **used, **ours), out, *leaves)

    inputs = draw(device, 70, 150)
    Oracle(*inputs, **ours).check_out(flash_attn_3.flash_attn_func(*inputs, **theirs, **hints))


def kept_by(randval, rate):
    assert randval.dtype == torch.uint8
    return randval <= math.floor(255 * (1 - rate))


def test_aiter_dense(device):
    q, k, v = learned(*draw(device, 70, 150))
    bias, sinks = learned(torch.randn(70, 150, device=device), torch.randn(4, device=device))
    out, lse, randval = aiter.flash_attn_func(
        *(q, k, v, 0.17, 0.1, True, torch.tensor([40, -1, 4]), bias),
        return_lse=True,
        return_attn_probs=True,
        sink_ptr=sinks,
    )
    assert randval.shape == (2, 4, 70, 150)
    options = {"dropout": 0.17, "kept": kept_by(randval, 0.17), "scale": 0.1, "causal": True}
    oracle = Oracle(q, k, v, **options, window=(40, None), leading_keys=4, bias=bias, sinks=sinks)
    oracle.check_lse(lse)
    check_training(oracle, out, q, k, v, bias=bias, sinks=sinks)


def test_aiter_varlen(device):
    inputs, lengths, layout = packed_call(device)
    leaves, given = learned(*inputs), torch.empty_like(inputs[0])
    slopes = torch.rand(4, 4, device=device)
    out, randval = aiter.flash_attn_varlen_func(
        *(*leaves, *lengths, 0, 0.2, 0.1, 5.0, True, (40, 7), None, slopes),
        return_attn_probs=True,
        out=given,
    )
    assert out is given
    assert randval.shape == (4, sum(QUERIES), max(KEYS))
    options = {"dropout": 0.2, "kept": kept_by(randval, 0.2), "scale": 0.1, "causal": True}
    options |= {"window": (40, None), "softcap": 5.0, "alibi_slopes": slopes}
    check_training(Oracle(*inputs, **layout, **options), out, *leaves)


def test_aiter_returns_only_what_is_asked_for(device):
    inputs = draw(device, 5, 5)
    assert torch.is_tensor(aiter.flash_attn_func(*inputs))
    _, randval = aiter.flash_attn_func(*inputs, return_attn_probs=True)
    assert (randval.numel(), randval.dtype) == (0, torch.uint8)
    assert (aiter.dtypes.bf16, aiter.dtypes.i32) == (torch.bfloat16, torch.int32)


def test_aiter_s_short_and_padded_sequences(device):
    inputs, lengths, layout = packed_call(device)
    out = torch.full_like(inputs[0], 7)
    aiter.flash_attn_varlen_func(*inputs, *lengths, min_seqlen_q=9, out=out)
    assert [bool((x == 7).all()) for x in out.split(QUERIES)] == [False, True, True, False]

    counts = [60, 0, 9, 1], [99, 3, 0, 130]
    logical = [offsets(x, device) for x in counts]
    used = {f"seqused_{side}": integers(x, device) for side, x in zip("qk", counts, strict=True)}
    padded = {f"{name}_padded": x for name, x in layout.items()}
    out = aiter.flash_attn_varlen_func(*inputs, *logical, 60, 130, **padded)
    Oracle(*inputs, **layout, **used).check_out(out)

    inputs = draw(device, 70, 150, batch=4)
    out = aiter.flash_attn_func(*inputs, cu_seqlens_q=logical[0], cu_seqlens_kv=logical[1])
    Oracle(*inputs, **used).check_out(out)


def test_unpadding_and_padding(device):
    (padded,) = learned(torch.randn(3, 4, 2, device=device))
    used = integers([[1, 1, 0, 0], [0, 0, 0, 0], [0, 1, 1, 0]], device)
    unused = integers([[0, 0, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]], device)
    tokens, indices, cu_seqlens, longest, seqused = bert_padding.unpad_input(padded, used, unused)
    assert (indices.tolist(), longest) == ([0, 1, 2, 9, 10], 3)
    assert_same_bits(
        [cu_seqlens, seqused], [offsets([3, 0, 2], device), integers([2, 0, 2], device)]
    )

    again, selected = bert_padding.pad_input(tokens, indices, 3, 4), (used + unused)[..., None]
    assert_same_bits(again, padded * selected)
    assert_same_bits(torch.autograd.grad(again, padded, padded)[0], padded * selected)


def test_unpadding_concatenated_sequences(device):
    padded, lengths = (
        torch.randn(2, 4, 2, device=device),
        integers([[1, 2, 0, 0], [4, 0, 0, 0]], device),
    )
    tokens, indices, cu_seqlens, longest = bert_padding.unpad_input_for_concatenated_sequences(
        padded, lengths
    )
    assert (indices.tolist(), longest) == ([0, 1, 2, 4, 5, 6, 7], 4)
    assert_same_bits(
        [tokens, cu_seqlens], [padded.flatten(0, 1)[indices], offsets([1, 2, 4], device)]
    )


DENSE = {"flash_attn": flash_attn, "flash_attn_3": flash_attn_3, "aiter": aiter}
MISTAKES = [
    *((library, "k", ValueError, lambda q: q.half()) for library in DENSE),
    *((library, "v", ValueError, lambda q: q[0]) for library in DENSE),
    *((library, "k", ValueError, lambda q: q.to("meta")) for library in DENSE),
    *((library, "q", ValueError, lambda q: q.to(torch.float8_e5m2)) for library in DENSE),
    *((library, "softmax_scale", TypeError, lambda q: "1") for library in DENSE),
    *((library, "window_size", ValueError, lambda q: (1,)) for library in DENSE),
    *((library, "window_size", TypeError, lambda q: (1.5, 0)) for library in DENSE),
    ("flash_attn", "dropout_p", ValueError, lambda q: 1.0),
    ("flash_attn", "alibi_slopes", ValueError, lambda q: q.new_ones(3)),
    ("flash_attn_3", "attention_chunk", ValueError, lambda q: -1),
    ("flash_attn_3", "qv", ValueError, lambda q: q[:1]),
    ("flash_attn_3", "k_descale", ValueError, lambda q: q),
    ("aiter", "bias", ValueError, lambda q: q.new_ones(3, 3).requires_grad_()),
    ("aiter", "sink_ptr", ValueError, lambda q: q.new_ones(3)),
]


@pytest.mark.parametrize(("library", "name", "error", "spoiled"), MISTAKES)
def test_errors_use_the_library_s_name_for_an_argument(device, library, name, error, spoiled):
    arguments = dict(zip("qkv", draw(device, 5, 5, heads=(2, 2)), strict=True))
    with pytest.raises(error, match=rf"^{name}\b"):
        DENSE[library].flash_attn_func(**arguments | {name: spoiled(arguments["q"])})


def test_errors_of_packed_and_backward_functions(device):
    q, k, v = draw(device, 5, 5, heads=(2, 2))
    qkv, lse = torch.stack([q, k, v], dim=2), torch.zeros(2, 2, 5, device=device)
    with pytest.raises(ValueError, match=r"^kv\b"):
        flash_attn.flash_attn_kvpacked_func(q, qkv)
    with pytest.raises(ValueError, match=r"^cu_seqlens\b"):
        flash_attn.flash_attn_varlen_qkvpacked_func(qkv[0], offsets([5], device).long(), 5)

    good = {"dout": q, "out": q, "softmax_lse": lse} | {
        name: q.clone() for name in ("dq", "dk", "dv")
    }
    for name, x in good.items():
        for bad in x.double(), x[:1]:
            with pytest.raises(ValueError, match=rf"^{name}\b"):
                call_as_ring_libraries_do(
                    entries._flash_attn_backward, q=q, k=k, v=v, dropout_p=0.0, **good | {name: bad}
                )


@pytest.fixture
def fresh_imports(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    with mock.patch.dict(sys.modules):
        yield


@pytest.fixture
def originals(fresh_imports, tmp_path, monkeypatch):
    """Makes it seem that some of the originals are installed."""
    files = {
        "flash_attn/__init__.py": "import flash_attn.models\nimport an_extension_that_is_missing",
        "flash_attn/models.py": "",
        "flashinfer/__init__.py": "from flashinfer import sampling",
        "flashinfer/sampling.py": "from flashinfer.cascade import merge_state",
        **{f"flashinfer/{name}.py": "" for name in ("decode", "mla", "page", "prefill")},
        "flashinfer/cascade.py": "merge_state = torch = 'its own'",
        "vllm/__init__.py": "",
        "vllm/vllm_flash_attn/__init__.py": "FA3_AVAILABLE = True",
        "vllm/vllm_flash_attn/cute.py": "",
        "vllm/vllm_flash_attn/flash_attn_interface.py": "flash_attn_varlen_func = None",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.usefixtures("originals")
def test_an_installed_original_keeps_all_but_its_attention():
    kiln.compat.install()
    kiln.compat.install()
    assert not {"flashinfer", "vllm"} & sys.modules.keys()

    inner = importlib.import_module("vllm.vllm_flash_attn.flash_attn_interface")
    outer = sys.modules["vllm"].vllm_flash_attn
    for module in inner, outer:
        assert module.flash_attn_varlen_func is vllm_flash_attn.flash_attn_varlen_func
    assert outer.FA3_AVAILABLE
    assert importlib.import_module("vllm.vllm_flash_attn.cute")

    original = importlib.import_module("flashinfer")
    assert original.merge_state is original.cascade.merge_state is flashinfer.merge_state
    assert original.sampling.merge_state == original.cascade.torch == "its own"
    kiln.compat.install()


@pytest.mark.usefixtures("originals")
def test_one_that_cannot_be_imported_is_replaced():
    kiln.compat.install("flash_attn")
    assert importlib.import_module("flash_attn.bert_padding") is bert_padding
    assert (sys.modules["flash_attn"], sys.modules.get("flash_attn.models")) == (flash_attn, None)
    assert not hasattr(importlib.import_module("flashinfer"), "merge_state")
    with pytest.raises(ValueError, match=r"^packages: expected some of aiter, .* got 'vllm'"):
        kiln.compat.install("vllm")


@pytest.mark.usefixtures("fresh_imports")
def test_install():
    sys.modules["flash_attn"] = types.ModuleType("flash_attn")
    with pytest.raises(ImportError, match="flash_attn is already imported"):
        kiln.compat.install()
    assert "aiter" not in sys.modules

    del sys.modules["flash_attn"]
    kiln.compat.install()
    kiln.compat.install()
    served = {
        "aiter": aiter,
        "aiter.dtypes": aiter.dtypes,
        "flash_attn": flash_attn,
        "flash_attn.bert_padding": bert_padding,
        "flash_attn.flash_attn_interface": entries,
        "flash_attn_interface": flash_attn_3,
        "flashinfer": flashinfer,
        "flashinfer.mla": flashinfer.mla,
        "vllm.vllm_flash_attn": vllm_flash_attn,
        "vllm.vllm_flash_attn.flash_attn_interface": vllm_flash_attn.flash_attn_interface,
    }
    assert {name: importlib.import_module(name) for name in served} == served
