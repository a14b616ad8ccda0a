"""kiln.load: how a user's kernel is found, called and refused."""

import pytest
import torch

import kiln

SOURCE = """\
@kernel
def affine(x: View[T, 1], gain: f32, shift: i32, y: View[T, 1], T: const = f32, BIAS: const = 0.0):
    for i in tickets(cdiv(x.shape[0], 128)):
        store(y, i * 128, (load(x, i * 128 + shift, 128).to(f32) * gain + BIAS).to(T))
"""

HOOKED = """\
@record
class Scaled:
    gain: f32

    def __call__(self, x: Tile) -> Tile:
        return x * self.gain

def negated(x: Tile) -> Tile:
    return -x

@kernel
def hooked(x: View[f32, 1, True], y: View[f32, 1], steps: Hook = (), last: Hook = negated):
    for i in tickets(cdiv(x.shape[0], 128)):
        tile = load(x, i * 128, 128)
        for step in steps:
            tile = step(tile)
        store(y, i * 128, tile if last is None else last(tile))
"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "my kernels" / "affine.tile"
    path.parent.mkdir()
    path.write_text(SOURCE)
    return path


@pytest.fixture
def tensors(device):
    return torch.arange(200.0, device=device), torch.zeros(199, device=device)


def test_arguments_by_position_or_name(path, tensors):
    x, y = tensors
    affine = kiln.load(path)
    affine(x, 0.5, 1, y)
    assert torch.equal(y, x[1:] / 2)
    affine(x, y=y, shift=0, gain=3)
    assert torch.equal(y, x[:-1] * 3)


@pytest.mark.parametrize("half", ["f16", torch.float16])
def test_constants(path, tensors, half):
    x, y = (tensor.half() for tensor in tensors)
    kiln.load(str(path), T=half, BIAS=0.25)(x, 1.0, 1, y)
    assert torch.equal(y, x[1:] + 0.25)


def test_hooks_bring_their_own_parameters(path, tensors):
    x, y = tensors
    path.write_text(HOOKED)
    hooked = kiln.load(path, steps=["Scaled", "negated"], last=None)
    hooked(x[::2], y[:100], **{"steps.gain": 3})
    assert torch.equal(y[:100], x[::2] * -3)
    with pytest.raises(TypeError, match=r"steps\.gain is missing"):
        hooked(x, y)


def test_a_relative_path_outlives_a_change_of_folder(path, tensors, monkeypatch):
    x, y = tensors
    monkeypatch.chdir(path.parent)
    affine = kiln.load(path.name)
    monkeypatch.chdir("/")
    affine(x, 1.0, 1, y)
    assert torch.equal(y, x[1:])


def test_one_of_several_kernels(path, tensors):
    x, y = tensors
    path.write_text(SOURCE + SOURCE.replace("affine", "negated").replace("* gain", "* -gain"))
    kiln.load(path, kernel="negated")(x, 1.0, 1, y)
    assert torch.equal(y, -x[1:])
    with pytest.raises(ValueError, match=r"affine.*negated"):
        kiln.load(path)(x, 1.0, 1, y)


@pytest.mark.gpu
def test_one_kernel_serves_both_devices(path):
    affine = kiln.load(path)
    for device in "cuda", "cpu", "cuda":
        x, y = torch.ones(9, device=device), torch.zeros(9, device=device)
        affine(x, 2.0, 0, y)
        assert y.tolist() == [2] * 9


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "y is missing", lambda f, x, y: f(x, 1.0, 0)),
        (TypeError, "5 arguments are too many", lambda f, x, y: f(x, 1.0, 0, y, y)),
        (TypeError, "gain is given twice", lambda f, x, y: f(x, 1.0, 0, y, gain=2.0)),
        (TypeError, "z is not a parameter", lambda f, x, y: f(x, 1.0, 0, y, z=2.0)),
        (TypeError, "at least one tensor", lambda f, x, y: f(1, 1.0, 0, 1)),
        (TypeError, "x must be a torch.Tensor", lambda f, x, y: f(1, 1.0, 0, y)),
        (TypeError, "gain must be a number", lambda f, x, y: f(x, x, 0, y)),
        (ValueError, "shift", lambda f, x, y: f(x, 1.0, 0.5, y)),
        (ValueError, "shift", lambda f, x, y: f(x, 1.0, 2**31, y)),
        (ValueError, "shift", lambda f, x, y: f(x, 1.0, 2**70, y)),
        (ValueError, "x", lambda f, x, y: f(x.half(), 1.0, 0, y)),
        (ValueError, "x", lambda f, x, y: f(x[::2], 1.0, 0, y)),
        (ValueError, "y", lambda f, x, y: f(x, 1.0, 0, y[None])),
        (ValueError, "x requires gradients", lambda f, x, y: f(x.requires_grad_(), 1.0, 0, y)),
    ],
)
def test_bad_call(path, tensors, error, message, call):
    with pytest.raises(error, match=rf"\b{message}\b"):
        call(kiln.load(path), *tensors)
    assert not tensors[1].any()


def test_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.tile"):
        kiln.load(tmp_path / "absent.tile")


def test_bad_constants_and_schedules(path):
    with pytest.raises(TypeError, match="BIAS"):
        kiln.load(path, BIAS={1})
    with pytest.raises(ValueError, match=r"T is torch\.float64"):
        kiln.load(path, T=torch.float64)
    with pytest.raises(kiln.CompileError, match="BAIS"):
        kiln.load(path, BAIS=1.0).compile("cpu")
    with pytest.raises(kiln.CompileError, match="wrapgroups"):
        kiln.load(path, schedule={"wrapgroups": 2}).compile("sm_90a")
    with pytest.raises(ValueError, match="sm_1"):
        kiln.load(path).compile("sm_1")


def test_a_mistake_shows_its_place_and_can_be_mended(path, tensors):
    x, y = tensors
    wrong = SOURCE.replace("* gain", "* gian")
    path.write_text(wrong)
    affine = kiln.load(path)
    with pytest.raises(kiln.CompileError) as caught:
        affine(x, 1.0, 1, y)

    line = wrong.splitlines()[3]
    headline, quoted, caret = str(caught.value).splitlines()[:3]
    assert f"{path}:4:{line.index('gian') + 1}" in headline
    assert "gian" in headline
    assert quoted.endswith(line)
    assert caret.index("^") == quoted.index("gian")

    path.write_text(SOURCE)
    affine(x, 1.0, 1, y)
    assert torch.equal(y, x[1:])
