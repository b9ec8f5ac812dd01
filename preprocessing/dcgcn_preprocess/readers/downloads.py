"""Finds the data sets under a folder by their official file names."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.files import (
    archive_members,
    file_on_disk,
    first_existing,
    is_archive,
    plain_name,
)
from dcgcn_preprocess.readers.folders import walk
from dcgcn_preprocess.readers.sources import is_feature_file, is_photo, is_tar
from dcgcn_preprocess.records.image_ids import canonical_image_id


class _Official(NamedTuple):
    split: str
    questions: str
    annotations: str | None = None
    image_data: str | None = None


def _vqa(split_prefix: str, file_prefix: str, task: str) -> Iterator[_Official]:
    for split, coco in {
        "train": "train2014",
        "val": "val2014",
        "test": "test2015",
        "test-dev": "test-dev2015",
    }.items():
        annotations = None if "test" in split else f"{file_prefix}mscoco_{coco}_annotations.json"
        yield _Official(
            split_prefix + split, f"{file_prefix}{task}_mscoco_{coco}_questions.json", annotations
        )


# Where two give one split, the first that is complete is used.
_OFFICIAL = (
    *_vqa("", "v2_", "OpenEnded"),
    _Official("vg", "question_answers.json", image_data="image_data.json"),
    _Official("vg", "VG_questions.json", "VG_annotations.json"),
    *(
        _Official(
            f"{prefix}{split}",
            f"vqacp_{version}_{split}_questions.json",
            f"vqacp_{version}_{split}_annotations.json",
        )
        for prefix, version in (("cp-", "v2"), ("cp-v1-", "v1"))
        for split in ("train", "test")
    ),
    *(_Official(split, f"CLEVR_{split}_questions.json") for split in ("train", "val", "test")),
    *(_Official(split, f"{split}_balanced_questions.json") for split in ("train", "val", "testdev", "test")),
    *_vqa("v1-", "", "OpenEnded"),
    *_vqa("v1-mc-", "", "MultipleChoice"),
    *(
        _Official(f"daquar-{split}", f"qa.894.raw.{split}.{suffix}")
        for split in ("train", "test")
        for suffix in ("txt", "format_triple")
    ),
)
_PARTNERS = {
    "train": "val",
    "v1-train": "v1-val",
    "cp-train": "cp-test",
    "cp-v1-train": "cp-v1-test",
    "daquar-train": "daquar-test",
    "cocoqa-train": "cocoqa-test",
}
# Genome's and GQA's files have bare numbers too, so a number counts only in one of COCO's folders.
_IMAGE_NAME = re.compile(r"(coco_(train|val|test)[0-9]{4}_|image)[0-9]+\.")
_COCO_FOLDER = re.compile(r"(train|val|test)201[457](\.zip)?", re.IGNORECASE)
_SCENES_NAME = re.compile(r"clevr_(train|val)_scenes\.json|(train|val)_scenegraphs\.json")
_FEATURES_NAME = re.compile(
    r"(karpathy_)?(train|val|trainval|test)(201[45])?(_resnet101_faster_rcnn_genome(_36)?|_obj36)\.tsv(\.[0-9]+)?"
    r"|(train|val|test2015)(_?36)?\.hdf5"
)


@dataclass(frozen=True)
class FoundSplit:
    name: str
    questions: Path
    annotations: Path | None = None
    image_data: Path | None = None


@dataclass(frozen=True)
class Download:
    """A file inside an archive is `archive.zip/member`, which every reader opens."""

    feature_files: list[Path]
    photos: list[Path]
    splits: list[FoundSplit]
    missing: list[str]


def find_download(root: Path) -> Download:
    missing: list[str] = []
    files = _list_files(root, missing)
    known_photos = (file for file in files if is_photo(file) and _is_known_image(file))
    photos = sorted(_first_of_each(known_photos, _image_id, missing).values(), key=str)
    feature_files = _feature_files(files, missing)
    scenes = (file for file in files if _SCENES_NAME.fullmatch(plain_name(file)))
    scene_files = sorted(_first_of_each(scenes, plain_name, missing).values(), key=str)
    if scene_files and (photos or feature_files):  # Their image numbers are not COCO's.
        missing.append(
            f"Left out {scene_files[0]}, which is of another data set: give it a cache of its own."
        )
    elif scene_files:
        feature_files = scene_files
    splits = [*_official_splits(files, missing), *_cocoqa_splits(files, missing)]
    if not (photos or feature_files or splits):
        remedy = "Add other files with `dcgcn-preprocess images` and `dcgcn-preprocess questions`."
        raise InputError(
            root, "holds no whole data set under its official file names", " ".join([*missing, remedy])
        )
    names = {split.name for split in splits}
    for pair in _PARTNERS.items():
        for found, partner in (pair, pair[::-1]):
            if found in names and partner not in names:
                missing.append(f"Found the split {found}, but not {partner}.")
    if not splits:
        missing.append("Found no questions.")
    if not photos and not feature_files:
        missing.append(
            "Found no region features or photos under official names; add them with the command `images`."
        )
    return Download(feature_files, photos, splits, missing)


def _list_files(root: Path, missing: list[str]) -> list[Path]:
    """Unpacked files come first, so that they win over the archive that they came from."""
    files = [root] if is_archive(root) else list(walk(root))
    for archive in list(filter(is_archive, files)):
        try:
            files += archive_members(archive)
        except InputError as error:
            missing.append(str(error))
    missing += [
        f"{file} is not read; unpack it, or add its photos with the command `images`."
        for file in files
        if is_tar(file)
    ]
    return files


def _is_known_image(file: Path) -> bool:
    return bool(_IMAGE_NAME.match(file.name.lower()) or _COCO_FOLDER.fullmatch(file.parent.name))


def _image_id(photo: Path) -> str:
    return canonical_image_id(photo.name)


def _first_of_each(files: Iterable[Path], key: Callable[[Path], str], missing: list[str]) -> dict[str, Path]:
    """An archive beside its unpacked copy is usual. Any other repeat may differ, so it is reported."""
    chosen: dict[str, Path] = {}
    repeats = []
    for file in files:
        first = chosen.setdefault(key(file), file)
        if first is not file and (file_on_disk(first) == first) == (file_on_disk(file) == file):
            repeats.append((first, file))
    if repeats:
        first, file = repeats[0]
        missing.append(
            f"Passed over files with repeated names ({len(repeats):,}), such as {file} for {first}."
        )
    return chosen


def _feature_files(files: list[Path], missing: list[str]) -> list[Path]:
    """Of one kind only: two kinds would give one image two sets of regions."""
    kinds: dict[str, list[Path]] = {}
    for file in filter(is_feature_file, files):
        if kind := _feature_kind(file):
            kinds.setdefault(kind, []).append(file)
    if not kinds:
        return []
    best, *others = sorted(kinds, key=lambda kind: -len(set(map(plain_name, kinds[kind]))))
    missing += [
        f"Chose the {best} features over {kinds[kind][0]} and its like; `images --features NAME` adds those."
        for kind in others
    ]
    key = (lambda file: file.parent.name) if best == "VinVL" else plain_name
    return sorted(_whole_archives(set(_first_of_each(kinds[best], key, missing).values())), key=str)


def _whole_archives(files: set[Path]) -> set[Path]:
    """An archive stands for its feature files when all of them are wanted."""
    for archive in set(map(file_on_disk, files)) - files:
        members = set(filter(is_feature_file, archive_members(archive)))
        if members <= files:
            files = files - members | {archive}
    return files


def _feature_kind(file: Path) -> str | None:
    name = plain_name(file)
    if name.endswith((".npz", ".npy")):
        return name[-3:] if _is_known_image(file) else None
    if name == "features.tsv":
        return "VinVL" if any(folder.name.startswith("coco_X152") for folder in file.parents[:3]) else None
    if not _FEATURES_NAME.fullmatch(name) or name.startswith("test2014"):  # VQA does not use test2014
        return None
    source = "HDF5" if ".hdf5" in name else "LXMERT" if "_obj" in name else "bottom-up"
    return f"{source} {'36-region' if '36' in name else 'adaptive'}"


def _official_splits(files: list[Path], missing: list[str]) -> list[FoundSplit]:
    wanted = {name.lower() for _, *names in _OFFICIAL for name in names if name}
    by_name = _first_of_each((file for file in files if plain_name(file) in wanted), plain_name, missing)
    splits: dict[str, FoundSplit] = {}
    lacking: dict[str, str] = {}
    for split, *names in _OFFICIAL:
        questions, annotations, image_data = paths = [
            by_name.get(name.lower()) if name else None for name in names
        ]
        absent = [name for name, path in zip(names, paths, strict=True) if name and not path]
        if questions and not absent:
            if split in splits and not split.startswith(("vg", "daquar")):
                missing.append(f"Left out {questions}: the split {split} is {splits[split].questions}.")
            splits.setdefault(split, FoundSplit(split, questions, annotations, image_data))
        elif any(paths) and (questions or "-mc-" not in split):
            present = next(filter(None, paths))
            lacking[split] = f"Left out the split {split}: found {present}, but not {absent[0]}."
    missing += [sentence for split, sentence in lacking.items() if split not in splits]
    return list(splits.values())


def _cocoqa_splits(files: list[Path], missing: list[str]) -> list[FoundSplit]:
    splits: dict[str, FoundSplit] = {}
    for file in files:
        if file.name.startswith("img_ids.txt") and file.parent.name in ("train", "val", "test"):
            name = f"cocoqa-{file.parent.name}"
            paths = {part: first_existing(file.with_name(part)) for part in ("questions.txt", "answers.txt")}
            if (questions := paths["questions.txt"]) and paths["answers.txt"]:
                splits.setdefault(name, FoundSplit(name, questions))
            else:
                absent = " or ".join(part for part, path in paths.items() if not path)
                missing.append(f"Left out the split {name}: found {file}, but not {absent}.")
    return list(splits.values())
