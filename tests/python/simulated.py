"""Makes Kiln take PyTorch's CPU tensors for a GPU's, and run them on the simulator."""

import ctypes
import os
from pathlib import Path

import torch

CPU, CUDA, ROCM = 1, 2, 10
CAPSULE_NAME = b"dlpack_exchange_api"


class Described(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank_and_dtype", ctypes.c_int32 * 2),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    )


class Managed(ctypes.Structure):
    _fields_ = ("header", ctypes.c_void_p * 4), ("tensor", Described)


Allocate = ctypes.PYFUNCTYPE(
    ctypes.c_int,
    ctypes.POINTER(Described),
    ctypes.POINTER(ctypes.POINTER(Managed)),
    *[ctypes.c_void_p] * 2,
)
Borrow = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(Described))
CurrentStream = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.c_void_p)


class Exchange(ctypes.Structure):
    _fields_ = (
        ("header", ctypes.c_void_p * 2),
        ("allocate", Allocate),
        ("others", ctypes.c_void_p * 2),
        ("borrow", Borrow),
        ("stream", CurrentStream),
    )


def simulate(library, chip=None):
    """Call it before Kiln is imported."""
    os.environ["KILN_SIMULATED_CHIP"] = chip = chip or "sm_90"
    if chip.startswith("gfx"):
        ctypes.CDLL(Path(library).with_name("libamdhip64.so.7"))
        torch.version.hip = "simulated"
    driver = ctypes.CDLL(library)  # Kiln then finds this one when it asks for libcuda.so.1.
    driver.cuMemHostRegister_v2.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint
    os.environ["KILN_NVRTC"] = "none"
    torch.Tensor.is_cuda = True
    torch.Tensor.get_device = lambda tensor: 0
    torch.Tensor.__dlpack_c_exchange_api__ = as_on_a_gpu(
        driver, ROCM if torch.version.hip else CUDA
    )


def as_on_a_gpu(driver, device_type):
    """PyTorch's table of DLPack's functions, but every tensor is on a GPU's default stream."""
    python = ctypes.pythonapi
    python.PyCapsule_GetPointer.restype = ctypes.POINTER(Exchange)
    python.PyCapsule_New.restype = ctypes.py_object
    capsule = ctypes.py_object(torch.Tensor.__dlpack_c_exchange_api__)
    own = python.PyCapsule_GetPointer(capsule, CAPSULE_NAME).contents

    def borrow(tensor, described):
        """The simulator faults on any access outside the storages that it has been shown."""
        own.borrow(tensor, described)
        described.contents.device[:] = device_type, 0
        if (storage := tensor.untyped_storage()).nbytes():
            driver.cuMemHostRegister_v2(storage.data_ptr(), storage.nbytes(), 0)
        return 0

    def allocate(like, result, *reporting):
        like.contents.device[:] = CPU, 0
        if not (status := own.allocate(like, result, *reporting)):
            driver.cuMemHostRegister_v2(result[0].contents.tensor.data, like.contents.shape[0], 0)
        return status

    stream = CurrentStream(lambda *_: 0)
    table = Exchange(own.header, Allocate(allocate), own.others, Borrow(borrow), stream)
    python.Py_IncRef(ctypes.py_object(table))
    return python.PyCapsule_New(ctypes.byref(table), CAPSULE_NAME, None)
