import subprocess
import sys

import pytest

from dcgcn_preprocess.cache.reader import Cache
from experiments.full_size import generated, scene_graphs
from experiments.full_size.processes import measure
from experiments.full_size.stages import DECODERS, Workbench

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the size of a process from /proc")


def test_a_cost_includes_children_and_leaves_out_mapped_files(tmp_path):
    with (mapped := tmp_path / "mapped").open("wb") as file:
        file.truncate(200 * 10**6)
    child = (
        f"import mmap, time; file = open({str(mapped)!r}); held = b'x' * 10**8; "
        "pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); pages.find(b'x'); time.sleep(0.5)"
    )
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    cost = measure([sys.executable, "-c", parent], tmp_path / "log")
    assert 10**8 < cost.peak_bytes < 2 * 10**8
    assert 0 < cost.cpu_seconds < cost.seconds


def test_a_failed_command_gives_no_figure(tmp_path):
    with pytest.raises(subprocess.CalledProcessError):
        measure([sys.executable, "-c", "raise SystemExit(1)"], tmp_path / "log")


def test_every_stage_runs_through_the_commands(tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.full_size.stages.SHARD_IMAGES", 30)
    shape = generated.Shape(images=50, asked_images=40, questions=2_000, distinct_texts=100)
    with Workbench(tmp_path / "bench") as bench:
        ingestion = bench.add_images_beside_baselines(shape.images)
        bench.add_questions(shape)
        cache = Cache(tmp_path / "bench" / "cache")
        questions = list(cache.split("train"))
        images = {question.image_id for question in questions}
        texts = {question.text for question in questions}
        assert (cache.manifest.features["default"].images, len(images), len(questions), len(texts)) == shape
        assert (ingestion.shards, tuple(ingestion.baselines)) == (2, DECODERS)
        training = bench.train(steps=2)
    assert 2 <= training.steps < 31
    assert 0 < training.seconds_to_first_step < training.cost.seconds
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("regions", [10, 11, 36, 100])
def test_a_cache_stays_within_15_percent_of_its_features(tmp_path, regions):
    with Workbench(tmp_path / "bench") as bench:
        bench.add_images(range(100), generated.encoded_rows([regions]))
        assert 1 < bench.footprint().over_features <= 1.15


def test_gqa_s_layouts_go_through_the_commands(tmp_path):
    scene_graphs.main(["--fraction=0.0002", f"--out={tmp_path / 'page.md'}"])
    assert "| `questions` | 200 |" in (tmp_path / "page.md").read_text()
