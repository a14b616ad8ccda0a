"""The keywords of attention that Python has to work on before the runtime can take them."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from kiln import _native
from kiln._attention.dropout import draw_seed, seed_on
from kiln._mods.expand import expand_mods
from kiln._mods.flex import LISTS_BY_KEY
from kiln._torch.operators import Given
from kiln._torch.tensors import descales_by_token, expect_tensor, tokens_first

_OF_MODS = {"score_mod", "mask_mod", "block_mask"}
KEYWORDS = {*_native.KEYWORDS, *LISTS_BY_KEY, "kv_layout", "deterministic"}
_PASSED_ON = KEYWORDS - _OF_MODS - {"kv_layout", "dropout_seed"}


def arguments_of(
    q: Tensor, k: Tensor, v: Tensor, options: Mapping[str, Any], is_backward: bool = False
) -> Given:
    """In k and v, tokens then come before heads. In a backward pass, dropout needs its seed."""
    is_usual = not is_dynamo_compiling() and type(q) is type(v) is Tensor
    if is_usual and _PASSED_ON.issuperset(options) and not options.get("dropout"):
        return {"q": q, "k": k, "v": v, **options}

    inputs = {"q": q, "k": k, "v": v}
    for name, x in inputs.items():
        expect_tensor(name, x)
    for name in options:
        if name not in KEYWORDS and "." not in name:
            raise TypeError(f"{name} is not an option of attention")
    if any(name in options for name in _OF_MODS):
        options = expand_mods(q, k, options, is_backward)
    given = inputs | {name: x for name, x in options.items() if x is not None}
    if (layout := given.pop("kv_layout", None)) is not None:
        given |= {"k": tokens_first(k, layout), "v": tokens_first(v, layout)}
        if given.get("token_descales"):
            given |= descales_by_token(given, layout)
        elif given.get("latent_descales") and "v_descale" in given:
            given["v_descale"] = tokens_first(given["v_descale"], layout)

    if (seed := given.pop("dropout_seed", None)) is not None:
        seed = seed_on(q.device, seed)
    if given.get("dropout"):
        if seed is None and is_backward:
            raise ValueError("dropout_seed: the backward pass needs the one that forward used")
        given["dropout_seed"] = draw_seed(q.device) if seed is None else seed
    return given
