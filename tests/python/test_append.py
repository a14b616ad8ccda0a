"""Filling a cache, and rotary embedding."""

import pytest
import torch

import kiln
from support import E4M3, E5M2, Guarded, assert_holds, integers, normal, reported
from textbook import turned

PAGES = [[5, 0, 3], [1, 4, 2]]  # Of four tokens each.


def layout_of(kind, device):
    if kind == "table":
        return {"block_table": integers(PAGES, device)}
    if kind == "list":
        pages = integers(PAGES, device).flatten()
        return {"page_indptr": integers([0, 3, 6], device), "page_indices": pages}
    return {}


def caches_for(kind, device, widths=(40, 72)):
    slabs = (2, 12) if kind == "dense" else (6, 4)
    caches = [Guarded((*slabs, 3, width), torch.bfloat16, device) for width in widths]
    return caches, [cache.tensor.zero_() for cache in caches]


def place_of(kind, batch, position):
    return (batch, position) if kind == "dense" else (PAGES[batch][position // 4], position % 4)


@pytest.mark.parametrize("packed", [False, True], ids=["rows", "packed"])
@pytest.mark.parametrize("kind", ["dense", "table", "list"])
def test_tokens_land_in_their_places_and_nowhere_else(device, kind, packed):
    new = [normal(2, 3, 3, width, device=device) for width in (40, 72)]
    positions = [[3, 4, -1], [11, 0, 7]]
    guards, caches = caches_for(kind, device)
    expected = [cache.clone() for cache in caches]
    for x, cache in zip(new, expected, strict=True):
        for batch, token in (0, 0), (0, 1), (1, 0), (1, 1), (1, 2):
            cache[place_of(kind, batch, positions[batch][token])] = x[batch, token]

    positions, options = integers(positions, device), layout_of(kind, device)
    if packed:
        new, positions = [x.flatten(0, 1) for x in new], positions.flatten()
        options["batch_indices"] = integers([0, 0, 0, 1, 1, 1], device)
    else:
        caches, options["kv_layout"] = [cache.transpose(1, 2) for cache in caches], "HND"
    kiln.append(*new, *caches, positions, **options)
    for guard, cache in zip(guards, expected, strict=True):
        assert_holds(guard, cache)


@pytest.mark.parametrize("kind", [E4M3, E5M2], ids=["e4m3", "e5m2"])
def test_an_fp8_cache_is_scaled_and_saturates(device, kind):
    largest = torch.finfo(kind).max
    k = torch.tensor([1e6, -1e6, 3.0, 0.0], device=device).expand(1, 1, 2, 4).bfloat16()
    caches = [torch.zeros(1, 1, 2, 4, dtype=kind, device=device) for _ in "kv"]
    descale = torch.tensor([1.0, 2.0], device=device)
    kiln.append(k, k, *caches, integers(0, device), k_descale=descale)
    rows = [[largest, -largest, middle, 0] for middle in (3, 1.5, 3, 3)]
    assert torch.cat([x.float() for x in caches]).view(4, 4).tolist() == rows


@pytest.mark.parametrize("interleaved", [False, True], ids=["halves", "interleaved"])
@pytest.mark.parametrize(("width", "pairs"), [(64, 32), (128, 16), (7, 3)])
def test_rotary(device, width, pairs, interleaved):
    x, angles = (
        normal(2, 70, 3, width, device=device).float(),
        torch.randn(99, pairs, device=device),
    )
    positions = torch.randint(99, (2, 70), dtype=torch.int32, device=device)
    tables, expected = (angles.cos(), angles.sin()), turned(x, angles[positions], interleaved)
    out = kiln.rotary(x, *tables, positions, interleaved=interleaved)
    torch.testing.assert_close(out, expected.float())
    assert torch.equal(kiln.rotary(x[1], *tables, positions[1], interleaved=interleaved), out[1])

    caches = [x.new_zeros(2, 99, 3, width) for _ in "kv"]
    first = x[:, :1]
    options = {"cos": tables[0], "sin": tables[1], "interleaved": interleaved}
    kiln.append(first, first, *caches, positions[:, :1], **options)
    assert torch.equal(caches[0].sum(1), out[:, 0])
    assert torch.equal(caches[1].sum(1), x[:, 0])


@pytest.mark.parametrize("position", [12, 2**31 - 1])
@pytest.mark.parametrize("kind", ["dense", "table", "list"])
def test_a_full_cache_is_reported_and_unharmed(device, kind, position):
    k = normal(2, 1, 3, 40, device=device)
    (guard,), (cache,) = caches_for(kind, device, widths=[40])
    with reported("positions", device):
        kiln.append(
            k, None, cache, None, integers([[-1], [position]], device), **layout_of(kind, device)
        )
    assert not guard.result().any()


@pytest.mark.parametrize("page", [6, -1])
def test_so_is_a_bad_page(device, page):
    k, table = normal(2, 1, 3, 40, device=device), integers([[0], [page]], device)
    (guard,), (cache,) = caches_for("table", device, widths=[40])
    with reported("block_table", device):
        kiln.append(k, None, cache, None, integers([[-1], [2]], device), block_table=table)
    assert not guard.result().any()


def test_refusals():
    k, cache = normal(2, 1, 3, 8, device="cpu"), normal(2, 5, 3, 8, device="cpu")
    at, angles = integers(0, "cpu"), torch.zeros(4, 5)
    for message, call in {
        "v_cache: expected a tensor": lambda: kiln.append(k, k, cache, None, at),
        "k_cache: expected the shape": lambda: kiln.append(k, None, cache[..., :4], None, at),
        "positions: expected dtype i32": lambda: kiln.append(k, None, cache, None, at.long()),
        "batch_indices: a k of three axes": lambda: kiln.append(k[0], None, cache, None, at),
        "cos: 5 pairs are too many": lambda: kiln.rotary(k, angles, angles, at),
        "x: expected the shape": lambda: kiln.rotary(k[0, 0], angles, angles, at),
        "x requires gradients": lambda: kiln.rotary(k.requires_grad_(), angles, angles, at),
    }.items():
        with pytest.raises(ValueError, match=f"^{message}"):
            call()
