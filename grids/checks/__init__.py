"""The checker of the cases that call Kiln from Python."""
