"""Reading docstrings in Google's style, which hold the meanings of settings, arguments and limits."""

import re
from inspect import cleandoc
from textwrap import dedent

_SECTION = re.compile(r"^([A-Z][a-z]+):\n((?:(?: +.*)?(?:\n|$))+)", re.MULTILINE)
_ENTRY = re.compile(r"^(\S[^:\n]*?)(?: \(.*?\))?: (.*(?:\n +.*)*)", re.MULTILINE)


def sections(docstring: str | None) -> list[tuple[str, str]]:
    """Pairs of a title, such as "Args", and its text. Text outside any section has the title ""."""
    first, *rest = _SECTION.split(cleandoc(docstring or ""))
    pairs = [("", first)]
    for title, text, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        pairs += [(title, text), ("", after)]
    return [(title, dedent(text).strip()) for title, text in pairs if text.strip()]


def entries(text: str) -> dict[str, str]:
    """From a section's lines of `name: meaning`, which continue on indented lines."""
    return {name: " ".join(meaning.split()) for name, meaning in _ENTRY.findall(text)}


def meanings(docstring: str | None, section: str = "Args") -> dict[str, str]:
    """What the docstring says of each name in that section."""
    return {
        name: meaning
        for title, text in sections(docstring)
        if title == section
        for names, meaning in entries(text).items()
        for name in names.split(", ")
    }
