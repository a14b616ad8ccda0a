"""One call's tensors and options, sorted by what the C API does with them."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from kiln._dropout import draw_seed, seed_on
from kiln._native import Arguments
from kiln._options import CONVERTERS, as_it_is
from kiln._recipe import Recipe
from kiln._tensors import FP8_CODES, HALF_CODES, describe

_OFFSETS = ("q", "cu_seqlens_q"), ("k", "cu_seqlens_k"), ("v", "cu_seqlens_k")
_LATENT = 512


class Problem:
    """Takes `options` as `attention` does.

    Attributes:
        tensors: By their names in the C API. In k and v, tokens come before heads.
        described: The same, as the C API takes them. A run adds its other tensors.
        settings: The options that are not tensors.
        scratch: Memory that is only described, and must last until the run is enqueued.
    """

    __slots__ = "described", "scratch", "settings", "tensors"

    def __init__(self, q: Tensor, k: Tensor, v: Tensor, options: Mapping[str, object]) -> None:
        self.tensors = {"q": q, "k": k, "v": v}
        described = {"q": describe("q", q), "k": describe("k", k), "v": describe("v", v)}
        self.described = described
        self.settings: dict[str, Any] = {}
        self.scratch: list[Tensor] = []
        for name, value in options.items():
            convert = as_it_is if "." in name else CONVERTERS.get(name)
            if convert is None:
                raise TypeError(f"{name} is not an option of attention")
            if value is None:
                continue
            converted = convert(name, value)
            if isinstance(converted, Tensor):
                self.put(name, converted)
            else:
                self.settings[name] = converted

        for name, offsets in _OFFSETS:
            if len(described[name][3]) != (3 if offsets in described else 4):
                raise ValueError(
                    f"{name} must have 4 axes, or 3 if {offsets} is given, "
                    f"but has the shape {tuple(described[name][3])}"
                )
        if self.settings.pop("kv_layout", None) == "HND":
            self.put("k", k.transpose(-3, -2))
            self.put("v", v.transpose(-3, -2))
        if described["q"][3][-1] > _LATENT and "precision" not in self.settings:
            self._find_latent()

    def _find_latent(self) -> None:
        """If v is the start of k, as MLA has it, then `qv` reads that part only once."""
        q, k, v = (self.tensors[name] for name in "qkv")
        if "qv" in self.tensors or k.element_size() == 1 or q.shape[-1] != k.shape[-1]:
            return
        if v.dtype == k.dtype and v.is_set_to(k[..., :_LATENT]):
            self.put("q", q[..., _LATENT:])
            self.put("k", k[..., _LATENT:])
            self.put("qv", q[..., :_LATENT])

    def put(self, name: str, tensor: Tensor) -> None:
        self.tensors[name], self.described[name] = tensor, describe(name, tensor)

    def take(self, name: str) -> Tensor | None:
        self.described.pop(name, None)
        return self.tensors.pop(name, None)

    def settle_seed(self, *, may_draw: bool) -> None:
        """Leaves a seed among the tensors if there is dropout, and none otherwise."""
        given = self.settings.pop("dropout_seed", self.take("dropout_seed"))
        if not self.settings.get("dropout"):
            return
        if given is None and not may_draw:
            raise ValueError("dropout_seed: the backward pass needs the one that forward used")
        device = self.tensors["q"].device
        self.put("dropout_seed", draw_seed(device) if given is None else seed_on(device, given))

    def sequences(self) -> int:
        offsets = self.tensors.get("cu_seqlens_q")
        return self.described["q"][3][0] if offsets is None else offsets.numel() - 1

    def row_shape(self) -> tuple[int, ...]:
        """Of a tensor with a number for each query of each head, as lse is."""
        *slabs, tokens, heads, _ = self.described["q"][3]
        return *slabs, heads, tokens

    def bind(self) -> tuple[Arguments, Recipe]:
        """The arguments of a run, and what its plan depends on."""
        described, planned = self.described, self.settings.copy()
        query_offset, key_offset = planned.pop("query_offset", 0), planned.pop("key_offset", 0)
        planned.pop("max_seqlen_q", None)
        given: Mapping[str, Any] = described
        if "score_mod" in planned or "mask_mod" in planned:
            given = described | {name: planned.pop(name) for name in self.settings if "." in name}
        arguments = Arguments(given, query_offset, key_offset)
        _, dtype, device, shape, _ = described["q"]
        kv_dtype = described["k"][1]
        is_paged = "block_table" in described or "page_indptr" in described
        return arguments, (
            device,
            dtype,
            kv_dtype if kv_dtype in FP8_CODES and dtype in HALF_CODES else 0,
            shape[-1],
            described["v"][3][-1],
            described["k"][3][-3] if is_paged else 0,
            described["bias"][1] if "bias" in described else 0,
            arguments.strided,
            query_offset != 0 or key_offset != 0,
            (*self.tensors,),
            (*planned.items(),),
        )
