"""`skip_unless` trims exactly the hidden ends of a loop, and never a visible element."""

import pytest
import torch

import kiln
from support import assert_same_bits, differentiate, draw, load

BLOCKS, WIDTH = 5, 800

MASKS = {
    "window": lambda rows, cols, size: (cols <= rows) & (rows - cols < size),
    "chunks": lambda rows, cols, size: rows // size == cols // size,
    "grouped": lambda rows, cols, size: cols <= rows // 3 + size,
    "mirrored": lambda rows, cols, size: (
        (cols * -2).clamp(min=-500) >= rows.clamp(max=400) - size * 10
    ),
    "both_ends": lambda rows, cols, size: (cols < size) | (cols - rows > 200),
    "striped": lambda rows, cols, size: (cols >= size) & ((rows + cols) % 5 != 0),
}


@pytest.mark.parametrize("name", MASKS)
def test_hidden_ends_are_trimmed(device, name):
    kernel = load("trips", visible=name)
    rows, cols = torch.arange(BLOCKS * 128)[:, None], torch.arange(WIDTH)[None, :]
    for size in [1, 16, 17, 50, 333]:
        ends = torch.empty(BLOCKS, 2, dtype=torch.int32, device=device)
        shown = torch.empty(BLOCKS * 128, dtype=torch.int32, device=device)
        kernel(ends, shown, WIDTH, size)

        mask = MASKS[name](rows, cols, size)
        assert shown.tolist() == mask.sum(dim=1).tolist()
        needed = mask.view(BLOCKS, 128, -1, 16).any(dim=3).any(dim=1)
        starts = [(16 * row.nonzero()[:, 0]).tolist() for row in needed]
        assert ends.tolist() == [[row[0], row[-1]] if row else [WIDTH, -1] for row in starts]


# No tile that holds one of the tokens NEAR meets one of the tokens FAR, unless it is hidden whole.
NEAR, FAR = slice(700, 800), [*range(100), *range(1400, 1500)]
every_narrow_mask = pytest.mark.parametrize(
    "options", [{"window": (40, 30)}, {"chunk": 64}], ids=["window", "chunks"]
)


@every_narrow_mask
def test_attention_skips_hidden_blocks(device, options):
    """A block that was computed would multiply a weight of zero by NaN."""
    q, k, v = draw(device, 1500, 1500, batch=1, heads=(2, 2))
    expected = kiln.attention(q, k, v, **options)
    v[:, FAR] = torch.nan
    out = kiln.attention(q, k, v, **options)
    assert_same_bits(out[:, NEAR], expected[:, NEAR])
    assert out[:, FAR].isnan().all()


def test_backward_skips_hidden_blocks(device):
    q, k, v = draw(device, 1500, 1500, batch=1, heads=(2, 2))
    tensors = q, k, v, torch.randn_like(q)
    *_, expected = differentiate(*tensors, window=(40, 30))
    for x in tensors:
        x[:, FAR] = torch.nan
    *_, gradients = differentiate(*tensors, window=(40, 30))
    for name, gradient in gradients.items():
        assert_same_bits(gradient[:, NEAR], expected[name][:, NEAR])
