"""A remedy that was written for the terminal, as a visitor of the page can follow it."""

import re

# What a visitor does in place of a flag. It stands for the whole sentence that names the flag.
_INSTEAD = {
    "--image": "Upload it together with the photo to ask about, or upload a file with one image.",
    "--join": "Upload a scene together with its photo or feature file.",
    "--photo": "To draw those on the photo, upload it together with them.",
    "--language": "Ask in the words and the language of the run's training questions.",
}
_OF_THE_SERVER = ("--boxes", "--device", "--parser", "--plugin")
_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
_SENTENCE_BREAK = re.compile(r"(?<=\.) (?=[A-Z`])")
_IN_PYTHON = re.compile(r" \(\w+= in Python\)")


def for_a_visitor(remedy: str) -> str:
    """Nothing is dropped. A flag that the page has no way around is kept, with where it is given."""
    sentences = []
    for sentence in _SENTENCE_BREAK.split(_IN_PYTHON.sub("", remedy)):
        flags = _FLAG.findall(sentence)
        if not flags:
            sentences.append(sentence)
        elif flags[0] in _INSTEAD:
            sentences.append(_INSTEAD[flags[0]])
        elif flags[0] in _OF_THE_SERVER:
            sentences += [sentence, f"To give {flags[0]}, start dcgcn-serve again with it."]
        else:
            sentences += [sentence, "That needs a terminal."]
    return " ".join(dict.fromkeys(sentences))
