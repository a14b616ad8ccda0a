"""What the back ends for vLLM and SGLang share. tests/engines runs the engines themselves."""

import logging
import tomllib

import pytest
import torch

import kiln
from kiln._engines.faults import Faults
from kiln._engines.layer import INVARIANT, Layer
from kiln._engines.step import Step, store
from support import ROOT, run_script

NAMES = {
    "block_table": "pages",
    "seqused_k": "lengths",
    "slot_mapping": "places",
    "sequence": "job",
}


@pytest.fixture
def faults():
    return Faults(logging.getLogger("engine"), NAMES)


def layer_of(**options):
    return Layer(4, 2, 64, 64, {"causal": True, **options})


def decode_step(device):
    """Four sequences of 300 keys, whose first 256 are in the same pages."""
    q = torch.randn(4, 4, 64, dtype=torch.bfloat16, device=device)
    k, v = torch.randn(2, 80, 16, 2, 64, dtype=torch.bfloat16, device=device)
    table = torch.arange(76, dtype=torch.int32, device=device).view(4, 19)
    table[:, :16] = table[0, :16].clone()
    batch = {
        "cu_seqlens_q": torch.arange(5, dtype=torch.int32, device=device),
        "seqused_k": torch.full((4,), 300, dtype=torch.int32, device=device),
        "block_table": table,
        "max_seqlen_q": 1,
    }
    return (q, k, v), batch


def attended(step, layer, inputs):
    step.attend(layer, *inputs, out := torch.empty_like(inputs[0]))
    return out


def test_the_first_layer_that_can_share_plans_each_pass(device, faults, monkeypatch):
    """An engine may run one step again, with other contents in its buffers."""
    (inputs, batch), plans, plan_step = decode_step(device), [], kiln.plan_step

    def noted(*tensors, **options):
        plans.append(plan_step(*tensors, **options))
        return plans[-1]

    monkeypatch.setattr(kiln, "plan_step", noted)
    step, layers = (
        Step(faults, batch, shares=True),
        [layer_of(window=(9, 9)), layer_of(), layer_of()],
    )
    for shared in [256] * 4, [256, 256, 0, 256]:
        plans.clear()
        *_, out = (attended(step, layer, inputs) for layer in layers)
        assert [plan[1, :4].tolist() for plan in plans] == [shared]
        apart = kiln.attention(*inputs, causal=True, **batch, share_prefixes=False)
        torch.testing.assert_close(out, apart, atol=4e-3, rtol=2**-7)
        batch["block_table"][2, 0] = 79


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("block_table", "pages: a page id of job 2 is out of range"),
        ("seqused_k", "lengths: the entry for job 2 is out of range"),
    ],
)
def test_bad_metadata_is_logged_once_and_spoils_nothing_else(
    device, faults, caplog, name, complaint
):
    (inputs, batch), layer = decode_step(device), layer_of()
    good = Step(faults, batch, shares=False)
    expected = attended(good, layer, inputs).cpu()
    spoiled = batch[name].clone()
    spoiled[2] = 1 << 20
    bad = Step(faults, batch | {name: spoiled}, shares=False)
    for _ in range(2):
        others = attended(bad, layer, inputs).cpu()[[0, 1, 3]]
        torch.testing.assert_close(others, expected[[0, 1, 3]], atol=4e-3, rtol=2**-7)
    assert torch.equal(attended(good, layer, inputs).cpu(), expected)
    faults.begin_step(torch.device(device))
    assert [record.args for record in caplog.records] == [(complaint,)]


def test_a_bad_slot_is_logged_and_the_other_tokens_are_stored(device, faults, caplog):
    (inputs, batch), new = decode_step(device), torch.ones(4, 2, 64).bfloat16().to(device)
    store(faults, new, new, inputs[1:], torch.tensor([5, 1 << 20, -1], device=device))
    assert inputs[1][0, 5].cpu().eq(1).all()
    attended(Step(faults, batch, shares=False), layer_of(), inputs)
    assert caplog.records[0].args == ("places: the entry for token 1 is out of range",)


def test_what_the_host_refuses_is_raised_in_the_engines_names(device, faults):
    inputs, batch = decode_step(device)
    step = Step(faults, batch | {"seqused_k": batch["seqused_k"][:3]}, shares=False)
    with pytest.raises(ValueError, match=r"^lengths: "):
        attended(step, layer_of(), inputs)


@pytest.mark.parametrize("options", [{}, {"window": (100, 100)}], ids=["full", "window"])
def test_invariant_bits_do_not_depend_on_how_a_prompt_is_cut(device, faults, options):
    (_, k, v), batch = decode_step(device)
    q, layer = torch.randn(300, 4, 64).bfloat16().to(device), layer_of(**INVARIANT, **options)

    def part(first, end):
        offsets = torch.tensor([0, end - first], dtype=torch.int32, device=device)
        lengths = {"seqused_k": offsets[1:] + first, "max_seqlen_q": end - first}
        pages = {"cu_seqlens_q": offsets, "block_table": batch["block_table"][:1]}
        return attended(Step(faults, lengths | pages, shares=True), layer, (q[first:end], k, v))

    parts = [part(0, 7), part(7, 270), part(270, 299), part(299, 300)]
    assert torch.equal(torch.cat(parts), part(0, 300))


def test_the_entry_points_load_nothing_without_an_engine():
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    script = f"""
        import pkgutil, sys
        for name in {[group["kiln"] for group in groups.values()]}:
            print(pkgutil.resolve_name(name).__module__)
        print(set(sys.modules).intersection(["torch", "vllm", "sglang"]))
    """
    assert run_script(script).split() == ["kiln.vllm", "kiln.sglang", "set()"]


def test_an_old_engine_is_told_so_and_still_starts():
    script = """
        import logging, sys
        from types import SimpleNamespace as Module
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        sys.modules["vllm"] = Module(__version__="0.11.2")
        sys.modules["sglang"] = Module(__version__="0.5.17")
        import kiln.sglang, kiln.vllm
        kiln.vllm.register(), kiln.sglang.register()
    """
    assert run_script(script).splitlines() == [
        "Kiln is not offered as a back end: it needs vLLM 0.26 or later, and this is 0.11.2",
        "Kiln is not offered as a back end: it needs SGLang 1.0 or later, and this is 0.5.17",
    ]
