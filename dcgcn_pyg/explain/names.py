"""What a region is called in a figure."""

import re

import numpy as np

from dcgcn_pyg.data.example import Example
from dcgcn_pyg.explain.fonts import fitted
from dcgcn_pyg.explain.sheet import SMALL

# A detector of everyday things finds "food" and "bowl" on a scan, but few of them and never surely. By these
# two rules, 4 of SLAKE's 642 scans keep a name, against 375 without them, and so do 4 in 5 photos.
SURE, AT_HOME = 0.6, 1.5  # one name's score, and the sum of an image's
WIDEST = 60  # points


def shown_names(shown: Example) -> list[str]:
    """A name for each region. A detector's guess that could mislead is left empty."""
    if not (scene := shown.scene):
        return [""] * len(shown.boxes)
    is_read = any(attention.part == "step" for attention in shown.attention)  # Steps run on the names.
    if scene.scores is None or scene.relations or is_read or np.nansum(scene.scores) >= AT_HOME:
        return list(scene.names)
    if not shown.answers:  # Before any question, the names are all that there is to show.
        return list(scene.names)
    said = f"{shown.question} {shown.answers[0].answer}"
    return [
        "" if score < SURE and not re.search(rf"\b{re.escape(name)}s?\b", said, re.IGNORECASE) else name
        for name, score in zip(scene.names, scene.scores, strict=True)
    ]


def region_labels(shown: Example, regions: list[int]) -> list[str]:
    """Such as "cup 0.93". A region without a name is the whole image, or goes by its number."""
    names, scores = shown_names(shown), shown.scene.scores if shown.scene else None

    def label(region: int) -> str:
        if not names[region]:
            return (
                "whole image" if np.allclose(shown.boxes[region], (0, 0, *shown.image_size)) else str(region)
            )
        score = np.nan if scores is None else scores[region]
        return fitted(names[region], WIDEST, SMALL) + ("" if np.isnan(score) else f" {score:.2f}")

    return list(map(label, regions))
