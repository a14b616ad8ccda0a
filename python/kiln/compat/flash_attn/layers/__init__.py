"""Of FlashAttention's layers, rotary embedding."""
