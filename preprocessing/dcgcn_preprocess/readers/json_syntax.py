"""Where JSON that somebody typed goes wrong, and what to write there."""

import json
import re

from dcgcn_preprocess.base.errors import InputError

_SHOWN_CHARACTERS = 24
# By what stands where the parser stopped.
_MISTAKES = {
    "[\u201c-\u201f\u2018\u2019\u00ab\u00bb]": 'Write straight quotes, as in "cup", not curly ones.',
    "'": 'Write double quotes, as in "cup", not single ones.',
    "//|/\\*|#": "Remove the comment, since JSON has none.",
    r"(True|False|None)\b": "Write true, false or null.",
    "NaN|-?Infinity": "Write a number, or null for none.",
    "```": "Remove the lines of backticks around it.",
    "\u00a0": "Replace the no-break space with a plain one.",
}
_TEXT = r'"(?:[^"\\]++|\\.)*+"'
_CUT_SHORT = "Close every bracket and quote or, if the file is cut short, download it again."


def syntax_error(text: str, file: object, first_line: int = 1) -> InputError | None:
    """None if Python's parser finds no fault in the text, or gives it no place."""

    def refuse(constant: str) -> None:
        """Python's parser takes NaN and Infinity, which JSON lacks."""
        outside_texts = (found for found in re.finditer(rf"{_TEXT}|{constant}", text) if found[0] == constant)
        raise json.JSONDecodeError("Expecting value", text, next(outside_texts).start())

    try:
        json.loads(text, parse_constant=refuse)
    except json.JSONDecodeError as error:
        position, remedy = _located(error)
        line = first_line + text.count("\n", 0, position)
        start = max(text.rfind("\n", 0, position) + 1, position - _SHOWN_CHARACTERS)
        rest = text[position : position + _SHOWN_CHARACTERS].partition("\n")[0]
        near = (text[start:position] + rest).strip()
        return InputError(f"{file}, line {line}", f"is not valid JSON near `{near}`", remedy)
    except (ValueError, RecursionError):
        pass
    return None


def _located(error: json.JSONDecodeError) -> tuple[int, str]:
    """The position to change, which may lie before the one at which the parser stopped, and the remedy."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    last = max(len(before) - 1, 0)
    if not rest.strip():
        return last, _CUT_SHORT
    if error.msg.startswith("Unterminated"):
        return error.pos, _CUT_SHORT
    for pattern, remedy in _MISTAKES.items():
        if re.match(pattern, rest):
            return error.pos, remedy
    if "trailing comma" in error.msg:  # Python 3.13 stops at the comma, and earlier ones after it.
        return error.pos, "Remove the comma after the last item."
    if before.endswith(",") and rest[0] in "]}":
        return last, "Remove the comma after the last item."
    if "',' delimiter" in error.msg and rest[0] in "]}":
        return error.pos, f"Write {']' if rest[0] == '}' else '}'} before this {rest[0]}, or in its place."
    if "',' delimiter" in error.msg:
        return last, f"Write a comma after this {before[-1]}, or close the quotes before it."
    if "':' delimiter" in error.msg:
        return last, 'Write a colon after the key, as in "name": "cup". A list needs square brackets.'
    if error.msg.startswith("Invalid control"):
        return error.pos, 'Close the text with a straight quote (") before the line ends.'
    if error.msg.startswith("Invalid \\"):
        return error.pos, "Write each backslash twice, or write / in its place."
    if error.msg.startswith("Extra data"):
        return error.pos, "Remove what follows the last bracket, or put all the records in one list."
    if word := re.match(r"[^\W\d][\w -]{0,40}", rest):
        return error.pos, f'Put it in double quotes: "{word[0].strip()}".'
    return error.pos, "Write a value here, or remove the stray character."
