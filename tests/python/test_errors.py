"""A bad argument is refused by name, before anything is written."""

import math

import pytest
import torch

import kiln
from support import draw

# What is wrong: the argument, the error, and how to make it from a good one.
MISTAKES = {
    "not a tensor": (TypeError, lambda x: x.tolist()),
    "three axes": (ValueError, lambda x: x[0]),
    "nine axes": (ValueError, lambda x: x[None, None, None, None, None]),
    "int32": (ValueError, lambda x: x.int()),
    "float64": (ValueError, lambda x: x.double()),
    "meta device": (ValueError, lambda x: x.to("meta")),
    "sparse": (ValueError, lambda x: x.to_sparse()),
    "too wide": (ValueError, lambda x: x.repeat(1, 1, 1, 10)),
}


@pytest.fixture
def arguments(device):
    q, k, v = draw(device, 6, 9)
    return {"q": q, "k": k, "v": v, "out": torch.zeros_like(q)}


def assert_refused(arguments, error, name, **changes):
    with pytest.raises(error, match=rf"\b{name}\b"):
        kiln.attention(**arguments | changes)
    assert not arguments["out"].any()


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("name", ["q", "k", "v", "out"])
def test_bad_tensor(arguments, name, mistake):
    error, spoil = MISTAKES[mistake]
    assert_refused(arguments, error, name, **{name: spoil(arguments[name])})


@pytest.mark.parametrize("name", ["k", "v", "out"])
def test_dtypes_differ(arguments, name):
    assert_refused(arguments, ValueError, name, **{name: arguments[name].half()})


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["k", "v", "out"])
def test_devices_differ(arguments, device, name):
    elsewhere = arguments[name].to("cuda" if device == "cpu" else "cpu")
    assert_refused(arguments, ValueError, name, **{name: elsewhere})


@pytest.mark.parametrize(
    ("name", "axis"), [("k", 0), *((n, a) for n in ("v", "out") for a in range(3))]
)
def test_extents_differ(arguments, name, axis):
    assert_refused(arguments, ValueError, name, **{name: arguments[name].narrow(axis, 0, 1)})


@pytest.mark.parametrize("kv_heads", [0, 3, 8])
def test_kv_heads_do_not_divide_heads(arguments, device, kv_heads):
    _, k, v = draw(device, 6, 9, heads=(4, kv_heads))
    assert_refused(arguments, ValueError, "k", k=k, v=v)


def test_out_overlaps_itself(arguments):
    out = arguments["out"]
    assert_refused(arguments, ValueError, "out", out=out[:, :1].expand_as(out))


@pytest.mark.parametrize(
    ("error", "name", "value"),
    [
        (TypeError, "causal", "no"),
        (TypeError, "scale", "0.5"),
        (TypeError, "scale", torch.ones(())),
        (ValueError, "scale", math.nan),
        (ValueError, "scale", math.inf),
        (ValueError, "scale", 1e300),
        (TypeError, "window", 5),
        (TypeError, "window", (1, 2, 3)),
        (TypeError, "window", (1.5, 2)),
        (ValueError, "window", (-2, 0)),
        (ValueError, "window", (0, -(2**70))),
        (ValueError, "leading_keys", 4),
        (TypeError, "chunk", 4.0),
        (ValueError, "chunk", -4),
        (TypeError, "top_left", 1),
        (ValueError, "query_offset", 2**29),
        (ValueError, "key_offset", -(2**70)),
        (ValueError, "softcap", -1),
        (ValueError, "dropout", 1),
        (ValueError, "dropout", math.nan),
        (TypeError, "dropout_seed", 0.5),
        (ValueError, "dropout_seed", 2**64),
        (ValueError, "min_seqlen_q", -1),
        (ValueError, "kv_layout", "nhd"),
        (TypeError, "pack_gqa", "yes"),
        (TypeError, "bias", 0.5),
        (TypeError, "seqused_k", [9, 9]),
        (TypeError, "window_size", None),
    ],
)
def test_bad_option(arguments, error, name, value):
    assert_refused(arguments, error, name, **{name: value})
    with pytest.raises(error, match=rf"\b{name}\b"):
        kiln.attention(**arguments | {"out": None, name: value})


def zeros(*shape, dtype=torch.int32):
    return torch.zeros(shape, dtype=dtype)


# Between them, these compile four kernels.
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("bias", {"bias": zeros(6, 8, dtype=torch.float32)}),
        ("bias", {"bias": zeros(3, 6, 9, dtype=torch.float32)}),
        ("bias", {"bias": zeros(1, 1, 1, 6, 9, dtype=torch.float32)}),
        ("bias", {"bias": zeros(6, 9)}),
        ("mask", {"mask": zeros(6, 9, dtype=torch.float32)}),
        ("mask", {"mask": zeros(5, 9, dtype=torch.bool)}),
        ("mask_bits: it has a byte for each key", {"mask_bits": zeros(9, dtype=torch.uint8)}),
        ("mask and mask_bits", {"mask": zeros(9), "mask_bits": zeros(2)}),
        ("mask_offsets", {"mask_offsets": zeros(3)}),
        ("seqused_k", {"seqused_k": zeros(2, dtype=torch.int16)}),
        ("seqused_k", {"seqused_k": zeros(3)}),
        ("seqused_k", {"seqused_k": zeros()}),
        ("alibi_slopes", {"alibi_slopes": zeros(4)}),
        ("alibi_slopes", {"alibi_slopes": zeros(1, dtype=torch.float32)}),
        ("alibi_slopes", {"alibi_slopes": zeros(4, 2, dtype=torch.float32)}),
        ("cu_seqlens_q", {"cu_seqlens_q": zeros(3)}),
        ("cu_seqlens_k", {"cu_seqlens_k": zeros(3)}),
        ("last_page_len", {"last_page_len": zeros(2)}),
        ("page_indptr", {"page_indptr": zeros(3)}),
        ("page_indices", {"page_indices": zeros(3)}),
        (
            "block_table and page_indptr",
            {"block_table": zeros(2, 1), "page_indptr": zeros(3), "page_indices": zeros(2)},
        ),
    ],
)
def test_bad_tensor_among_the_options(arguments, device, name, changes):
    assert_refused(arguments, ValueError, name, **{n: x.to(device) for n, x in changes.items()})


@pytest.fixture
def backward_arguments(arguments):
    q = arguments["q"]
    lse = torch.zeros(2, 4, 6, device=q.device)
    rows = {"lse": lse, "lse_gradient": lse}
    gradients = {f"{name}_gradient": torch.zeros_like(arguments[name]) for name in "qkv"}
    return arguments | rows | gradients | {"out_gradient": torch.ones_like(q)}


def assert_backward_refused(arguments, error, name, **changes):
    with pytest.raises(error, match=rf"\b{name}\b"):
        kiln.attention_backward(**arguments | changes)
    assert not any(arguments[f"{name}_gradient"].any() for name in "qkv")


@pytest.mark.parametrize("mistake", ["not a tensor", "three axes", "int32", "meta device"])
@pytest.mark.parametrize(
    "name", ["out", "lse", *(f"{name}_gradient" for name in ("out", "lse", "q", "k", "v"))]
)
def test_bad_tensor_in_backward(backward_arguments, name, mistake):
    error, spoil = MISTAKES[mistake]
    spoiled = spoil(backward_arguments[name])
    assert_backward_refused(backward_arguments, error, name, **{name: spoiled})


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("wanted", {"wanted": []}),
        ("wanted", {"wanted": ["q", "k", "v", "mask"]}),
        ("bias", {"wanted": ["q", "k", "v", "bias"]}),
        ("v_gradient", {"wanted": ["q", "k"]}),
        ("dropout_seed", {"dropout": 0.5}),
        ("block_table", {"block_table": zeros(2, 1)}),
    ],
)
def test_bad_option_in_backward(backward_arguments, name, changes):
    assert_backward_refused(backward_arguments, ValueError, name, **changes)
