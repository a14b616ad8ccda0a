"""A plug-in that lets vLLM's wheel for CUDA run on the CPU, with the back end that is named.

The scheduler, the cache and the runners are the ones that a GPU gets.
"""

import importlib


def platform():
    return "vllm_on_cpu.host.Host"


def adapt():
    importlib.import_module("vllm_on_cpu.adapted")
