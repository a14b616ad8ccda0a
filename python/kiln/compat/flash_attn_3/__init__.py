"""The package in which later releases of FlashAttention 3 keep their interface."""
