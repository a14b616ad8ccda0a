"""Offsets, lengths and page ids live on the device. Bad ones are reported, and do no harm."""

import pytest
import torch

import kiln
from support import (
    Guarded,
    amid_poison,
    assert_same_bits,
    check_attention,
    integers,
    normal,
    reported,
)

HUGE = 2**31 - 1

# Two sequences of 20 queries and 32 keys, in each layout: q's shape, k's, and the metadata.
LAYOUTS = {
    "dense": ((2, 20), (2, 32), {"seqused_q": [20, 20], "seqused_k": [32, 32]}),
    "packed": ((40,), (64,), {"cu_seqlens_q": [0, 20, 40], "cu_seqlens_k": [0, 32, 64]}),
    "table": ((2, 20), (4, 16), {"block_table": [[0, 1], [2, 3]], "seqused_k": [32, 32]}),
    "list": (
        (2, 20),
        (4, 16),
        {"page_indptr": [0, 2, 4], "page_indices": [0, 1, 2, 3], "last_page_len": [16, 16]},
    ),
}

# Each spoils only the second sequence.
MISTAKES = [
    *(("dense", "seqused_q", [20, bad]) for bad in (21, -1, HUGE)),
    *(("dense", "seqused_k", [32, bad]) for bad in (33, -1, HUGE)),
    *(("packed", "cu_seqlens_q", [0, 20, bad]) for bad in (41, HUGE)),
    *(("packed", "cu_seqlens_k", [0, 32, bad]) for bad in (65, 31, -HUGE, HUGE)),
    *(("table", "seqused_k", [32, bad]) for bad in (33, HUGE)),
    *(("table", "block_table", [[0, 1], [2, bad]]) for bad in (4, -1, HUGE)),
    *(("list", "page_indptr", [0, 2, bad]) for bad in (5, 1, -HUGE, HUGE)),
    *(("list", "page_indices", [0, 1, bad, 3]) for bad in (4, -1, HUGE)),
    *(("list", "last_page_len", [16, bad]) for bad in (17, -1, HUGE)),
]


def call_in(layout, device):
    queries, keys, metadata = LAYOUTS[layout]
    shapes = (*queries, 4, 64), (*keys, 2, 64), (*keys, 2, 64)
    inputs = [amid_poison(normal(*shape, device=device)) for shape in shapes]
    return inputs, {name: integers(values, device) for name, values in metadata.items()}


@pytest.mark.parametrize(("layout", "name", "values"), MISTAKES, ids=str)
def test_bad_metadata(device, layout, name, values):
    inputs, options = call_in(layout, device)
    expected, _ = check_attention(*inputs, **options)
    options[name] = amid_poison(integers(values, device))
    guarded = Guarded(expected.shape, expected.dtype, device)
    with reported(name, device):
        kiln.attention(*inputs, **options, out=guarded.tensor)
    out = guarded.result()
    assert out.isfinite().all()  # So nothing around the inputs was read.
    assert_same_bits(out.chunk(2)[0], expected.chunk(2)[0])


@pytest.mark.parametrize("bad", [19, -HUGE])
def test_query_offsets_that_fall(device, bad):
    """Sequences then overlap, so no row has one right value."""
    inputs, options = call_in("packed", device)
    options["cu_seqlens_q"] = integers([0, 20, bad], device)
    guarded = Guarded(inputs[0].shape, inputs[0].dtype, device)
    with reported("cu_seqlens_q", device):
        kiln.attention(*inputs, **options, out=guarded.tensor)
    assert guarded.result().isfinite().all()


@pytest.mark.parametrize("name", ["bias", "mask", "mask_bits", "mask_offsets"])
def test_a_mask_or_bias_for_shorter_sequences(device, name):
    inputs, options = call_in("packed", device)
    options["cu_seqlens_k"] = integers([0, 16, 64], device)
    bits = torch.full((40, 2), 255, dtype=torch.uint8, device=device)
    options |= {
        "bias": {"bias": amid_poison(torch.zeros(40, 16, device=device))},
        "mask": {"mask": torch.ones(40, 16, dtype=torch.bool, device=device)},
        "mask_bits": {"mask_bits": bits},
        "mask_offsets": {
            "mask_bits": bits.flatten(),
            "mask_offsets": integers([0, 40, 80], device),
        },
    }[name]
    guarded = Guarded(inputs[0].shape, inputs[0].dtype, device)
    with reported(name, device):
        kiln.attention(*inputs, **options, out=guarded.tensor)
    assert guarded.result().isfinite().all()


@pytest.mark.parametrize("name", ["cu_seqlens_q", "cu_seqlens_k"])
def test_bad_metadata_in_backward(device, name):
    inputs, options = call_in("packed", device)
    out, lse = check_attention(*inputs, **options)
    options[name][2] = HUGE
    guards = {
        f"{x_name}_gradient": Guarded(x.shape, x.dtype, device)
        for x_name, x in zip("qkv", inputs, strict=True)
    }
    written = {x_name: guard.tensor for x_name, guard in guards.items()}
    with reported(name, device):
        kiln.attention_backward(out, *inputs, out, lse, **written, **options)
    assert all(guard.result().isfinite().all() for guard in guards.values())


@pytest.mark.gpu
def test_a_graph_reads_and_checks_the_lengths_of_each_replay():
    """A capture fails at any synchronisation or readback."""
    q, (k, v) = normal(2, 1, 4, 64, device="cuda"), normal(2, 128, 16, 2, 64, device="cuda")
    lengths = integers([64, 64], "cuda")
    layout = {"block_table": torch.randperm(128).view(2, 64).int().cuda(), "seqused_k": lengths}
    kiln.attention(q, k, v, **layout)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = kiln.attention(q, k, v, **layout)

    lengths.fill_(900)
    graph.replay()
    assert_same_bits(out, check_attention(q, k, v, **layout)[0])
    lengths[1] = 1025
    with reported("seqused_k", "cuda"):
        graph.replay()
