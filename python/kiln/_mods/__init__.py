"""From a Python function over PyTorch's numbers to a record in the tile language.

The function is called on stand-ins (`values`), whose operators and methods (`functions`) note each
step with the dtype that PyTorch gives it (`dtypes`). That is all that a warm call does. The first
time that a list of steps is seen, it is written out (`writing`), each integer in 32 bits if its
range allows (`ranges`). Under torch.compile the stand-ins pass for tensors (`disguise`).

`expand` does that for a call, with what its shapes say (`positions`) and any BlockMask (`flex`).
"""
