"""The demo: synthetic scenes through the three commands. Run it with `python -m dcgcn_pyg.demo`."""
