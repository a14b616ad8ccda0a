"""Other attention libraries' interfaces, on Kiln's kernels."""

from kiln.compat._install import install

__all__ = ["install"]
