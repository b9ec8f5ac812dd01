"""The graph's figure: which word found which region, and how those regions lie."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcgcn_pyg import Drawing, Example, GroundedWords, Outline

from .geometry import WHOLE_IMAGE, Placement, placement

SUBJECT = "subject"
REFERENCE = "reference"
ANSWER = "answer"
LEAST_MATCH = 0.05  # Below this score of the detector, a word has found nothing.
MOST_COUNTED = 12  # boxes that are drawn for a count
CAPTION = (
    "Orange is the answer or what the question is about, and blue is what it is compared with. A number is "
    "the detector's match. The line below says how the boxes lie."
)


class Finding(NamedTuple):
    role: str
    text: str
    region: int
    match: float  # the detector's best score for the word


def drawing(example: Example) -> Drawing:
    found = findings(example)
    matched = [each for each in found if each.match >= LEAST_MATCH]
    outlines = [Outline(region) for region in _counted_regions(example, matched)]
    for role, text, region, match in matched:
        note = "" if role == ANSWER else f"{match:.2f}"
        outlines.append(Outline(region, text, note, is_reference=role == REFERENCE))
    return Drawing(
        name="grounding",
        title="Words and their regions",
        caption=CAPTION,
        outlines=outlines,
        arrows=[(matched[1].region, matched[0].region)] if len(matched) == 2 else [],
        text=verdict(example, found),
        replaces=(SUBJECT, REFERENCE, ANSWER),
    )


def findings(example: Example) -> list[Finding]:
    """What the question asks about, and then its reference if it has one."""
    weights = {(each.part, each.columns): each.weights for each in example.attention}
    matches = weights["grounding", "regions"]
    found: dict[str, Finding] = {}
    for role in (REFERENCE, SUBJECT):
        word = int(weights[role, "words"].argmax())
        is_named = weights[role, "words"].sum() > 0.5  # Otherwise the reference is the whole photo.
        is_taken = any(each.text == example.words[word] for each in found.values())
        if is_named and matches[word].any() and not is_taken:
            region = int(weights[role, "regions"].argmax())
            found[role] = Finding(role, example.words[word], region, float(matches[word].max()))
    if (ANSWER, "regions") in weights:
        # In "What is left of the sofa?", the answer takes the subject's place.
        region = int(weights[ANSWER, "regions"].argmax())
        is_taken = any(each.region == region for each in found.values())
        if not is_taken and (REFERENCE in found or not found):
            found[SUBJECT] = Finding(ANSWER, example.answers[0].answer, region, 1.0)
    return [found[role] for role in (SUBJECT, REFERENCE) if role in found]


def verdict(example: Example, found: list[Finding]) -> str:
    """Such as "lamp: left of sofa". It is read from the boxes, along the axis that was asked about."""
    if lost := [each.text for each in found if each.match < LEAST_MATCH]:
        return f"no region matches {' or '.join(lost)}"
    boxes = torch.from_numpy(example.boxes / np.tile(example.image_size, 2))
    directions = map(GroundedWords.direction_of, (example.answers[0].answer, *example.words))
    axis = next(
        (int(downwards != 0) for rightwards, downwards in directions if rightwards or downwards), None
    )
    if len(found) == 2:
        subject, reference = found
        relation = relation_in_words(boxes[subject.region], boxes[reference.region], axis)
        return f"{subject.text}: {relation} {reference.text}"
    if not found or axis is None or found[0].role == REFERENCE:
        return ""
    relation = relation_in_words(boxes[found[0].region], torch.tensor(WHOLE_IMAGE), axis)
    return f"{found[0].text}: {relation} the centre"


def relation_in_words(box: Tensor, reference: Tensor, axis: int | None = None) -> str:
    """Such as "left of", for two boxes `[4]`. `axis` is 0 to ask along x, or 1 along y."""
    lies = Placement[float](*placement(box, reference).tolist())
    if axis is None:
        if lies.iou > 0.5:
            return "overlaps"
        if max(lies.covered, lies.covering) > 0.9:
            return "within" if lies.covered > lies.covering else "around"
        axis = int(abs(lies.downwards) > abs(lies.rightwards))
    if axis == 0:
        return "right of" if lies.rightwards > 0 else "left of"
    return "below" if lies.downwards > 0 else "above"


def _counted_regions(example: Example, matched: list[Finding]) -> list[int]:
    """For a count, the regions that match the counted word at least half as well as the best."""
    if not (matched and example.answers[0].answer.isdecimal() and matched[0].role != ANSWER):
        return []
    matches = next(each.weights for each in example.attention if each.part == "grounding")
    is_counted = matches[example.words.index(matched[0].text)] > max(matched[0].match / 2, LEAST_MATCH)
    return is_counted.nonzero()[0][:MOST_COUNTED].tolist()
