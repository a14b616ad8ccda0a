"""Serves tiny models of many families, each from the bundle that `kiln warm` makes of its config.

    python tests/python/bundle_sweep.py [MODEL_TYPE ...]

What a layer needs is seen in a run of transformers' own model, and is never read from the config.
All families share their head sizes, and so through the cache most of their kernels.
"""

import itertools
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import torch
from transformers import AttentionInterface, AttentionMaskInterface

import kiln
from support import E4M3, in_pages, integers, normal, offsets, run_python
from tiny_models import tiny_model

FAMILIES = """llama mistral mixtral qwen2 qwen3 qwen3_moe qwen3_next gemma gemma2 gemma3_text
    gemma4_text phi phi3 gpt2 gpt_neox gpt_bigcode opt starcoder2 cohere2 olmo2 olmo3 granite
    gpt_oss glm4 llama4_text exaone4 smollm3 lfm2 mimo_v2_flash deepseek_v3
    """.split()  # noqa: SIM905

# An engine with packed queries and a block table, which turns halves by angles of float32.
ENGINE = """--target=cpu --query-layout=packed --key-layout=packed --key-layout=block_table
    --no-unsplit --rotary=halves --angle-dtype=f32 --dtype=bf16""".split()  # noqa: SIM905
PAGE, TOKENS = 16, 14
# Each step's queries and keys, by sequence.
STEPS = {
    "prefill": ([300, 270], [300, 270]),
    "short prefill": ([9, 3], [9, 3]),
    "mixed": ([1, 200], [310, 290]),
    "decode": ([1, 1], [320, 7]),
}


class Layer(NamedTuple):
    heads: int
    kv_heads: int
    head_dim: int
    value_dim: int
    reach: tuple  # Pairs of an option and its value.
    softcap: float | None
    has_sinks: bool
    latent: tuple[int, int] | None  # The widths of MLA's cache: its rotary part, and the rest.


def reach_of(mask):
    """The options that give such a mask."""
    seen = (mask[0, 0] == 0).sum(-1).tolist()
    most = max(seen)
    if seen == [min(query + 1, most) for query in range(TOKENS)]:
        return (("window", (most - 1, 0)),) if most < TOKENS else ()
    assert seen == [query % most + 1 for query in range(TOKENS)]
    return (("chunk", most),)


def layers_of(model_type):
    """(The model's config, each kind of attention that it calls for)."""
    layers = set()

    def note(module, q, k, v, mask, softcap=None, s_aux=None, **_):
        sizes = q.shape[1], k.shape[1], q.shape[3], v.shape[3]
        rank = getattr(module, "kv_lora_rank", None)
        latent = rank and (module.qk_rope_head_dim, rank)
        layers.add(Layer(*sizes, reach_of(mask), softcap, s_aux is not None, latent))
        return q.new_zeros(1, TOKENS, q.shape[1], v.shape[3]), None

    with (
        patch.dict(AttentionInterface._global_mapping, noting=note),
        patch.dict(
            AttentionMaskInterface._global_mapping, noting=AttentionMaskInterface()["eager"]
        ),
        torch.no_grad(),
    ):
        model = tiny_model(model_type, "noting")
        model(torch.arange(3, 3 + TOKENS)[None], use_cache=False)
    assert layers
    return model.config, layers


def serve(layer, dtype, kv_dtype):
    """Makes each step's calls, with queries of `dtype`. Returns how many attended."""

    def draw(*shape, dtype=torch.bfloat16):
        return normal(*shape, device="cpu").to(dtype)

    options = {"causal": True, "softcap": layer.softcap, **dict(layer.reach)}
    options["sinks"] = torch.zeros(layer.heads) if layer.has_sinks else None
    kv_heads, widths = (1, layer.latent) if layer.latent else (layer.kv_heads, layer[2:4])
    cos, sin = draw(2, 320, widths[0] // 2, dtype=torch.float32)
    outs = []
    for (queries, keys), lse in itertools.product(STEPS.values(), (False, True)):
        total, packing = sum(queries), offsets(queries, "cpu")
        call = options | {"cu_seqlens_q": packing, "max_seqlen_q": max(queries), "return_lse": lse}
        if queries == keys:
            q = draw(total, layer.heads, layer.head_dim, dtype=dtype)
            k, v = (draw(total, layer.kv_heads, width, dtype=dtype) for width in layer[2:4])
            outs.append(kiln.attention(q, k, v, cu_seqlens_k=packing, **call))

        dense = [draw(2, max(keys), kv_heads, width, dtype=kv_dtype) for width in widths]
        caches, pages = in_pages(dense, keys, PAGE)
        places = [(b, p) for b in (0, 1) for p in range(keys[b] - queries[b], keys[b])]
        owners, positions = (integers(x, "cpu") for x in zip(*places, strict=True))
        fresh = [draw(total, kv_heads, width) for width in widths]
        where = {"batch_indices": owners, "block_table": pages["block_table"]}
        kiln.append(*fresh, *caches, positions, **where)
        kiln.append(*fresh, *caches, positions, **where, cos=cos, sin=sin)
        q = kiln.rotary(draw(total, layer.heads, widths[0]), cos, sin, positions).to(dtype)
        qv = draw(total, layer.heads, widths[1], dtype=dtype) if layer.latent else None
        outs.append(kiln.attention(q, *caches, qv=qv, **pages, **call))
    assert all((x[0] if isinstance(x, tuple) else x).isfinite().all() for x in outs)
    return len(outs)


def examine(model_type, folder):
    """(Kinds of layer, kernels in the bundle, calls of attention). It raises any ColdError."""
    config, layers = layers_of(model_type)
    config.save_pretrained(folder)
    bundle, bf16 = folder / "bundle", torch.bfloat16
    for flags in [], ["--kv-dtype=e4m3"]:
        run_python("-m", "kiln", "warm", folder, "--out", bundle, *ENGINE, *flags)
    kiln._native.configure("KILN_BUNDLE", str(bundle))
    kiln._native.forget()
    try:
        precisions = (bf16, bf16), (bf16, E4M3), (E4M3, E4M3)
        calls = sum(serve(layer, *dtypes) for layer in layers for dtypes in precisions)
    finally:
        kiln._native.configure("KILN_BUNDLE", None)
        kiln._native.forget()
    return len(layers), len([*bundle.glob("*/manifest.json")]), calls


if __name__ == "__main__":
    failures = 0
    for family in (families := sys.argv[1:] or FAMILIES):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                verdict = "{} kinds of layer, {} kernels, {} calls".format(
                    *examine(family, Path(scratch))
                )
            except Exception as error:
                failures, verdict = failures + 1, f"FAILED: {error!r}"
        print(f"{family}: {verdict}", flush=True)
    print(f"{len(families) - failures} served, {failures} failed")
    sys.exit(failures > 0)
