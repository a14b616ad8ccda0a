"""Attention as the textbook has it, for any call of `kiln.attention`. It is differentiable.

Every layout is first gathered into (batch, head, token, width), padded with zeros. The keys get one
more token, of zeros, whose score is the sink.
"""

import math
from typing import NamedTuple

import torch
from torch.nn.functional import pad


class Sequences:
    """Where the tokens of the queries, or of the keys, lie in a (slab, token, ...) tensor."""

    def __init__(self, counts, spare, locate, packed):
        self.counts, self.packed = counts, packed
        longest = max(counts.tolist(), default=0)
        batches = torch.arange(len(counts), device=counts.device)[:, None]
        self.numbers = torch.arange(longest + spare, device=counts.device)
        self.used = self.numbers < counts[:, None]
        self._places = locate(*(x.expand_as(self.used)[self.used] for x in (batches, self.numbers)))

    def gather(self, x):
        """(batch, head, token, width)"""
        x, (slabs, tokens) = x[None] if self.packed else x, self._places
        tokens = x[slabs.clamp(0, len(x) - 1), tokens]  # Pages that no query sees may have any id.
        padded = tokens.new_zeros(*self.used.shape, *tokens.shape[1:])
        return padded.index_put((self.used,), tokens).transpose(1, 2)

    def gather_rows(self, x):
        """Of a tensor shaped as the lse."""
        return self.gather(x.mT[..., None])

    def scatter(self, numbers, like):
        """From (batch, head, token) to a factor for each element of `like`; one outside."""
        factors = numbers.new_ones((1,) * self.packed + like.shape[:-1])
        places, is_real = self._within(len(factors))
        factors[places] = numbers.mT[self.used][is_real]
        return factors.view(*like.shape[:-1], 1)

    def rest(self, x):
        """The tokens that `gather` leaves out."""
        x = x[None] if self.packed else x
        unused = torch.ones(x.shape[:2], dtype=torch.bool, device=x.device)
        unused[self._within(len(x))[0]] = False
        return x[unused]

    def _within(self, slabs):
        is_real = (self._places[0] >= 0) & (self._places[0] < slabs)
        return tuple(index[is_real] for index in self._places), is_real


def dense_or_packed(x, offsets):
    if offsets is None:
        return torch.full(x.shape[:1], x.shape[1], device=x.device), lambda b, t: (b, t)
    return offsets.diff(), lambda b, t: (0 * b, offsets[b] + t)


def paged(k, table, indptr, indices, last_page_len):
    size = k.shape[1]
    if table is not None:
        indices = table.flatten()
        indptr = torch.arange(len(table) + 1, device=k.device) * table.shape[1]
    counts = indptr.diff() * size
    if last_page_len is not None:
        counts = (counts - size + last_page_len).clamp(min=0)
    return counts, lambda b, t: (indices[indptr[b] + t // size], t % size)


def unpack_bits(packed):
    return ((packed[..., None].int() >> torch.arange(8, device=packed.device)) & 1).flatten(-2) != 0


def turned(x, angles, interleaved=False):
    """Rotary embedding in float64, as a product of complex numbers. `angles` is (..., pairs)."""
    pairs, x = angles.shape[-1], x.double()
    head, rest = x[..., : 2 * pairs], x[..., 2 * pairs :]
    parts = (head[..., ::2], head[..., 1::2]) if interleaved else head.chunk(2, dim=-1)
    product = torch.complex(*parts) * torch.exp(1j * angles.double())[..., None, :]
    head = torch.stack([product.real, product.imag], dim=-1 if interleaved else -2).flatten(-2)
    return torch.cat([head, rest], dim=-1)


class Operands(NamedTuple):
    q: torch.Tensor
    k: torch.Tensor  # Repeated for each head of a group, as is v.
    v: torch.Tensor
    added: torch.Tensor  # To the scores: the bias and the sink.


class Steps(NamedTuple):
    capped: torch.Tensor  # The scores before anything is added.
    scores: torch.Tensor
    weights: torch.Tensor  # Before dropout.
    out: torch.Tensor
    lse: torch.Tensor


class Problem:
    """All of a call but its differentiable tensors. `kept` is dropout's mask."""

    def __init__(self, q, k, kept=None, **options):
        self.options, option = options, options.get
        self.heads, self.scale = q.shape[-2], option("scale")
        if self.scale is None:
            self.scale = q.shape[-1] ** -0.5
        self.queries, self.keys = self._find_queries(q), self._find_keys(self._tokens_first(k))
        self._rows = q.shape[:-2]

        first = 0 if option("top_left") else (self.keys.counts - self.queries.counts)[:, None, None]
        query = first + self.queries.numbers[None, :, None] + option("query_offset", 0)
        query, key = query[:, None], self.keys.numbers + option("key_offset", 0)
        self._is_sink = self.keys.numbers == len(key) - 1
        self.visible = self._visibility(query, key)

        self.alibi = 0
        if option("alibi_slopes") is not None:
            distance = (query - key).abs() * ~self._is_sink
            self.alibi = -option("alibi_slopes").double()[..., None, None] * distance
        self.gain = 1
        if option("dropout"):
            self.gain = self._gather_scores(kept).double() / (1 - option("dropout"))

    def _tokens_first(self, x):
        return x.transpose(-2, -3) if self.options.get("kv_layout") == "HND" else x

    def _find_queries(self, q):
        option = self.options.get
        counts, locate = dense_or_packed(q, option("cu_seqlens_q"))
        if option("seqused_q") is not None:
            counts = option("seqused_q")
        return Sequences(counts * (counts > option("min_seqlen_q", 0)), 0, locate, q.ndim == 3)

    def _find_keys(self, k):
        option = self.options.get
        if option("block_table") is None and option("page_indptr") is None:
            counts, locate = dense_or_packed(k, option("cu_seqlens_k"))
        else:
            names = "block_table", "page_indptr", "page_indices", "last_page_len"
            counts, locate = paged(k, *map(option, names))
        if (rows := option("cache_batch_idx")) is None:
            rows = torch.arange(len(counts), device=k.device)
        pads = 0 * rows if option("cache_leftpad") is None else option("cache_leftpad")
        counts = counts[rows] if option("seqused_k") is None else option("seqused_k")
        return Sequences(counts - pads, 1, lambda b, t: locate(rows[b], t + pads[b]), k.ndim == 3)

    def _gather_scores(self, x):
        """Of a bias or a mask."""
        keys = len(self.keys.numbers) - 1
        x = x.expand(*self._rows[:-1], self.heads, self._rows[-1], x.shape[-1])
        x = x.expand(*x.shape[:-1], keys) if x.shape[-1] == 1 else x[..., :keys]
        return pad(self.queries.gather(x.transpose(-2, -3)), (0, 1))

    def _visibility(self, query, key):
        option = self.options.get
        left, right = (-1 if side is None else side for side in option("window") or (-1, -1))
        seen = self.keys.used[:, None, None]
        if torch.is_tensor(option("causal")):
            seen = seen & ((key <= query) | ~option("causal")[:, None, None, None])
        elif option("causal"):
            seen = seen & (key <= query)
        if left >= 0:
            leading = option("leading_keys", 0)
            seen = seen & ((query - key <= left) | ((key < leading) & (leading > 0)))
        if right >= 0:
            seen = seen & (key - query <= right)
        if option("chunk"):
            seen = seen & (key // option("chunk") == query // option("chunk"))
        if option("tree_mask") is not None:
            seen = seen & self._tree(option("tree_mask"))
        if option("mask") is not None:
            seen = seen & self._mask(option("mask"), 1)
        if option("mask_bits") is not None:
            seen = seen & self._mask(unpack_bits(option("mask_bits")), 8)
        if option("sinks") is not None:
            seen = seen | self._is_sink
        return seen & self.queries.used[:, None, :, None]

    def _mask(self, mask, in_byte):
        if (starts := self.options.get("mask_offsets")) is None:
            return self._gather_scores(mask)
        rows = self.queries.numbers[:, None] * self.keys.counts[:, None, None]
        element = in_byte * starts[:-1, None, None] + rows + self.keys.numbers
        return pad(mask, (0, 1))[element.clamp(max=len(mask))][:, None]

    def _tree(self, tree):
        counts = self.queries.counts.tolist()
        seen = tree.new_ones(len(counts), 1, len(self.queries.numbers), len(self.keys.numbers))
        for batch, (count, end) in enumerate(zip(counts, self.keys.counts.tolist(), strict=True)):
            own = tree.expand(len(counts), -1, -1)[batch, :count, max(count - end, 0) : count]
            seen[batch, 0, :count, end - own.shape[1] : end] = own
        return seen

    def operands(self, q, k, v, bias=None, sinks=None):
        """With zeros for whatever no query sees."""
        unseen = ~self.visible.any(dim=2)[..., None]
        k, v = (self.keys.gather(self._tokens_first(x)) for x in (k, v))
        k, v = (x.repeat_interleave(self.heads // x.shape[1], dim=1) for x in (k, v))
        added = q.new_zeros(())
        if bias is not None:
            added = self._gather_scores(bias).masked_fill(~self.visible, 0)
        if sinks is not None:
            added = torch.where(self._is_sink, sinks[:, None, None], added)
        k, v = k.masked_fill(unseen, 0), v.masked_fill(unseen, 0)
        return Operands(self.queries.gather(q), k, v, added)

    def attend(self, operands, rounded=lambda x: x):
        """`rounded` is applied after each step, to show what a narrower dtype would give."""
        q, k, v, added = operands
        scores = capped = rounded(rounded(q @ k.mT) * self.scale)
        if cap := self.options.get("softcap"):
            scores = capped = rounded(cap * rounded(torch.tanh(scores / cap)))
        if added.ndim or torch.is_tensor(self.alibi):
            scores = rounded(scores + (added + self.alibi).to(scores.dtype))
        scores = scores.masked_fill(~self.visible, -math.inf)

        empty = (scores == -math.inf).all(dim=3, keepdim=True)
        safe = scores.masked_fill(empty, 0)
        weights = survivors = rounded(safe.softmax(dim=3)) * ~empty
        if torch.is_tensor(self.gain):
            survivors = rounded(weights * self.gain.to(weights.dtype))
        lse = safe.logsumexp(dim=3, keepdim=True).masked_fill(empty, -math.inf)
        return Steps(capped, scores, weights, rounded(survivors @ v), lse)
