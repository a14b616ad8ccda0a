"""diffusers' models, by name and by way of the drop-in. torchrun runs this file as each rank."""

import pytest
import torch
import torch.distributed as dist
from diffusers import (
    ContextParallelConfig,
    FluxTransformer2DModel,
    ParallelConfig,
    attention_backend,
)
from diffusers.models.attention_dispatch import dispatch_attention_fn
from torch.distributed.device_mesh import init_device_mesh
from torch.testing import assert_close

import kiln.diffusers
from support import learned, relative_error, run_script, torchrun

pytestmark = pytest.mark.xdist_group("diffusers")


def tiny_flux(device="cpu"):
    """A model, and a function that gives its output and a gradient."""
    torch.manual_seed(0)
    sizes = {"attention_head_dim": 32, "num_attention_heads": 2, "axes_dims_rope": (8, 8, 16)}
    widths = {"in_channels": 4, "joint_attention_dim": 16, "pooled_projection_dim": 16}
    model = FluxTransformer2DModel(num_layers=1, num_single_layers=1, **sizes, **widths).to(device)
    shapes = (2, 48, 4), (2, 16, 16), (2, 16), (2,), (48, 3), (16, 3)
    inputs = [torch.randn(shape, device=device) for shape in shapes]

    def results(call=model):
        (out,) = call(inputs[0].requires_grad_(), *inputs[1:], return_dict=False)
        return out, *torch.autograd.grad(out.square().sum(), inputs[0])

    return model, results


def test_a_model_by_name(device, monkeypatch):
    model, results = tiny_flux(device)
    expected = results()
    with monkeypatch.context() as patch:  # Dynamo looks that function up.
        patch.delattr(torch.nn.functional, "scaled_dot_product_attention")
        with attention_backend("kiln_fp8"):
            assert 0 < relative_error(results()[0], expected[0]) < 0.01
        model.set_attention_backend("kiln")
        assert_close(results(), expected, atol=1e-4, rtol=1e-4)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(results(compiled), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["padding", "bias", "causal"])
def test_options_as_the_native_back_end_reads_them(kind):
    q, (k, v) = torch.randn(2, 9, 4, 16), torch.randn(2, 2, 20, 2, 16)
    options = {
        "padding": {"attn_mask": torch.arange(20) < torch.tensor([[20], [7]])},
        "bias": {"attn_mask": torch.randn(2, 1, 9, 20), "scale": 0.1},
        "causal": {"is_causal": True},
    }[kind]
    ours, theirs = (
        dispatch_attention_fn(q, k, v, enable_gqa=True, backend=name, **options)
        for name in ("kiln", "native")
    )
    assert_close(ours, theirs)


def test_its_flash_back_ends_find_the_drop_in():
    script = """
        import torch, kiln
        from test_diffusers import tiny_flux
        model, results = tiny_flux()
        expected = results()
        del torch.nn.functional.scaled_dot_product_attention
        for name in "flash", "flash_varlen", "_flash_varlen_3":
            model.set_attention_backend(name)
            torch.testing.assert_close(results(), expected, atol=1e-4, rtol=1e-4)
    """
    run_script("import kiln.compat; kiln.compat.install()\nif True:" + script)


def test_context_parallelism():
    assert torchrun(2, __file__).count("agrees") == 2


def check_shares(**degree):
    torch.manual_seed(0)
    *inputs, incoming = torch.randn(4, 2, 32, 2, 16)
    whole = kiln.attention(*(inputs := learned(*inputs)))
    expected = whole, *torch.autograd.grad(whole, inputs, incoming)

    def share(x):
        return x.detach().chunk(2, 1)[dist.get_rank()].contiguous()

    context = ContextParallelConfig(**degree)
    mesh = init_device_mesh("cpu", context.mesh_shape, mesh_dim_names=context.mesh_dim_names)
    config = ParallelConfig(context)
    config.setup(dist.get_rank(), 2, torch.device("cpu"), mesh=mesh)
    shares = learned(*map(share, inputs))
    out = dispatch_attention_fn(*shares, backend="kiln", parallel_config=config)
    found = out, *torch.autograd.grad(out, shares, share(incoming))
    assert_close(found, tuple(map(share, expected)), atol=1e-5, rtol=1e-5)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    check_shares(ulysses_degree=2)
    check_shares(ring_degree=2)
    print("agrees")
    dist.destroy_process_group()
