"""VQA-CP: VQA's records as a bare list, each naming the COCO split of its photo."""

from dcgcn_preprocess.readers.questions import json_list
from dcgcn_preprocess.readers.questions.source import Source

read = json_list.read


def recognises(source: Source) -> bool:
    return "coco_split" in source.first_record and "question" in source.first_record
