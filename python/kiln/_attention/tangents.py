"""Forward-mode derivatives, from the kernels of the forward and backward passes.

With weights P, and scores that move by dS, the output moves by

    P @ dv + (P * (dS - sum(P * dS))) @ v,  where  dS = scale * [dq, q] @ [k, dk].T.

Given [dq, q] for the output's gradient and [k, dk] for the values, the backward pass computes that
second term as the gradient of q, but with k in place of the last v. So v is joined to the keys, and
zeros to the queries, which leaves the scores as they are.
"""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from kiln._attention.backward import differentiate
from kiln._torch.operators import Given

# These change a score or a weight by more than a constant.
_REFUSED = "dropout", "precision", "score_mod", "softcap"
_WIDEST_KEYS, _WIDEST_VALUES = 576, 512


def tangents_of(
    attend: Callable[[Given], Sequence[Tensor]], given: Given, tangents: Mapping[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """Those of the output and the lse. `given` has the call's arguments, its out and its lse."""
    _expect_served(given, tangents)
    given = given | {"scale": _scale_of(given)}
    q, k, v, out, lse = given["q"], given["k"], given["v"], given.pop("out"), given.pop("lse")
    asked = {"with_lse": True, "with_stats": False, "trains": False}
    of_out, of_lse = torch.zeros_like(out), torch.zeros_like(lse)
    if "v" in tangents:
        of_out = attend(given | asked | {"v": tangents["v"]})[0]

    pairs = [(tangents["q"], k)] if "q" in tangents else []
    pairs += [(q, tangents["k"])] if "k" in tangents else []
    if pairs:
        left, right = (torch.cat(side, -1) for side in zip(*pairs, strict=True))
        given |= {"q": torch.cat([q, torch.zeros_like(out)], -1), "k": torch.cat([k, v], -1)}
        given["v"] = right
        given["out"], given["lse"] = attend(given | asked)
        gradient, terms = differentiate(given | {"out_gradient": left, "wanted": ["q"]})
        of_out, of_lse = of_out + gradient[..., q.shape[-1] :], terms[..., 1, :] * given["scale"]
    return of_out, of_lse


def _scale_of(given: Given) -> float:
    scale: float | None = given.get("scale")
    return given["q"].shape[-1] ** -0.5 if scale is None else scale


def _expect_served(given: Given, tangents: Mapping[str, Tensor]) -> None:
    for name in tangents.keys() - {"q", "k", "v"}:
        raise NotImplementedError(f"{name} is a dual tensor, and only q, k and v may be")
    for name in _REFUSED:
        if given.get(name):
            raise NotImplementedError(f"{name} has no forward-mode derivatives")
    width, value_width = given["q"].shape[-1], given["v"].shape[-1]
    if 2 * width > _WIDEST_VALUES or width + value_width > _WIDEST_KEYS:
        raise NotImplementedError(
            f"q: forward-mode derivatives need D at most {_WIDEST_VALUES // 2}, "
            f"and D + Dv at most {_WIDEST_KEYS}"
        )
