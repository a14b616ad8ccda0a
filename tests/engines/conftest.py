"""Real engines on the CPU. `./dev test-engine NAME` installs one, and runs its tests."""

import os
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "python"))

ENTRY_POINTS = """
[vllm.platform_plugins]
vllm_on_cpu = vllm_on_cpu:platform

[vllm.general_plugins]
vllm_on_cpu = vllm_on_cpu:adapt

[sglang.srt.plugins]
cold = cold:forbid_loading
"""

SETTINGS = {
    # Nothing leaves this host but the download of a model.
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "SGLANG_HOST_IP": "127.0.0.1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    # The engines keep their books with Triton's kernels, which its interpreter runs on the CPU.
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "1",
    "OMP_NUM_THREADS": "1",
    "SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND": "python",  # The other is built for another PyTorch.
    "SGLANG_USE_CPU_ENGINE": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}


def pytest_configure(config):
    config.addinivalue_line("markers", "essential: among the few that `./dev test` runs")
    folder = tempfile.TemporaryDirectory(prefix="kiln-engines-")
    config.add_cleanup(folder.cleanup)
    (package := Path(folder.name, "on_cpu-0.dist-info")).mkdir()
    (package / "METADATA").write_text("Name: on-cpu\nVersion: 0\n")
    (package / "entry_points.txt").write_text(ENTRY_POINTS)
    sys.path.append(folder.name)
    os.environ.update(SETTINGS)
    os.environ["PYTHONPATH"] = os.pathsep.join([os.environ["PYTHONPATH"], folder.name, str(HERE)])
    for name in "KILN_CACHE_DIR", "KILN_TUNING_DIR", "VLLM_CACHE_ROOT", "VLLM_CONFIG_ROOT":
        os.environ.setdefault(name, f"{folder.name}/{name}")
