"""Making the runtime's calls into PyTorch operators."""
