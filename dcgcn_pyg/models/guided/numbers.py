"""The value of a number that a question spells out."""

_UNITS = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen
"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ADDED = {
    **{word: value for value, word in enumerate(_UNITS.split())},
    **{word: 10 * value for value, word in enumerate(_TENS.split(), 2)},
}
_MULTIPLIED = {
    "single": 1,
    "couple": 2,
    "pair": 2,
    "half": 0.5,
    "dozen": 12,
    "hundred": 100,
    "thousand": 1000,
}
MOST_NUMBER_DIGITS = 9


def number_value(text: str) -> float | None:
    """Such as 25 for "twenty five" or "25", and 6 for "half a dozen". None if it has no number."""
    words = [word for word in text.replace(",", "").split() if _is_part_of_a_number(word)]
    thousands = 0.0
    rest: float | None = None
    for word in words:
        if word == "thousand":
            thousands += 1000 * (rest or 1)
            rest = None
        elif word in _MULTIPLIED:
            rest = _MULTIPLIED[word] * (1 if rest is None else rest)
        else:
            rest = (rest or 0) + (_ADDED[word] if word in _ADDED else int(word))
    return thousands + (rest or 0) if words else None


def _is_part_of_a_number(word: str) -> bool:
    return word in _ADDED or word in _MULTIPLIED or (word.isdecimal() and len(word) <= MOST_NUMBER_DIGITS)
