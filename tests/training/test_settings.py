from types import SimpleNamespace

import msgspec
import pytest

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.limits import MAX_QUESTION_WORDS
from dcgcn_pyg.models import MODELS
from dcgcn_pyg.models.base import build_model
from dcgcn_pyg.training.settings import COMMON_SETTINGS, from_assignment, from_file, new_config
from dcgcn_pyg.training.step import in_steps, linear

FILES = {
    "json": '{"seed": 3,\n\n"model": {"hidden": 64},\n"optim": {"lr": 3e-4, "betas": [0.8, 0.9]}}\n',
    "toml": "seed = 3\n\n[model]\nhidden = 64\n[optim]\nlr = 3e-4\nbetas = [0.8, 0.9]\n",
    "yaml": "seed: 3\n\nmodel:\n  hidden: 64\noptim:\n  lr: 3e-4\n  betas: [0.8, 0.9]\n",
}


def configured(*assignments):
    return new_config(list(map(from_assignment, assignments)))


@pytest.mark.parametrize("model", MODELS.built_in)
@pytest.mark.parametrize("preset", ["small", "plus"])
def test_only_paper_cuts_questions(model, preset):
    assert configured(f"model={model}", f"preset={preset}").data.max_words == MAX_QUESTION_WORDS


def test_paper_is_the_published_recipe():
    config = configured("preset=paper")
    model, optim = SimpleNamespace(**config.model), config.optim
    assert (model.hidden, model.word_width, model.heads, model.alignment) == (512, 300, 8, "transformer")
    assert (model.image_layers, model.question_layers, model.alignment_levels) == (4, 4, 4)
    assert (optim.epochs, optim.batch_size, optim.lr, optim.betas) == (20, 64, 1e-4, (0.9, 0.99))
    assert (config.data.max_answers, config.data.max_words, config.data.iou_threshold) == (3129, 14, 0)


@pytest.mark.parametrize("steps_per_epoch", [1, 7])
def test_the_paper_s_rates_follow_a_warm_up(steps_per_epoch):
    by_epoch = [2.5e-5, 5e-5, 7.5e-5] + [1e-4] * 12 + [2e-5, 2e-5, 4e-6, 4e-6, 8e-7]
    steps = 20 * steps_per_epoch
    expected = [rate for rate in by_epoch for _ in range(steps_per_epoch)]
    assert [1e-4 * in_steps(step, steps) for step in range(steps)] == pytest.approx(expected)


def test_the_linear_schedule_rises_and_falls_and_wastes_no_step():
    assert [linear(step, 20) for step in (0, 1, 2, 19)] == pytest.approx([0.5, 1, 18 / 19, 1 / 19])
    assert linear(0, 1) == 1


def test_a_number_needs_no_zero_before_its_point():
    config = new_config([from_assignment("lr=.01"), from_assignment("glove=.5")])
    assert (config.optim.lr, config.data.glove) == (0.01, ".5")


def test_later_choices_win_over_earlier_ones_and_the_preset():
    config = configured("hidden=32", "preset=small", "model.hidden=64", "question_only=True", "workers=null")
    assert [config.model[key] for key in ("hidden", "image_layers", "question_only")] == [64, 2, True]
    assert configured("dropped_relations=det, case").data.dropped_relations == ("det", "case")


@pytest.mark.parametrize("model", MODELS.built_in)
def test_no_two_settings_share_their_short_name(model):
    keys = {*COMMON_SETTINGS, *(f"model.{key}" for key in configured(f"model={model}").model)}
    assert len({key.rpartition(".")[2] for key in keys}) == len(keys)


@pytest.mark.parametrize("suffix", FILES)
@pytest.mark.parametrize(
    "saved",
    [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")],
    ids=["plain", "windows"],
)
def test_each_file_format_gives_the_same_settings(tmp_path, suffix, saved):
    path = tmp_path / f"settings.{suffix.upper()}"
    path.write_bytes(saved(FILES[suffix]))
    assert new_config(from_file(path)) == configured("seed=3", "hidden=64", "lr=0.0003", "betas=0.8,0.9")


def test_a_run_s_own_config_reads_back(tmp_path):
    config = configured("preset=small", "holdout=0.1", "dropped_relations=det", "val=none")
    (tmp_path / "config.json").write_bytes(msgspec.json.encode(config))
    assert new_config(from_file(tmp_path / "config.json")) == config


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["model.hiden=8"], "Did you mean model.hidden?"),
        (["optim.hidden=8"], "Did you mean model.hidden?"),
        (["hidden"], "KEY=VALUE"),
        (["hidden=wide"], "model.hidden cannot have this value"),
        (["hidden=0"], ">= 1"),
        (["lr=nan"], "optim.lr cannot have this value"),
        (["alignment=literally"], "Choose transformer or literal"),
        (["hidden=100"], "must divide"),
        (["preset=tiny"], "Choose auto or paper or small"),
        (["heads=2", "model=butd"], "heads is not a setting of butd"),
        (["model=hiecoatt", "uniform_levels=sentence"], "model.uniform_levels cannot"),
        (["model=hiecoatt", "coattention=parallel", "rounds=2"], "needs alternating"),
        (["model=mcan", "heads=7"], "must divide"),
        (["model=regat", "heads=7"], "multiple of model.heads"),
        (["conv=gcn"], "Choose dcgcn or gatv2 or gine"),
        (["model=ban", "image_graph=knn"], "no such graph"),
        (["model=vit"], "no such model"),
        (["train=train+val", "val=val"], "in both --train and --val"),
        (["train=train+train"], "twice"),
        (["holdout=0.1", "val=val"], "only one can be given"),
        (["dropped_relations=article"], "none of the relations"),
    ],
)
def test_a_wrong_setting_is_named(assignments, message):
    with pytest.raises(InputError) as caught:
        build_model(configured(*assignments).model, 2, 2, 2)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.toml", "[model\n", "line 1"),
        ("s.yaml", "- 1\n", "holds no settings"),
        ("s.toml", "", "holds no settings"),
        ("s.yaml", "seed: !!python/name:os.getpid\n", "cannot be read"),
        ("s.json", '{"model": {"width": 3}}', "model.width"),
        ("s.ini", "seed=1", "no known format"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=name) as caught:
        new_config(from_file(tmp_path / name))
    assert message in str(caught.value)
