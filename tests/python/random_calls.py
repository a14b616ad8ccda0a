"""Calls of `kiln.attention` drawn at random, with NaN in all the memory that must not matter."""

import math
import os
import random

import pytest
import torch
from torch.nn.functional import pad

from support import amid_poison, integers, offsets

DTYPES = [torch.float16, torch.bfloat16, torch.float32]
PAGE_SIZES = [1, 2, 3, 8, 16, 48, 64, 100, 128, 256]
BAD_PAGES = [-1, 2**31 - 1]


def pack_bits(mask):
    bits = pad(mask, (0, -mask.shape[-1] % 8)).unflatten(-1, (-1, 8))
    return (bits * 2 ** torch.arange(8, device=mask.device)).sum(dim=-1).to(torch.uint8)


def heads_first(x):
    return amid_poison(x.transpose(-2, -3)).transpose(-2, -3)


def expanded(x):
    return amid_poison(x[..., :1, :]).expand_as(x)


def misaligned(x):
    return amid_poison(x, aligned=False)


def by_column(x):
    return amid_poison(x.mT).mT


class RandomCall:
    """`inputs` are q, k and v. A seed gives the same call on any device, but for its batch size."""

    def __init__(self, seed, device, *, backward=False, crowd=1):
        self._random, self._device, self._backward = random.Random(seed), device, backward
        self._generator = torch.Generator().manual_seed(seed)
        self.options = {}
        self._draw_sizes(crowd)
        self._draw_positions()
        self._draw_tensors()
        self._draw_scores()
        self._draw_mask()

    def __str__(self):
        def show(x):
            if not torch.is_tensor(x):
                return x
            is_short = x.dtype == torch.int32 and x.numel() < 100
            return x.tolist() if is_short else f"{x.dtype} {tuple(x.shape)}, strides {x.stride()}"

        named = dict(zip("qkv", self.inputs, strict=True)) | self.options
        return "\n".join(f"{name}: {show(x)}" for name, x in named.items())

    def chance(self, share):
        return self._random.random() < share

    def out_gradient(self):
        return self._store(self._like_queries(self._value_dim))

    def lse_gradient(self):
        return self._like_queries(1)[..., 0].mT.float()

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _up_to(self, most):
        """Favours the ends, and the edges of tiles."""
        edge = self._pick(16, 64, 128) * self._pick(1, 1, 2, 3) + self._pick(-1, 0, 1)
        anywhere = self._random.randint(0, most)
        return min(most, self._pick(0, 1, edge, edge, most, most, anywhere, anywhere, anywhere))

    def _normal(self, *shape, dtype=None):
        return torch.randn(shape, generator=self._generator).to(self._device, dtype or self._dtype)

    def _head_size(self):
        usual = self._pick(32, 40, 64, 64, 72, 80, 96, 128, 128, 160, 192, 256)
        if not self._backward and self.chance(0.06):
            return 512
        return self._pick(usual, usual, self._random.randint(1, 256), self._random.randint(1, 20))

    def _draw_sizes(self, crowd):
        self._dtype = self._pick(*DTYPES, *DTYPES[:2])
        self._head_dim = self._value_dim = self._head_size()
        if self.chance(0.25):
            self._value_dim = self._head_size()
        self._kv_heads = self._pick(1, 2, 3)
        self._heads = self._kv_heads * self._pick(1, 1, 1, 2, 3, 4, 5, 7, 8, 16)
        queries, keys = self._pick(1, 5, 40, 140, 140, 300), self._pick(5, 40, 140, 300, 300, 600)
        batch = self._random.randint(1, 5)
        while batch * self._heads * queries * keys > 2**20:
            batch, queries = (batch - 1, queries) if batch > 2 else (batch, queries // 2)
        self._batch = batch * crowd

        self._long_batch = self._random.randrange(self._batch)  # So that few calls are empty.
        self._query_layout = self._pick("dense", "packed")
        paged = [] if self._backward else ["table", "list"]
        self._key_layout = self._pick("dense", "packed", self._query_layout, *paged)
        self._query_rooms, self._query_counts = self._lengths("q", self._query_layout, queries)
        self._key_rooms, self._key_counts = self._lengths("k", self._key_layout, keys)
        if self._heads > self._kv_heads:
            self.options["pack_gqa"] = self._pick(None, False, True, True)
        if self.chance(0.1) and len(set(self._query_counts)) > 1:
            self.options["min_seqlen_q"] = min(self._query_counts)

    def _lengths(self, side, layout, most):
        """How many tokens each sequence owns, and how many of those it uses."""
        rooms = [self._up_to(most) for _ in range(self._batch)]
        rooms[self._long_batch] = max(rooms[self._long_batch], self._random.randint(1, most))
        if layout == "dense":
            rooms = [max(rooms)] * self._batch
        if layout != "table" and self.chance(0.7):
            return rooms, rooms
        counts = [self._up_to(room) for room in rooms]
        counts[self._long_batch] = rooms[self._long_batch] - rooms[self._long_batch] // 3
        self.options[f"seqused_{side}"] = amid_poison(integers(counts, self._device))
        return rooms, counts

    def _draw_positions(self):
        options = self.options
        options["causal"] = self.chance(0.45)
        if self.chance(0.35):
            left, right = (self._pick(None, self._up_to(20), self._up_to(300)) for _ in "lr")
            options["window"] = left, right
            if left is not None and self.chance(0.25):
                options["leading_keys"] = self._up_to(70)
        if self.chance(0.15):
            options["chunk"] = self._pick(1, 7, 32, 100, 128, 256)
        if self.chance(0.2):
            options["top_left"] = True
        if self.chance(0.2):
            options["key_offset"] = self._pick(0, -50, 77, 10**8)
            options["query_offset"] = options["key_offset"] + self._pick(-40, -3, 1, 9, 130)

    def _keys_behind(self, batch):
        """How many of a sequence's keys lie before its first query's window or chunk."""
        option, keys = self.options.get, self._key_counts[batch]
        query = 0 if option("top_left") else keys - self._query_counts[batch]
        query += option("query_offset", 0)
        left, chunk, earliest = option("window", [None])[0], option("chunk"), -math.inf
        if left is not None and not option("leading_keys"):
            earliest = query - left
        if chunk:
            earliest = max(earliest, query // chunk * chunk)
        return min(max(earliest - option("key_offset", 0), 0), keys)

    def _places(self, side, layout, rooms):
        """(slabs and tokens, or only tokens; a function from a sequence's tokens to an index)"""
        if layout == "dense":
            return (self._batch, rooms[0]), lambda batch, tokens: (batch, tokens)
        if layout == "packed":
            starts = offsets(rooms, "cpu", start=self._pick(0, 0, 0, 3))
            self.options[f"cu_seqlens_{side}"] = amid_poison(starts.to(self._device))
            total = starts[-1].item() + self._pick(0, 1, 200)
            return (total,), lambda batch, tokens: (starts[batch] + tokens,)
        return self._pages(layout, rooms)

    def _pages(self, layout, rooms):
        size = self._pick(*PAGE_SIZES)
        owned = [-(-room // size) for room in rooms]
        ids = list(range(sum(owned) + 3))
        shape = len(ids), size
        self._random.shuffle(ids)
        table = torch.full((self._batch, max(owned) + 1), self._pick(*BAD_PAGES), dtype=torch.int32)
        for batch, count in enumerate(self._key_counts):
            for page in range(self._keys_behind(batch) // size, -(-count // size)):
                table[batch, page] = ids.pop()

        if layout == "table":
            self.options["block_table"] = table.to(self._device)
        else:
            listed = torch.cat([row[:count] for row, count in zip(table, owned, strict=True)])
            self.options["page_indices"] = amid_poison(listed.to(self._device))
            self.options["page_indptr"] = amid_poison(offsets(owned, self._device))
            if "seqused_k" not in self.options:
                last = integers([(room - 1) % size + 1 for room in rooms], self._device)
                self.options["last_page_len"] = amid_poison(last)
        return shape, lambda batch, tokens: (table[batch, tokens // size], tokens % size)

    def _in_use(self, shape, locate, firsts, counts):
        used = torch.zeros(shape, dtype=torch.bool)
        for batch, (first, count) in enumerate(zip(firsts, counts, strict=True)):
            used[locate(batch, torch.arange(first, count))] = True
        return used.to(self._device)[..., None, None]

    def _tokens(self, used, heads, width):
        return self._normal(*used.shape[:-2], heads, width).masked_fill_(~used, math.nan)

    def _like_queries(self, width):
        return self._tokens(self._used_queries, self._heads, width)

    def _store(self, x):
        forms = [torch.clone, amid_poison, amid_poison, heads_first]
        return self._pick(*forms, *([] if self.aligned else [expanded, misaligned, by_column]))(x)

    def _draw_tensors(self):
        self.aligned = self.chance(0.75)
        places = self._places("q", self._query_layout, self._query_rooms)
        self._used_queries = self._in_use(*places, [0] * self._batch, self._query_counts)
        places = self._places("k", self._key_layout, self._key_rooms)
        used_keys = self._in_use(
            *places, map(self._keys_behind, range(self._batch)), self._key_counts
        )

        q = self._like_queries(self._head_dim) * self._pick(1, 1, 1, 4)
        k, v = (
            self._tokens(used_keys, self._kv_heads, d) for d in (self._head_dim, self._value_dim)
        )
        if k.shape == v.shape and self.chance(0.15):
            q, k, v = self._store(q), *amid_poison(torch.stack([k, v], dim=-3)).unbind(-3)
        elif k.shape == v.shape and q.ndim == k.ndim and self.chance(0.15):
            q, k, v = self._in_one_buffer(q, k, v)
        else:
            q, k, v = map(self._store, (q, k, v))
        if self.chance(0.25):
            self.options["kv_layout"] = "HND"
            k, v = k.transpose(-2, -3), v.transpose(-2, -3)
        self.inputs = q, k, v

    def _in_one_buffer(self, q, k, v):
        """Each token holds its heads of q, then of k, then of v."""
        heads = [x.shape[-2] for x in (q, k, v)]
        whole = q.new_full(
            (*map(max, q.shape[:-2], k.shape[:-2]), sum(heads), q.shape[-1]), math.nan
        )
        parts = zip(whole.split(heads, dim=-2), (q, k, v), strict=True)
        return [part[tuple(map(slice, x.shape))].copy_(x) for part, x in parts]

    def _like_scores(self, dtype):
        """It broadcasts along some axes. NaN stands for whatever the others need not hold."""
        *slabs, tokens = self._used_queries.shape[:-2]
        keys = max(*self._key_counts, 1) + self._pick(0, 13)
        keys = self._key_rooms[0] if self._key_layout == "dense" else keys
        outer = [self._pick(1, extent) for extent in (*slabs, self._heads)]
        x = self._normal(*outer, self._pick(1, tokens, tokens, tokens), keys, dtype=dtype)
        x[..., max(self._key_counts) :] = math.nan
        if x.shape[:-3] == tuple(slabs) and x.shape[-2] == tokens:
            x.masked_fill_(~self._used_queries.transpose(-2, -3), math.nan)
        return x[0] if outer[0] == 1 and self.chance(0.5) else x

    def _draw_scores(self):
        options = self.options
        if self.chance(0.3):
            options["scale"] = self._pick(0.02, 0.3, 0.3, -0.1, 0.0)
        if self.chance(0.2):
            options["softcap"] = self._pick(0.5, 5.0, 30.0)
        if self.chance(0.2):
            shape = self._pick((self._heads,), (self._batch, self._heads))
            options["alibi_slopes"] = 0.1 * self._normal(*shape, dtype=torch.float32).abs()
        if self.chance(0.25):
            bias = self._like_scores(self._pick(*DTYPES))
            if self.chance(0.3):
                bias[bias < -0.5] = -math.inf
            options["bias"] = self._pick(torch.clone, amid_poison, by_column)(bias)
        if self.chance(0.2):
            options["sinks"] = 2 * self._normal(self._heads, dtype=self._pick(*DTYPES))
        if self.chance(0.2):
            options["dropout"] = self._pick(0.1, 0.17, 0.5, 0.9)
            options["dropout_seed"] = self._random.getrandbits(63)
        if not self._backward and self.chance(0.2):
            options["return_stats"] = True

    def _draw_mask(self):
        kind = self._pick("bool", "bool", "bits", "flat", *[None] * 10)
        threshold = self._pick(-1, 0, 2)
        if kind == "flat":
            sizes = [q * k for q, k in zip(self._query_counts, self._key_counts, strict=True)]
            parts = [pack_bits(self._normal(size) > threshold) for size in sizes]
            self.options["mask_bits"] = torch.cat(parts)
            self.options["mask_offsets"] = offsets(map(len, parts), self._device)
        elif kind is not None:
            mask = ~(self._like_scores(torch.float32) <= threshold)
            self.options |= {"mask": mask} if kind == "bool" else {"mask_bits": pack_bits(mask)}


def seeds(*, cpu, cuda):
    def of(usual):
        chosen = os.environ.get("KILN_TEST_SEEDS")
        return range(*map(int, chosen.split(":"))) if chosen else usual

    on_gpu = [pytest.param("cuda", seed, marks=pytest.mark.gpu) for seed in of(cuda)]
    return pytest.mark.parametrize(("device", "seed"), [("cpu", seed) for seed in of(cpu)] + on_gpu)


def draw_call(device, seed, **kind):
    crowd = 12 if device == "cuda" and seed % 4 == 3 else 1  # Several tickets a multiprocessor.
    call = RandomCall(seed, device, crowd=crowd, **kind)
    print(call)
    return call
