"""Attention for PyTorch: its keywords, its operators and their gradients. The runtime plans."""
