"""The optimiser's groups of weights, with those that a model gives their own learning rate or decay."""

import math
from collections import defaultdict
from collections.abc import Mapping
from numbers import Real
from typing import Any

from torch import Tensor, nn

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.runs.config import OptimSettings

_NUMBERS = ("lr", "lr_factor", "weight_decay")
_EXAMPLE = 'Return dicts such as {"params": self.part.parameters(), "lr_factor": 0.1}.'


def weight_groups(model: nn.Module, settings: OptimSettings) -> list[dict[str, Any]]:
    """Each has an `lr_factor` on the run's rate, and says whether Muon should step it as `orthogonal`.

    The run's weight decay spares biases and norms, which have fewer than two dimensions.
    """
    own: dict[Tensor, Mapping[str, Any]] = {}
    for part in model.modules():  # The outer ones come first, and have the last word.
        if hasattr(part, "parameter_groups"):
            own = _declared(part) | own
    # Rows that stand for words or answers are seldom all in a batch, so Muon leaves them to AdamW.
    tables = [part for part in model.modules() if isinstance(part, nn.Embedding)]
    rows = {getattr(part, "weight", None) for part in (*tables, getattr(model, "classifier", None))}
    groups = defaultdict(list)
    for weight in model.parameters():
        given = own.get(weight, {})
        factor = given["lr"] / settings.lr if "lr" in given else given.get("lr_factor", 1)
        decay = given.get("weight_decay", settings.weight_decay * (weight.dim() > 1))
        is_orthogonal = settings.optimizer == "muon" and weight.dim() == 2 and weight not in rows
        groups[float(factor), float(decay), is_orthogonal].append(weight)
    return [
        {"params": weights, "lr_factor": factor, "weight_decay": decay, "orthogonal": is_orthogonal}
        for (factor, decay, is_orthogonal), weights in groups.items()
    ]


def _declared(part: Any) -> dict[Tensor, Mapping[str, Any]]:
    """The group of each weight that the part's `parameter_groups` lists."""
    place, found = f"{type(part).__name__}.parameter_groups", dict[Tensor, Mapping[str, Any]]()
    names = {weight: name for name, weight in part.named_parameters()}
    groups = part.parameter_groups()
    for group in [groups] if groups is None or isinstance(groups, Mapping) else groups:
        if not (isinstance(group, Mapping) and "params" in group):
            raise InputError(place, 'a group is not a dict with "params"', _EXAMPLE)
        for key in group.keys() - {"params"}:
            if key not in _NUMBERS:
                raise InputError(place, f"a group has {key!r}", f"Choose from {', '.join(_NUMBERS)}.")
            if not (isinstance(group[key], Real) and 0 <= group[key] < math.inf):
                raise InputError(place, f"{key} is {group[key]!r}", "Give a number from 0 up.")
        if "lr" in group and "lr_factor" in group:
            raise InputError(place, "a group has both lr and lr_factor", "Keep one.")
        weights = group["params"]
        for weight in [weights] if isinstance(weights, Tensor | nn.Module) else weights:
            if not (isinstance(weight, Tensor) and weight in names):
                raise InputError(place, f"lists a {type(weight).__name__} that is not its weight", _EXAMPLE)
            if found.setdefault(weight, group) is not group:
                raise InputError(place, f"{names[weight]} is in two groups", "Leave it in one.")
    return found
