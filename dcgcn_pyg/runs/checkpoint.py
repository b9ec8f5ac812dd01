"""Tensors on disk, as safetensors with a versioned JSON record in the header. Loading them runs no code."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch
from msgspec import Struct
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from xxhash import xxh3_64

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import Document, cannot_write, decode_versioned, replacing

FORMAT = 3
MIXIN = "mixin"
RESTORE = "Restore the run from a copy, or train it again."


class EpochMetrics(Struct, omit_defaults=True):
    epoch: int
    train_loss: float
    val_accuracy: float | None
    questions_per_second: float
    data_wait_share: float
    learning_rate: float
    seconds: float
    recorded_losses: dict[str, float] = {}  # the parts of `train_loss` that the model named

    def line(self) -> dict[str, Any]:
        """As `metrics.jsonl` has it."""
        values = msgspec.structs.asdict(self)
        recorded = values.pop("recorded_losses")
        return values | recorded


class Position(Struct, kw_only=True):
    """How far a run has come. Shuffling and dropout follow from the seed and the step."""

    format: int = FORMAT
    history: list[EpochMetrics] = []
    kept_epoch: int = 0  # Format 1 has none, and kept the highest score.
    batches: int = 0  # This and the next four count within the epoch under way.
    loss_sum: float = 0.0
    recorded_sums: dict[str, float] = {}
    seconds: float = 0.0
    waiting_seconds: float = 0.0
    scaler: dict[str, int | float] = {}

    def best(self) -> EpochMetrics | None:
        """The epoch whose weights the run keeps."""
        if self.kept_epoch:
            return self.history[self.kept_epoch - 1]
        return max(reversed(self.history), key=lambda epoch: epoch.val_accuracy or 0, default=None)

    def after(self, finished: EpochMetrics, margin: float) -> "Position":
        """The finished epoch is kept, unless the one kept so far leads it by more than the margin."""
        kept = self.best()
        if not kept or (kept.val_accuracy or 0) <= (finished.val_accuracy or 0) + margin:
            kept = finished
        return Position(history=[*self.history, finished], kept_epoch=kept.epoch)

    def epochs_without_gain(self) -> int:
        scores = [epoch.val_accuracy for epoch in self.history if epoch.val_accuracy is not None]
        return len(scores) - 1 - scores.index(max(scores)) if scores else 0


def save_tensors(path: Path, tensors: dict[str, Tensor], record: Struct) -> None:
    text = msgspec.json.encode(record).decode()
    with replacing(path) as partial:
        try:
            save_file(tensors, partial, {"dcgcn": text, "checksum": _checksum(tensors, text)})
        except SafetensorError as error:
            raise cannot_write(path, error) from error


def load_tensors(path: Path, kind: type[Document]) -> tuple[dict[str, Tensor], Document]:
    """Files of the first release have no checksum."""
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            record = decode_versioned(header.get("dcgcn", ""), kind, FORMAT, path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(path, f"is damaged ({error})", RESTORE) from error
    if "checksum" in header and header["checksum"] != _checksum(tensors, header["dcgcn"]):
        raise InputError(path, "is damaged: its content does not match its checksum", RESTORE)
    return tensors, record


def _checksum(tensors: dict[str, Tensor], text: str) -> str:
    digest = xxh3_64(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data if tensor.numel() else b"")
    return digest.hexdigest()


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    position: Position

    def save(self, path: Path) -> None:
        # safetensors refuses tensors that share memory, as tied weights do, and an LSTM's on a GPU.
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in self.tensors.items()}
        users = Counter(tensor.untyped_storage().data_ptr() for tensor in tensors.values())
        tensors |= {
            name: each.clone()
            for name, each in tensors.items()
            if users[each.untyped_storage().data_ptr()] > 1
        }
        save_tensors(path, tensors, self.position)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        return cls(*load_tensors(path, Position))

    def restore_model(self, model: nn.Module, place: object) -> None:
        """A model that only answers has no use for the learned mixin's weights."""
        skipped = () if hasattr(model, MIXIN) else (f"{MIXIN}.",)
        weights = {
            name: tensor
            for name, tensor in self.tensors.items()
            if "/" not in name and not name.startswith(skipped)
        }
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip(". \t")[:200]
            raise InputError(place, f"its weights do not fit its settings ({cause})", RESTORE) from error

    def restore_optimizer(self, optimizer: torch.optim.Optimizer, model: nn.Module) -> None:
        names = {weight: name for name, weight in model.named_parameters()}
        in_order = (weight for group in optimizer.param_groups for weight in group["params"])
        indices = {names[weight]: index for index, weight in enumerate(in_order)}
        state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in self.tensors.items():
            name, _, moment = key.partition("/")
            if moment:
                state.setdefault(indices[name], {})[moment] = tensor.clone()
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def optimizer_tensors(optimizer: torch.optim.Optimizer, model: nn.Module) -> dict[str, Tensor]:
    """Named as `classifier.weight/exp_avg`."""
    return {
        f"{name}/{moment}": tensor
        for name, parameter in model.named_parameters()
        for moment, tensor in optimizer.state.get(parameter, {}).items()
    }
