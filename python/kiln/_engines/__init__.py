"""What the code that serves engines has in common."""
