"""The layers that vLLM takes from its fork of FlashAttention."""
