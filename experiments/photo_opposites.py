"""Whether runs contradict themselves about left and right, on GQA's questions.

python -m experiments.photo_opposites builtin:photos RUN --questions val.jsonl --photos images
"""

import argparse
import json
import re
import tempfile
from pathlib import Path
from statistics import fmean

from PIL import Image, ImageOps

from dcgcn_pyg import add_images, add_questions, predict
from experiments.reporting import RESULTS, publish, run_label

SIDE = re.compile(r"\b(left|right)\b")
OTHER_SIDE = {"left": "right", "right": "left"}
OTHER_ANSWER = OTHER_SIDE | {"yes": "no", "no": "yes"}
# It ends in its claim, about things that it takes for granted. So it and its opposite cannot both be true.
PLAIN_CLAIM = re.compile(
    r"(Is|Are) (the|this|that|these|those)( [\w'-]+){1,3} "
    r"(to|on) the (left|right)( side)?( of (the|this)( [\w'-]+){1,2})?\?"
)
Row = dict[str, str]


def opposite(row: Row) -> Row:
    return row | {"question": SIDE.sub(lambda side: OTHER_SIDE[side[0]], row["question"])}


def mirrored(row: Row) -> Row:
    return row | {"image_id": f"{row['image_id']}-mirrored"}


def build_cache(cache: Path, photos: Path, splits: dict[str, list[Row]]) -> None:
    names = sorted({row["image_id"] for rows in splits.values() for row in rows})

    def photo(name: str) -> Image.Image:
        image = Image.open(photos / f"{name.removesuffix('-mirrored')}.jpg")
        return ImageOps.mirror(image) if name.endswith("-mirrored") else image

    add_images(cache, ((name, photo(name)) for name in names), verbose=True)
    for name, rows in splits.items():
        add_questions(cache, rows, name, replace=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--questions", type=Path, required=True, help="GQA's, as lines of JSON")
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="keep the extracted photos here")
    args = parser.parse_args()
    keys = ("image_id", "question", "answer")
    rows = [
        {key: row[key] for key in keys} for row in map(json.loads, args.questions.read_text().splitlines())
    ]
    claims = [
        row for row in rows if row["answer"] in ("yes", "no") and len(SIDE.findall(row["question"])) == 1
    ]
    is_plain = [bool(PLAIN_CLAIM.fullmatch(row["question"])) for row in claims]
    # These name no side except as their two options.
    sides = [
        row
        for row in rows
        if row["answer"] in OTHER_SIDE and sorted(SIDE.findall(row["question"])) in ([], ["left", "right"])
    ]
    sides += [row for row, plain in zip(claims, is_plain, strict=True) if plain]
    splits = {
        "claims": claims,
        "opposites": list(map(opposite, claims)),
        "sides": sides,
        "mirrored": list(map(mirrored, sides)),
    }

    lines = [
        f"| Run | Yes to both, of {sum(is_plain)} plain claims | Of all {len(claims)} that name a side "
        f"| Flipped by a mirror, of {len(sides)} |",
        "| --- | --- | --- | --- |",
    ]
    with tempfile.TemporaryDirectory() as folder:
        cache = args.cache or Path(folder)
        build_cache(cache, args.photos, splits)
        for run in args.runs:
            given = {name: [row["prediction"] for row in predict(run, cache, name)] for name in splits}
            both = [pair == ("yes", "yes") for pair in zip(given["claims"], given["opposites"], strict=True)]
            of_plain = [each for each, plain in zip(both, is_plain, strict=True) if plain]
            flips = [
                OTHER_ANSWER.get(own) == other
                for own, other in zip(given["sides"], given["mirrored"], strict=True)
            ]
            shares = " | ".join(f"{fmean(each):.1%}" for each in (of_plain, both, flips))
            lines.append(f"| {run_label(run)} | {shares} |")
    publish(
        RESULTS / "photo_opposites.md",
        "Left and right",
        "Each yes-or-no question that names a side is asked again with the other side. Of a plain claim, "
        'such as "Is the dog to the left of the table?", only one of the two can be true. Of others, such as '
        '"Is there a chair to the left of the table?", both can. The mirror is tried on the plain claims, '
        "and on the questions that are answered by left or right.",
        "\n".join(lines),
    )


if __name__ == "__main__":
    main()
