"""Telling FlopCounterMode how to count Kiln's operators."""

import sys
from collections.abc import Callable

from torch._C import _len_torch_dispatch_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

formulas: dict[object, Callable[..., int]] = {}  # By operator.


def inform_counters() -> None:
    """Gives the formulas to the counters that are running, and to all later ones.

    Registering them ahead would import Triton, and miss a counter made before Kiln's first use.
    """
    if not _len_torch_dispatch_stack() or "torch.utils.flop_counter" not in sys.modules:
        return
    module = sys.modules["torch.utils.flop_counter"]
    counters = [getattr(mode, "counter", None) for mode in _get_current_dispatch_mode_stack()]
    for owner in module, *(x for x in counters if isinstance(x, module.FlopCounterMode)):
        for operator, formula in formulas.items():
            owner.flop_registry.setdefault(operator, formula)
