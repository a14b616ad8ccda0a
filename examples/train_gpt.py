"""Trains a small GPT on bytes twice from one seed, with Kiln's attention and with PyTorch's.

Prints both loss curves, and fails if they part or if the model does not learn.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

import kiln

BYTES, WIDTH, HEADS, LAYERS = 256, 128, 2, 4
LEARNING_RATE = 2e-3
POINTS = 10  # On each printed curve. A point is the mean loss since the last.
TOLERANCE = 0.01  # Of the loss. The two round differently, and training amplifies that.

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]  # Of (batch, tokens, heads, head size).


def with_kiln(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return kiln.attention(q, k, v, causal=True)


def with_pytorch(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)


class Block(nn.Module):
    def __init__(self, attention: Attention) -> None:
        super().__init__()
        self.attention = attention
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, HEADS, -1)).unbind(2)
        x = x + self.merge(self.attention(q, k, v).flatten(2))
        return torch.add(x, self.mlp(x))


class Gpt(nn.Module):
    def __init__(self, attention: Attention, context: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(BYTES, WIDTH)
        self.positions = nn.Parameter(torch.randn(context, WIDTH))
        self.blocks = nn.Sequential(*(Block(attention) for _ in range(LAYERS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, BYTES))

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.blocks(self.embedding(tokens) + self.positions))
        return logits


def draw_batches(steps: int, batch: int, context: int) -> Tensor:
    """Passages of Kiln's own docs and sources, each one byte longer than the context."""
    root = Path(__file__).parents[1]
    paths = sorted([*root.glob("docs/*.md"), *root.glob("compiler/**/*.cpp")])
    text = torch.frombuffer(bytearray().join(map(Path.read_bytes, paths)), dtype=torch.uint8)
    passages = text.unfold(0, context + 1, 1)
    generator = torch.Generator().manual_seed(0)
    return passages[torch.randint(len(passages), (steps, batch), generator=generator)].long()


def train(attention: Attention, batches: Tensor) -> list[float]:
    """The loss curve."""
    torch.manual_seed(0)
    model = Gpt(attention, context=batches.shape[2] - 1).to(batches.device)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    losses = []
    for passages in batches:
        with torch.autocast(batches.device.type, torch.bfloat16):
            logits = model(passages[:, :-1])
        loss = cross_entropy(logits.float().flatten(0, 1), passages[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return [float(stretch.mean()) for stretch in torch.stack(losses).chunk(POINTS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--context", type=int, default=256)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    if options.steps < 2 or min(options.batch, options.context) < 1:
        parser.error("--steps must be at least 2, and --batch and --context at least 1")

    batches = draw_batches(options.steps, options.batch, options.context).to(options.device)
    ours, theirs = train(with_kiln, batches), train(with_pytorch, batches)

    print(f"{'step':>5} {'kiln':>8} {'pytorch':>8}")
    stretches = torch.arange(1, options.steps + 1).chunk(POINTS)
    for steps, one, other in zip(stretches, ours, theirs, strict=True):
        print(f"{int(steps[-1]):5} {one:8.4f} {other:8.4f}")

    gap = float((torch.tensor(ours) / torch.tensor(theirs) - 1).abs().max())
    print(f"{options.device}: the curves differ by at most {gap:.2%}")
    if not gap <= TOLERANCE:
        sys.exit(f"The curves part by more than {TOLERANCE:.0%}.")
    if not ours[-1] < ours[0]:
        sys.exit("The loss did not fall.")


if __name__ == "__main__":
    main()
