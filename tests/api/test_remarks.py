"""What a model says with `record_remark` reaches the user."""

import json

import numpy as np
import pytest

from dcgcn_pyg import BUTD, InputError, Predictor, record_remark
from dcgcn_pyg.api.ranking import BATCH_SIZES
from dcgcn_pyg.cli import ask, serve_page
from dcgcn_pyg.cli.serve_host import Host
from tests.commands import call
from tests.preprocessing.commands import question_file

SHORT, LONG = "How many?", "What color is the shirt?"
REMARK = "it is <b>short</b>"


@pytest.fixture
def run(tiny_run, monkeypatch):
    """Its model remarks, twice, on each question of two words."""
    folder, forward = tiny_run("butd"), BUTD.forward

    def remarking(self, batch):
        for question in 2 * np.flatnonzero(batch.words.counts == 2).tolist():
            record_remark(question, REMARK)
        return forward(self, batch)

    monkeypatch.setattr(BUTD, "forward", remarking)
    monkeypatch.setitem(BATCH_SIZES, "cpu", 2)
    return folder


@pytest.fixture
def features(tiny_cache):
    return tiny_cache.parent / "regions.tsv"


def test_each_question_that_earns_one_is_warned_of(run, features, caplog):
    predictor = Predictor.load(run)
    for question in (SHORT, LONG, SHORT, [LONG, SHORT, SHORT]):
        predictor.ask(features, question, image_id=13)
    places = "", "", "question 2: ", "question 3: "
    assert caplog.messages == [f"warning: {place}{REMARK}" for place in places]


def test_a_file_has_them_in_its_rows_and_gives_no_warning(run, features, tmp_path, caplog):
    rows = ({"image_id": 13, "question": text} for text in (LONG, LONG, SHORT))
    answered = Predictor.load(run).ask_file(question_file(tmp_path / "q.jsonl", *rows), features)
    assert [row["remarks"] for row in answered] == [[], [], [REMARK]]
    assert not caplog.messages


def test_the_command_the_saved_page_and_the_served_page_show_them(run, features, tmp_path, caplog):
    outcome = call(
        ask.main, [run, features, SHORT, "--image", 13, "--json", "--explain", tmp_path / "a.html"]
    )
    assert json.loads(outcome.output)["remarks"] == [REMARK]
    assert caplog.messages == [f"warning: {REMARK}"]
    assert "it is &lt;b&gt;short" in (tmp_path / "a.html").read_text()
    host = Host(Predictor.load(run), tmp_path)
    assert "it is &lt;b&gt;short" in serve_page.answers(
        host.answer(host.read_own(features, "13"), SHORT), True
    )


def test_a_run_that_knows_every_word_still_refuses_another_language(run, features, monkeypatch):
    monkeypatch.setattr(BUTD, "knows_every_word", True)
    predictor = Predictor.load(run)
    assert predictor.ask(features, "Any zebu nearby?", image_id=13)
    for question in ("Wie viele Tassen gibt es?", "Is de lamp aan?", "桌子上有什么?"):
        with pytest.raises(InputError, match="is not in English"):
            predictor.ask(features, question, image_id=13)
    for question in ("asdf qwer zxcv", "???"):
        with pytest.raises(InputError, match="Ask a short question"):
            predictor.ask(features, question, image_id=13)
