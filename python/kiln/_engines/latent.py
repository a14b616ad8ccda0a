"""DeepSeek's fp8 cache for MLA, which has 656 bytes for each token."""

from typing import NamedTuple

import torch
from torch import Tensor

from kiln._attention.options import Options

_BYTES = {torch.float8_e4m3fn: 512, torch.float32: 16, torch.bfloat16: 128}
TOKEN_BYTES = sum(_BYTES.values())


class LatentRows(NamedTuple):
    latent: Tensor
    descales: Tensor  # For each quarter of the latent.
    rotary: Tensor

    @staticmethod
    def of(cache: Tensor) -> "LatentRows":
        """Views of a cache whose last axis has those bytes."""
        parts = cache.view(torch.uint8).split([*_BYTES.values()], -1)
        return LatentRows(*(part.view(dtype) for part, dtype in zip(parts, _BYTES, strict=True)))

    def options(self) -> Options:
        return {"v_descale": self.descales, "latent_descales": True}
