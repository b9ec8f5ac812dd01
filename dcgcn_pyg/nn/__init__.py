"""Layers. They need only torch and PyG, and import nothing else of this project."""

import sys
from importlib import import_module

# PyG imports transformers, where it is installed, for two type annotations. That takes most of a second.
if "transformers" not in sys.modules:
    sys.modules["transformers"] = None  # type: ignore[assignment]
    try:
        import_module("torch_geometric")
    finally:
        del sys.modules["transformers"]
