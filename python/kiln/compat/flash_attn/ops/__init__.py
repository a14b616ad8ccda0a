"""Of FlashAttention's operations, rotary embedding."""
