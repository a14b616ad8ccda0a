"""Every entry point under PyTorch's tracers, modes, transforms and kinds of tensor."""

from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention.bias import causal_lower_right
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import kiln
from gradients import with_gradients
from kiln import distributed, fp8_training
from support import (
    E4M3,
    ROOT,
    assert_same_bits,
    draw,
    draw_packed,
    in_pages,
    learned,
    normal,
    run_script,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore:`torch.jit.:DeprecationWarning"
)

MATMUL = kiln.load(ROOT / "examples" / "matmul.tile", T=torch.bfloat16)


def numbers(x, count):
    return torch.arange(count, dtype=torch.int32, device=x.device)


def attention(x):
    return kiln.attention(x * 2, x, x, causal=True, return_lse=True)


def attention_into(x):
    out, used = torch.ones_like(x), numbers(x, 2) * 7 + 1
    kiln.attention(x, x, x, out=out, seqused_q=used, min_seqlen_q=1, dropout=0.5, dropout_seed=3)
    return (out,)


def attention_backward(x):
    out, lse = kiln.attention(x, x, x, return_lse=True)
    place = torch.empty_like(x)
    found = kiln.attention_backward(x, x, x, x, out, lse, wanted="qv", v_gradient=place)
    return found.q, place, found.delta.contiguous()


def sdpa(x):
    return (kiln.scaled_dot_product_attention(x, x, x, is_causal=True),)


def append(x):
    cache = x.new_zeros(2, 2, 9, 2, 64)
    kiln.append(x, x * 2, cache[0], cache[1], numbers(x, 8))
    return (cache,)


def rotary(x):
    return (kiln.rotary(x, x[0, :, 0, :32], x[1, :, 0, :32], numbers(x, 8)),)


def merge(x):
    return kiln.merge(x, x[..., 0].mT.float())


def quantize(x):
    values, descale = kiln.quantize(x)
    return values.float(), descale, kiln.amax(x), kiln.quantize(x, descale=descale).values.float()


def dropout_mask(x):
    return (kiln.dropout_mask(x, 8, 0.5, (x[0, 0, 0, :1].float() * 1000).long()),)


def training_in_fp8(x):
    qkv, offsets = torch.stack([x[0], x[1], x[0]], 1).to(E4M3), numbers(x, 2) * 8
    one = x.new_ones((), dtype=torch.float32)
    scales = {"d_scale_qkv": one, "q_scale_s": one}
    saved = fp8_training.forward(qkv, offsets, 8, q_scale_o=one, **scales)
    scales |= {"d_scale_do": one, "q_scale_dp": one, "q_scale_dqkv": one}
    found = fp8_training.backward(qkv[:, 0], qkv, offsets, saved, **scales)
    return saved.o.float(), saved.m, found.d_qkv.float(), found.amax_dqkv


def own_kernel(x):
    product = x.new_empty(8, 8)
    MATMUL(x[0, :, 0], x[1, :, 0].T.contiguous(), product)
    return (product,)


WRITERS = [attention_into, append, own_kernel]
ENTRIES = [attention, attention_backward, sdpa, rotary, merge, dropout_mask]
ENTRIES += [quantize, training_in_fp8, *WRITERS]
every_entry = pytest.mark.parametrize("entry", ENTRIES)


def sample(device):
    return normal(2, 8, 2, 64, device=device)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


TRACERS = {
    **{
        f"make_fx {mode}": lambda f, x, mode=mode: make_fx(f, tracing_mode=mode)(x)
        for mode in ("real", "fake", "symbolic")
    },
    "make_fx before dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "jit": lambda f, x: torch.jit.trace(f, x, check_trace=False),
    "export": lambda f, x: torch.export.export(Calling(f), (x,)).module(),
    "compile": lambda f, x: torch.compile(f, backend="aot_eager"),
}


@every_entry
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_graph_computes_from_new_inputs(device, tracer, entry):
    first, second = sample(device), sample(device)
    entry(first)  # So that there is a call to repeat.
    if tracer == "jit" and entry in (append, own_kernel):
        with pytest.raises(NotImplementedError, match="would drop what kiln::"):
            TRACERS[tracer](entry, first)
    else:
        assert_same_bits(TRACERS[tracer](entry, first)(second), entry(second))


def test_a_traced_graph_has_gradients_and_new_lengths(device):
    def attend(q, k, v):
        return kiln.attention(q, k, v, window=(9, 0), score_mod=lambda s, b, h, i, j: s * 2)

    graph = make_fx(attend, tracing_mode="symbolic")(*learned(*draw(device, 20, 33)))
    inputs = draw(device, 50, 41)
    assert_same_bits(with_gradients(graph, *inputs), with_gradients(attend, *inputs))


class Noting:
    """A mode that keeps the names of Kiln's operators."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def note(self, function, types, args=(), kwargs=None):
        self.seen += [str(function)] * str(function).startswith("kiln.")
        return function(*args, **kwargs or {})


class NotingDispatch(Noting, TorchDispatchMode):
    __torch_dispatch__ = Noting.note


class NotingFunctions(Noting, TorchFunctionMode):
    __torch_function__ = Noting.note


@every_entry
@pytest.mark.parametrize("kind", [NotingDispatch, NotingFunctions])
def test_a_mode_sees_an_operator(device, kind, entry):
    x = sample(device)
    expected = entry(x)
    with kind() as mode:
        found = entry(x)
    assert mode.seen
    assert_same_bits(found, expected)


@pytest.mark.parametrize("options", [{"dropout": 0.2}, {"precision": "fp8"}], ids=str)
def test_a_mode_may_begin_between_forward_and_backward(device, options):
    inputs = learned(*draw(device, 20, 33, head_dim=40))
    out = kiln.attention(*inputs, **options)
    expected = torch.autograd.grad(out, inputs, out, retain_graph=True)
    with NotingDispatch() as mode:
        found = torch.autograd.grad(out, inputs, out)
    assert mode.seen == ["kiln.attention_backward.default"]
    assert_same_bits(found, expected)


@every_entry
def test_fake_and_meta_tensors_give_the_shapes(entry):
    def layouts(results):
        return [(x.shape, x.stride(), x.dtype) for x in results]

    x = sample("cpu")
    expected = layouts(entry(x))
    with FakeTensorMode() as mode:
        assert layouts(entry(mode.from_tensor(x))) == expected
    assert layouts(entry(x.to("meta"))) == expected


class Marked(torch.Tensor):
    pass


@every_entry
def test_unusual_tensors_mean_their_values(device, entry):
    x = sample(device)
    expected = entry(x)
    assert_same_bits(entry(torch._neg_view(-x)), expected)
    assert_same_bits(entry(torch.nn.Parameter(x, requires_grad=False)), expected)
    marked = entry(x.as_subclass(Marked))
    assert {type(result) for result in marked} == {Marked}
    assert_same_bits([result.as_subclass(torch.Tensor) for result in marked], list(expected))


def test_lazy_tensors_in_any_argument(device):
    q, k, v = draw(device, 6, 9, dtype=torch.float32)
    given = {"q": q, "k": k, "v": v, "bias": torch.randn(6, 9, device=device)}
    expected = kiln.attention(**given)
    for name, x in given.items():
        negated = torch.complex(x, -x).conj().imag
        assert negated.is_neg()
        torch.testing.assert_close(kiln.attention(**given | {name: negated}), expected)
        zeros = torch._efficientzerotensor(x.shape, device=device)
        found = kiln.attention(**given | {name: zeros})
        assert_same_bits(found, kiln.attention(**given | {name: torch.zeros_like(x)}))
    out = torch._neg_view(torch.empty_like(q))
    assert_same_bits(kiln.attention(**given, out=out).resolve_neg(), expected)

    (v,) = learned(v)
    gradients = [
        torch.autograd.grad(kiln.attention(q, k, v), v, x) for x in (q, torch._neg_view(-q))
    ]
    assert_same_bits(*gradients)


def test_a_subclass_that_wraps_tensors_runs_the_operator_on_them(device):
    x, y = sample(device), sample(device)
    out, _ = attention(TwoTensor(x, y))
    assert_same_bits([out.a, out.b], [attention(x)[0], attention(y)[0]])


def test_a_causal_bias_is_never_read_as_memory():
    q, k, v = draw("cpu", 5, 12)
    for name in "bias", "mask", "sinks", "q":
        with pytest.raises(TypeError, match=f"^{name} is a CausalBias"):
            kiln.attention(**{"q": q, "k": k, "v": v, name: causal_lower_right(5, 12)})


@pytest.mark.parametrize("entry", [attention, sdpa])
def test_a_graph_passes_tangents_on(entry):
    x = sample("cpu")
    graph, (_, (expected, *_)) = make_fx(entry)(x), torch.func.jvp(entry, (x,), (x,))
    with forward_ad.dual_level():
        dual = graph(forward_ad.make_dual(x, x))[0]
        assert_same_bits(forward_ad.unpack_dual(dual).tangent, expected)


@pytest.mark.parametrize("entry", [x for x in ENTRIES if x not in (attention, sdpa, dropout_mask)])
def test_a_tangent_is_never_dropped(entry):
    x = sample("cpu")
    expected, graph = entry(x), make_fx(entry)(x)
    with forward_ad.dual_level():
        assert_same_bits(entry(x), expected)
        for function in entry, graph:
            with pytest.raises(NotImplementedError, match="no forward-mode"):
                function(forward_ad.make_dual(x, x))
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jvp(entry, (x,), (x,))


@pytest.mark.parametrize("entry", [x for x in ENTRIES if x not in WRITERS])
def test_vmap(device, entry):
    xs = torch.stack([sample(device) for _ in range(3)], dim=1)
    expected = [torch.stack(x) for x in zip(*map(entry, xs.unbind(1)), strict=True)]
    assert_same_bits(list(torch.vmap(entry, in_dims=1)(xs)), expected)


def test_the_gradients_of_torch_func(device):
    q, k, v = draw(device, 6, 9)

    def loss(q, k):
        out, lse = kiln.attention(q, k, v, causal=True, return_lse=True)
        return out.float().square().sum() + lse.sum()

    def by_autograd(*inputs):
        return torch.autograd.grad(loss(*(inputs := learned(*inputs))), inputs)

    grad, qs = torch.func.grad(loss, (0, 1)), torch.stack([q, q * 2])
    assert_same_bits(grad(q, k), by_autograd(q, k))
    total, pull_back = torch.func.vjp(loss, q, k)
    assert_same_bits(pull_back(torch.ones_like(total)), by_autograd(q, k))

    each = [torch.stack(x) for x in zip(*(by_autograd(x, k) for x in qs), strict=True)]
    assert_same_bits(list(torch.vmap(grad, (0, None))(qs, k)), each)
    assert_same_bits(
        torch.func.grad(lambda x: torch.vmap(loss, (0, None))(x, k).sum())(qs), each[0]
    )
    with pytest.raises(NotImplementedError, match="no double backward"):
        torch.func.grad(lambda x: grad(x, k)[0].float().sum())(q)


@pytest.mark.parametrize("is_saved", [False, True])
def test_selective_checkpointing(device, is_saved):
    def attend(q, k, v):
        return kiln.attention(q.sin(), k, v, dropout=0.3).sin()

    inputs = draw(device, 20, 33)
    torch.manual_seed(1)
    expected = with_gradients(attend, *inputs)
    saved = [torch.ops.kiln.attention.default] if is_saved else []
    contexts = partial(create_selective_checkpoint_contexts, saved)
    torch.manual_seed(1)
    with NotingDispatch() as mode:
        found = with_gradients(
            partial(checkpoint, attend, use_reentrant=False, context_fn=contexts), *inputs
        )
    assert mode.seen.count("kiln.attention.default") == (1 if is_saved else 2)
    assert_same_bits(found, expected)


def test_flops_are_counted_as_pytorch_counts_its_own(device):
    def counts(q, k, v, **options):
        with FlopCounterMode(display=False) as counter:
            out = kiln.attention(q, k, v, **options)
            forward = counter.get_total_flops()
            if out.requires_grad:
                out.sum().backward()
        return forward, counter.get_total_flops() - forward

    q, k, v = draw(device, 20, 33)
    pairs = 2 * 4 * 20 * 33
    assert counts(*learned(q, k, v[..., :32]), causal=True) == (pairs * 2 * 96, pairs * 2 * 256)
    packed, layout = draw_packed(device, [5, 30], [9, 31])
    assert counts(*packed, **layout) == (4 * (5 * 9 + 30 * 31) * 2 * 128, 0)
    pages, layout = in_pages([k, v], [33, 7], 16)
    assert counts(q, *pages, **layout) == (4 * 20 * 40 * 2 * 128, 0)


def test_a_counter_may_be_older_than_the_first_call():
    script = """
        import kiln, torch
        from torch.utils.flop_counter import FlopCounterMode
        x = torch.empty(1, 10, 1, 32, device="meta")
        with FlopCounterMode(display=False) as counter:
            kiln.attention(x, x, x)
        print(counter.get_total_flops())
    """
    assert int(run_script(script)) == 10 * 10 * 2 * 64


def test_ring_attention():
    x = sample("cpu")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        expected = with_gradients(distributed.ring_attention, x, x, x)
        with NotingDispatch() as mode:
            assert_same_bits(with_gradients(distributed.ring_attention, x, x, x), expected)
        assert {"kiln.merge.default", "kiln.attention_backward.default"} < set(mode.seen)
        with pytest.raises(NotImplementedError, match=r"^ring_attention cannot be traced"):
            make_fx(lambda x: distributed.ring_attention(x, x, x))(x)
        with pytest.raises(NotImplementedError, match=r"^gather has no backward"):
            with_gradients(lambda x: x + distributed.gather(x), x)
    finally:
        dist.destroy_process_group()
