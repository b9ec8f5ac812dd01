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
MOST_DIGITS = 9


def number_value(text: str) -> float | None:
    """Such as 25 for "twenty five" or "25", and 6 for "half a dozen". None if it has no number."""
    value = None
    for word in text.replace(",", "").split():
        if word in _MULTIPLIED:
            value = _MULTIPLIED[word] * (1 if value is None else value)
        elif word in _ADDED:
            value = (value or 0) + _ADDED[word]
        elif word.isdecimal() and len(word) <= MOST_DIGITS:
            value = (value or 0) + int(word)
    return value
