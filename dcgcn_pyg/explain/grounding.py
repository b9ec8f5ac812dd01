"""The grounded graph's picture: which word found which region, and which relation decided."""

from typing import NamedTuple

import numpy as np
import torch

from dcgcn_preprocess.encoders.boxes import WHOLE
from dcgcn_preprocess.graphs.spatial import DIRECTIONS, relation_name
from dcgcn_pyg.explain.example import Example
from dcgcn_pyg.explain.fonts import fitted
from dcgcn_pyg.explain.sheet import BLUE, COLUMN, INK, NORMAL, ORANGE, SMALL, Column
from dcgcn_pyg.explain.stage import Stage, backdrop, centres, half_size, outline, size_within

SUBJECT, REFERENCE, ANSWER = ROLES = "subject", "reference", "answer"
_COLOURS = {SUBJECT: ORANGE, ANSWER: ORANGE, REFERENCE: BLUE}
LEAST_MATCH, MOST_COUNTED = 0.05, 12


class Finding(NamedTuple):
    role: str
    text: str
    region: int
    match: float  # the detector's best for the word


def findings(shown: Example) -> list[Finding]:
    """What is asked about, and then its reference if the question has one."""
    weights = {(each.part, each.rows, each.columns): each.weights for each in shown.attention}
    matches, found = weights["grounding", "words", "regions"], dict[str, Finding]()
    for role in (REFERENCE, SUBJECT):
        words, region = weights[role, None, "words"], int(weights[role, None, "regions"].argmax())
        word = int(words.argmax())
        is_reference = any(each.text == shown.words[word] for each in found.values())
        if words.sum() > 0.5 and matches[word].any() and not is_reference:
            found[role] = Finding(role, shown.words[word], region, float(matches[word].max()))
    if (support := weights.get((ANSWER, None, "regions"))) is not None:
        # In "What is left of the sofa?", the answer takes the subject's place.
        region, taken = int(support.argmax()), [each.region for each in found.values()]
        if region not in taken and (REFERENCE in found or not found):
            found[SUBJECT] = Finding(ANSWER, shown.answers[0].answer, region, 1.0)
    return [found[role] for role in (SUBJECT, REFERENCE) if role in found]


def verdict(shown: Example, found: list[Finding]) -> str:
    """Such as "lamp: left of sofa". It is read from the boxes, along the axis that was asked about."""
    if lost := [each.text for each in found if each.match < LEAST_MATCH]:
        return f"no region matches {' or '.join(lost)}"
    boxes = torch.from_numpy(shown.boxes / np.tile(shown.image_size, 2))
    asked = [DIRECTIONS[word] for word in (shown.answers[0].answer, *shown.words) if word in DIRECTIONS]
    axis = int(asked[0][1] != 0) if asked else None
    if not found or (not found[1:] and (axis is None or found[0].role == REFERENCE)):
        return ""
    name, box = (found[1].text, boxes[found[1].region]) if found[1:] else ("the centre", torch.tensor(WHOLE))
    return f"{found[0].text}: {relation_name(boxes[found[0].region], box, axis)} {name}"


def matched(shown: Example) -> list[Finding]:
    return [each for each in findings(shown) if each.match >= LEAST_MATCH]


def grounded_graph(column: Column, shown: Example) -> None:
    stage, found = Stage(column, size_within(shown, COLUMN, COLUMN)), matched(shown)
    stage.show(backdrop(shown, stage.size))
    boxes = stage.boxes(shown)
    if found and shown.answers[0].answer.isdecimal() and found[0].role != ANSWER:
        matches = next(each.weights for each in shown.attention if each.part == "grounding")
        is_counted = matches[shown.words.index(found[0].text)] > max(found[0].match / 2, LEAST_MATCH)
        counted = boxes[is_counted][:MOST_COUNTED]
        outline(column, counted, "white", 1.6)
        outline(column, counted, _COLOURS[found[0].role], 0.8)
    for role, word, region, match in found:
        outline(column, boxes[[region]], "white", 2.6)  # It shows on a photo of any colour.
        outline(column, boxes[[region]], _COLOURS[role], 1.5)
        text = fitted(word, 90, SMALL, bold=True) + f" {match:.2f}" * (role != ANSWER)
        (x1, y1, _, y2), (across, down) = boxes[region], half_size(text, bold=True)
        beside = np.array([(x1 + across, y1 - down), (x1 + across, y2 + down)])  # A small box stays in sight.
        label = stage.label(text, beside, bold=True, colour="white", facecolor=_COLOURS[role])
        stage.tie(label, beside)
    if found[1:]:
        end, start = centres(boxes[[each.region for each in found]])
        style = {"facecolor": "white", "edgecolor": INK, "linewidth": 0.5, "mutation_scale": 11}
        stage.arrow(start, end, arrowstyle="simple", **style)
    column.paragraph(verdict(shown, findings(shown)), NORMAL)
