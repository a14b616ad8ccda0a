"""Shows that warm-up has left nothing out."""

from contextlib import contextmanager

from kiln import _native
from kiln._torch.operators import _before_compiling


def forbid_loading():
    """As while a CUDA graph is captured: a call whose kernel is not loaded raises ColdError."""
    _native.before_compiling(lambda: True)


@contextmanager
def only_warmed_kernels():
    _native.forget()
    forbid_loading()
    try:
        yield
    finally:
        _native.before_compiling(_before_compiling)
