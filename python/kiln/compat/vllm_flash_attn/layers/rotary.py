"""Rotary embedding, as vLLM's vision encoders call it."""

from kiln.compat._rotary import apply_rotary_emb

__all__ = ["apply_rotary_emb"]
