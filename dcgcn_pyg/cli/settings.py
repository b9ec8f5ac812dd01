"""Every setting with its type, default, presets and meaning, for `--list-settings` and for the manual.

A setting's meaning is its entry under `Args:` in the docstring of its model, or of its section of `Config`.
"""

import json
from collections.abc import Iterator
from itertools import chain
from textwrap import fill
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import msgspec

from dcgcn_preprocess.base.docstrings import meanings
from dcgcn_pyg.models import model_class
from dcgcn_pyg.models.settings import REQUIRED, settings_of, stored
from dcgcn_pyg.runs.config import Config
from dcgcn_pyg.training.settings import AUTO, COMMON_SETTINGS, RECIPES, Override, resolved

_TYPE_NAMES = {int: "integer", float: "number", str: "text", bool: "true or false", NoneType: "null"}
_BOUNDS = {"ge": ">=", "gt": ">", "le": "<=", "lt": "<"}
_NO_REAL_BOUND = 2**32


class Described(NamedTuple):
    key: str
    kind: str
    default: str
    meaning: str


def print_settings(model: str | None) -> None:
    described = {each.key: each for each in chain(common_settings(), model_settings(model) if model else ())}
    for key, kind, default, meaning in described.values():
        print(f"{key} ({kind.replace('`', '')}{f'; default: {default}' * bool(default)})")
        print(fill(meaning, 79, initial_indent="    ", subsequent_indent="    "))
    print("\nA preset may change these defaults." + " Add --model NAME for that model's own." * (not model))


def common_settings(section: Any = Config, prefix: str = "") -> Iterator[Described]:
    """Those that every model has."""
    said, defaults = meanings(section.__doc__), section()
    for field in msgspec.structs.fields(section):
        name, meaning = field.name, said.get(field.name, "")
        if hasattr(field.type, "__struct_fields__"):
            yield from common_settings(field.type, f"{name}.")
        elif name == "model":
            for key in (key for key in COMMON_SETTINGS if key.startswith("model.")):
                yield Described(key, type_name(COMMON_SETTINGS[key].kind), "", said.get(key, ""))
        elif name == "graph":  # Only a plug-in's graph has settings.
            continue
        elif name == "preset":  # `Config` holds the preset that `auto` chose.
            yield Described(name, "text", AUTO, meaning)
        else:
            yield Described(prefix + name, type_name(field.type), spelled(getattr(defaults, name)), meaning)


def model_settings(name: str) -> Iterator[Described]:
    """A subclass inherits the meanings that it does not give itself."""
    model, said = model_class(name), meanings(Config.__doc__)
    said = {key.removeprefix("model."): said[key] for key in said if key.startswith("model.")}
    for kind in reversed(model.__mro__):
        said |= meanings(kind.__doc__)
    for key, setting in settings_of(model).items():
        yield Described(f"model.{key}", type_name(setting.kind), spelled(setting.default), said.get(key, ""))


def presets(model: str) -> dict[str, dict[str, str]]:
    """What each preset changes. `plus` makes the changes of `small` first."""
    own, changes = model_class(model).presets, {}
    for preset in RECIPES | own:
        overrides = [Override(key, value, preset) for key, value in own.get(preset, {}).items()]
        values = RECIPES.get(preset, {}) | resolved(overrides, model)
        changes[preset] = {key: spelled(value) for key, value in values.items() if key != "model.name"}
    return changes


def spelled(value: Any) -> str:
    """As `--set` takes it."""
    return "" if value is REQUIRED else json.dumps(stored(value), separators=(",", ":")).replace('"', "")


def type_name(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        limits = {sign: getattr(parts[1], name, None) for name, sign in _BOUNDS.items()}
        bounds = [f"{sign} {at:g}" for sign, at in limits.items() if at is not None and at < _NO_REAL_BOUND]
        return f"{type_name(parts[0])} {' and '.join(bounds)}".strip()
    if origin is Literal:
        return ", ".join(f"`{spelled(value)}`" for value in parts)
    if origin in (Union, UnionType):
        return ", or ".join(map(type_name, parts))
    if origin in (tuple, list) and parts:
        return f"list of {type_name(parts[0])}".replace("number", "numbers")
    return _TYPE_NAMES.get(kind, getattr(kind, "__name__", "any").lower())
