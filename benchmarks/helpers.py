"""The kernels that run beside attention, and only move memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import kiln
from benchmarks import exact
from benchmarks.problem import Problem, normal

HEADS, KV_HEADS, HEAD_DIM, PAGE_SIZE = 32, 8, 128, 16

Drawn = tuple[Callable[[], Tensor], Callable[[Tensor], float]]  # The call, and its result's error.


@dataclass(frozen=True)
class Helper:
    name: str
    drawn: Callable[[str, int], Drawn]
    tokens: int
    heads_moved: float  # For each token, read and written, in bfloat16.
    device: str = "cuda"

    flops = 0.0

    @property
    def bytes(self) -> int:
        return int(self.tokens * self.heads_moved * HEAD_DIM * 2)

    @property
    def contenders(self) -> Mapping[str, object]:
        return {"kiln": self.drawn}

    def draw(self) -> Problem:
        call, error = self.drawn(self.device, self.tokens)
        return Problem({"kiln": lambda: call}, error)


def _append(device: str, tokens: int) -> Drawn:
    new = normal(device, 2, tokens, KV_HEADS, HEAD_DIM)
    pages = torch.randperm(-(-tokens // PAGE_SIZE), device=device)
    slots = (PAGE_SIZE * pages[:, None] + torch.arange(PAGE_SIZE, device=device)).flatten()[:tokens]
    caches = normal(device, 2, len(pages), PAGE_SIZE, KV_HEADS, HEAD_DIM)
    write = partial(kiln.append, new[0], new[1], caches[0], caches[1], slot_mapping=slots)

    def call() -> Tensor:
        write()
        return caches

    return call, lambda caches: exact.worst_row_error(caches.flatten(1, 2)[:, slots], new.double())


def _rotary(device: str, tokens: int) -> Drawn:
    q, angles = normal(device, tokens, HEADS, HEAD_DIM), normal(device, tokens, HEAD_DIM // 2)
    positions, rows = torch.arange(tokens, device=device), exact.checked_rows(tokens, device)
    turned = (
        torch.complex(*q[rows].double().chunk(2, -1)) * (1j * angles[rows, None].double()).exp()
    )
    answer = torch.cat([turned.real, turned.imag], dim=-1)
    call = partial(kiln.rotary, q, angles.cos(), angles.sin(), positions)
    return call, lambda out: exact.worst_row_error(out[rows], answer)


def _merge(device: str, tokens: int) -> Drawn:
    outs, lses = (
        normal(device, 2, tokens, HEADS, HEAD_DIM),
        normal(device, 2, HEADS, tokens).float(),
    )
    rows = exact.checked_rows(tokens, device)
    answer = (outs[:, rows] * lses.double().softmax(dim=0).mT[:, rows, :, None]).sum(dim=0)
    return lambda: kiln.merge(outs, lses)[0], lambda out: exact.worst_row_error(out[rows], answer)


def _quantize(device: str, tokens: int) -> Drawn:
    q, rows = normal(device, 1, tokens, HEADS, HEAD_DIM), exact.checked_rows(tokens, device)
    descale = kiln.quantize(q, 128).descale[0].mT[rows // 128, :, None]

    def error(values: Tensor) -> float:
        return exact.worst_row_error(values[0].double()[rows] * descale, q[0, rows].double())

    return lambda: kiln.quantize(q, 128).values, error


HELPERS = [
    Helper("helper-append-64", _append, 64, 4 * KV_HEADS),
    Helper("helper-append-16384", _append, 16384, 4 * KV_HEADS),
    Helper("helper-rotary-16384", _rotary, 16384, 2 * HEADS),
    Helper("helper-merge-16384", _merge, 16384, 3 * HEADS),
    Helper("helper-quantize-16384", _quantize, 16384, 1.5 * HEADS),
]
