"""`flash_attn_with_kvcache` in both forms, and vLLM's function."""

import math
from functools import partial

import pytest
import torch

import kiln
from kiln.compat import flash_attn, vllm_flash_attn
from kiln.compat import flash_attn_interface as flash_attn_3
from kiln.compat.vllm_flash_attn.layers.rotary import apply_rotary_emb
from oracle import Oracle
from support import E4M3, assert_same_bits, draw, in_pages, integers, normal, offsets
from textbook import turned

FORMS = pytest.mark.parametrize("library", [flash_attn, flash_attn_3], ids=["2", "3"])


def assert_near(out, q, k, v, **options):
    """For inputs that were rounded after they were turned."""
    exact = Oracle(q.float(), k.float(), v.float(), **options).exact.steps.out.transpose(1, 2)
    torch.testing.assert_close(out.double(), exact, atol=4e-3, rtol=0)


@FORMS
@pytest.mark.parametrize("interleaved", [None, False, True])
@pytest.mark.parametrize("layout", ["rows", "picked", "pages"])
def test_append_turn_and_attend(device, library, layout, interleaved, causal):
    _, *old = draw(device, 0, 300, dtype=torch.float16)
    q, k, v = draw(device, 3, 3, dtype=torch.float16)
    lengths, pads, options = [250, 30], [0, 0], {}
    caches = [x.clone() for x in old]
    if layout == "picked":
        caches, pads = [x.flip(0) for x in caches], [17, 2]
        options = {
            "cache_batch_idx": integers([1, 0], device),
            "cache_leftpad": integers(pads, device),
        }
    if layout == "pages":
        caches, paging = in_pages(old, lengths, 16)
        options = {"block_table" if library is flash_attn else "page_table": paging["block_table"]}
    angles = torch.randn(300, 16, device=device)
    if interleaved is not None:
        options |= {"rotary_cos": angles.cos().half(), "rotary_sin": angles.sin().half()}
        options["rotary_interleaved"] = interleaved

    given = integers(lengths, device)
    out = library.flash_attn_with_kvcache(
        q, *caches, k, v, cache_seqlens=given, causal=causal, **options
    )
    assert given.tolist() == lengths

    for batch, (pad, length) in enumerate(zip(pads, lengths, strict=True)):
        queries, keys = q[batch], k[batch]
        if interleaved is not None:
            keys = turned(keys, angles[length : length + 3], interleaved)
            queries = turned(queries, angles[length : length + (3 if causal else 1)], interleaved)
        keys = torch.cat([old[0][batch, pad:length], keys])
        values = torch.cat([old[1][batch, pad:length], v[batch]])
        assert_near(out[batch, None], queries[None], keys[None], values[None], causal=causal)

    if interleaved is None:
        again = library.flash_attn_with_kvcache(
            q, *caches, cache_seqlens=given + 3, causal=causal, **options
        )
        assert_same_bits(again, out)


def test_the_third_form_takes_packed_tokens_and_other_angles(device):
    q, k, v = (x[0] for x in draw(device, 6, 6, batch=1, dtype=torch.float16))
    caches, angles = (
        draw(device, 0, 50, dtype=torch.float16)[1:],
        torch.randn(99, 32, device=device),
    )
    packing = offsets([1, 5], device)
    out = flash_attn_3.flash_attn_with_kvcache(
        q,
        *caches,
        k,
        v,
        rotary_cos=angles.cos(),
        rotary_sin=angles.sin(),
        cache_seqlens=20,
        cu_seqlens_q=packing,
        cu_seqlens_k_new=packing,
        max_seqlen_q=5,
        rotary_seqlens=integers([7, 90], device),
        causal=True,
    )
    own = angles[[7, 90, 91, 92, 93, 94]]
    written = torch.cat([caches[0][0, 20:21], caches[0][1, 20:25]])
    torch.testing.assert_close(written, turned(k, own, True).half())
    assert_near(
        out[None, 1:], turned(q, own, True)[None, 1:], *(x[1:, :25] for x in caches), causal=True
    )


def test_each_form_has_its_own_lse(device):
    q, k, v = draw(device, 1, 8)
    options = {"cache_seqlens": integers([8, 0], device), "return_softmax_lse": True}
    for library, empty in (flash_attn, math.inf), (flash_attn_3, -math.inf):
        _, lse = library.flash_attn_with_kvcache(q.zero_(), k, v, **options)
        assert lse[:, 0, 0].tolist() == pytest.approx([math.log(8), empty])

    options |= {"cache_seqlens": 5, "causal": True, "alibi_slopes": torch.ones(4, device=device)}
    _, lse = flash_attn.flash_attn_with_kvcache(q, k, v, **options)
    assert lse[0, 0, 0].item() == pytest.approx(math.log(sum(map(math.exp, range(5)))))


@FORMS
def test_errors_have_its_names(library):
    q, k, v = draw("cpu", 1, 9)
    for name, options in {
        "v_cache": {"v_cache": v[:, :3]},
        "cache_seqlens": {"cache_seqlens": torch.zeros(2)},
        "rotary_cos": {"rotary_cos": q, "rotary_sin": q},
        "k": {"k": k[:, :1].float(), "v": v[:, :1], "cache_seqlens": 0},
    }.items():
        with pytest.raises(ValueError, match=f"^{name}:"):
            library.flash_attn_with_kvcache(**{"q": q, "k_cache": k, "v_cache": v} | options)


def vllm_call(device, dtype=torch.bfloat16):
    _, k, v = draw(device, 0, 400, batch=3)
    caches, layout = in_pages([k.to(dtype), v.to(dtype)], [400, 0, 77], 16)
    layout["cu_seqlens_q"] = offsets([1, 1, 40], device)
    return (normal(42, 4, 64, device=device), *caches), layout


@pytest.mark.parametrize(("version", "empty"), [(2, math.inf), (3, -math.inf)])
def test_vllm(device, version, empty):
    inputs, layout = vllm_call(device)
    out, ones = torch.empty_like(inputs[0]), torch.ones((), device=device).expand(3, 2)
    metadata = vllm_flash_attn.get_scheduler_metadata(
        3, 40, 400, 4, 2, 64, layout["seqused_k"], causal=True
    )
    returned, lse = vllm_flash_attn.flash_attn_varlen_func(
        *inputs,
        max_seqlen_q=40,
        max_seqlen_k=400,
        causal=True,
        window_size=[99, 0],
        return_softmax_lse=True,
        out=out,
        scheduler_metadata=metadata,
        fa_version=version,
        **dict.fromkeys(["q_descale", "k_descale", "v_descale"], ones),
        **layout,
    )
    assert returned is out
    assert (lse[:, 1] == empty).all()
    oracle = Oracle(*inputs, causal=True, window=(99, 0), **layout)
    oracle.check_out(out)
    oracle.check_lse(lse.nan_to_num(posinf=-math.inf, neginf=-math.inf))


def test_vllm_with_only_some_sequences_causal(device):
    inputs, layout = vllm_call(device)
    flags = integers([1, 1, 0], device)
    longest = {"max_seqlen_q": 200, "max_seqlen_k": 200}
    unused = {"mask_mod": None, "aux_tensors": None, "output_scale": None}
    call = partial(vllm_flash_attn.flash_attn_varlen_func, *inputs, **layout, **longest)
    out = call(causal=True, dynamic_causal=flags, **unused)
    Oracle(*inputs, causal=flags.bool(), **layout).check_out(out)
    with pytest.raises(NotImplementedError, match=r"^mask_mod is not supported"):
        call(mask_mod=print)


def test_vllm_compiles_from_shapes():
    shapes = {"q_shape": (9, 2, 32), "k_shape": (9, 2, 32), "v_shape": (9, 2, 32)}
    vllm_flash_attn.compile_flash_attn_varlen_func_from_specs(
        **shapes, q_dtype=torch.float16, causal=True, fa_version=3
    )
    compiled, device = kiln.compile_count(), "cuda" if torch.cuda.is_available() else "cpu"
    x, packing = normal(70, 2, 32, device=device).half(), offsets([50, 20], device)
    vllm_flash_attn.flash_attn_varlen_func(x, x, x, 50, packing, 50, packing, causal=True)
    assert kiln.compile_count() == compiled


def test_vllms_rotary_embedding(device):
    x, angles = normal(2, 5, 3, 16, device=device).float(), torch.randn(9, 4, device=device)
    out = apply_rotary_emb(x, angles.cos(), angles.sin(), True, seqlen_offsets=3)
    torch.testing.assert_close(out, turned(x, angles[3:8], interleaved=True).float())


def test_vllm_with_sinks_an_fp8_cache_and_shards(device):
    inputs, layout = vllm_call(device, E4M3)
    sinks, descale = normal(4, device=device), torch.rand(3, 2, device=device)
    shared = {"causal": True, "v_descale": descale, "cp_world_size": 2, "cp_rank": 1} | layout
    totals = 2 * layout["seqused_k"]
    out = vllm_flash_attn.flash_attn_varlen_func(
        *inputs, max_seqlen_q=40, max_seqlen_k=400, s_aux=sinks, cp_tot_seqused_k=totals, **shared
    )
    expected = kiln.attention(*inputs, sinks=sinks, cp_seqused_k=totals, max_seqlen_q=40, **shared)
    assert_same_bits(out, expected)
