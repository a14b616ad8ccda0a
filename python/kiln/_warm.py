"""Compiling a model's kernels ahead of its first call, with no tensors."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import torch

import kiln._torch.tensors  # noqa: F401 - It tells the runtime whose GPUs PyTorch has.
from kiln import _native
from kiln._nvrtc import configure_nvrtc

# In the order of kiln_layout and of kiln_rotary.
_LAYOUTS = "dense", "packed", "block_table", "page_list"
_ROTARIES = "none", "halves", "interleaved"
_SIZES = {"heads", "kv_heads", "head_dim", "value_dim", "dtype", "key_layouts"}

Layout = Literal["dense", "packed", "block_table", "page_list"]


@runtime_checkable
class Config(Protocol):
    """A config of transformers."""

    def to_json_string(self, use_diff: bool) -> str: ...


def warm(
    model: Sequence[Mapping[str, Any]] | Config | str | os.PathLike[str],
    *,
    device: torch.device | str | int | None = None,
    bundle: str | os.PathLike[str] | None = None,
    target: str | None = None,
    dtype: torch.dtype | None = None,
    kv_dtype: torch.dtype | None = None,
    query_dtype: torch.dtype | None = None,
    query_layouts: Iterable[Literal["dense", "packed"]] = ("dense", "packed"),
    key_layouts: Iterable[Layout] = ("packed", "block_table", "page_list"),
    page_sizes: Iterable[int] = (16,),
    max_sequences: int | None = None,
    max_tokens: int | None = None,
    max_keys: int | None = None,
    batch_invariant: bool = False,
    unsplit: bool = True,
    rotaries: Iterable[Literal["halves", "interleaved"]] = ("halves", "interleaved"),
    angle_dtype: torch.dtype | None = None,
    also: Iterable[str] = (),
    jobs: int = 0,
) -> list[str]:
    """Compiles, in parallel, every kernel that serving a model within these limits may need.

    Its calls of `attention`, `append`, `rotary` and `merge` then compile nothing, and may be
    captured in a CUDA graph. Returns the path of each kernel's entry in the cache or the bundle.
    If the cache cannot be written, the kernels stay in memory and have no path.

    Args:
        model: A config of transformers, the path of a config.json or of its folder, or a dict for
            each kind of layer. That has "heads", "head_dim", any of "kv_heads", "value_dim",
            "dtype" and "key_layouts", and the keywords of its calls of `attention`. True may stand
            for a tensor, and for `bias` its dtype. A mod must be text in the tile language.
        device: Where to load the kernels. By default the current GPU, if there is one.
        bundle: A folder to add them to instead, compiled for `target`. That needs no GPU.
        dtype: In place of the config's, or for the layers that have none.
        kv_dtype: Of an fp8 cache.
        query_dtype: By default the layers' own, and with a cache of e4m3 that too.
        key_layouts: Packed keys are a prompt's own, in no cache. Dense ones may be either.
        max_tokens: The most queries in a call, of all its sequences together.
        max_keys: The most in one sequence.
        unsplit: Whether some calls pass `split=False`.
        rotaries: The ways in which `append` and `rotary` turn keys and queries, if any.
        angle_dtype: Of cos and sin. By default both float32 and the layers' own.
        also: The names of flags and tensors that some calls have beyond their layer's own, such as
            "tree_mask". Those that a call has together are joined, as "token_descales+out_scale".
        jobs: Compiles at a time. Zero means one for each core.
    """
    if bundle is not None and device is not None:
        raise ValueError("device and bundle exclude each other")
    given = {
        "device": -1 if bundle is not None else _index_of(device),
        "bundle": None if bundle is None else os.fspath(bundle),
        "target": target,
        "dtype": dtype,
        "kv_dtype": kv_dtype,
        "query_dtype": query_dtype,
        "query_layouts": _flags("query_layouts", query_layouts, _LAYOUTS[:2]),
        "key_layouts": _flags("key_layouts", key_layouts, _LAYOUTS),
        "max_sequences": max_sequences,
        "max_tokens": max_tokens,
        "max_keys": max_keys,
        "batch_invariant": bool(batch_invariant),
        "unsplit": bool(unsplit),
        "rotaries": _flags("rotaries", rotaries, _ROTARIES),
        "angle_dtype": angle_dtype,
        "also": also if isinstance(also, str) else ",".join(also),
        "jobs": jobs,
    }
    layers = []
    if isinstance(model, (str, os.PathLike)):
        file = Path(model, "config.json") if Path(model).is_dir() else Path(model)
        given |= {"config": file.read_text("utf-8"), "config_name": str(file)}
    elif isinstance(model, Config):
        given["config"] = model.to_json_string(use_diff=False)
    else:
        layers = [_described(layer, dtype) for layer in model]
    configure_nvrtc()
    return _native.warm(given, layers, [*page_sizes])


def _index_of(device: torch.device | str | int | None) -> int:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if (chosen := torch.device(device)).type not in ("cpu", "cuda"):
        raise ValueError(f"device must be the CPU or a GPU, not {chosen}")
    return torch.empty(0, device=chosen).get_device()


def _flags(name: str, chosen: Iterable[str], known: tuple[str, ...]) -> int:
    names = {chosen} if isinstance(chosen, str) else set(chosen)
    if strays := names - set(known):
        raise ValueError(f"{name}: expected some of {', '.join(known)}, got {strays.pop()!r}")
    return sum(1 << known.index(each) for each in names)


def _described(layer: object, dtype: torch.dtype | None) -> dict[str, Any]:
    if not isinstance(layer, Mapping):
        raise TypeError(f"each layer must be a dict, not {type(layer).__name__}")
    described: dict[str, Any] = {"dtype": dtype}
    for name, value in layer.items():
        if name == "key_layouts":
            described[name] = _flags(name, value, _LAYOUTS)
        elif name not in _native.KEYWORDS | _SIZES:
            raise TypeError(f"{name} is neither a layer's size nor an option that it can have")
        elif isinstance(value, torch.Tensor):
            keyword = "causal_sequences" if name == "causal" else name
            described[keyword] = value.dtype if name == "bias" else True
        else:
            described[name] = value
    return described
