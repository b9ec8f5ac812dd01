"""A table of systems for a paper, as CSV, Markdown or LaTeX. Users' text stays text in each."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import write_atomically
from dcgcn_pyg.evaluation.results import spreadsheet_cell

System = Mapping[str, Any]  # one of the JSON's `systems`
Rows = Sequence[Sequence[str]]  # the header first
TABLE_FORMATS = ("csv", "md", "tex")
_SCORES = {"blind": "Blind", "macro_f1": "Macro F1", "wups_0.9": "WUPS 0.9", "wups_0.0": "WUPS 0.0"}
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = {mark: f"\\{mark}" for mark in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",  # After the end of a row, this and the star would be read as its options.
    "*": "{*}",
}
# What LaTeX's default fonts can set: most accented Latin letters, and a few marks.
_IN_EVERY_FONT = frozenset("ßæÆœŒøØłŁ¡¿°±×µ§\u2013\u2014\u2018\u2019\u201c\u201d")  # noqa: RUF001
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
_GREEK_NAMES = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi mathrm{o} pi rho"
_GREEK_NAMES += " varsigma sigma tau upsilon phi chi psi omega"
_LATEX |= {chr(code): f"$\\{name}$" for code, name in enumerate(_GREEK_NAMES.split(), 0x3B1)}
_UNICODE_MACRO = (
    "% pdfLaTeX shows other scripts as codes. XeLaTeX and LuaLaTeX set them, in a font that has them.\n"
    r"\ifdefined\Umathcode\providecommand\UnicodeText[2]{#1}\else\providecommand\UnicodeText[2]{[U+#2]}\fi"
    "\n"
)


def row_names(paths: Sequence[str], given: str | Sequence[str]) -> list[str]:
    """The names that the user has given to these systems, or else their paths."""
    names = [given] if isinstance(given, str) else list(given)
    if not names:
        return list(paths)
    if len(names) != len(paths):
        problem = f"is given {len(names)} times for {len(paths)} rows: {'; '.join(paths)}"
        remedy = "Give one for each row, in that order. Runs that differ only in their seed share a row."
        raise InputError("--name", problem, remedy)
    if len(set(names)) < len(names) or not all(map(str.strip, names)):
        raise InputError("--name", "is blank, or the same for two rows", "Give each row its own.")
    return names


def write_table(path: Path, systems: Sequence[System]) -> None:
    """In the format that the suffix names."""
    kind = path.suffix.lower()[1:]
    text = _csv(systems) if kind == "csv" else {"md": markdown, "tex": latex}[kind](table_rows(systems))
    write_atomically(path, text.encode(errors="backslashreplace"))


def table_rows(systems: Sequence[System]) -> list[list[str]]:
    """For reading, with one decimal. A column that no system has is left out."""
    columns: dict[str, Callable[[System], str]] = {
        "System": lambda system: system["name"],
        "Accuracy": lambda system: _number(system["accuracy"]),
        "SD (seeds)": lambda system: _number(None if _is_over_folds(system) else system.get("std")),
        "SD (folds)": lambda system: _number(system.get("std") if _is_over_folds(system) else None),
        "95% interval": lambda system: _range(system["interval"]),
        "Difference": lambda system: _number(_change(system).get("difference"), "+"),
        "Its 95% interval": lambda system: _range(_change(system).get("interval"), "+"),
    }
    cells = {title: list(map(cell, systems)) for title, cell in columns.items()}
    cells |= {title: [_number(each.get(key)) for each in systems] for key, title in _SCORES.items()}
    by_group = [_by_group(system) for system in systems]
    cells |= {title: [_number(each[title]) for each in by_group] for title in by_group[0]}
    return [
        list(row) for row in zip(*([title, *own] for title, own in cells.items() if any(own)), strict=True)
    ]


def markdown(rows: Rows) -> str:
    header, *body = ([_MARKDOWN.sub(r"\\\g<0>", _one_line(cell)) for cell in row] for row in rows)
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *body))


def latex(rows: Rows) -> str:
    r"""A `tabular` to `\input`, which needs no package."""
    header, *body = (" & ".join(map(_latex_cell, row)) + r" \\" for row in rows)
    opening = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    text = "\n".join([opening, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])
    return _UNICODE_MACRO * (r"\UnicodeText{" in text) + text


def _csv(systems: Sequence[System]) -> str:
    """For computing, with a number in each cell and the names that the JSON has."""
    rows = []
    for system in systems:
        change = _change(system)
        row = {"system": system["name"], "accuracy": system["accuracy"], "std": system.get("std")}
        row |= zip(("interval_low", "interval_high"), system["interval"] or (None, None), strict=True)
        row["difference"] = change.get("difference")
        row |= zip(("difference_low", "difference_high"), change.get("interval", (None, None)), strict=True)
        row["p_value"] = change["p_value"] if change.get("covers_seeds") else None
        row |= {"runs": len(system.get("runs", [system])), "questions": system["scored"]}
        row |= {key: system.get(key) for key in ("blind", "macro_f1", "calibration_error")}
        rows.append(row | {key: system[key] for key in _SCORES if key in system} | _by_group(system))
    text = io.StringIO()
    csv.writer(text).writerows(map(spreadsheet_cell, row) for row in (rows[0], *map(dict.values, rows)))
    return text.getvalue()


def _is_over_folds(system: System) -> bool:
    return system.get("std_over") == "folds"


def _change(system: System) -> Mapping[str, Any]:
    return system.get("against_first") or {}


def _by_group(system: System) -> dict[str, float | None]:
    by = system.get("by", {})
    return {f"{field}: {value}": score for field, scores in by.items() for value, score in scores.items()}


def _number(value: float | None, sign: str = "") -> str:
    return "" if value is None else f"{value:{sign}z.1f}"


def _range(interval: Sequence[float] | None, sign: str = "") -> str:
    return " to ".join(_number(end, sign) for end in interval or ())


def _one_line(text: str) -> str:
    return " ".join("".join(" " if unicodedata.category(each) == "Cc" else each for each in text).split())


def _latex_cell(text: str) -> str:
    if re.fullmatch(r"[+-]?\d+\.\d( to [+-]?\d+\.\d)?", text, re.ASCII):
        return text.replace("-", "$-$")
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_letter, unicodedata.normalize("NFC", _one_line(text)))))


def _latex_letter(letter: str) -> str:
    if letter in _LATEX or letter.isascii() or letter in _IN_EVERY_FONT:
        return _LATEX.get(letter, letter)
    is_latin = ord(letter) < 0x180 and _ACCENTED.fullmatch(unicodedata.normalize("NFD", letter))
    return letter if is_latin else rf"\UnicodeText{{{letter}}}{{{ord(letter):04X}}}"
