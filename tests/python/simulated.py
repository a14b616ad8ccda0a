"""Makes Kiln take PyTorch's CPU tensors for a GPU's, and run them on the simulator."""

import ctypes
import os
from pathlib import Path

import torch


def simulate(library, chip=None):
    """Call it before Kiln is imported."""
    os.environ["KILN_SIMULATED_CHIP"] = chip = chip or "sm_90"
    if chip.startswith("gfx"):
        ctypes.CDLL(Path(library).with_name("libamdhip64.so.7"))
        torch.version.hip = "simulated"
    driver = ctypes.CDLL(library)  # Kiln then finds this one when it asks for libcuda.so.1.
    driver.cuMemHostRegister_v2.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint
    os.environ["KILN_NVRTC"] = "none"
    address_of = torch.Tensor.data_ptr

    def data_ptr(tensor):
        """The simulator faults on any access outside the storages that it has been shown."""
        storage = tensor.untyped_storage()
        if storage.nbytes():
            driver.cuMemHostRegister_v2(storage.data_ptr(), storage.nbytes(), 0)
        return address_of(tensor)

    torch.Tensor.data_ptr = data_ptr
    torch.Tensor.is_cuda = True
    torch.Tensor.get_device = lambda tensor: 0
    torch._C._cuda_getCurrentRawStream = lambda device: 0
    torch._C._cuda_getDevice = lambda: 0
    torch._C._dynamo.guards._empty_strided_cuda = torch._C._dynamo.guards._empty_strided_cpu
