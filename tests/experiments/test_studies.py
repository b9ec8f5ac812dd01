from collections import Counter, defaultdict
from statistics import fmean

import pytest

from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg.data.answers import Reference
from dcgcn_pyg.evaluation.accuracy import Results
from dcgcn_pyg.evaluation.summary import compared
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.settings import from_assignment, new_config
from experiments.studies import runs, splits
from experiments.studies.__main__ import main
from experiments.studies.catalogue import STUDIES
from tests.commands import call


@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
def test_each_row_is_a_run_of_its_own(study, plugin_models):
    configs = [
        new_config([from_assignment(pair) for pair in f"{study.shared_settings} {row.settings}".split()])
        for row in study.rows
    ]
    assert len(set(map(runs.run_name, configs))) == len(study.rows)


def test_a_study_reports_its_runs_and_repeats_none(tiny_cache, tmp_path, monkeypatch):
    study = STUDIES["dcgcn-channels"]
    monkeypatch.setitem(STUDIES, "dcgcn-channels", study._replace(rows=study.rows[:3]))
    flags = ["--cache", tiny_cache, "--runs", tmp_path, "--seeds", 2, "--epochs", 1, "--set=hidden=8"]
    flags.append("--set=batch_size=48")  # over the study's own
    assert call(main, ["dcgcn-channels", *flags]).messages.count("epoch 1/1:") == 4
    accuracies = defaultdict(list)
    for run in map(Run.open, tmp_path.glob("dcgcn-*/")):
        assert run.config.optim.batch_size == 48
        layers = run.config.model["image_layers"], run.config.model["question_layers"]
        accuracies[layers].append(run.read_metrics()[0].val_accuracy)
    page = (tmp_path / "dcgcn-channels.md").read_text()
    rows = [[cell.strip() for cell in line.split("|")] for line in page.splitlines() if line.startswith("| ")]
    assert [row[-2] for row in rows] == ["Published", "---:", "66.57", "65.52", "66.15"]
    assert [float(row[2]) for row in rows[2:]] == pytest.approx(
        [fmean(accuracies[layers]) for layers in ((1, 1), (0, 1), (1, 0))], abs=0.06
    )
    assert (tmp_path / "dcgcn-channels.png").read_bytes().startswith(b"\x89PNG")

    assert "epoch 1/1:" not in call(main, ["dcgcn-channels", *flags]).messages
    assert (tmp_path / "dcgcn-channels.md").read_text() == page


def test_wups_is_the_mean_over_seeds():
    truth = [Reference(["cat"])] * 2
    seeds = [Results([1, 2], ["a", "b"], answers, truth) for answers in (["cat", "dog"], ["dog", "dog"])]
    (system,) = compared({"any": seeds}, similarity=lambda first, second: 0.8)
    assert (system["wups_0.9"], system["wups_0.0"]) == ((100 + 3 * 8) / 4, (100 + 3 * 80) / 4)


def test_the_derived_splits_are_added_to_the_cache(own_cache):
    assert call(splits.main, ["--cache", own_cache]).status == 0
    cache = Cache(own_cache)
    train, fit, holdout, changed = (
        list(cache.split(name)) for name in ("train", "fit", "holdout", "changed-train")
    )
    assert len(fit) + len(holdout) == len(train)
    assert not {record.image_id for record in fit} & {record.image_id for record in holdout}
    assert {(each.text, each.answers) for each in changed} <= {(each.text, each.answers) for each in train}


def test_the_changed_priors():
    records = [
        QuestionRecord(n, str(n // 4), "", (("yes", "no")[n % 2],), words=("is", "it")) for n in range(2000)
    ]
    tallies = [
        Counter(record.answers for record in part)
        for part in splits.changed_priors(records, records).values()
    ]
    (common, rare), (other_common, _) = (tally.most_common() for tally in tallies)
    assert (common[1], rare[1], other_common) == (1000, pytest.approx(200, abs=40), (rare[0], 1000))
