"""`kiln.warm`: after it, no call within the engine's limits compiles or reads a kernel."""

import json
from pathlib import Path

import pytest
import torch

import kiln
from support import E4M3, in_pages, normal, offsets, run_script

LAYER = {"heads": 4, "kv_heads": 2, "head_dim": 64, "dtype": torch.bfloat16, "causal": True}
DECODE = {"query_layouts": ["packed"], "key_layouts": ["block_table"], "max_tokens": 8}
DECODE |= {"unsplit": False, "rotaries": []}


def attending(paths):
    """The constants of each attention_forward."""
    files = [Path(x, "manifest.json") for x in paths if "attention_forward" in Path(x).name]
    return [json.loads(file.read_text())["constants"] for file in files]


def test_frozen_planning_finds_every_call_within_the_limits():
    run_script("""
        import ctypes, pathlib, random
        import kiln, pytest, torch
        from support import draw, draw_packed, in_pages, offsets
        from test_warm import LAYER

        kiln.warm([LAYER], device="cpu", key_layouts=["packed", "block_table"], rotaries=[])
        library = ctypes.CDLL(pathlib.Path(kiln.__file__).parent / "lib" / "libkiln.so")
        library.kiln_freeze_planning(True)

        choose = random.Random(1).choice
        for _ in range(100):
            queries = [choose([1, 1, 2, 31, 33, 100, 255, 256, 300]) for _ in range(choose([1, 3]))]
            options = {"causal": True, "split": choose([None, False]), "scale": choose([None, 0.3])}
            options |= {"return_lse": choose([False, True])}
            hint = {"max_seqlen_q": choose([None, max(queries), 1000])}
            (q, k, v), packing = draw_packed("cpu", queries, queries)
            kiln.attention(q, k, v, **packing, **hint, **options)
            dense, *kv = draw("cpu", queries[0], 300, batch=len(queries))
            caches, pages = in_pages(kv, [300] * len(queries), 16)
            kiln.attention(dense, *caches, **pages, **options)
            pages["cu_seqlens_q"] = offsets(queries, "cpu")
            kiln.attention(q, *caches, **pages, **hint, **options)

        with pytest.raises(kiln.ColdError, match="planning is frozen"):
            kiln.attention(*draw("cpu", 1, 9, head_dim=32))
    """)


@pytest.mark.gpu
def test_a_first_call_may_be_captured():
    run_script("""
        import kiln, torch
        from oracle import Oracle
        from support import draw, in_pages, integers, offsets
        from test_warm import DECODE, LAYER

        kiln.warm([LAYER], **DECODE)
        (q, k, v), (_, *dense) = draw("cuda", 1, 1), draw("cuda", 0, 640)
        caches, layout = in_pages(dense, [640, 333], 16)
        layout["cu_seqlens_q"], positions = offsets([1, 1], "cuda"), integers(0, "cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            kiln.append(k, v, *caches, positions, block_table=layout["block_table"])
            out = kiln.attention(q[:, 0], *caches, causal=True, **layout)
        graph.replay()
        Oracle(q[:, 0], *caches, causal=True, **layout).check_out(out)
    """)


def test_limits_leave_kernels_out(tmp_path):
    def tiles(**limits):
        paths = kiln.warm([LAYER], bundle=tmp_path, target="cpu", **DECODE | limits)
        return sorted(x["FEW_ROWS"] for x in attending(paths))

    assert tiles() == [True]
    assert tiles(max_tokens=100) == [False, True]


def test_a_cache_that_cannot_be_written_leaves_the_kernels_in_memory(tmp_path):
    (tmp_path / "file").touch()
    script = f"""
        import torch, kiln
        assert kiln.warm([{LAYER}], device="cpu", **{DECODE}) == []
        compiled = kiln.compile_count()
        kiln.warm([{LAYER}], device="cpu", **{DECODE})
        assert kiln.compile_count() == compiled > 0
    """
    run_script(script, KILN_CACHE_DIR=str(tmp_path / "file" / "cache"))


def test_a_layer_takes_attentions_keywords():
    options = {"window": (7, 0), "softcap": 30.0, "sinks": torch.zeros(4), "query_offset": 3}
    (kernel,) = attending(kiln.warm([LAYER | options], device="cpu", **DECODE))
    assert (kernel["score"], kernel["sinks"]) == (["Softcap"], "Sinks")
    assert kiln.warm([LAYER | options | {"sinks": True}], device="cpu", **DECODE)

    before = kiln.compile_count()
    caches, pages = in_pages(normal(2, 2, 40, 2, 64, device="cpu"), [40, 9], 16)
    q, packing = normal(2, 4, 64, device="cpu"), offsets([1, 1], "cpu")
    kiln.attention(q, *caches, causal=True, cu_seqlens_q=packing, **pages, **options)
    assert kiln.compile_count() == before


def test_it_covers_the_forms_that_engines_give():
    scale, flags = torch.ones(()), torch.tensor([True, False])
    options = {"causal": flags, "tree_mask": torch.ones(1, 1).bool(), "token_descales": True}
    options |= {"cache_batch_idx": torch.tensor([1, 0]), "cache_leftpad": torch.tensor([0, 3])}
    options |= {"mask": torch.ones(46).bool(), "mask_offsets": torch.tensor([0, 9, 46])}
    options |= {"kv_dtype": E4M3, "out_dtype": E4M3, "out_scale": scale}
    kiln.warm([LAYER | options], device="cpu", query_dtype=torch.bfloat16, **DECODE)

    before, new = kiln.compile_count(), normal(96, 2, 64, device="cpu")
    caches, descales = torch.empty(2, 6, 16, 2, 64, dtype=torch.uint8), torch.empty(2, 6, 16, 2)
    scales = {"k_descale": descales[0], "v_descale": descales[1]}
    slots = {"slot_mapping": torch.arange(96), "token_descales": True, "kv_dtype": E4M3}
    kiln.append(new, new, *caches, **slots, **scales)
    pages = {"block_table": torch.arange(6).int().view(2, 3), "seqused_k": torch.tensor([9, 40])}
    q, packing = normal(2, 4, 64, device="cpu"), offsets([1, 1], "cpu")
    kiln.attention(q, *caches, cu_seqlens_q=packing, **pages, **scales, **options)
    assert kiln.compile_count() == before


def test_a_config_stands_for_its_layers(tmp_path):
    sizes = {"hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = pytest.importorskip("transformers").LlamaConfig(**sizes, dtype="bfloat16")
    config.save_pretrained(tmp_path)
    expected = sorted(kiln.warm([LAYER], device="cpu", **DECODE))
    for model in config, tmp_path, str(tmp_path / "config.json"):
        assert sorted(kiln.warm(model, device="cpu", **DECODE)) == expected


@pytest.mark.parametrize(
    ("layer", "limits", "complaint"),
    [
        ({"kv_heads": 3}, {}, "kv_heads: 3 must divide the 4 heads"),
        ({"heads": None}, {}, "heads: expected"),
        ({"head_dim": 600}, {}, "head_dim: expected"),
        ({"dtype": None}, {}, "dtype"),
        ({"casual": True}, {}, "casual is neither"),
        ({"block_table": True}, {}, "among the engine's limits"),
        ({"precision": "fp8"}, {}, "precision does not quantise pages"),
        ({}, {"page_sizes": [0]}, "page_sizes: expected 1 or more"),
        ({}, {"max_keys": -1}, "max_keys: expected 0 or more"),
        ({}, {"key_layouts": ["paged"]}, "key_layouts: expected some of"),
        ({}, {"query_dtype": torch.float16}, "query_dtype: expected e4m3 or the layers' bf16"),
        ({}, {"also": ["sinks+tree"]}, "also: attention has no option 'tree'"),
        ({}, {"also": ["softcap"]}, "also: softcap needs a value"),
        ({}, {"target": "cpu"}, "target: it needs a bundle"),
    ],
)
def test_refusals(layer, limits, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        kiln.warm([LAYER | layer], device="cpu", **DECODE | limits)
