"""Imported by the server that forks training processes, so that none of them pays for a first training."""

import gc
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from tests import mishaps  # noqa: F401
from tests.commands import trained

torch.set_num_threads(1)  # OpenMP's threads would hang after a fork.
with TemporaryDirectory() as folder:
    trained(Path(__file__).parent / "fixtures" / "format-1" / "cache", folder, epochs=1)
gc.freeze()
