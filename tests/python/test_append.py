"""Filling a cache, and rotary embedding."""

from functools import partial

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


@pytest.mark.parametrize("width", [torch.int64, torch.int32], ids=str)
@pytest.mark.parametrize("form", ["NHD", "HND", "pool"])
def test_slots_say_where_tokens_go(device, form, width):
    new = [normal(6, 3, size, device=device) for size in (40, 72)]
    slots = torch.tensor([23, -1, 0, 9, torch.iinfo(width).min + 5, 10], dtype=width, device=device)
    slabs = (24,) if form == "pool" else (6, 4)
    guards = [Guarded((*slabs, *x.shape[1:]), x.dtype, device) for x in new]
    caches = [guard.tensor.zero_() for guard in guards]
    if form == "HND":
        caches = [cache.transpose(1, 2) for cache in caches]
    kiln.append(*new, *caches, slot_mapping=slots, kv_layout="HND" if form == "HND" else "NHD")
    for x, guard in zip(new, guards, strict=True):
        expected = x.new_zeros(24, *x.shape[1:])
        expected[slots[slots >= 0]] = x[slots >= 0]
        assert_holds(guard, expected.view(*slabs, *x.shape[1:]))


@pytest.mark.parametrize("slot", [24, 2**31, 2**32 + 1])
def test_a_slot_past_the_cache_is_reported(device, slot):
    (guard,), (cache,) = caches_for("table", device, widths=[40])
    slots = torch.tensor([-1, slot], device=device)
    with reported("slot_mapping", device, "token"):
        kiln.append(normal(2, 3, 40, device=device), None, cache, None, slot_mapping=slots)
    assert not guard.result().any()


@pytest.mark.parametrize("by_token", [False, True], ids=["given", "measured"])
def test_keys_are_turned_scaled_and_written_at_once(device, by_token):
    k, v = (normal(50, 3, width, device=device) * 3 for width in (72, 40))
    k[7], angles = 0, torch.randn(99, 32, device=device)
    positions, slots = (torch.randperm(count, device=device)[:50] for count in (99, 64))
    caches = [torch.zeros(4, 3, 16, x.shape[2], dtype=torch.uint8, device=device) for x in (k, v)]
    descales = torch.rand(2, *(4, 3, 16) if by_token else (3,), device=device) + 0.5
    options = {"cos": angles.cos(), "sin": angles.sin(), "kv_layout": "HND", "kv_dtype": E4M3}
    options |= {"k_descale": descales[0], "v_descale": descales[1], "token_descales": by_token}
    kiln.append(k, v, *caches, positions, slot_mapping=slots, **options)

    place = slots // 16, slice(None), slots % 16
    for x, cache, given in zip((turned(k, angles[positions]), v), caches, descales, strict=True):
        descale = given[place] if by_token else given
        if by_token:
            needed = x.abs().amax(dim=2).float() / torch.finfo(E4M3).max
            torch.testing.assert_close(descale, needed, rtol=1e-5, atol=1e-20)
        stored = cache.view(E4M3).float()[place]
        torch.testing.assert_close(stored, (x / descale[..., None]).float(), rtol=2**-4, atol=2**-9)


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


@pytest.mark.parametrize("width", [64, 10])
def test_rotary_gives_zeros_at_a_negative_position(device, width):
    x, angles = normal(3, 9, width, device=device), torch.randn(4, width // 2, device=device)
    x[1] = torch.nan
    out = kiln.rotary(x, angles.cos(), angles.sin(), integers([2, -1, 0], device))
    assert torch.equal(out[1], torch.zeros_like(x[1]))
    assert out[::2].abs().amax(-1).all()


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
    by_slot = partial(kiln.append, k, None, cache, None, slot_mapping=at)
    for message, call in {
        "v_cache: expected a tensor": lambda: kiln.append(k, k, cache, None, at),
        "k_cache: expected the shape": lambda: kiln.append(k, None, cache[..., :4], None, at),
        "positions: expected dtype i32": lambda: kiln.append(k, None, cache, None, at.short()),
        "positions: expected a tensor": lambda: kiln.append(k, None, cache, None),
        "slot_mapping: .* excludes batch_indices": lambda: by_slot(batch_indices=at),
        "slot_mapping: .* excludes page ids": lambda: by_slot(block_table=at.view(1, 1)),
        "positions: expected a tensor,": lambda: by_slot(cos=angles[:, :2], sin=angles[:, :2]),
        "token_descales: they are for a cache in fp8": lambda: by_slot(token_descales=True),
        "k_cache: expected dtype e4m3": lambda: by_slot(kv_dtype=E4M3),
        "k_cache holds bytes, so kv_dtype": lambda: kiln.append(k, None, cache.byte(), None, at),
        "batch_indices: a k of three axes": lambda: kiln.append(k[0], None, cache, None, at),
        "cos: 5 pairs are too many": lambda: kiln.rotary(k, angles, angles, at),
        "x: expected the shape": lambda: kiln.rotary(k[0, 0], angles, angles, at),
        "x requires gradients": lambda: kiln.rotary(k.requires_grad_(), angles, angles, at),
    }.items():
        with pytest.raises(ValueError, match=f"^{message}"):
            call()
