"""A model's settings are the keywords of its constructor. Their annotations say what values they take."""

import inspect
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, cast, get_args, get_origin

import msgspec
from msgspec import Meta

from dcgcn_preprocess.base.errors import InputError

PositiveInt = Annotated[int, Meta(ge=1)]
NonNegativeInt = Annotated[int, Meta(ge=0)]
Probability = Annotated[float, Meta(ge=0, lt=1)]
REQUIRED = inspect.Parameter.empty
_SIZES = 3  # num_words, num_answers and feature_width come first
Constructor = TypeVar("Constructor", bound=Callable[..., None])


class Setting(NamedTuple):
    kind: Any
    default: Any = REQUIRED

    def convert(self, key: str, value: Any, place: object) -> Any:
        """From a value of the right type, or from text that spells one."""
        kinds = get_args(self.kind) if get_origin(self.kind) in (Union, UnionType) else [self.kind]
        if isinstance(value, str):
            if value == "null" and NoneType in kinds:
                return None
            if any((get_origin(kind) or kind) in (tuple, list) for kind in kinds):
                value = [_scalar(item) for item in value.strip("[]()").replace(",", " ").split()]
            elif re.fullmatch(r"-?\.\d+(e[+-]?\d+)?", value) and str not in kinds:  # JSON needs the zero.
                value = float(value)
            elif self.kind is Any:
                value = _scalar(value)
        try:
            return msgspec.convert(stored(value), self.kind, strict=False, dec_hook=_path)
        except (msgspec.ValidationError, TypeError) as error:
            is_choice = get_origin(self.kind) is Literal
            remedy = (
                f"Choose {' or '.join(map(str, get_args(self.kind)))}." if is_choice else _expected(error)
            )
            raise InputError(place, f"{key} cannot have this value", remedy) from error


def _expected(error: Exception) -> str:
    """msgspec's message, with words in place of Python's names for types."""
    words = {"`int`": "a whole number", "`float`": "a number", "`bool`": "true or false", "`str`": "text"}
    return re.sub("|".join(words), lambda name: words[name[0]], f"{error}.")


def stored(value: Any) -> Any:
    """As `config.json` holds it. NumPy's numbers and paths count as numbers and text."""
    value = msgspec.to_builtins(value, enc_hook=_plain)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value  # JSON has no inf.


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not hasattr(value, "tolist"):
        raise TypeError("Give text, a number, or a list of them")
    return value.tolist()


def _path(kind: type, value: Any) -> Path:
    if kind is not Path:
        raise TypeError(f"A setting cannot be a {kind}")
    return Path(value)


def _scalar(text: str) -> Any:
    """A number, true, false or null where the text spells one."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text.lower() if text in ("True", "False") else text)
    return text


def settings_of(model: type) -> dict[str, Setting]:
    """A constructor that passes `**keywords` on has its parent's settings too."""
    constructor, *inherited = (kind for kind in model.__mro__ if "__init__" in vars(kind))
    try:
        signature = inspect.signature(vars(constructor)["__init__"], eval_str=True)
    except NameError:  # An annotation names what only a type checker imports.
        signature = inspect.signature(vars(constructor)["__init__"])
    parameters, settings = list(signature.parameters.values())[1:], {}
    if parameters and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD and inherited[1:]:
        settings = settings_of(inherited[0])
    for position, each in enumerate(parameters):
        if each.kind is each.KEYWORD_ONLY or (each.kind is each.POSITIONAL_OR_KEYWORD and position >= _SIZES):
            kind, default = each.annotation, each.default
            if kind is each.empty or isinstance(kind, str):
                kind = Any if default is None or default is REQUIRED else type(default)
            setting = Setting(Union[kind, None] if default is None and kind is not Any else kind, default)  # noqa: UP007
            # A keyword that JSON cannot hold, such as an activation function, keeps its default.
            with suppress(InputError):
                if default is not REQUIRED:
                    setting.convert(each.name, default, "")
                settings[each.name] = setting
    return settings


def checks_settings(constructor: Constructor) -> Constructor:
    """For a model that users also build by hand: checks its keywords, and keeps them as `self.settings`."""

    @wraps(constructor)
    def checked(self: Any, *sizes: int, **given: Any) -> None:
        owner = next(kind for kind in type(self).__mro__ if vars(kind).get("__init__") is checked)
        settings, names = settings_of(owner), inspect.signature(constructor).parameters
        given.pop("name", None)  # A run's config.json has it beside the settings.
        for key in given.keys() - names.keys():
            raise InputError(owner.__name__, f"{key} is not a setting", f"Choose from {', '.join(settings)}.")
        values = {
            key: each.convert(key, given.get(key, each.default), owner.__name__)
            for key, each in settings.items()
        }
        self.settings = SimpleNamespace(**values)
        constructor(self, *sizes, **given | values)

    return cast(Constructor, checked)
