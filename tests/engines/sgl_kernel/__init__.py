"""Stands for SGLang's library of kernels, whose wheel needs a GPU.

On the CPU, SGLang imports many of them, and then calls PyTorch in their place.
"""

import ctypes
from importlib import import_module


def verify_tree_greedy_cpu(**tensors):
    import_module("sglang.kernels.ops.speculative.spec_tree").verify_tree_greedy_triton(
        *tensors.values()
    )


def copy_all_layer_kv_cache_cpu(addresses, strides, targets, sources):
    for address, stride in zip(addresses.tolist(), strides.tolist(), strict=True):
        rows = [ctypes.string_at(address + stride * slot, stride) for slot in sources.tolist()]
        for slot, row in zip(targets.tolist(), rows, strict=True):
            ctypes.memmove(address + stride * slot, row, stride)


def _stretches(rows, table, starts, ends):
    return [table[row, start:end] for row, start, end in zip(rows, starts, ends, strict=True)]


def assign_req_to_token_pool_cpu(rows, table, starts, ends, slots, width):
    for stretch in _stretches(rows, table, starts, ends):
        stretch[:], slots = slots[: len(stretch)], slots[len(stretch) :]


def assign_extend_cache_locs_cpu(rows, table, starts, ends, slots, width):
    for stretch in _stretches(rows, table, starts, ends):
        slots[: len(stretch)], slots = stretch, slots[len(stretch) :]


def fill_bonus_tokens_cpu(tokens, counts, bonus, stride):
    bonus[:] = tokens.view(-1, stride)[range(len(counts)), counts - 1]


def fill_accept_out_cache_loc_cpu(accepted, slots, kept):
    chosen = slots[accepted[accepted >= 0]]
    kept[: len(chosen)] = chosen


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args, **options):
        raise NotImplementedError(f"sgl_kernel.{name}")

    return missing
