"""The original writes these in Triton."""
