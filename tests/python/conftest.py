import os
import random
import tempfile
from itertools import groupby

import pytest
import setuptools  # noqa: F401  Inductor needs it, and it cannot load once pip has been looked for.
import torch

from simulated import simulate

pytest.register_assert_rewrite("oracle", "support")


def pytest_addoption(parser):
    parser.addoption("--simulator", metavar="LIBRARY", help="run the CPU's cases as GPU code")
    parser.addoption("--chip", help="the simulator's, such as sm_89 or gfx942; by default sm_90")
    parser.addoption("--cases", type=int, help="run a seeded sample of so many from each function")


def pytest_configure(config):
    if library := config.getoption("simulator"):
        simulate(library, config.getoption("chip"))
    config.addinivalue_line("markers", "gpu: needs a GPU")
    config.addinivalue_line("markers", "nvrtc: needs the NVRTC that comes with PyTorch for CUDA")
    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        torch.set_num_threads(max(1, torch.get_num_threads() // int(workers)))
    else:  # One empty cache for the whole run. The workers inherit it.
        cache = tempfile.TemporaryDirectory(prefix="kiln-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ["KILN_CACHE_DIR"] = cache.name
        os.environ["KILN_TUNING_DIR"] = f"{cache.name}/untuned"
        # Inductor's own would keep the backward graphs of other versions of Kiln.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{cache.name}/inductor"


@pytest.hookimpl(trylast=True)  # After -k and -m have chosen.
def pytest_collection_modifyitems(config, items):
    if count := config.getoption("cases"):
        kept = set()
        for _, group in groupby(items, lambda item: item.function):
            cases = list(group)
            kept.update(random.Random(0).sample(cases, min(count, len(cases))))
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("nvrtc") and not torch.version.cuda:
        pytest.skip("needs a build of PyTorch for CUDA")
    if item.get_closest_marker("nvrtc") and item.config.getoption("simulator"):
        pytest.skip("the simulator takes no cubin")
    torch.manual_seed(0)


def pytest_runtest_teardown():
    torch.cuda.empty_cache()  # The workers share one GPU.


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=[torch.float16, torch.bfloat16], ids=["f16", "bf16"])
def dtype(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["full", "causal"])
def causal(request):
    return request.param


@pytest.fixture(params=[64, 128, 256], ids="d{}".format)
def head_dim(request):
    return request.param
