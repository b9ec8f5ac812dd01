"""New environments outside the checkout, with the newest and the lowest versions: `make test-install`."""

import configparser
import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

ROOT = Path(__file__).parents[1]
COLORS = ("red", "blue")
TESTED_EXTRAS = ("hdf5", "serve", "tensorboard", "wups")
TEST_TOOLS = ("httpx", "hypothesis", "pytest", "selenium")
# The tests that lean most on our libraries.
LIBRARY_TESTS = (
    "tests/cli/test_serve.py",
    "tests/evaluation/test_wups.py",
    "tests/nn/test_conv.py",
    "tests/nn/test_kernels.py",
    "tests/preprocessing/cache",
    "tests/preprocessing/encoders",
    "tests/preprocessing/readers",
    "tests/training/test_text_encoder.py",
)


def new_environment(folder):
    """Returns a function that runs a command in it."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = f"{folder / 'env' / 'bin'}{os.pathsep}{environment['PATH']}"

    def run(*command, status=0, cwd=folder):
        finished = subprocess.run(
            command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
        )
        assert finished.returncode == status, finished.stdout + finished.stderr
        return finished

    run(sys.executable, "-m", "venv", "env")
    return run


def write_balls(folder):
    """`photos` of a red and a blue ball, and `questions.csv` about them."""
    (folder / "photos").mkdir()
    for color in COLORS:
        photo = Image.new("RGB", (320, 240), "white")
        ImageDraw.Draw(photo).ellipse([80, 40, 240, 200], color)
        photo.save(folder / "photos" / f"{color}.jpg")
    with (folder / "questions.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [(f"{color}.jpg", "What color is the ball?", color) for color in COLORS]
        csv.writer(file, delimiter=";").writerows([("Image ID", "Question", "Answer"), *rows])


def lowest_versions():
    """Each requirement of the package and of the tested extras, pinned to its lower bound."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lists = [setup["options"]["install_requires"]]
    lists += [setup["options.extras_require"][extra] for extra in TESTED_EXTRAS]
    bounds = [re.match(r"([\w-]+)>=([\d.]+)", requirement) for requirement in " ".join(lists).split()]
    return [f"{bound[1]}=={bound[2]}" for bound in bounds]


@pytest.mark.install
def test_the_lowest_versions_work(tmp_path):
    run = new_environment(tmp_path)
    run("git", "clone", ROOT, "clone")
    package = f"./clone[{','.join(TESTED_EXTRAS)}]"
    run("pip", "install", "--no-compile", package, *lowest_versions(), *TEST_TOOLS)
    run("sh", ROOT / "scripts" / "install-spacy-pipeline.sh", "python")
    run("pytest", "-q", *LIBRARY_TESTS, cwd=tmp_path / "clone")

    write_balls(tmp_path)
    run("dcgcn-preprocess", "images", "photos", "--cache", "cache")
    run("dcgcn-preprocess", "questions", "questions.csv", "--split", "train", "--cache", "cache")
    run("dcgcn-train", "--cache", "cache", "--out", "run", "--tensorboard")
    asked = run(
        "dcgcn-ask", "run", "photos/blue.jpg", "What color is the ball?", "--json", "--explain", "why.html"
    )
    assert json.loads(asked.stdout)["answers"][0]["answer"] == "blue"
    detections = ROOT / "examples" / "detections.json"
    asked = run("dcgcn-ask", "builtin:scenes", detections, "How many cups are left of the plate?", "--json")
    assert json.loads(asked.stdout)["answers"][0]["answer"] == "2"


@pytest.mark.install
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_photos_go_through_to_an_answer(source, tmp_path):
    run = new_environment(tmp_path)
    run("sh", ROOT / "scripts" / "install-torch.sh", "python")
    if source == "wheel":
        run("git", "clone", ROOT, "clone")
        run("pip", "wheel", "--no-deps", "./clone")
        run("rm", "-r", "clone")
    run("pip", "install", *(tmp_path.glob("*.whl") if source == "wheel" else [f"git+{ROOT.as_uri()}"]))
    installed = next(tmp_path.glob("env/lib/*/site-packages"))
    assert (installed / "dcgcn_pyg" / "py.typed").exists()
    assert not [name for name in ("preprocessing", "experiments", "tests") if (installed / name).exists()]

    write_balls(tmp_path)
    run("dcgcn-preprocess", "images", "photos", "--cache", "cache")
    add_questions = "dcgcn-preprocess", "questions", "questions.csv", "--split", "train", "--cache", "cache"
    assert "python -m spacy download en_core_web_sm" in run(*add_questions, status=1).stderr
    run("sh", ROOT / "scripts" / "install-spacy-pipeline.sh", "python")
    run(*add_questions)
    training = "dcgcn-train", "--cache", "cache", "--out", "run", "--preset", "small", "--epochs", "20"
    assert "pip install tensorboard" in run(*training, "--tensorboard", status=1).stderr
    run(*training)
    run("dcgcn-eval", "run", "--cache", "cache", "--split", "train", "--report", "report.html")
    asked = run(
        "dcgcn-ask", "run", "photos/blue.jpg", "What color is the ball?", "--json", "--explain", "why.html"
    )
    assert json.loads(asked.stdout)["answers"][0]["answer"] == "blue"
    assert all("data:image/webp" in (tmp_path / name).read_text() for name in ("report.html", "why.html"))

    shutil.copy(ROOT / "tests" / "own_parts.py", tmp_path / "mine.py")
    scenes = [
        {
            "image_id": color,
            "objects": [{"name": "ball", "attributes": [color]}, {"name": "table"}],
            "relations": [[0, "on", 1]],
        }
        for color in COLORS
    ]
    (tmp_path / "scenes.jsonl").write_text("\n".join(map(json.dumps, scenes)))
    run("dcgcn-preprocess", "images", "scenes.jsonl", "--features", "scenes", "--cache", "cache")
    for out, flags, image in (
        ("guided", ["--features", "scenes", "--preset", "auto"], ["scenes.jsonl", "--image", "blue"]),
        ("plain", ["--model", "plain", "--preset", "small", "--epochs", "40"], ["photos/blue.jpg"]),
    ):
        run("dcgcn-train", "--cache", "cache", "--out", out, "--plugin", "mine.py", *flags)
        asked = run("dcgcn-ask", out, *image, "What color is the ball?", "--json", "--plugin", "mine.py")
        assert json.loads(asked.stdout)["answers"][0]["answer"] == "blue"
    assert "--plugin" in run("dcgcn-ask", "plain", "photos/blue.jpg", "Why?", status=1).stderr
    if source == "wheel":
        assert "Accuracy on synthetic scenes" in run("python", "-m", "dcgcn_pyg.demo").stdout
