import os

import pytest
import torch

import gpt2
from support import check_gradients


@pytest.fixture(scope="module")
def layers():
    if saved := os.environ.get("KILN_TEST_GPT2"):
        return torch.load(saved)
    try:
        return gpt2.capture()
    except OSError as error:
        pytest.skip(
            f"KILN_TEST_GPT2 names no saved tensors, and the model is out of reach: {error}"
        )


def test_captured_tensors(device, layers):
    """One test for all the layers, so that one worker alone loads the model."""
    assert len(layers) == 4
    for inputs in layers.values():
        for dtype in torch.float16, torch.bfloat16:
            check_gradients(*(x.to(device, dtype) for x in inputs), causal=True)
