"""Photos of things in a row, a detector that never errs, and a joint encoder that is blind to sides."""

import math

import numpy as np
import torch
from PIL import Image

from dcgcn_preprocess.encoders.owlvit import OwlDetector
from dcgcn_pyg import JointEncoder, Reading

THINGS = ("cup", "lamp", "sofa", "book")


def row_of(order):
    """A photo of 4 x 1 pixels shows four things in a row. A pixel's red says which."""
    reds = np.uint8([[(85 * THINGS.index(thing), 0, 0) for thing in order]])
    return Image.fromarray(reds).resize((32, 8), Image.Resampling.NEAREST)


def use_perfect_detector(monkeypatch):
    def queries(self, phrases):
        rows = [
            [*(phrase.removesuffix("s").endswith(each) for each in THINGS), *[0] * 28, 1]
            for phrase in phrases
        ]
        return torch.tensor(rows).float().view(-1, 33)

    def detect(self, pixels, most):
        boxes = torch.tensor([[place / 4 + 0.02, 0.3, place / 4 + 0.22, 0.7] for place in range(4)])
        shown = (pixels[:, 0, 0, 4::8] * 3).round().long().cpu()
        keys = torch.cat([9 * torch.eye(32)[shown], torch.full((len(pixels), 4, 1), -8.0)], dim=2)
        return [(boxes.to(pixels), own.to(pixels), [""] * 4, np.ones(4)) for own in keys]

    monkeypatch.setattr(OwlDetector, "queries", queries)
    monkeypatch.setattr(OwlDetector, "detect", detect)


class YesSayer(JointEncoder):
    """It answers by a question's first words, whatever the photo shows."""

    side = 8
    ANSWERS = (
        ("is ", {"yes": 0.9, "no": 0.1}),
        ("which side", {"left": 0.9, "right": 0.1}),
        ("how many", {"two": 0.5, "2": 0.3, "3": 0.2}),
        ("what color", {"dark green": 0.7, "red": 0.3}),
        ("what brand", {"fire extinguisher company": 0.8, "fire": 0.2}),
        ("", dict.fromkeys(THINGS, 0.25)),
    )

    def look(self, pixels):
        return pixels.flatten(2).mT

    def read(self, patches, questions):
        return [self._reading(text) for own in questions for text in own]

    def _reading(self, text):
        kind = next(at for at, (start, _) in enumerate(self.ANSWERS) if text.lower().startswith(start))
        state = torch.eye(len(self.ANSWERS))[kind]
        answers = {answer: math.log(chance) for answer, chance in self.ANSWERS[kind][1].items()}
        return Reading(state[None], [(0, len(text))], state, answers)
