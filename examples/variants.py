"""Four variants of attention. Each function returns options for `kiln.attention`.

Their mods are FlexAttention's, and work there unchanged.
"""

import torch
from torch import Tensor

import kiln


def documents(ids: Tensor) -> kiln.Options:
    """Causal within each document. `ids` is (batch, tokens)."""
    return {"mask_mod": lambda b, h, q, kv: (kv <= q) & (ids[b, q] == ids[b, kv])}


def prefix_lm(prefix: Tensor) -> kiln.Options:
    """Each sequence's first `prefix[b]` tokens are seen by all, and the rest are causal."""
    return {"mask_mod": lambda b, h, q, kv: (kv <= q) | (kv < prefix[b])}


def neighbourhood(height: int, width: int, reach: int) -> kiln.Options:
    """Each pixel of an image sees a square around it, which moves inward at the edges."""

    def near(query: Tensor, key: Tensor, extent: int) -> Tensor:
        return (query.clamp(reach, extent - 1 - reach) - key).abs() <= reach

    def mask_mod(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        return near(q // width, kv // width, height) & near(q % width, kv % width, width)

    return {"mask_mod": mask_mod}


def relative_bias(table: Tensor) -> kiln.Options:
    """A learned bias for each head and distance. `table` is (heads, 2 * farthest + 1)."""
    farthest = table.shape[1] // 2

    def score_mod(score: Tensor, b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        return score + table[h, (kv - q).clamp(-farthest, farthest) + farthest]

    return {"score_mod": score_mod}


def main() -> None:
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    q, k, v = torch.randn(3, 2, 1024, 4, 64, dtype=torch.bfloat16, requires_grad=True)
    table = torch.zeros(4, 257, requires_grad=True)
    variants = {
        "documents": documents((torch.rand(2, 1024) < 0.005).cumsum(1)),
        "prefix-LM": prefix_lm(torch.tensor([100, 700])),
        "neighbourhood": neighbourhood(32, 32, reach=3),
        "relative bias": relative_bias(table),
    }
    for name, options in variants.items():
        loss = kiln.attention(q, k, v, **options).float().square().mean()
        loss.backward()
        print(f"{name}: the mean square is {loss:.5f}")
    assert table.grad is not None
    print(f"The table's gradient has the norm {table.grad.norm():.3g}.")


if __name__ == "__main__":
    main()
