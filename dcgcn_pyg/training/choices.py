"""From what a user chose, by flag, file or `--set`, to a `Config`."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple, get_args, get_origin

import msgspec
import yaml

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.text import read_lines
from dcgcn_pyg.models.settings import ModelSettings
from dcgcn_pyg.training.config import Config
from dcgcn_pyg.training.presets import PRESETS

_SEE_THE_LIST = "`dcgcn-train --help` lists the settings."
_PARSERS: dict[str, Any] = {
    ".json": msgspec.json.decode,
    ".toml": tomllib.loads,
    ".yaml": yaml.safe_load,
    ".yml": yaml.safe_load,
}


class Choice(NamedTuple):
    key: str  # such as "model.hidden", or just "hidden"
    value: Any  # of the setting's type, or text that spells it
    place: str


def _setting_types(section: Any, model: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if tag_field := section.__struct_config__.tag_field:
        yield prefix + tag_field, str
    for field in msgspec.structs.fields(section):
        kind = model if field.type == ModelSettings else field.type
        if hasattr(kind, "__struct_fields__"):
            yield from _setting_types(kind, model, f"{field.name}.")
        else:
            yield prefix + field.name, kind


# For each model, the type of every key.
SETTINGS = {
    model.__struct_config__.tag: dict(_setting_types(Config, model)) for model in get_args(ModelSettings)
}
ALL_KEYS = sorted(
    dict.fromkeys(key for types in SETTINGS.values() for key in types), key=lambda key: key.rpartition(".")[0]
)


def from_assignment(text: str) -> Choice:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}", "has no value", "Write KEY=VALUE, such as --set optim.lr=3e-4.")
    return Choice(key.strip(), value.strip(), f"--set {text}")


def from_file(path: Path) -> list[Choice]:
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise InputError(path, "is in no known format of settings", f"Give a file in {', '.join(_PARSERS)}.")
    text = "".join(read_lines(path))
    try:
        document = parse(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(
            path, f"cannot be read ({' '.join(str(error).split())})", "Mend it there."
        ) from error
    if not (isinstance(document, dict) and document):
        raise InputError(path, "holds no settings", "Give sections of settings, as in a run's config.json.")
    return [Choice(key, value, f"{path}, {key}") for key, value in _flat(document).items()]


def chosen_value(choices: Sequence[Choice], key: str) -> Any:
    """The last that was chosen for one setting, or None."""
    values = [choice.value for choice in choices if _full_key(choice.key, choice.place) == key]
    return _converted(key, values[-1], SETTINGS["dcgcn"][key], key) if values else None


def new_config(choices: Iterable[Choice]) -> Config:
    """The preset, and over it the choices, of which later ones win."""
    chosen = _checked(choices, Config().model.__struct_config__.tag)
    presets, preset = PRESETS[chosen["model.name"]], chosen.get("preset", Config().preset)
    if preset not in presets:
        raise InputError(f"--preset {preset}", "there is no such preset", f"Choose {' or '.join(presets)}.")
    return _assembled(presets[preset] | chosen)


def resumed_config(stored: Config, choices: Iterable[Choice], run: Path) -> Config:
    """A run goes on with its own settings. Only its length and the system's settings may change."""
    before = flat_settings(stored)
    chosen = _checked(choices, before["model.name"])
    if stored.data.glove or stored.data.text_encoder:
        chosen.pop("model.word_width", None)  # The vectors' width took its place.
    for key, value in chosen.items():
        if value != before[key] and key != "optim.epochs" and not key.startswith("system."):
            raise InputError(
                run,
                f"was started with {key} = {before[key]!r}, not {value!r}",
                "Resume it without that setting, or give a new --out.",
            )
    return _assembled(before | chosen)


def flat_settings(config: Config) -> dict[str, Any]:
    return _flat(msgspec.to_builtins(config))


def _flat(document: Mapping[Any, Any]) -> dict[str, Any]:
    flat = {}
    for name, value in document.items():
        if isinstance(value, dict):
            flat.update({f"{name}.{key}": inner for key, inner in value.items()})
        else:
            flat[str(name)] = value
    return flat


def _checked(choices: Iterable[Choice], default_model: Any) -> dict[str, Any]:
    """The model comes first, since it decides what the other keys mean."""
    named = [Choice(_full_key(name, place), value, place) for name, value, place in choices]
    model = next((value for key, value, _ in reversed(named) if key == "model.name"), default_model)
    if model not in list(SETTINGS):
        raise InputError(f"--model {model}", "there is no such model", f"Choose {' or '.join(SETTINGS)}.")
    types, chosen = SETTINGS[model], {"model.name": model}
    for key, value, place in named:
        if key not in types:
            raise InputError(
                place, f"{key} is not a setting of {model}", "Drop it, or choose another --model."
            )
        chosen[key] = _converted(key, value, types[key], place)
    return chosen


def _converted(key: str, value: Any, kind: Any, place: str) -> Any:
    if isinstance(value, str) and get_origin(kind) is tuple:
        value = value.replace(",", " ").split()
    if value == "null" and NoneType in get_args(kind):
        return None
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        options = getattr(kind, "__args__", [None])
        remedy = f"Choose {' or '.join(options)}." if isinstance(options[0], str) else f"{error}."
        raise InputError(place, f"{key} cannot have this value", remedy) from error


def _full_key(name: str, place: str) -> str:
    spellings = {key.rpartition(".")[2]: key for key in ALL_KEYS} | {key: key for key in ALL_KEYS}
    spellings["model"] = spellings.pop("name")
    if name in spellings:
        return spellings[name]
    close = get_close_matches(name.rpartition(".")[2].lower(), spellings, n=1)
    remedy = f"Did you mean {spellings[close[0]]}? {_SEE_THE_LIST}" if close else _SEE_THE_LIST
    raise InputError(place, f"there is no setting {name!r}", remedy)


def _assembled(flat: Mapping[str, Any]) -> Config:
    document: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (document.setdefault(section, {}) if section else document)[name] = value
    try:
        return msgspec.convert(document, Config)
    except msgspec.ValidationError as error:
        raise InputError("the settings", str(error).partition(" - at `")[0], "Change one of them.") from error
