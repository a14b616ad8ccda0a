"""Sparse models, whose indexers select the keys that each query sees."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kiln.transformers._documents import Packing, may_read

_TILE_ROWS = 128


class Selection(NamedTuple):
    indices: Tensor  # (B, heads or 1, queries, n). -1 names no key.
    block: int  # Each names so many keys.

    @staticmethod
    def of(layer: Any, given: dict[str, Any]) -> "Selection | None":
        if (blocks := given.get("block_indices")) is not None:
            return Selection(blocks, layer.indexer.block_size)
        if (keys := given.get("indices")) is not None:
            return Selection(keys if keys.ndim == 4 else keys[:, None], 1)
        return None

    def pays_to_gather(self, q: Tensor, k: Tensor) -> bool:
        """Gathering takes a tile for each query, where a mask lets many queries share one."""
        (_, queries, heads, _), (_, keys, kv_heads, _) = q.shape, k.shape
        tiles = -(-queries * heads // kv_heads // _TILE_ROWS)
        gathered = queries * self.indices.shape[-1] * self.block
        return self.indices.shape[1] in (1, kv_heads) and gathered < tiles * keys

    def options(self) -> dict[str, Any]:
        """Kiln would count a repeated key twice, and the model once."""
        ordered = self.indices.sort().values.transpose(1, 2)
        repeats = ordered.diff(prepend=torch.full_like(ordered[..., :1], -1)) == 0
        return {"key_indices": ordered.masked_fill(repeats, -1), "key_indices_block": self.block}

    def narrow(self, mask: Tensor, heads: int, keys: int) -> Tensor:
        """Hides the keys that are not selected."""
        named = self.indices.long()
        selected = named.new_zeros((*named.shape[:-1], 1 - (-keys // self.block)), dtype=torch.bool)
        selected = selected.scatter_(-1, named + 1, True)[..., 1:]
        selected = selected.repeat_interleave(self.block, -1)[..., :keys]
        if selected.shape[1] > 1:
            selected = selected.repeat_interleave(heads // selected.shape[1], 1)
        hidden = False if mask.dtype == torch.bool else torch.finfo(mask.dtype).min
        return torch.where(selected, mask[..., :keys], hidden)


def refuse_documents(given: dict[str, Any], counts: Tensor, queries: int, keys: int) -> None:
    """An indexer of blocks would spend its picks on other documents."""
    packing = Packing.of(given, has_positions=True)
    if (documents := packing.documents((len(counts), 1, queries, keys))) is None:
        return
    cause = "this model's indexer does not keep documents apart"
    if packing.starts is not None:
        raise ValueError(f"cu_seq_lens_q: {cause}")
    is_packed = documents.of_query.any() & counts.diff().all()  # Padding repeats positions too.
    if not may_read(counts):
        torch._assert_async(~is_packed, f"position_ids: {cause}")
    elif is_packed:
        raise ValueError(f"position_ids: {cause}")


def mask_of_counts(counts: Tensor, queries: int, keys: int) -> Tensor:
    """The causal mask that transformers writes as running counts of the tokens that are in use.

    The counts end with the queries, and start below zero by a static cache's spare room.
    """
    places, spare = torch.arange(keys, device=counts.device), -counts[:, :1]
    in_use = counts.diff().gather(1, (places + spare).clamp(max=counts.shape[1] - 2)) > 0
    positions = torch.arange(-queries, 0, device=counts.device) + counts.shape[1] - 1 - spare
    return (in_use[:, None] & (places <= positions[..., None]))[:, None]
