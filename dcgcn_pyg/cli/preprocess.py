"""`dcgcn-preprocess`: build and inspect a cache."""

import argparse
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import filesize

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter, say
from dcgcn_preprocess.base.ranks import current_world
from dcgcn_preprocess.encoders import DEFAULT_EXTRACTOR, EXTRACTORS, PRECISIONS
from dcgcn_pyg.cli.command import (
    add_answers,
    add_device,
    add_metric,
    add_plugin,
    add_reading,
    clean_exit,
    help_options,
    new_parser,
    print_json,
    print_table,
)

if TYPE_CHECKING:
    from dcgcn_preprocess.readers.downloads import Download

NAME = "dcgcn-preprocess"


def main(argv: Sequence[str] | None = None) -> None:
    args = build_parser().parse_args(argv)
    with clean_exit():
        args.run(args)


def build_parser() -> argparse.ArgumentParser:
    parser = new_parser(
        NAME,
        "Build the cache that models train from, out of images or scene graphs and questions about them.",
        f"{NAME} images photos/ --cache cache",
        f"{NAME} questions train.csv --split train --cache cache",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], None], example: str) -> argparse.ArgumentParser:
        description = inspect.cleandoc(run.__doc__ or "")
        options = help_options(description, f"{NAME} {run.__name__} {example}")
        sub = commands.add_parser(run.__name__, help=description.partition("\n")[0], **options)
        sub.add_argument("--cache", type=Path, required=True, metavar="DIR", help="the cache's folder")
        sub.set_defaults(run=run)
        return sub

    add_images = command(images, "photos/ --cache cache")
    add_images.add_argument(
        "sources",
        nargs="+",
        type=Path,
        metavar="SOURCE",
        help="photos, feature files, scene graphs, or boxes as COCO, YOLO, Pascal VOC or VRD: files, "
        "folders, zip or tar archives, or tables with a column of images",
    )

    add_images.add_argument(
        "--boxes",
        metavar="FORMAT",
        help="how the boxes in the files are written: xyxy (corners), xywh or cxcywh. Append -fractions if "
        "they are fractions of the image (default: corners, in pixels or fractions)",
    )
    add_images.add_argument(
        "--join",
        metavar="SET",
        help="add the scene graphs together with the features of this existing set, and store the result "
        "as --features. An object is matched to a region if their IoU is at least 0.5",
    )

    add_split = command(questions, "train.csv --split train --cache cache")
    add_split.add_argument(
        "questions",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="one or more files of questions: CSV, TSV, xlsx, Parquet, JSON or JSON Lines",
    )
    add_split.add_argument(
        "--split", required=True, metavar="NAME", help="the name to store the questions under, such as train"
    )
    add_split.add_argument(
        "--annotations",
        type=Path,
        metavar="FILE",
        help="the separate file of answers that VQA, VQA-CP and RSVQA have",
    )
    add_split.add_argument(
        "--image-data",
        type=Path,
        metavar="FILE",
        help="Visual Genome's image_data.json, to join its questions to COCO's photos. Questions without a "
        "COCO photo are left out",
    )
    add_split.add_argument(
        "--genome-photos",
        action="store_true",
        help="keep Visual Genome's own image numbers. They clash with COCO's, so use this only in a cache "
        "without COCO's photos",
    )
    add_split.add_argument(
        "--allow-missing-images", action="store_true", help="keep questions whose images you will add later"
    )

    add_split.add_argument(
        "--language", metavar="CODE", help="the language of the questions, such as de or zh (default: en)"
    )

    add_split.add_argument(
        "--ignore-folders",
        action="store_true",
        help="match images by file name alone, even if the questions give another folder",
    )
    add_reading(add_split)
    add_answers(add_split)
    add_metric(add_split)

    divide = command(split, "all --into train=0.8,val=0.1,test=0.1 --cache cache")
    divide.add_argument("name", metavar="NAME", help="the split to divide")
    divide.add_argument(
        "--into",
        required=True,
        metavar="NAME=SHARE,...",
        help="each part's name and its share of the images, or of the groups with --group. The shares add "
        "up to 1",
    )
    divide.add_argument(
        "--replace", action="store_true", help="overwrite existing splits that have the parts' names"
    )
    divide.add_argument(
        "--group",
        metavar="FIELD",
        help="keep questions that have the same value of this field, such as a patient, in one part "
        "(default: the field that this split, or the one that it was cut from, was divided by)",
    )

    add_all = command(dataset, "downloads/vqa --cache cache")
    add_all.add_argument("root", type=Path, metavar="ROOT", help="the folder that holds the download")

    for sub in (add_images, add_all):
        sub.add_argument(
            "--features",
            default="default",
            metavar="NAME",
            help="the feature set to add the images to. A cache can hold several, each from one extractor "
            "(default: default)",
        )
        sub.add_argument(
            "--extractor",
            metavar="NAME|HUB_ID|FOLDER",
            help=f"what turns photos into regions: {', '.join(EXTRACTORS)}, or the id or folder of a Hugging "
            f"Face image encoder (default: {DEFAULT_EXTRACTOR}, or the one that the set was started with)",
        )
        sub.add_argument(
            "--detector",
            metavar="owlvit|HUB_ID|FOLDER|none",
            help="the OWL-ViT that finds objects (default: owlvit with the default extractor, and otherwise "
            "none)",
        )
        sub.add_argument(
            "--joint-encoder",
            metavar="blip|HUB_ID|FOLDER|none",
            help="the network that reads each question with its photo (default: blip with the default "
            "extractor, and otherwise none)",
        )
        sub.add_argument(
            "--precision",
            choices=PRECISIONS,
            help="the precision of the pretrained networks (default: bf16 if the device supports it)",
        )
        sub.add_argument(
            "--regions",
            type=int,
            metavar="N",
            help="the most regions for each photo, including tiles (default: depends on the extractor)",
        )
        sub.add_argument(
            "--size",
            type=int,
            metavar="PIXELS",
            help="the size at which DETR (default: 320) or the grid (default: 448) sees a photo, as a "
            "multiple of 32. Without --extractor, this chooses siglip",
        )
        sub.add_argument(
            "--keep-duplicates",
            action="store_true",
            help="take DETR's most confident boxes even if they overlap, and add no tiles. Runs from the "
            "first release need this. Without --extractor, this chooses siglip",
        )
    for sub in (add_split, add_all):
        sub.add_argument(
            "--parser",
            default="spacy",
            metavar="spacy|benepar|FILE.conllu",
            help="what builds the dependency trees (default: spacy)",
        )
    for sub in (add_images, add_split, add_all, divide):
        add_device(sub)
        add_plugin(sub)
    for sub in (add_images, add_split, add_all):
        sub.add_argument(
            "--replace",
            action="store_true",
            help="overwrite images or splits that the cache already has with other content. Splits that were "
            "cut from a replaced split are removed",
        )
        sub.add_argument(
            "--skip-bad",
            action="store_true",
            help="list bad rows, photos and files, and continue without them",
        )

    command(info, "--cache cache --json").add_argument("--json", action="store_true", help="print JSON")
    command(verify, "--cache cache")
    return parser


def images(args: argparse.Namespace) -> None:
    """Add photos, region features or scene graphs.

    Photos go through pretrained networks, which are downloaded on first use. If the
    command is stopped, run it again to continue. Files that are not read are
    counted and named.

    A DICOM image is rescaled, and shown through its first lookup table or window,
    with its own polarity. It must have one frame. JPEG Lossless and JPEG-LS need
    `pip install python-gdcm`.

    The weights of OWL-ViT, SigLIP, DETR and ResNet are under Apache-2.0. BLIP's are
    under BSD-3-Clause, but its model card says that they are for research only. To
    do without BLIP, add --joint-encoder none.
    """
    from dcgcn_preprocess.api import add_images

    add_images(**_keywords(args))


def questions(args: argparse.Namespace) -> None:
    """Add a split of questions.

    Add the images first, so that each question's image can be checked.

    In nested JSON, every branch that holds questions is read, and its key is kept
    as a field for --where and --by. Where the question's field holds a list, each
    question takes its own entry of the lists of answers, ids and types.
    """
    from dcgcn_preprocess.api import add_questions
    from dcgcn_preprocess.graphs.parsing.parallel import import_spacy_without_torch

    if args.parser == "spacy":
        import_spacy_without_torch()
    add_questions(**_keywords(args))


def split(args: argparse.Namespace) -> None:
    """Divide a split into parts that share no image.

    The result is the same every time, and copies of an image stay together. The
    original split is kept. If a part takes its name, it is kept as NAME-all.
    """
    from dcgcn_preprocess import api

    api.split(**_keywords(args))


def dataset(args: argparse.Namespace) -> None:
    """Add a whole download of VQA, GQA, CLEVR or others.

    It finds the official file names anywhere under ROOT, also in zip archives. VQA
    v2, GQA and CLEVR give splits such as train and val. The others give v1-*,
    v1-mc-*, cp-*, cp-v1-*, vg, cocoqa-* and daquar-*.
    """
    from dcgcn_preprocess.api import add_images, add_questions

    options = _keywords(args)
    root, parser = options.pop("root"), options.pop("parser")
    download = current_world().on_main(lambda: _found_under(root))
    if sources := download.photos + download.feature_files:
        add_images(sources=sources, **options)
    for found in download.splits:
        add_questions(
            questions=found.questions,
            split=found.name,
            annotations=found.annotations,
            image_data=found.image_data,
            allow_missing_images=True,
            parser=parser,
            **{key: options[key] for key in ("cache", "device", "plugin", "replace", "skip_bad", "verbose")},
        )


def _keywords(args: argparse.Namespace) -> dict[str, Any]:
    """A command's flags are its function's keywords."""
    return {name: value for name, value in vars(args).items() if name != "run"} | {"verbose": True}


def _found_under(root: Path) -> "Download":
    from dcgcn_preprocess.readers.downloads import find_download

    download = find_download(root)
    say(f"found: {len(download.feature_files):,} feature or scene files and {len(download.photos):,} photos")
    for found in download.splits:
        say(f"found: {found.name}, in {found.questions}")
    for sentence in download.missing:
        say(f"missing: {sentence}", "yellow")
    return download


def info(args: argparse.Namespace) -> None:
    """Show what a cache holds.

    Regions, edges and relations are means over the images. `pruned` is the share of
    pairs of regions that have no edge. Memos are the stored outputs of the detector
    and BLIP.
    """
    from dcgcn_preprocess.cache.reader import Cache, summarize

    summary = summarize(Cache(args.cache))
    if args.json:
        print_json(summary)
        return
    has_relations = any(part["relations"] for part in summary["features"].values())
    _print_parts(
        "images",
        [
            "set",
            "images",
            "from",
            "width",
            "regions",
            "edges",
            "relations" if has_relations else "pruned",
            "size",
        ],
        [
            (
                name,
                f"{part['images']:,}",
                part["extractor"],
                part["width"],
                f"{part['regions'] / part['images']:.1f}",
                f"{part['edges'] / part['images']:.1f}",
                f"{part['relations'] / part['images']:.1f}"
                if has_relations
                else f"{part['share_pruned']:.0%}",
                filesize.decimal(part["bytes"]),
            )
            for name, part in summary["features"].items()
        ],
    )
    _print_parts(
        "questions",
        ["split", "questions", "answered", "from", "parser", "size"],
        [
            (
                name,
                f"{part['questions']:,}",
                f"{part['answered']:,}",
                part["file_format"],
                part["parser"]["name"],
                filesize.decimal(part["bytes"]),
            )
            for name, part in summary["split_details"].items()
        ],
    )
    if memos := summary["memos"]:
        print_table(["memo", "size"], [(kind, filesize.decimal(memos[kind]["bytes"])) for kind in memos])


def verify(args: argparse.Namespace) -> None:
    """Check a cache for damage.

    To repair it, repeat the commands that built the damaged part, with --replace.
    """
    from dcgcn_preprocess.cache.reader import Cache
    from dcgcn_preprocess.cache.store import REPAIR
    from dcgcn_preprocess.cache.verify import find_damage

    cache = Cache(args.cache)
    with Reporter(verbose=True) as reporter:
        advance = reporter.task("verifying", sum(entry.bytes for entry in cache.stores), "bytes")
        damage = list(find_damage(cache, advance))
    for sentence in damage:
        say(sentence)
    if damage:
        raise InputError(args.cache, "is damaged", REPAIR)
    say(f"{args.cache}: intact")


def _print_parts(command: str, header: list[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        print_table(header, rows)
    else:
        print(f"no {command} yet: add them with `{NAME} {command}`")


if __name__ == "__main__":
    main()
