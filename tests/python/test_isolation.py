"""Changing one request's data changes no bit of another's results, in any layout or precision.

KILN_TEST_SEEDS=FIRST:END runs those seeds in place of the usual ones.
"""

import random

import torch

import kiln
from random_calls import draw_call, seeds
from support import E4M3, differentiate, integers
from textbook import Problem


def pick_from_a_cache(call, batch):
    """Shuffles the rows of dense keys, and pads them on the left."""
    options, (q, k, _) = call.options, call.inputs
    if {"cu_seqlens_k", "block_table", "page_indptr"} & options.keys():
        return None
    order, axis = torch.randperm(batch, device=q.device), 2 if "kv_layout" in options else 1
    options["cache_batch_idx"] = order.argsort().int()
    if not {"mask", "mask_bits", "bias"} & options.keys():
        lengths = options.get("seqused_k", integers([k.shape[axis]] * batch, q.device))
        options["cache_leftpad"] = (lengths * torch.rand(batch, device=q.device)).int()
    return order


def rewritten(x, is_own):
    """With the same strides and alignment, so that it gets the same kernels."""
    whole = x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0).clone()
    copy = whole.as_strided(x.shape, x.stride(), x.storage_offset())
    new = torch.where(is_own, random.choice([0, 50, 3e4, torch.inf, torch.nan]) * x.float(), x)
    once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in x.stride())
    copy[once] = new[once].to(x.dtype)
    return copy


class Requests:
    """Tells one request of a call, which is the longest, from the others."""

    def __init__(self, call):
        self.problem = Problem(*call.inputs[:2], **call.options | {"dropout": 0})
        self.batch = len(self.problem.queries.counts)
        self.changed = (self.problem.queries.counts * self.problem.keys.counts).argmax()

    def _marks(self, name, x):
        """Broadcasts to x, which is shaped as q or as k: 2 in that request, and 3 in the others."""
        is_query = name == "q"
        sequences = self.problem.queries if is_query else self.problem.keys
        swap = (lambda x: x) if is_query else self.problem._tokens_first
        shape = self.batch, swap(x).shape[-2], len(sequences.numbers)
        marks = torch.full(shape, 3.0, device=x.device)
        marks[self.changed] = 2
        return swap(sequences.scatter(marks, swap(x)))

    def with_other_data(self, inputs):
        return [rewritten(x, self._marks(n, x) == 2) for n, x in zip("qkvq", inputs, strict=False)]

    def assert_others_are_equal(self, name, first, second):
        stays = (self._marks(name, first) == 3).expand_as(first)
        assert not first[stays].isnan().any()
        assert torch.equal(first[stays].view(torch.uint8), second[stays].view(torch.uint8))


@seeds(cpu=range(5000, 5024), cuda=range(5000, 5120))
@torch.no_grad()
def test_forward(device, seed):
    kind = random.Random(-seed).choice(["wide", "quantised", "quantised", "e4m3", "e4m3 cache"])
    call = draw_call(device, seed, backward=kind == "quantised")  # That has no pages.
    random.seed(seed)
    requests, options = Requests(call), call.options
    calls = [list(call.inputs), requests.with_other_data(call.inputs)]
    if call.chance(0.6) and (order := pick_from_a_cache(call, requests.batch)) is not None:
        calls = [[q, k[order], v[order]] for q, k, v in calls]
    if not options.get("return_stats"):
        options |= random.choice([{}, {"split_keys": 64}, {"batch_invariant": True}])
    options |= {"precision": "fp8"} if kind == "quantised" else {}

    def attend(q, k, v):
        if kind == "e4m3 cache":
            q = q.to(torch.bfloat16)
        if kind.startswith("e4m3"):
            q, k, v = q.to(E4M3) if kind == "e4m3" else q, k.to(E4M3), v.to(E4M3)
        if seed % 2 and not options.get("return_stats"):  # With no lse, fp8 has another kernel.
            return [kiln.attention(q, k, v, **options)]
        out, *rows = kiln.attention(q, k, v, return_lse=True, **options)
        return out, *(x.mT[..., None] for x in rows)

    for first, second in zip(attend(*calls[0]), attend(*calls[1]), strict=True):
        requests.assert_others_are_equal("q", first, second)


@seeds(cpu=[*range(6000, 6006), 6015], cuda=range(6000, 6040))
def test_backward(device, seed):
    call = draw_call(device, seed, backward=True)
    random.seed(seed)
    requests, inputs = Requests(call), [*call.inputs, call.out_gradient()]
    options = call.options | ({"precision": "fp8"} if seed % 2 else {})
    *_, first = differentiate(*inputs, **options)
    *_, second = differentiate(*requests.with_other_data(inputs), **options)
    for name in "qkv":
        requests.assert_others_are_equal(name, first[name], second[name])
