"""The values of a question's other fields, such as a patient: how they are kept and compared."""

import unicodedata

from xxhash import xxh3_64_hexdigest

from dcgcn_preprocess.limits import MAX_EXTRA_FIELD_CHARACTERS


def comparable(value: object) -> str:
    """Case, the kind and number of spaces, invisible marks and a spreadsheet's ".0" make no difference."""
    text = "" if value is None else str(value)
    if not text.isascii():
        text = "".join(map(_plain_letter, unicodedata.normalize("NFKC", text)))
    return " ".join(text.split()).casefold().removesuffix(".0")


def shortened(text: str) -> str:
    """A long value ends in a hash of all of it, so that values which differ late stay different."""
    if len(text) <= MAX_EXTRA_FIELD_CHARACTERS:
        return text
    whole = comparable(text).encode(errors="surrogatepass")
    return f"{text[:MAX_EXTRA_FIELD_CHARACTERS]}...{xxh3_64_hexdigest(whole)}"


def _plain_letter(letter: str) -> str:
    category = unicodedata.category(letter)
    if category == "Cf":  # such as a zero-width space or a soft hyphen
        return ""
    return "-" if category == "Pd" else letter
