"""A batch that is taken in groups gives what it gives whole."""

from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from torch import nn

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.records.grounding import Grounding
from dcgcn_pyg import InputError, VQAModel, collect_losses, record_loss, record_remark
from dcgcn_pyg.data import size_groups as groups_module
from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.size_groups import MOST_BYTES, SceneSizes, scene_sizes, size_groups
from dcgcn_pyg.data.subsets import take_questions
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import UNKNOWN, Vocabulary
from dcgcn_pyg.models.base import groups_of
from dcgcn_pyg.models.remarks import collect_remarks
from dcgcn_pyg.training.objective import DebiasedObjective, LearnedMixin
from tests.models.test_guided import WIDTH, batch_of, drawn, tiny_model


def squared(regions, labels, relations, edges):
    return 100 * regions**2


def made_up_grounding(row, words):
    random = np.random.default_rng(row)
    edges = np.stack([random.integers(words, size=3), np.zeros(3, int)])
    return Grounding(random.random((words, 2)), random.random(2), edges, random.random((3, 3)))


def contents(batch):
    found = {field.name: getattr(batch, field.name) for field in fields(batch)}
    scenes = found.pop("scenes")
    read_column = found.pop("read_column")
    found |= {name: read_column(name) for name in ("question_ids", "texts", "fields", "word_texts")}
    texts = np.array(scenes.texts)  # Their order is free.
    spelled = scenes._replace(
        texts=np.sort(texts), labels=texts[scenes.labels], relations=texts[scenes.relations]
    )
    return found | {"scenes": spelled._asdict()}


@pytest.mark.parametrize("share_images", [False, True])
@pytest.mark.parametrize("graph", ["relations", "pruned", "spatial", "none"])
def test_taken_questions_equal_a_batch_made_of_them(scene_cache, graph, share_images):
    cache = Cache(scene_cache)
    table = QuestionTable.read(cache.split("train"), 20)
    vocabulary = Vocabulary([UNKNOWN, "what", "is", "red"], ["yes", "red", "the", "desk"], ["on"])
    batcher = Batcher(
        table,
        vocabulary,
        image_graph=graph,
        targets=True,
        share_images=share_images,
        pairs=True,
        grounding=True,
    )

    def assembled(rows):
        groundings = [made_up_grounding(row, table.words.counts[row]) for row in rows]
        return batcher.assemble(rows, cache.features("default").read(batcher.image_ids(rows)), groundings)

    rows = np.random.default_rng(0).permutation(len(table))
    whole = assembled(rows)
    for places in (np.arange(len(rows))[::-1].copy(), np.array([7, 2, 2, 11]), np.array([rows.argmax()])):
        np.testing.assert_equal(
            *(
                as_arrays(contents(batch))
                for batch in (take_questions(whole, places), assembled(rows[places]))
            )
        )


def as_arrays(value):
    if isinstance(value, dict):
        return {key: as_arrays(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return list(map(as_arrays, value))
    return value.numpy() if isinstance(value, torch.Tensor) else value


def test_scene_sizes_count_distinct_labels_and_relations():
    samples = list(map(drawn, range(6)))
    expected = [
        (
            len(scene["objects"]),
            len({label for each in scene["objects"] for label in (each["name"], *each["attributes"])}),
            len({relation for _, relation, _ in scene["relations"]}),
            len(scene["relations"]),
        )
        for _, scene, _ in samples
    ]
    assert list(zip(*scene_sizes(batch_of(samples)), strict=True)) == expected


def groups_for(regions):
    none = np.zeros(len(regions), int)
    return size_groups(SceneSizes(np.array(regions), none, none, none), squared)


def test_scenes_of_about_one_size_stay_together():
    assert len(groups_for(list(range(3, 11)) * 128)) == 1
    assert len(groups_for(list(range(80, 100)) * 8)) == 1


def test_a_large_scene_goes_alone():
    groups = groups_for([10, 1000, 5, 8])
    assert [group.places.tolist() for group in groups] == [[0, 2, 3], [1]]


def test_many_questions_about_a_large_scene_keep_to_the_budget():
    groups = groups_for([1000] * 64)
    assert max(group.padded_bytes for group in groups) <= MOST_BYTES
    assert sorted(np.concatenate([group.places for group in groups])) == list(range(64))
    assert len(groups_for([10_000])) == 1


@pytest.fixture(params=["kept", "computed again"])
def small_groups(request, monkeypatch):
    """Tiny scenes are divided, with their activations kept or not."""
    if request.param == "kept":
        monkeypatch.setattr(groups_module, "LEAST_SAVED_BYTES", 0)
        monkeypatch.setattr(groups_module, "LEAST_SAVED_SHARE", 0.1)
    else:
        monkeypatch.setattr(groups_module, "MOST_BYTES", 20_000)


@pytest.fixture
def batch():
    return batch_of([drawn(seed, most=12 if seed % 3 else 3) for seed in range(9)])


def outcome(model, batch, scene_bytes):
    model.scene_bytes = scene_bytes
    assert bool(groups_of(model, batch)) == bool(scene_bytes)
    with collect_losses() as losses, collect_remarks() as remarks:
        logits = model(batch)
        total = (logits.exp() * torch.arange(logits.numel()).view_as(logits)).sum()
        total = total + sum(each.square().sum() for each in losses.values())
        gradients = torch.autograd.grad(total, [each for each in model.parameters() if each.requires_grad])
    return (logits, losses, gradients), sorted(remarks)


def test_guided_s_logits_losses_and_gradients_are_the_same_in_groups(small_groups, batch):
    model = tiny_model()
    whole, _ = outcome(model, batch, None)
    grouped, _ = outcome(model, batch, squared)
    torch.testing.assert_close(grouped, whole)


class Counting(VQAModel):
    """Its further answers are the scenes' numbers of objects."""

    def __init__(self, dropout=0.0):
        super().__init__(WIDTH)
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(WIDTH, 2)

    def more_answers(self, batch):
        return [str(count) for count in dict.fromkeys(batch.region_counts.tolist())]

    def forward(self, batch):
        listed = self.classifier(self.dropout(batch.regions.pad(batch.features)[0].sum(dim=1)))
        record_loss("each", listed[:, 0])
        record_loss("mean", listed[:, 1].mean())
        record_loss("penalty", self.classifier.weight.square().sum())
        for place, text in enumerate(batch.texts):
            record_remark(place, text)
        numbers = np.array(self.more_answers(batch), int)
        is_count = batch.to_tensor(batch.region_counts[:, None] == numbers)
        return torch.cat([listed, torch.where(is_count, listed[:, :1], -1e4)], dim=1)


def test_more_answers_losses_and_remarks_are_the_same_in_groups(small_groups, batch):
    model = Counting().double()
    whole, _ = outcome(model, batch, None)
    grouped, remarks = outcome(model, batch, squared)
    torch.testing.assert_close(grouped, whole)
    assert remarks == list(enumerate(batch.texts))


def test_gradients_follow_the_dropout_that_the_logits_had(small_groups, batch):
    model = Counting(dropout=0.5)
    model.scene_bytes = squared
    listed = model(batch)[:, 0]
    listed.sum().backward()
    # The logits are linear in the weights, so the gradients give them back.
    rebuilt = sum((each * each.grad).sum() for each in model.parameters())
    torch.testing.assert_close(rebuilt, listed.sum())


def test_an_answer_that_the_whole_batch_lacks_is_refused(small_groups, batch):
    model = Counting()
    model.scene_bytes = squared
    model.more_answers = lambda batch: [str(batch.num_questions)]
    with pytest.raises(InputError, match="not for their whole batch"):
        model(batch)


def test_the_learned_mixin_reads_each_question_s_own_state(small_groups, batch, scene_cache):
    model = Counting()
    model.mixin = LearnedMixin(WIDTH, exclusive=False)
    table = QuestionTable.read(Cache(scene_cache).split("train"), 20)
    objective = DebiasedObjective(model, table, Vocabulary([UNKNOWN], ["yes", "no"]), penalty=1)
    batch = replace(batch, target=torch.rand(batch.num_questions, 2))
    rows = np.arange(batch.num_questions)
    whole = objective(batch, rows)
    model.scene_bytes = squared
    torch.testing.assert_close(objective(batch, rows), whole)
