"""What every page and figure of an answer tells its reader to beware of."""

from dcgcn_pyg.data.example import Example


def all_cautions(shown: Example) -> list[str]:
    cautions = [*shown.cautions, *shown.remarks]
    if shown.unknown_words:
        cautions.append(f"training never had these words: {', '.join(shown.unknown_words)}")
    return cautions
