"""How a text encoder makes one vector of a text, as the files of sentence-transformers describe it."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from xxhash import xxh32_hexdigest

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders.pretrained import Pretrained

ANOTHER_ENCODER = (
    "Name one such as sentence-transformers/all-MiniLM-L6-v2, or wrap yours with register_text_encoder."
)
# Older files have a switch for each mode. Several modes are concatenated in this order.
_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = {"Identity": nn.Identity, "Tanh": nn.Tanh, "ReLU": nn.ReLU, "GELU": nn.GELU}
# Only E5's model cards say that every text needs this prompt.
_E5, _E5_PROMPT = re.compile(r"(^|/)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?$"), "query: "


def _weighted_mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)


def _by_position(states: Tensor, is_real: Tensor) -> Tensor:
    positions = torch.arange(1, states.size(1) + 1)[:, None]
    return _weighted_mean(states, is_real * positions)


def _first(states: Tensor, is_real: Tensor) -> Tensor:
    return _weighted_mean(states, is_real * (is_real.cumsum(dim=1) == 1))


# From states [texts, tokens, width] and a mask [texts, tokens, 1], to [texts, width].
_MODES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": _first,
    "max": lambda states, is_real: states.masked_fill(is_real == 0, states.min()).amax(dim=1),
    "mean": _weighted_mean,
    "mean_sqrt_len_tokens": lambda states, is_real: (
        _weighted_mean(states, is_real) * is_real.sum(dim=1) ** 0.5
    ),
    "weightedmean": _by_position,
    "lasttoken": lambda states, is_real: _first(states.flip(1), is_real.flip(1)),
}


@dataclass(frozen=True)
class Pooling:
    """The defaults are the plain use: the mean of the last states, of the text as it is."""

    modes: tuple[str, ...] = ("mean",)
    prompt: str = ""
    pools_prompt: bool = True
    lowers_case: bool = False
    layers: tuple[nn.Module, ...] = ()  # applied to the pooled vector

    def prepared(self, texts: Sequence[str]) -> list[str]:
        prompted = [self.prompt + text for text in texts]
        return [text.lower() for text in prompted] if self.lowers_case else prompted

    def pooled(self, states: Tensor, is_real: Tensor) -> Tensor:
        """`[texts, width]`, from states `[texts, tokens, width]` and their mask `[texts, tokens]`."""
        vectors = torch.cat([_MODES[mode](states, is_real[..., None]) for mode in self.modes], dim=1)
        return nn.Sequential(*self.layers)(vectors)

    @property
    def reading(self) -> str:
        """For `Pretrained.record_reading`. Runs store it, so it must stay the same for the same settings."""
        if self == Pooling():
            return ""
        choices = [self.modes, self.prompt, self.pools_prompt, self.lowers_case, len(self.layers)]
        return xxh32_hexdigest(json.dumps(choices).encode())


def read_pooling(pretrained: Pretrained, name: str) -> Pooling:
    try:
        return _read_pooling(pretrained, name)
    except InputError:
        raise
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        problem = f"has settings for sentence-transformers that cannot be followed ({error!s:.200})"
        raise InputError(name, problem, ANOTHER_ENCODER) from error


def _read_pooling(pretrained: Pretrained, name: str) -> Pooling:
    def settings(path: str) -> Any:
        file = pretrained.file(name, path)
        return json.loads(file.read_bytes()) if file else {}

    usual_prompt = _E5_PROMPT if _E5.search(name) else ""
    modules = [(module["type"].rpartition(".")[2], module["path"]) for module in settings("modules.json")]
    if not modules:
        return Pooling(prompt=usual_prompt)
    if modules[-1][0] == "Normalize":  # It changes only a vector's length, which models set for themselves.
        modules.pop()
    kinds = [kind for kind, _ in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense"}:
        raise ValueError(f"its modules are {', '.join(kinds)}")

    path = f"{modules[1][1]}/config.json"
    if not (pooling := settings(path)):
        raise ValueError(f"{path} is missing")
    prompt = _prompt(settings("config_sentence_transformers.json")) or usual_prompt
    dense_layers = [
        _dense_layer(settings(f"{folder}/config.json"), pretrained.file(name, f"{folder}/model.safetensors"))
        for _, folder in modules[2:]
    ]
    return Pooling(
        modes=_modes(pooling),
        prompt=prompt,
        pools_prompt=pooling.get("include_prompt", True) or not prompt,
        lowers_case=bool(settings("sentence_bert_config.json").get("do_lower_case")),
        layers=tuple(dense_layers),
    )


def _modes(pooling: dict[str, Any]) -> tuple[str, ...]:
    named = pooling.get("pooling_mode") or [mode for key, mode in _SWITCHES.items() if pooling.get(key)]
    modes = (named,) if isinstance(named, str) else tuple(named)
    if not modes or set(modes) - _MODES.keys():
        raise ValueError(f"its pooling is {named!r}")
    return modes


def _prompt(settings: dict[str, Any]) -> str:
    """The default one. A model that marks both queries and documents never saw a bare text."""
    prompts = settings.get("prompts") or {}
    if default := settings.get("default_prompt_name"):
        return prompts[default]
    marks_documents = prompts.get("document") or prompts.get("passage")
    return prompts.get("query", "") if marks_documents else ""


def _dense_layer(settings: dict[str, Any], weights_file: Path | None) -> nn.Module:
    if not weights_file:
        raise ValueError("a Dense module has no model.safetensors")
    activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS or settings.get("use_residual"):
        raise ValueError(f"a Dense module has a residual or the activation {activation}")
    linear = nn.Linear(settings["in_features"], settings["out_features"], settings["bias"], device="meta")
    weights = {key.removeprefix("linear."): each.float() for key, each in load_file(weights_file).items()}
    linear.load_state_dict(weights, assign=True)
    return nn.Sequential(linear, _ACTIVATIONS[activation]()).requires_grad_(False)
