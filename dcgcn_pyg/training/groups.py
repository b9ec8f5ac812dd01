"""The optimiser's groups of weights. A model may give some weights their own learning rate or decay."""

import math
from collections import defaultdict
from collections.abc import Mapping
from numbers import Real
from typing import Any

from torch import Tensor, nn

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.runs.config import OptimSettings

_GROUP_OPTIONS = ("lr", "lr_factor", "weight_decay")
_EXAMPLE = 'Return dicts such as {"params": self.part.parameters(), "lr_factor": 0.1}.'


def weight_groups(model: nn.Module, settings: OptimSettings) -> list[dict[str, Any]]:
    """A group for each combination of these three values:

    - `lr_factor` multiplies the run's learning rate.
    - `weight_decay` is the run's, but 0 for biases and norms, unless the model gives another.
    - `orthogonal` says that Muon steps the group's weights.
    """
    declared: dict[Tensor, Mapping[str, Any]] = {}
    for module in model.modules():
        if hasattr(module, "parameter_groups"):
            # Outer modules come first, and what they declare overrides their submodules.
            declared = _declared_groups(module) | declared
    tables = _word_and_answer_tables(model)

    weights_by_options = defaultdict(list)
    for weight in model.parameters():
        options = declared.get(weight, {})
        factor = options["lr"] / settings.lr if "lr" in options else options.get("lr_factor", 1)
        is_bias_or_norm = weight.dim() < 2
        decay = options.get("weight_decay", 0 if is_bias_or_norm else settings.weight_decay)
        is_orthogonal = settings.optimizer == "muon" and weight.dim() == 2 and weight not in tables
        weights_by_options[float(factor), float(decay), is_orthogonal].append(weight)
    return [
        {"params": weights, "lr_factor": factor, "weight_decay": decay, "orthogonal": is_orthogonal}
        for (factor, decay, is_orthogonal), weights in weights_by_options.items()
    ]


def _word_and_answer_tables(model: nn.Module) -> set[Tensor]:
    """Matrices with a row for each word or answer. A batch seldom has them all, so Muon leaves them out."""
    tables: set[Tensor] = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    classifier: Any = getattr(model, "classifier", None)
    if hasattr(classifier, "weight"):
        tables.add(classifier.weight)
    return tables


def _declared_groups(module: Any) -> dict[Tensor, Mapping[str, Any]]:
    """The group of each weight that the module's `parameter_groups` lists."""
    place = f"{type(module).__name__}.parameter_groups"
    name_of_weight = {weight: name for name, weight in module.named_parameters()}
    groups = module.parameter_groups()
    if groups is None or isinstance(groups, Mapping):
        groups = [groups]  # A single dict is accepted. None is refused below.

    group_of_weight: dict[Tensor, Mapping[str, Any]] = {}
    for group in groups:
        _check_group(group, place)
        weights = group["params"]
        if isinstance(weights, Tensor | nn.Module):
            weights = [weights]  # A single weight is accepted. A module is refused below.
        for weight in weights:
            if not (isinstance(weight, Tensor) and weight in name_of_weight):
                raise InputError(place, f"lists a {type(weight).__name__} that is not its weight", _EXAMPLE)
            if weight in group_of_weight and group_of_weight[weight] is not group:
                raise InputError(place, f"{name_of_weight[weight]} is in two groups", "Leave it in one.")
            group_of_weight[weight] = group
    return group_of_weight


def _check_group(group: object, place: str) -> None:
    if not (isinstance(group, Mapping) and "params" in group):
        raise InputError(place, 'a group is not a dict with "params"', _EXAMPLE)
    for key in group.keys() - {"params"}:
        if key not in _GROUP_OPTIONS:
            raise InputError(place, f"a group has {key!r}", f"Choose from {', '.join(_GROUP_OPTIONS)}.")
        if not (isinstance(group[key], Real) and 0 <= group[key] < math.inf):
            raise InputError(place, f"{key} is {group[key]!r}", "Give a number from 0 up.")
    if "lr" in group and "lr_factor" in group:
        raise InputError(place, "a group has both lr and lr_factor", "Keep one.")
