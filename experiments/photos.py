"""The default model on a cache of photos, beside `builtin:photos`, BLIP alone, and itself without each graph.

python -m experiments.photos gqa_photos --cache cache --runs runs/gqa --split val --val none --ablations
"""

import argparse
import json
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.grounded import decode_patches
from dcgcn_preprocess.cache.memos import PATCHES, fingerprint, memo_key, open_memo
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.encoders.blip import Blip
from dcgcn_preprocess.encoders.joint import Reading
from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.graphs.parsing.language import ENGLISH, language_of
from dcgcn_pyg import add_questions, predict, train
from dcgcn_pyg.data.answers import plain, reference_of
from dcgcn_pyg.evaluation.accuracy import Results
from dcgcn_pyg.evaluation.summary import compared
from dcgcn_pyg.evaluation.table import markdown, table_rows
from dcgcn_pyg.runs.folder import read_config, seed_folders
from experiments.reporting import RESULTS, publish

MOST_TOKENS, QUESTIONS_PER_BATCH = 8, 128
OURS, BUILTIN, BLIP = "default", "builtin:photos", "BLIP"
ABLATIONS = {"no image graph": {"image_layers": 0}, "no question graph": {"question_layers": 0}}
SEEDS = range(3)
NEW_QUESTIONS = 0.2  # the share that --by-question tests on


def kinds_of(record: QuestionRecord) -> Iterator[str]:
    answer, text = plain(record.answers[0]), record.text.lower()
    yield "All"
    if answer in ("left", "right") or (answer in ("yes", "no") and re.search(r"\b(left|right)\b", text)):
        yield "Sides"
    elif answer in ("yes", "no"):
        yield "Yes or no"
    else:
        yield "Numbers" if answer.isdecimal() else "Colours" if "color" in text else "Other"


@torch.no_grad()
def generated(blip: Blip, readings: Sequence[Reading]) -> list[str]:
    """BLIP's own answers, by greedy decoding as the stock model does it."""
    network, states = blip.network, [each.states for each in readings]
    with torch.autocast("cpu", torch.bfloat16, enabled=blip.pretrained.precision == "bf16"):
        tokens = network.text_decoder.generate(
            input_ids=torch.full((len(states), 1), network.decoder_start_token_id),
            eos_token_id=network.config.text_config.sep_token_id,
            pad_token_id=network.config.text_config.pad_token_id,
            encoder_hidden_states=pad_sequence(states, batch_first=True),
            encoder_attention_mask=pad_sequence([torch.ones(len(each)) for each in states], batch_first=True),
            max_new_tokens=MOST_TOKENS,
        )
    return [
        text.replace(" - ", "-") for text in blip.tokenizer.batch_decode(tokens, skip_special_tokens=True)
    ]


@torch.no_grad()
def blip_answers(cache: Cache, records: Sequence[QuestionRecord]) -> list[str]:
    """From the cache's patches."""
    images, rows_of = cache.features("default"), defaultdict(list)
    recipe, patches = images.recipe, open_memo(cache, PATCHES, images.recipe)
    blip = Blip(Pretrained("cpu", recipe.precision, recipe.revisions), recipe.settings["joint_encoder"])
    answers, waiting = dict[int, str](), dict[str, list[int]]()
    for row, record in enumerate(records):
        rows_of[record.image_id].append(row)
    for number, (image_id, own) in enumerate(rows_of.items(), 1):
        waiting[image_id] = own
        rows = [row for each in waiting.values() for row in each]
        if len(rows) >= QUESTIONS_PER_BATCH or number == len(rows_of):
            photos = [
                torch.from_numpy(decode_patches(patches.get(memo_key(fingerprint(images, id)), id)))
                for id in waiting
            ]
            readings = blip.read(photos, [[records[row].text for row in each] for each in waiting.values()])
            answers.update(zip(rows, generated(blip, readings), strict=True))
            waiting.clear()
    return [answers[row] for row in range(len(records))]


def divide_by_question(cache: Path) -> tuple[str, str]:
    """Adds two splits of `train`'s questions that share their images, and returns their names."""
    rows = [
        {"image_id": record.image_id, "question": record.text, "answer": record.answers[0]}
        for record in Cache(cache).split("train")
        if record.answers
    ]
    random.Random(0).shuffle(rows)
    cut = round(NEW_QUESTIONS * len(rows))
    add_questions(cache, rows[cut:], "some-questions", replace=True)
    add_questions(cache, rows[:cut], "other-questions", replace=True)
    return "some-questions", "other-questions"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the page")
    for flag in ("--cache", "--runs"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--split", default="test")
    for flag in ("--train", "--val"):
        parser.add_argument(flag)
    parser.add_argument("--ablations", action="store_true", help="also train without each of DC-GCN's graphs")
    parser.add_argument("--against", action="append", default=[], help="also train this model")
    parser.add_argument("--trained-only", action="store_true", help="leave out BLIP and builtin:photos")
    parser.add_argument(
        "--by-question", action="store_true", help="test on new questions about train's images"
    )
    args = parser.parse_args()
    if args.by_question:
        args.train, args.split = divide_by_question(args.cache)
    cache = Cache(args.cache)
    given = {key: value for key in ("train", "val") if (value := getattr(args, key))}
    records = list(cache.split(args.split))
    variants: dict[str, dict] = {OURS: {}, **(ABLATIONS if args.ablations else {})}
    variants |= {name: {"model": name} for name in args.against}
    folders = {name: args.runs / name.replace(" ", "-") for name in variants}
    for name, settings in variants.items():
        train(args.cache, folders[name], seeds=SEEDS, resume=True, verbose=True, **given | settings)
    asked = Results(
        [record.question_id for record in records],
        [record.image_id for record in records],
        [],
        list(map(reference_of, records)),
    )
    answers = {
        name: [
            [row["prediction"] for row in predict(seed, args.cache, args.split)]
            for seed in seed_folders(folder)
        ]
        for name, folder in folders.items()
    }
    if language_of(cache.split(args.split).entry.parser) == ENGLISH and not args.trained_only:
        answers[BUILTIN] = [[row["prediction"] for row in predict(BUILTIN, args.cache, args.split)]]
        if not (kept := args.runs / f"blip-{args.split}.json").exists():
            kept.write_text(json.dumps(blip_answers(cache, records)))
        answers[BLIP] = [json.loads(kept.read_text())]

    rows_of, tables = defaultdict(list), []
    for row, record in enumerate(records):
        for kind in kinds_of(record):
            rows_of[kind].append(row)
    for kind, rows in sorted(rows_of.items()):
        if (len(rows) >= 30 and BLIP in answers) or kind == "All":
            systems = {
                name: [asked._replace(answers=seed).take(rows) for seed in seeds]
                for name, seeds in answers.items()
            }
            tables += [
                f"## {kind} ({len(rows):,} questions)",
                markdown(table_rows(compared(systems))).rstrip(),
            ]
            if BLIP in systems and kind in ("All", "Sides"):
                untrained = {name: systems[name] for name in (BUILTIN, BLIP)}
                tables.append(markdown(table_rows(compared(untrained))).rstrip())
    config = read_config(seed_folders(folders[OURS])[0])
    model = config.model
    choice = f"`{model['name']}` with `members={model.get('members')}`, for {config.optim.epochs} epochs"
    flags = "".join(f" --{key} {value}" for key, value in given.items())
    publish(
        RESULTS / f"photos-{args.name}.md",
        f"Photos: {args.name}",
        f"Accuracy on `{args.split}` after `dcgcn-train --seeds 0,1,2{flags}`, which chose "
        f"{choice}. The differences' intervals cover the images and the seeds. Sides are the questions "
        "that are answered by left or right, and the yes-or-no questions that name one. BLIP decodes "
        "greedily, as the stock model does.",
        *tables,
    )


if __name__ == "__main__":
    main()
