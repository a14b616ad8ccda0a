"""Dropout's generator, the statistics of its mask, and its state."""

import itertools
import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import kiln
from oracle import Oracle
from support import (
    as_saved,
    assert_same_bits,
    differentiate,
    draw,
    learned,
    load,
    offsets,
    poisoned_allocations,
)

SEED = 0x0123456789ABCDEF
WORD = 2**32 - 1

# Philox-4x32-10's counter, key and result, as published with the Random123 library.
KNOWN_ANSWERS = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([WORD] * 4, [WORD] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


def philox(counter, key):
    """On int64 tensors of unsigned words."""
    a, b, c, d = counter
    for step in range(10):
        first, second = c * 0xCD9E8D57, a * 0xD2511F53
        keys = key[0] + step * 0x9E3779B9, key[1] + step * 0xBB67AE85
        words = (first >> 32) ^ b ^ keys[0], first, (second >> 32) ^ d ^ keys[1], second
        a, b, c, d = (word & WORD for word in words)
    return torch.stack([a, b, c, d])


def expected_mask(rate, batches, heads, rows, cols):
    """The mask for SEED, over four ranges."""
    axes = (torch.tensor(axis) for axis in (batches, heads, rows, cols))
    batch, head, row, col = torch.meshgrid(*axes, indexing="ij")
    words = philox((col & ~9, row & ~8, head, batch), (SEED & WORD, SEED >> 32))
    word = words.gather(0, (row // 8 % 2 * 2 + col // 8 % 2)[None])[0]
    return (word >> col % 2 * 16) & 0xFFFF >= round(rate * 2**16)


def mask_of(device, rate, seed=SEED, shape=(4, 4, 256, 256)):
    batch, heads, queries, keys = shape
    return kiln.dropout_mask(torch.empty(batch, queries, heads, 1, device=device), keys, rate, seed)


def assert_share(events, chance):
    deviation = math.sqrt(chance * (1 - chance) / events.numel())
    assert events.double().mean().item() == pytest.approx(chance, abs=5 * deviation)


@pytest.mark.parametrize(("counter", "key", "answer"), KNOWN_ANSWERS)
def test_philox_gives_the_known_answers(device, counter, key, answer):
    assert philox(torch.tensor(counter), key).tolist() == answer
    counters = torch.tensor(counter, device=device).int()[:, None, None].repeat(1, 64, 16)
    words = torch.zeros_like(counters)
    load("random_words")(counters, words, torch.tensor(key).int().view(torch.int64).item())
    assert (words.long() & WORD).flatten(1).T.tolist() == [answer] * 1024


def test_the_mask_is_a_function_of_seed_and_place(device):
    shape = 2, 3, 70, 131
    expected = expected_mask(0.3, *map(range, shape)).to(device)
    assert torch.equal(mask_of(device, 0.3, shape=shape), expected)

    q, packing = torch.empty(75, 3, 1, device=device), offsets([5, 70], device)
    packed = kiln.dropout_mask(q, 131, 0.3, SEED, cu_seqlens_q=packing)
    assert torch.equal(packed, torch.cat([expected[0, :, :5], expected[1]], dim=1))


@pytest.mark.parametrize("rate", [0.001, 0.17, 0.5, 0.99])
def test_share_kept(device, rate):
    assert_share(mask_of(device, rate), 1 - rate)


def test_choices_are_independent(device):
    """Even those that come from one draw, which lie 1, 8 or 9 apart."""
    mask = mask_of(device, 0.5)
    for shift in itertools.product([0, 1], [0, 1], [0, 1, 8], [0, 1, 2, 7, 8, 9, 16, 64]):
        if any(shift):
            assert_share(mask == mask.roll(shift, (0, 1, 2, 3)), 0.5)
    assert_share((mask == mask.mT)[..., :128, 128:], 0.5)
    for seed in SEED + 1, SEED + 2**32:
        assert_share(mask == mask_of(device, 0.5, seed), 0.5)


def test_calls_follow_the_generator(device):
    inputs = draw(device, 100, 100)
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append([kiln.attention(*inputs, dropout=0.3) for _ in range(2)])
    assert_same_bits(*runs)
    assert not torch.equal(*runs[0])


@pytest.mark.gpu
def test_each_replay_of_a_graph_has_its_own_mask():
    q, k, v = draw("cuda", 100, 100)

    def step():
        return differentiate(q, k, v, q, dropout=0.3)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    outs = []
    for seed in 1, 2:
        torch.manual_seed(seed)
        expected = step()
        torch.manual_seed(seed)
        graph.replay()
        assert_same_bits(captured, expected)
        outs.append(captured[0].clone())
    graph.replay()
    assert not any(torch.equal(*pair) for pair in itertools.combinations([*outs, captured[0]], 2))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_replays_the_masks(device, reentrant):
    inputs = draw(device, 100, 100)

    def two_layers(q, k, v):
        return kiln.attention(kiln.attention(q, k, v, dropout=0.3), k, v, dropout=0.3)

    def gradients(run):
        leaves = learned(*inputs)
        torch.manual_seed(1)
        out = run(*leaves)
        kiln.attention(*inputs, dropout=0.3)  # The generator moves on.
        out.backward(inputs[0])
        return [x.grad for x in leaves]

    checkpointed = gradients(lambda *x: checkpoint(two_layers, *x, use_reentrant=reentrant))
    assert_same_bits(checkpointed, gradients(two_layers))


def test_last_rows_of_a_mask_past_32_bits(device):
    """Forward and backward both use the mask of these places, though none could hold it whole."""
    length, rows, keys = 70_000, slice(-100, None), slice(-150, None)
    q, k, v = draw(device, length, length, batch=1, heads=(1, 1))
    out_gradient = torch.zeros_like(q)
    out_gradient[:, rows].normal_()
    options = {"window": (50, 0), "dropout": 0.3, "dropout_seed": SEED}
    out, _, gradients = differentiate(q, k, v, out_gradient, **options)

    kept = expected_mask(0.3, [0], [0], range(length)[rows], range(length)[keys]).to(device)
    oracle = Oracle(q[:, rows], k[:, keys], v[:, keys], kept=kept, **options)
    oracle.check_out(out[:, rows])
    ends = {name: x[:, rows if name == "q" else keys] for name, x in gradients.items()}
    out = as_saved(kiln.attention(*learned(q, k, v), **options))
    oracle.check_gradients(ends, out[:, rows], out_gradient[:, rows])


@pytest.mark.parametrize("queries", [1, 9])
def test_a_tile_of_fewer_rows_than_share_a_draw(device, queries):
    q, k, v = draw(device, queries, 300, dtype=torch.float32, heads=(2, 2))
    options = {"dropout": 0.5, "dropout_seed": SEED, "top_left": True, "split": True}
    with poisoned_allocations():
        out = kiln.attention(q, k, v, **options)
    longer = kiln.attention(q.repeat(1, 200, 1, 1), k, v, **options | {"split": False})
    torch.testing.assert_close(out, longer[:, :queries])
