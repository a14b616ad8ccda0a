"""The test grids of Kiln's peers, run on Kiln. `python -m grids --help` lists the options."""
