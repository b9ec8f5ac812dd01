"""When a run on scenes starts from `builtin:scenes`, and what it keeps of it."""

import json

import pytest

from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg import Predictor, add_images, add_questions, train
from dcgcn_pyg.models.guided import recipe
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.auto import advised_source
from dcgcn_pyg.training.settings import from_assignment
from tests.builtin_runs import require_its_encoder


def cups(count):
    boxes = [[10 * at, 0, 10 * at + 8, 9] for at in range(count)]
    return {"objects": [{"name": "cup", "box": box} for box in boxes]}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """Its scenes have no relations. `train` asks plainly, and the answers of `odd` are in no scene."""
    require_its_encoder()
    folder = tmp_path_factory.mktemp("cups")

    def written(name, rows):
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return folder / name

    add_images(folder / "cache", written("scenes.jsonl", [cups(n) | {"image_id": n} for n in range(1, 5)]))
    for split, answer in (("train", str), ("odd", lambda n: "plenty")):
        rows = [
            {"image_id": n, "question": "How many cups are there?", "answer": answer(n)} for n in range(1, 5)
        ]
        add_questions(folder / "cache", written(f"{split}.jsonl", rows), split)
    return folder / "cache"


@pytest.mark.parametrize(
    ("enough", "assignments", "is_used"),
    [
        (100, ["train=odd"], True),
        (4, ["train=odd"], False),
        (4, [], True),
        (100, ["init=null"], False),
        (100, ["hidden=8"], False),
        (100, ["text_encoder=null"], False),
        (100, ["model=dcgcn"], False),
    ],
)
def test_auto_starts_from_it_on_few_questions_or_where_it_is_mostly_right(
    cache, monkeypatch, enough, assignments, is_used
):
    monkeypatch.setattr(recipe, "ENOUGH_FOR_A_PLAIN_MODEL", enough)
    found = advised_source(Cache(cache), list(map(from_assignment, assignments)), Reporter())
    assert [each.value for each in found] == (["builtin:scenes"] if is_used else [])


def test_a_run_that_starts_from_it_still_counts_past_its_answers_and_says_nothing(cache, tmp_path):
    run = train(cache, tmp_path, epochs=2)
    assert json.loads((run / "config.json").read_text())["init"] == "builtin:scenes"
    answers = Predictor.load(run).ask(cups(12), ["How many cups are there?", "Where is the plate?"], top=1)
    assert [own[0].answer for own in answers] == ["12", "nothing"]
    assert Run.open(run).calibration == Run.open("builtin:scenes").calibration is not None
