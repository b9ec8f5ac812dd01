"""Runs from the Hugging Face hub, through its real client and a local stand-in for its server."""

import json
import shutil
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from dcgcn_pyg import Predictor, evaluate, train
from tests.api.test_predictor import BOXES, FEATURES, QUESTION
from tests.commands import scored, try_scoring
from tests.preprocessing.commands import error_of, files_of

COMMIT = "a" * 40


class Hub(BaseHTTPRequestHandler):
    """One repository, me/vqa, with the revisions main and v1."""

    def do_GET(self):
        files, path = self.server.files, unquote(urlsplit(self.path).path)
        name = path.removeprefix(f"/me/vqa/resolve/{COMMIT}/")
        if path in (f"/api/models/me/vqa{end}" for end in ("", "/revision/main", "/revision/v1")):
            siblings = [{"rfilename": each} for each in files]
            body = json.dumps({"id": "me/vqa", "sha": COMMIT, "siblings": siblings}).encode()
        elif path == f"/api/models/me/vqa/tree/{COMMIT}":
            tree = [
                {"type": "file", "path": each, "size": len(data), "oid": sha1(data).hexdigest()}
                for each, data in files.items()
            ]
            body = json.dumps(tree).encode()
        else:
            body = files.get(name)
            self.server.asked |= {name} & files.keys()
        self.send_response(404 if body is None else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", sha1(body or b"").hexdigest())
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tiny_run, tmp_path, monkeypatch):
    upload = shutil.copytree(tiny_run("butd"), tmp_path / "upload")
    for seed, model in enumerate(("butd", "dcgcn")):
        shutil.copytree(tiny_run(model), upload / "seeds" / f"seed-{seed}")
    (upload / "code.py").write_text("raise SystemExit")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.asked = {name.as_posix(): data for name, data in files_of(upload).items()}, set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }
        for name, value in (
            settings | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}
        ).items():
            monkeypatch.setattr(constants, name, value)
        yield server
        server.shutdown()


def test_a_run_on_the_hub_answers_scores_and_starts_another(hub, tiny_cache, tiny_run, tmp_path, monkeypatch):
    local, asked = tiny_run("butd"), ((FEATURES, BOXES), QUESTION)
    assert Predictor.load("hf://me/vqa").ask(*asked) == Predictor.load(local).ask(*asked)
    assert hub.asked == {
        "run.json",
        "config.json",
        "vocabulary.json",
        "metrics.jsonl",
        "model.safetensors",
        "inputs.safetensors",
    }
    assert scored("hf://me/vqa@v1", "--cache", tiny_cache, "--split", "val") == evaluate(local, tiny_cache)
    assert [each["run"] for each in evaluate("hf://me/vqa/seeds", tiny_cache)["runs"]] == [
        "hf://me/vqa/seeds/seed-0",
        "hf://me/vqa/seeds/seed-1",
    ]
    tuned = train(tiny_cache, tmp_path / "tuned", init="hf://me/vqa", epochs=1, lr=1e-20)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert evaluate(tuned, tiny_cache) == evaluate(Path("hf://me/vqa"), tiny_cache)


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("hf://me/absent", "cannot be downloaded"),
        ("hf://me/vqa@v2", "cannot be downloaded"),
        ("hf://me", "cannot be downloaded"),
        ("hf://me/vqa/absent", "holds no run"),
    ],
)
def test_what_is_not_on_the_hub_is_named(hub, tiny_cache, place, message):
    assert f"{place}: {message}" in error_of(try_scoring(place, "--cache", tiny_cache, "--split", "val"))
