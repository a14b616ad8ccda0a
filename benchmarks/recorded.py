"""FlashAttention-3's figures from an earlier run, for hosts that do not have it.

They were taken by this suite's method, with CUDA 13.0, PyTorch 2.11, cuDNN 9.19 and
FlashAttention-3 built from its source of 2026-08.
"""

import math

CARD = "NVIDIA H100 80GB HBM3"
DATE = "2026-12"

LABEL = "fa3*"
NOTE = (
    f"{LABEL} was not measured in this run. It is FlashAttention-3's figure on an {CARD} in "
    f"{DATE}, scaled by cuDNN's speed now over its speed then; without cuDNN it is unscaled, and "
    "shown only on that card."
)

# TFLOP/s of FlashAttention-3, or in decode GB/s, and of cuDNN beside it.
FIGURES: dict[str, tuple[float, float]] = {
    "dense-d64-full-1024": (409, 461),
    "dense-d64-full-4096": (543, 496),
    "dense-d64-full-16384": (586, 507),
    "dense-d64-causal-1024": (307, 361),
    "dense-d64-causal-4096": (497, 453),
    "dense-d64-causal-16384": (575, 484),
    "dense-d128-full-1024": (642, 617),
    "dense-d128-full-4096": (724, 671),
    "dense-d128-full-16384": (754, 686),
    "dense-d128-causal-1024": (466, 462),
    "dense-d128-causal-4096": (678, 590),
    "dense-d128-causal-16384": (744, 647),
    "dense-d256-full-1024": (671, 642),
    "dense-d256-full-4096": (780, 717),
    "dense-d256-full-16384": (813, 740),
    "dense-d256-causal-1024": (500, 494),
    "dense-d256-causal-4096": (717, 632),
    "dense-d256-causal-16384": (802, 685),
    "backward-d64-full-1024": (384, 324),
    "backward-d64-full-4096": (489, 431),
    "backward-d64-full-16384": (573, 469),
    "backward-d64-causal-1024": (243, 222),
    "backward-d64-causal-4096": (451, 361),
    "backward-d64-causal-16384": (551, 435),
    "backward-d128-full-1024": (425, 398),
    "backward-d128-full-4096": (554, 522),
    "backward-d128-full-16384": (642, 575),
    "backward-d128-causal-1024": (281, 277),
    "backward-d128-causal-4096": (494, 451),
    "backward-d128-causal-16384": (605, 549),
    "backward-d256-full-1024": (330, 279),
    "backward-d256-full-4096": (419, 355),
    "backward-d256-full-16384": (492, 367),
    "backward-d256-causal-1024": (243, 231),
    "backward-d256-causal-4096": (392, 350),
    "backward-d256-causal-16384": (472, 398),
    "e4m3-d128-full-1024": (802, math.nan),
    "e4m3-d128-full-4096": (941, math.nan),
    "e4m3-d128-full-16384": (994, math.nan),
    "e4m3-d128-causal-1024": (526, math.nan),
    "e4m3-d128-causal-4096": (867, math.nan),
    "e4m3-d128-causal-16384": (1008, math.nan),
    "e4m3-d256-full-1024": (1048, math.nan),
    "e4m3-d256-full-4096": (1212, math.nan),
    "e4m3-d256-full-16384": (1258, math.nan),
    "e4m3-d256-causal-1024": (722, math.nan),
    "e4m3-d256-causal-4096": (1106, math.nan),
    "e4m3-d256-causal-16384": (1251, math.nan),
    "model-8192": (729, 607),
    "model-512": (159, 159),
    "model-d192-8192": (739, 598),
    "model-window-16384": (561, math.nan),
    "model-packed-10": (646, math.nan),
    "model-packed-128": (106, math.nan),
    "decode-1x4096": (996, math.nan),
    "decode-1x131072": (2821, math.nan),
    "decode-64x4096": (2946, math.nan),
    "decode-pages-of-1": (2903, math.nan),
    "decode-4-queries": (2925, math.nan),
    "decode-e4m3": (2208, math.nan),
    "decode-256x512": (2672, math.nan),
    "decode-ragged": (2818, math.nan),
    "mla128-128x8192": (639, math.nan),
}


def estimate_fa3(row: str, hardware: str, cudnn: float) -> float:
    """Its speed, given cuDNN's in this run. NaN stands for a figure that is not known."""
    fa3, cudnn_then = FIGURES.get(row, (math.nan, math.nan))
    if math.isnan(cudnn / cudnn_then):
        return fa3 if hardware == CARD else math.nan
    return fa3 * cudnn / cudnn_then
