"""Q, K and V from a pretrained GPT-2, whose scores are far from normally distributed.

For a host with no network, `python tests/python/gpt2.py FILE` saves them, and KILN_TEST_GPT2=FILE
makes the tests read that file.
"""

import sys

import torch

MODEL = "openai-community/gpt2"
TOKENS = 500
TEXT = """\
The pottery at the end of Weir Lane fires its big kiln four times a year. Stacking takes three days,
because every pot has to be placed by someone who can guess what the flame will do around it. Tall
jars go at the back, where the draught is steady. Bowls go rim to rim on the middle shelves, and the
pieces that nobody would miss go nearest the firebox, where the ash falls thickest and one in three
comes out cracked.

Marta lights it at five on a Friday morning, with a fire no bigger than a hat. "You can't hurry the
first 200 degrees," she tells each new apprentice. "There is still water in the clay, and it wants
to leave by the door, not through the wall." By noon the chimney has begun to pull. By midnight the
spyholes glow a dull red, and two people are feeding split pine through the side ports, one armful
every four minutes, writing each reading in a book that goes back to 1974:

    01:00   940 C   damper half open   wind from the west
    02:00  1010 C   damper half open   light rain
    03:00  1065 C   damper one third   cone 04 down at the front
    04:00  1060 C   damper one third   stalled, raked the embers

A stall is the thing that they all dread. More wood only chokes the fire, less wood lets it cool,
and the cure is never the same twice. Once it was a jackdaw's nest in the flue. Once it was nothing
that anyone could find, and the temperature simply began to climb again while they stood arguing in
the yard. Marta's brother, who repairs boilers, has offered many times to fit a fan and a
thermostat. She thanks him, and asks whether he would also like to eat her dinner for her.

When the last cone bends, at about 1,300 degrees, they seal every gap with wet sand and newspaper
and go home to sleep. The kiln needs a week to cool. People find reasons to walk past it: they lay a
hand on the bricks, listen to the faint ticking inside, and say that it could surely be opened by
Wednesday. It is never opened by Wednesday. On the eighth day the door comes down brick by brick,
the pots are passed from hand to hand and set out on the grass, and for an hour or so nobody says
very much. Then somebody asks what went wrong with the green glaze, and the next firing has begun.
"""


@torch.no_grad()
def capture():
    """{layer: (q, k, v)} in float16, for the first layer and the three with the largest scores."""
    from transformers import AutoModel, AutoTokenizer  # noqa: PLC0415 - slow, and seldom needed.

    model = AutoModel.from_pretrained(MODEL)
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids[:, :TOKENS]
    layers = []
    for block in model.h:
        block.attn.c_attn.register_forward_hook(
            lambda _module, _inputs, qkv: layers.append(qkv.view(1, TOKENS, 3, -1, 64))
        )
    model(tokens)

    def largest_score(layer):
        q, k, _ = layers[layer].unbind(2)
        return torch.einsum("bqhd,bkhd->bhqk", q, k).tril().abs().max()

    chosen = [0, *sorted(range(1, len(layers)), key=largest_score)[-3:]]
    return {layer: layers[layer].half().unbind(2) for layer in chosen}


if __name__ == "__main__":
    torch.save(capture(), sys.argv[1])
