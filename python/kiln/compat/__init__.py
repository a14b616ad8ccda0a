"""Other attention libraries' interfaces, on Kiln's kernels."""

import importlib
import sys

__all__ = ["install"]

_MODULES = (
    "aiter",
    "aiter.dtypes",
    "flash_attn",
    "flash_attn.bert_padding",
    "flash_attn.flash_attn_interface",
    "flash_attn_interface",
    "flashinfer",
    *(f"flashinfer.{name}" for name in ("cascade", "decode", "mla", "page", "prefill", "utils")),
    "vllm_flash_attn",
)


def install() -> None:
    """Makes `import flash_attn`, and the like for each module here, give Kiln's.

    Raises ImportError, and changes nothing, if another module was imported under such a name.
    """
    ours = {name: importlib.import_module(f"{__name__}.{name}") for name in _MODULES}
    ours["vllm.vllm_flash_attn"] = ours["vllm_flash_attn"]
    for name, module in ours.items():
        if sys.modules.get(name) not in (None, module):
            raise ImportError(f"{name} is already imported; call kiln.compat.install() before that")
    sys.modules.update(ours)
