"""Writes `docs/reference` from the parsers, the settings and the docstrings: `make reference`."""

import argparse
import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from textwrap import fill
from typing import Any

import dcgcn_pyg
from dcgcn_preprocess import limits
from dcgcn_preprocess.base.docstrings import entries, meanings, sections
from dcgcn_preprocess.encoders import EXTRACTORS
from dcgcn_preprocess.graphs.parsing import ChainParser, ConlluParser
from dcgcn_preprocess.graphs.parsing.benepar_parser import BeneparParser
from dcgcn_preprocess.graphs.parsing.spacy_parser import SpacyParser
from dcgcn_preprocess.readers.questions.columns import USUAL_NAMES
from dcgcn_pyg.cli.settings import Described, common_settings, model_settings, presets, type_name
from dcgcn_pyg.data.graphs import GRAPHS
from dcgcn_pyg.evaluation.metrics import METRICS
from dcgcn_pyg.explain.explanation import Explanation
from dcgcn_pyg.models import MODELS, model_class
from dcgcn_pyg.models.convs import CONVS
from dcgcn_pyg.nn.recorder import Attention
from dcgcn_pyg.runs import config

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
GENERATED = "<!-- Generated from the code by `make reference`. Do not edit. -->"
COMMANDS = ("preprocess", "train", "evaluate", "ask", "serve")
# A public name goes under the first topic with a word that is in its own name or its module's.
TOPICS = {
    "Building a cache": "dcgcn_preprocess.api",
    "Training and scoring": "api.training api.evaluation api.tables",
    "Asking": "api.predictor explain. example.Example recorder.Attention",
    "Layers": "nn.conv nn.guided",
    "Graphs and data sets": "dcgcn_preprocess.graphs data.dataset spatial_classes",
    "Your own encoders": "dcgcn_preprocess.encoders",
    "Errors": "InputError",
    "The models": " ".join(f"models.{name}." for name in MODELS.built_in),
    "Your own models, graphs and metrics": "register_model VQAModel VQABatch Layout .",
}
RETURNED = {"Explanation": Explanation, "Attention": Attention}  # Users get these without importing them.


def pages() -> dict[Path, str]:
    writers = {"commands": commands, "settings": settings, "python": python, "names": names, "limits": sizes}
    return {
        FOLDER / f"{name}.md": "\n\n".join(filter(None, [GENERATED, *write()])) + "\n"
        for name, write in writers.items()
    }


def commands() -> Iterator[str]:
    yield "# Commands"
    yield prose(import_module("dcgcn_pyg.cli").__doc__).partition("\n\n")[2]
    for name in COMMANDS:
        yield from command(import_module(f"dcgcn_pyg.cli.{name}").build_parser(), "##")


def command(parser: argparse.ArgumentParser, level: str) -> Iterator[str]:
    yield f"{level} {parser.prog}"
    yield from_plain_text(parser.description or "")
    yield f"```sh\n{inspect.cleandoc(str(parser.epilog).rpartition('example:')[2])}\n```"
    flags, subcommands = [], list[argparse.ArgumentParser]()
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            subcommands += action.choices.values()
        elif action.dest not in ("help", "version"):
            value = action.metavar or "|".join(map(str, action.choices or [action.dest.upper()]))
            words = [*action.option_strings, *[str(value)] * (action.nargs != 0)]
            meaning = sentence(from_plain_text((action.help or "").replace("%%", "%")))
            flags.append(
                (f"`{' '.join(words)}`", meaning + " Required." * bool(action.required and words[1:]))
            )
    yield table(["Argument", "Meaning"], flags)
    for subcommand in subcommands:
        yield from command(subcommand, "###")


def settings() -> Iterator[str]:
    yield "# Settings"
    yield prose(config.__doc__).partition("\n\n")[2]
    for section in ("general", "data", "optim", "system"):
        yield f"## {section.capitalize()}"
        own = re.compile(r"\w+$|model\." if section == "general" else rf"{section}\.")
        yield settings_table(each for each in common_settings() if own.match(each.key))
    yield "## Models"
    for name in MODELS.built_in:
        yield f"### {name}"
        yield summary(model_class(name))
        yield settings_table(model_settings(name))
        changes = [
            (f"`{preset}`", ", ".join(f"`{key.partition('.')[2]}={value}`" for key, value in values.items()))
            for preset, values in presets(name).items()
        ]
        yield table(["Preset", "Changes (`plus` also makes those of `small`)"], changes)


def settings_table(described: Iterable[Described]) -> str:
    rows = [
        (f"`{key}`", kind, default and f"`{default}`", meaning) for key, kind, default, meaning in described
    ]
    return table(["Setting", "Type", "Default", "Meaning"], rows)


def python() -> Iterator[str]:
    yield "# The Python API"
    yield prose(dcgcn_pyg.__doc__).partition("\n\n")[2]
    exported = [name for names in dcgcn_pyg._EXPORTS.values() for name in names]
    left = {name: getattr(dcgcn_pyg, name) for name in exported} | RETURNED
    for topic, words in TOPICS.items():
        yield f"## {topic}"
        found = [name for word in words.split() for name in left if word in f"{left[name].__module__}.{name}"]
        for name in dict.fromkeys(found):
            yield from public_name(name, left.pop(name))


def public_name(name: str, part: Any) -> Iterator[str]:
    yield f"### {name}"
    if hasattr(part, "__metadata__"):
        yield f"Annotates a model's setting, so that its value is checked: {type_name(part)}."
        return
    built_in = [model for model in MODELS.built_in if model_class(model) is part]
    if built_in:
        yield summary(part)
        yield (
            f"Build it as `{name}(num_words, num_answers, feature_width, **settings)`, "
            f"with [the settings of `{built_in[0]}`](settings.md#{built_in[0]})."
        )
        return
    if inspect.isfunction(part) or (
        "__init__" in vars(part) and inspect.isfunction(part.__init__) and not is_record(part)
    ):
        yield signature(name, part)
    yield prose(part.__doc__)
    for key, member in vars(part).items() if inspect.isclass(part) else ():
        function = getattr(member, "__func__", member)
        is_property = isinstance(member, property | cached_property)
        if (
            (key == "__call__" or key[0] != "_")
            and (is_property or inspect.isfunction(function))
            and function.__doc__
        ):
            yield f"#### {name}.{key.strip('_')}"
            yield "" if is_property else signature(key, function)
            yield prose(function.__doc__)


def is_record(kind: type) -> bool:
    """Its fields are described as attributes, and users do not build it."""
    return hasattr(kind, "__dataclass_fields__")


def signature(name: str, function: Any) -> str:
    found = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty)
        for each in found.parameters.values()
        if each.name not in ("self", "cls")
    ]
    text = f"{name}{found.replace(parameters=bare, return_annotation=found.empty)}"
    return f"```text\n{fill(text, 76, subsequent_indent='    ', break_on_hyphens=False)}\n```"


def names() -> Iterator[str]:
    def extractor(path: str) -> Any:
        module, _, kind = path.partition(".")
        return getattr(import_module(f"dcgcn_preprocess.encoders.{module}"), kind)

    parsers = {
        "spacy": SpacyParser,
        "benepar": BeneparParser,
        "FILE.conllu": ConlluParser,
        "chain": ChainParser,
    }
    kinds = {
        "Metrics": ("--metric", {name: METRICS[name] for name in METRICS.built_in}),
        "Models": ("--model", {name: model_class(name) for name in MODELS.built_in}),
        "Extractors": ("--extractor", {name: extractor(path) for name, path in EXTRACTORS.items()}),
        "Parsers": ("--parser", parsers),
        "Graph layers": ("--set conv=", {name: CONVS[name] for name in CONVS.built_in}),
    }
    yield "# Metrics and other names"
    yield "These are the built-in values of the flags that take a name."
    for title, (flag, parts) in kinds.items():
        yield f"## {title}"
        yield table([f"`{flag}`", "Meaning"], [(f"`{name}`", summary(part)) for name, part in parts.items()])
    yield "## Image graphs"
    yield f"`--set image_graph=` takes {', '.join(f'`{name}`' for name in GRAPHS.built_in)}."
    yield meanings(config.Config.__doc__)["model.image_graph"]
    yield "## Fields"
    yield "A question file may use these names. Letter case, spaces and underscores do not matter."
    rows = [(f"`{field}`", ", ".join(" ".join(groups).split())) for field, groups in USUAL_NAMES.items()]
    yield table(["Field", "Names"], rows)


def sizes() -> Iterator[str]:
    def amount(value: int) -> str:
        return f"{value:,}" if value % 2**20 else f"{value // 2**20:,} MiB"

    yield "# Size limits"
    yield summary(limits)
    said = meanings(limits.__doc__, "Attributes")
    rows = [
        (said[name], amount(value), f"`{name}`") for name, value in vars(limits).items() if name.isupper()
    ]
    yield table(["What", "At most", "In `dcgcn_preprocess.limits`"], rows)


def summary(part: Any) -> str:
    """The docstring's first paragraph."""
    return " ".join(inspect.cleandoc(part.__doc__ or "").partition("\n\n")[0].split())


def prose(docstring: str | None) -> str:
    paragraphs = []
    for title, text in sections(docstring):
        if title == "Example":
            paragraphs.append(f"```py\n{text}\n```")
        elif (
            title
            and re.match(r"[\w*][\w*.\[\]\", ]*: ", text)
            and (title in ("Args", "Attributes") or entries(text))
        ):
            heading = {"Args": "Argument", "Attributes": "Attribute", "Keys": "Key"}.get(title, title)
            rows = [(f"`{name}`".replace(", ", "`, `"), meaning) for name, meaning in entries(text).items()]
            paragraphs.append(table([heading, "Meaning"], rows))
        else:
            gap = "\n\n" if text.startswith("- ") else " "
            paragraphs.append(f"**{title}:**{gap}{text}" if title else text)
    return from_rst("\n\n".join(paragraphs))


def from_rst(text: str) -> str:
    """The layers' docstrings use the markup of PyG's."""

    def equations(block: re.Match[str]) -> str:
        return "".join(
            f"```math\n{' '.join(each.split())}\n```\n\n" for each in block[1].strip().split("\n\n")
        )

    text = re.sub(r"\.\. math::\n((?: +.*\n|\n)+)", equations, text)
    text = re.sub(r":math:(`.*?`)", r"$\1$", text).replace(":class:", "")
    text = re.sub(r"`([^`]+) <(http\S+)>`_", r"[\1](\2)", text)
    return re.sub(r"`docs/(\S+)\.md`", r"[the guide](../\1.md)", text)


def from_plain_text(text: str) -> str:
    """Flags and commands become code, and nothing else is taken for Markdown."""
    parts = re.split(r"(`.*?`|(?<![\w-])(?:--|dcgcn-)[a-z][\w-]*)", " ".join(text.split()))
    parts[::2] = [re.sub(r"([*\[\]])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    parts[1::2] = [f"`{part.strip('`')}`" for part in parts[1::2]]
    return "".join(parts)


def sentence(text: str) -> str:
    return text and text[0].upper() + text[1:].removesuffix(".") + "."


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Every row must be whole: the last cell is the meaning."""
    for row in rows:
        if not row[-1].strip():
            raise ValueError(f"{row[0]} has no meaning. Give it a help text or an entry in its docstring.")
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
