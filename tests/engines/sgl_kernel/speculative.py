from importlib import import_module


def reconstruct_indices_from_tree_mask(*args):
    module = import_module("sglang.kernels.ops.speculative.reconstruct_tree")
    module.reconstruct_indices_from_tree_mask_triton(*args)
