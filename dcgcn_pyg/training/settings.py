"""From a preset and the user's overrides, by flag, file, `--set` or keyword, to a `Config`."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.graphs.parsing.symbols import SYMBOL
from dcgcn_preprocess.readers.text import read_lines
from dcgcn_pyg.models import model_class
from dcgcn_pyg.models.settings import REQUIRED, Setting, setting_of, settings_of, stored
from dcgcn_pyg.runs.config import LEFT_OUT, PATH_SETTINGS, Config, shareable, with_shareable_paths

# The presets that every model has. A model's own `presets` add to them, and `plus` builds on `small`.
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {"data.max_words": 14},
    "small": {
        "data.standardize": True,
        "optim.epochs": 4,
        "optim.lr": 1e-3,
        "optim.schedule": "linear",
        "optim.prior_bias": True,
    },
    "plus": {"data.text_encoder": "sentence-transformers/all-MiniLM-L6-v2"},
}
AUTO = "auto"  # The preset that chooses one of the others from the data, and adapts it.
_GRAPH_SECTION = "graph."
_AS_GUIDED = ("model", "guided"), ("model.name", "guided")
_PARSERS: dict[str, Any] = {
    ".json": msgspec.json.decode,
    ".toml": tomllib.loads,
    ".yaml": yaml.safe_load,
    ".yml": yaml.safe_load,
}


class Override(NamedTuple):
    key: str  # such as "model.hidden", or just "hidden"
    value: Any  # of the setting's type, or text that spells it
    place: str


def _common_settings(section: Any = Config, prefix: str = "") -> dict[str, Setting]:
    settings: dict[str, Setting] = {}
    for field in msgspec.structs.fields(section):
        if field.name == "model":
            settings |= {"model.name": Setting(str), "model.image_graph": Setting(str)}
            settings["model.question_only"] = Setting(bool)
        elif field.name == "graph":  # Its settings depend on the image graph.
            continue
        elif hasattr(field.type, "__struct_fields__"):
            settings |= _common_settings(field.type, f"{field.name}.")
        else:
            settings[prefix + field.name] = Setting(field.type)
    return settings


COMMON_SETTINGS = _common_settings()


def from_assignment(text: str) -> Override:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}", "has no value", "Write KEY=VALUE, such as --set optim.lr=3e-4.")
    return Override(key.strip(), value.strip(), f"--set {text}")


def from_file(path: Path) -> list[Override]:
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise InputError(path, "is in no known format of settings", f"Give a file in {', '.join(_PARSERS)}.")
    text = "".join(read_lines(path))
    try:
        document = parse(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(path, f"cannot be read ({' '.join(str(error).split())})", "Fix it there.") from error
    if not (isinstance(document, dict) and document):
        raise InputError(path, "holds no settings", "Give sections of settings, as in a run's config.json.")
    return _overrides(_flat(document), path)


def last_value(overrides: Sequence[Override], *keys: str) -> Any:
    """The last value given under any of `keys`, or None. The first key is a common setting's full name."""
    given = [override for override in overrides if override.key in keys]
    return COMMON_SETTINGS[keys[0]].convert(keys[0], *given[-1][1:]) if given else None


def new_config(overrides: Sequence[Override]) -> Config:
    """The model's defaults, then the preset, then the overrides, of which later ones win."""
    chosen = resolved(overrides)
    name = chosen["model.name"]
    preset = chosen.get("preset", Config().preset)
    own_presets = model_class(name).presets
    if preset not in RECIPES | own_presets:
        remedy = f"Choose {' or '.join([AUTO, *RECIPES | own_presets])}."
        raise InputError(f"--preset {preset}", "there is no such preset", remedy)
    flat = _defaults(name)
    for each in ("small", "plus") if preset == "plus" else (preset,):
        changes = _overrides(own_presets.get(each, {}), f"preset {each!r} of {name}")
        flat |= RECIPES.get(each, {}) | resolved(changes, name)
    if chosen.get("data.glove") and preset != "plus":  # GloVe takes the place of a model's usual encoder.
        flat.pop("data.text_encoder", None)
    flat |= chosen
    return _assembled(flat | _graph_settings(flat))


def resumed_config(config: Config, overrides: Sequence[Override], run: Path) -> Config:
    """A run continues with its own settings. Only its length and the system's settings may change."""
    name = config.model["name"]
    before = _defaults(name) | resolved(_overrides(flat_settings(config), run / "config.json"))
    before |= _graph_settings(before)
    chosen = resolved(for_model_of(config, overrides), name)
    chosen |= {key: value for key, value in _graph_settings(before | chosen).items() if key in chosen}
    if chosen.get("preset") == AUTO:
        del chosen["preset"]
    # These widths were measured, whatever the command asked for.
    chosen.pop("model.edge_attr_width", None)
    if before.get("model.image_graph") in ("relations", "spatial"):
        chosen.pop("model.num_relations", None)
    if config.data.glove or config.data.text_encoder:
        chosen.pop("model.word_width", None)
    # The command that started a run of format 1 did not name the relation that `read_config` adds.
    if (*chosen.get("data.dropped_relations", ()), SYMBOL) == config.data.dropped_relations:
        chosen.pop("data.dropped_relations", None)
    started = {"model.image_graph": "pruned", "model.question_only": False} | before
    for key, value in chosen.items():
        was = started.get(key)
        is_same = value == was or (key in PATH_SETTINGS and shareable(value) == was)
        if not is_same and key != "optim.epochs" and not key.startswith("system."):
            raise InputError(
                run,
                f"was started with {key} = {was!r}, not {value!r}",
                "Resume it without that setting, or give a new --out.",
            )
    return _assembled(before | chosen)


def for_model_of(config: Config, overrides: Sequence[Override]) -> list[Override]:
    """The command that started a run of `guided_exact` may have called it `guided`."""
    is_exact = config.model["name"] == "guided_exact"
    return [each for each in overrides if not (is_exact and each[:2] in _AS_GUIDED)]


def method_of(config: Config) -> dict[str, Any]:
    """The settings that runs of one system share: all but the seed, and how the work is done."""
    flat = _defaults(config.model["name"]) | flat_settings(with_shareable_paths(config))
    return {
        key: value
        for key, value in flat.items()
        if key not in ("seed", "preset") and not key.startswith("system.")
    }


def require_whole_paths(config: Config) -> None:
    """Refuses a path that was copied from a run's config.json, which does not store its folder."""
    for key, value in flat_settings(config).items():
        if key in PATH_SETTINGS and value and value.startswith(LEFT_OUT):
            problem = "a run does not record the folder of this file, and a new run needs it"
            raise InputError(f"{key} = {value}", problem, f"Add --set {key}=PATH.")


def resolved(overrides: Sequence[Override], default_model: str = Config().model["name"]) -> dict[str, Any]:
    """Checked values by their full keys. The model is found first, since it decides what the others mean.

    The image graph's settings are checked later, once it is known which graph the run has.
    """
    model = last_value(overrides, "model.name", "model") or default_model
    settings = COMMON_SETTINGS | _model_settings(model)
    values = {"model.name": model}
    for name, value, place in overrides:
        if name.startswith(_GRAPH_SECTION):
            values[name] = value
        else:
            key = _full_key(name, settings, model, place)
            values[key] = stored(settings[key].convert(key, value, place))
    return values


def _graph_settings(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of the image graph that `flat` names, checked, with defaults for those that it lacks."""
    from dcgcn_pyg.data.graphs import graph_keywords  # It imports torch, which `--help` should not wait for.

    graph = flat.get("model.image_graph", "pruned")
    place = f"graph {graph!r}"
    found = {_GRAPH_SECTION + each.name: setting_of(each) for each in graph_keywords(graph)}
    settings = {key: setting for key, setting in found.items() if setting}
    for key in flat:
        if key.startswith(_GRAPH_SECTION) and key not in settings:
            remedy = (
                f"Choose from {', '.join(settings)}." if settings else "Leave it out, or set image_graph."
            )
            raise InputError(place, f"has no setting {key}", remedy)
    values = {}
    for key, setting in settings.items():
        value = flat.get(key, setting.default)
        if value is REQUIRED:
            raise InputError(place, f"{key} has no default", f"Add --set {key}=VALUE.")
        values[key] = stored(setting.convert(key, value, place))
    return values


def flat_settings(config: Config) -> dict[str, Any]:
    return _flat(msgspec.to_builtins(config))


def _model_settings(model: str) -> dict[str, Setting]:
    return {f"model.{name}": setting for name, setting in settings_of(model_class(model)).items()}


def _defaults(model: str) -> dict[str, Any]:
    return {"model.name": model} | {
        key: REQUIRED if each.default is REQUIRED else stored(each.convert(key, each.default, model))
        for key, each in _model_settings(model).items()
    }


def _overrides(values: Mapping[str, Any], place: object) -> list[Override]:
    return [Override(key, value, f"{place}, {key}") for key, value in values.items()]


def _flat(document: Mapping[Any, Any]) -> dict[str, Any]:
    flat = {}
    for name, value in document.items():
        if isinstance(value, dict):
            flat.update({f"{name}.{key}": inner for key, inner in value.items()})
        else:
            flat[str(name)] = value
    return flat


def _full_key(name: str, keys: Iterable[str], model: str, place: str) -> str:
    short = {key: "model" if key == "model.name" else key.rpartition(".")[2] for key in keys}
    matches = [name] if name in short else [key for key in short if short[key] == name]
    if matches[1:]:
        raise InputError(place, f"{name} could be {' or '.join(matches)}", "Write the one that you mean.")
    if matches:
        return matches[0]
    by_short = {spelling: key for key, spelling in short.items()}
    close = get_close_matches(name.rpartition(".")[2].lower().replace("learning_rate", "lr"), by_short, n=1)
    own = ", ".join(short[key] for key in short if key.startswith("model.") and key != "model.name")
    remedy = f"Its own settings are {own}. `dcgcn-train --help` lists the others."
    raise InputError(
        place,
        f"{name} is not a setting of {model}",
        f"Did you mean {by_short[close[0]]}? {remedy}" if close else remedy,
    )


def _assembled(flat: Mapping[str, Any]) -> Config:
    document: dict[str, Any] = {}
    for key, value in flat.items():
        if value is REQUIRED:
            raise InputError(
                f"model {flat['model.name']!r}", f"{key} has no default", f"Add --set {key}=VALUE."
            )
        section, _, name = key.rpartition(".")
        (document.setdefault(section, {}) if section else document)[name] = value
    try:
        return msgspec.convert(document, Config)
    except msgspec.ValidationError as error:
        raise InputError("the settings", str(error).partition(" - at `")[0], "Change one of them.") from error
