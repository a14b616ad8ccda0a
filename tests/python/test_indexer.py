"""`kiln.select_keys`, against scores in float64."""

import pytest
import torch

import kiln
from kiln import _indexer
from support import E4M3, in_pages, offsets, wait_and_check


def problem(device, queries, keys, heads=(6, 2), width=48, dtype=torch.bfloat16, batch=2):
    """Small integers make every sum exact, and many ties."""
    q = torch.randint(-2, 3, (batch, queries, heads[0], width), device=device).to(dtype)
    k = torch.randint(-2, 3, (batch, keys, heads[1], width), device=device).to(dtype)
    return q, k, torch.randint(-2, 4, q.shape[:3], device=device).float()


def exact(q, k, weights, count, causal, descale=1):
    """For one sequence: its indices, and its scores."""
    grouped = q.double().unflatten(1, (k.shape[1], -1))
    products = torch.einsum("qhgd,khd->qhgk", grouped, k.double()).relu()
    scores = (products * weights.view(*grouped.shape[:3], 1)).sum(2) * descale
    ahead = torch.ones(len(q), len(k), device=q.device).triu(len(k) - len(q) + 1) > 0
    scores = scores.masked_fill(ahead[:, None] & causal, -torch.inf)
    padded = torch.nn.functional.pad(scores, (0, count), value=-torch.inf)
    best, places = (x[..., :count] for x in padded.sort(descending=True, stable=True))
    places = places.masked_fill(best.isinf(), 1 << 30).sort().values
    return places.masked_fill(places == 1 << 30, -1).int(), scores.float()


@pytest.mark.parametrize(("queries", "keys", "count"), [(7, 2300, 300), (37, 30, 16)])
def test_dense(device, queries, keys, count, causal):
    q, k, weights = problem(device, queries, keys)
    indices, scores = kiln.select_keys(q, k, weights, count, causal=causal, return_scores=True)
    for batch in range(2):
        wanted = exact(q[batch], k[batch], weights[batch], count, causal)
        torch.testing.assert_close((indices[batch], scores[batch]), wanted, atol=0, rtol=0)


@pytest.mark.parametrize("page_size", [None, 16, 128])
def test_ragged_in_fp8_a_few_queries_at_a_time(device, page_size, monkeypatch):
    monkeypatch.setattr(_indexer, "_MOST_SCORES", 1500)
    counts, lengths = [1, 0, 9, 3], [300, 5, 140, 0]
    q, k, weights = problem(device, 9, 300, (64, 1), 128, E4M3, batch=4)
    descale = 2.0 ** torch.randint(-2, 3, k.shape[:3], device=device)

    def packed(x, sizes):
        return torch.cat([own[:size].float() for own, size in zip(x, sizes, strict=True)]).to(x)

    if page_size:
        (keys, factors), layout = in_pages([k, descale[..., None]], lengths, page_size)
        layout["k_descale"] = factors[..., 0]
    else:
        keys, layout = packed(k, lengths), {"cu_seqlens_k": offsets(lengths, device)}
        layout |= {"k_descale": packed(descale, lengths), "max_seqlen_k": 300}
    layout["cu_seqlens_q"] = offsets(counts, device)
    spare = [*counts[:3], 5]  # Two tokens lie in no sequence.
    found = kiln.select_keys(
        packed(q, spare), keys, packed(weights, spare), 50, causal=True, **layout
    )
    *found, rest = found.split([*counts, 2])
    assert (rest == -1).all()
    for i, (count, length) in enumerate(zip(counts, lengths, strict=True)):
        factors = descale[i, :length, 0]
        wanted, _ = exact(q[i, :count], k[i, :length], weights[i, :count], 50, True, factors)
        assert torch.equal(found[i], wanted)


def test_its_indices_serve_attention_under_torch_compile(device):
    q, k, _ = problem(device, 20, 100, dtype=torch.float32)
    q, k, weights = torch.randn_like(q).requires_grad_(), torch.randn_like(k), q.new_ones(6)
    picked, scores = kiln.select_keys(q.detach(), k, weights, 10, return_scores=True)
    assert torch.equal(picked, scores.topk(10).indices.sort().values.int())

    def attend(q):
        return kiln.attention(q, k, k, key_indices=kiln.select_keys(q, k, weights, 10))

    mask = (scores >= scores.topk(10).values[..., -1:]).repeat_interleave(3, 2).transpose(1, 2)
    out = torch.compile(attend, fullgraph=True, backend="aot_eager")(q)
    torch.testing.assert_close(out, kiln.attention(q, k, k, mask=mask))


def test_bad_arguments_are_named(device):
    q, k, weights = problem(device, 3, 32)
    lengths = torch.tensor([32, 33], dtype=torch.int32, device=device)
    table = torch.tensor([[0], [2]], dtype=torch.int32, device=device)

    def select(changes):
        kiln.select_keys(**{"q": q, "k": k, "weights": weights, "count": 4} | changes)
        wait_and_check(device)

    for name, changes in [
        ("count", {"count": -1}),
        ("k", {"k": k[..., :32]}),
        ("k", {"k": k.repeat(1, 1, 2, 1)}),
        ("weights", {"weights": weights[..., :5]}),
        ("max_seqlen_k", {"max_seqlen_k": 31}),
        ("seqused_k", {"seqused_k": lengths}),
        ("block_table", {"block_table": table, "seqused_k": lengths - 1}),
    ]:
        with pytest.raises(ValueError, match=rf"^{name}\b"):
            select(changes)
