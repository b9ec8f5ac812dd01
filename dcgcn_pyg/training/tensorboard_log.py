"""A run's metrics, for TensorBoard."""

from importlib.util import find_spec
from pathlib import Path

import msgspec

from dcgcn_preprocess.errors import InputError
from dcgcn_pyg.training.checkpoint import EpochMetrics

FOLDER = "tensorboard"


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise InputError("--tensorboard", "needs TensorBoard", "Install it: pip install tensorboard.")


def log_epoch(run: Path, finished: EpochMetrics) -> None:
    """It replaces what was logged for that epoch before, so a resumed run may repeat it."""
    from torch.utils.tensorboard import SummaryWriter

    metrics = msgspec.structs.asdict(finished)
    epoch = metrics.pop("epoch")
    with SummaryWriter(str(run / FOLDER), purge_step=epoch) as writer:
        for name, value in metrics.items():
            if value is not None:
                writer.add_scalar(name, value, epoch)
