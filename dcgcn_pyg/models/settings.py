"""A model's settings are the keywords of its constructor. Their annotations say what values they take."""

import inspect
import math
import os
import re
from collections.abc import Callable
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
REQUIRED = inspect.Parameter.empty  # the default of a setting that has none
Constructor = TypeVar("Constructor", bound=Callable[..., None])

_SIZE_ARGUMENTS = 3  # A constructor starts with num_words, num_answers and feature_width.
_FRACTION_WITHOUT_ZERO = re.compile(r"-?\.\d+(e[+-]?\d+)?")  # such as .5, which JSON does not allow
_TYPES_IN_WORDS = {
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`str`": "text",
}


class Setting(NamedTuple):
    kind: Any  # a type annotation
    default: Any = REQUIRED

    def convert(self, key: str, value: Any, place: object) -> Any:
        """Return `value` as the setting's type. It may be text that spells such a value.

        `key` and `place` are for the message of the `InputError` that a wrong value raises.
        """
        if isinstance(value, str):
            value = self._parse(value)
        try:
            return msgspec.convert(stored(value), self.kind, strict=False, dec_hook=_decode_path)
        except (msgspec.ValidationError, TypeError) as error:
            raise InputError(place, f"{key} cannot have this value", self._remedy(error)) from error

    def _parse(self, text: str) -> Any:
        """Parse the spellings that msgspec cannot convert by itself. Other text is returned as it is."""
        is_union = get_origin(self.kind) in (Union, UnionType)
        kinds = get_args(self.kind) if is_union else [self.kind]
        if text == "null" and NoneType in kinds:
            return None
        takes_sequence = any((get_origin(kind) or kind) in (tuple, list) for kind in kinds)
        if takes_sequence:
            items = text.strip("[]()").replace(",", " ").split()
            return [_parse_scalar(item) for item in items]
        if _FRACTION_WITHOUT_ZERO.fullmatch(text) and str not in kinds:
            return float(text)
        if self.kind is Any:
            return _parse_scalar(text)
        return text

    def _remedy(self, error: Exception) -> str:
        """The choices, or else msgspec's message with words in place of Python's names for types."""
        if get_origin(self.kind) is Literal:
            return f"Choose {' or '.join(map(str, get_args(self.kind)))}."
        message = f"{error}."
        for type_name, words in _TYPES_IN_WORDS.items():
            message = message.replace(type_name, words)
        return message


def stored(value: Any) -> Any:
    """The value as `config.json` holds it. NumPy's numbers become Python's, and paths become text."""
    value = msgspec.to_builtins(value, enc_hook=_encode_path_or_array)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no number for inf or nan.
    return value


def _encode_path_or_array(value: Any) -> Any:
    """msgspec calls this for a value whose type it does not know."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not hasattr(value, "tolist"):
        raise TypeError("Give text, a number, or a list of them")
    return value.tolist()


def _decode_path(kind: type, value: Any) -> Path:
    """msgspec calls this for an annotation that it does not know."""
    if kind is not Path:
        raise TypeError(f"A setting cannot be a {kind}")
    return Path(value)


def _parse_scalar(text: str) -> Any:
    """A number, a boolean or None where the text spells one, and otherwise the text."""
    as_json = text.lower() if text in ("True", "False") else text
    try:
        return msgspec.json.decode(as_json)
    except msgspec.DecodeError:
        return text


def settings_of(model: type) -> dict[str, Setting]:
    """The settings of a model's class, by name.

    A constructor that ends in `**keywords` is taken to pass them on, so it has its parent's settings too.
    """
    owner, *ancestors = (cls for cls in model.__mro__ if "__init__" in vars(cls))
    parameters = _parameters_after_self(vars(owner)["__init__"])
    passes_keywords_on = bool(parameters) and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD
    has_parent = len(ancestors) > 1  # The last ancestor is `object`.
    settings = settings_of(ancestors[0]) if passes_keywords_on and has_parent else {}

    for position, parameter in enumerate(parameters):
        follows_sizes = parameter.kind is parameter.POSITIONAL_OR_KEYWORD and position >= _SIZE_ARGUMENTS
        is_keyword = follows_sizes or parameter.kind is parameter.KEYWORD_ONLY
        if is_keyword and (setting := setting_of(parameter)):
            settings[parameter.name] = setting
    return settings


def setting_of(parameter: inspect.Parameter) -> Setting | None:
    """A keyword whose default JSON cannot hold, such as an activation function, is no setting."""
    setting = Setting(_kind_of(parameter), parameter.default)
    return setting if _can_store_default(setting) else None


def _parameters_after_self(constructor: Callable[..., None]) -> list[inspect.Parameter]:
    try:
        signature = inspect.signature(constructor, eval_str=True)
    except NameError:  # An annotation names what only a type checker imports.
        signature = inspect.signature(constructor)
    return list(signature.parameters.values())[1:]


def _kind_of(parameter: inspect.Parameter) -> Any:
    """The parameter's annotation, or else the type of its default. A default of None allows None."""
    kind = parameter.annotation
    default = parameter.default
    if kind is parameter.empty or isinstance(kind, str):  # Text is an annotation that was not evaluated.
        kind = Any if default is None or default is REQUIRED else type(default)
    if default is None and kind is not Any:
        return Union[kind, None]  # noqa: UP007
    return kind


def _can_store_default(setting: Setting) -> bool:
    if setting.default is REQUIRED:
        return True
    try:
        setting.convert(key="", value=setting.default, place="")
    except InputError:
        return False
    return True


def checks_settings(constructor: Constructor) -> Constructor:
    """Decorate the constructor of a model that users also build by hand, without `build_model`.

    Its keywords are then checked and converted, and kept as the attributes of `self.settings`.
    """

    @wraps(constructor)
    def checked(self: Any, *sizes: int, **given: Any) -> None:
        # `self` may be of a subclass, with other settings than this constructor's.
        owner = next(cls for cls in type(self).__mro__ if vars(cls).get("__init__") is checked)
        settings = settings_of(owner)
        given.pop("name", None)  # A run's config.json has the model's name beside its settings.
        accepted = inspect.signature(constructor).parameters
        for key in given:
            if key not in accepted:
                remedy = f"Choose from {', '.join(settings)}."
                raise InputError(owner.__name__, f"{key} is not a setting", remedy)
        values = {
            key: setting.convert(key, given.get(key, setting.default), owner.__name__)
            for key, setting in settings.items()
        }
        self.settings = SimpleNamespace(**values)
        constructor(self, *sizes, **(given | values))

    return cast(Constructor, checked)
