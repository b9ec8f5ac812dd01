import io
import json
import re
import shlex
import shutil
import socket
import subprocess
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
import uvicorn
from PIL import Image
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

from dcgcn_preprocess import encoders
from dcgcn_pyg import InputError, Predictor
from dcgcn_pyg.cli import ask, serve, serve_app, serve_uploads
from dcgcn_pyg.cli.serve_host import Host
from dcgcn_pyg.cli.serve_remedies import for_a_visitor
from dcgcn_pyg.explain.cautions import all_cautions
from dcgcn_pyg.explain.fonts import width_of
from tests.commands import call, trained
from tests.explain.conftest import browser, on_a_phone  # noqa: F401
from tests.manual import ROOT
from tests.preprocessing.commands import ColorExtractor, error_of, question_file, run
from tests.test_package import modules_after

QUESTION = "What is it?"
MARKUP = "What is it <img src=x onerror=document.title=1> ${7*7} {{7*7}}?"


def photo(color, size=(40, 20)):
    Image.new("RGB", size, color).save(file := io.BytesIO(), "png")
    return file.getvalue()


@contextmanager
def serving(host, opening=None, port=0):
    app = serve_app.build_app(host, "127.0.0.1", opening)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", ws="none", timeout_graceful_shutdown=0))
    with socket.create_server(("127.0.0.1", port)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        with httpx.Client(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60, trust_env=False
        ) as client:
            yield client
        server.should_exit = True
        thread.join(5)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A client of the page of a run that tells red photos from blue ones, with what the server holds."""
    data, uploads, extractor = (
        tmp_path_factory.mktemp("data"),
        tmp_path_factory.mktemp("up"),
        ColorExtractor(),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoders, "load_extractor", lambda *options: extractor)
        for color in ("red", "blue"):
            (data / f"{color}.png").write_bytes(photo(color))
        run(data / "cache", "images", data)
        rows = ({"image_id": color, "answer": color} for color in ("red", "blue"))
        run(data / "cache", "questions", question_file(data / "q.jsonl", *rows), "--split", "train")
        trained(data / "cache", data / "run", model="butd", epochs=15, lr=0.02, dropout=0)
        with serving(host := Host(Predictor.load(data / "run"), uploads)) as client:
            client.data, client.uploads, client.extractor, client.host = data, uploads, extractor, host
            yield client


def upload(site, name, content):
    return site.post("/image", files={"image": (name, content)})


def shown_after(site, token, question=QUESTION):
    return site.post("/ask", data={"token": token, "question": question})


def saved(folder, **files):
    (own := folder / "own").mkdir()
    for name, content in files.items():
        (own / name.replace("_", ".")).write_bytes(content)
    return sorted(own.iterdir())


class Page:
    def __init__(self, driver):
        self.driver = driver

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        return self.driver.execute_script("return document.querySelector(arguments[0]).innerText", selector)

    def wait_for(self, selector, text):
        WebDriverWait(self.driver, 60, 0.02).until(lambda _: text in self.text(selector))

    def choose(self, path):
        self.find("input[type=file]").send_keys(str(path))
        self.wait_for("#preview", f"{path.name}: ")

    def type(self, keys):
        self.find("#question input").send_keys(keys)


@pytest.fixture
def page(browser):  # noqa: F811
    yield Page(browser)
    browser.get("about:blank")
    browser.get_log("browser")


def test_asking_on_a_phone(site, page, monkeypatch):
    asked, may_answer, answer = [], threading.Event(), site.host.answer

    def slow_answer(upload, question):
        asked.append(question)
        may_answer.wait(60)
        return answer(upload, question)

    monkeypatch.setattr(site.host, "answer", slow_answer)
    with on_a_phone(page.driver) as (width, height):
        page.driver.get(str(site.base_url))
        page.find("#example").click()
        page.wait_for("#answers", "Answering")
        may_answer.set()
        page.wait_for("#answers", "%")
        assert page.find("#preview img").is_displayed()
        bottom = page.driver.execute_script(
            "return arguments[0].getBoundingClientRect().bottom", page.find(".answer")
        )
        assert 0 < bottom <= height

        page.choose(site.data / "red.png")
        asked.clear()
        may_answer.clear()
        page.type(MARKUP)
        ActionChains(page.driver, duration=0).double_click(page.find("#question button")).perform()
        page.type("And the next")
        may_answer.set()
        page.wait_for("#why", "based on")
        assert page.find("#question input").get_property("value") == "And the next"
        page.find("#question input").clear()
        page.type("\n")
        assert page.text("#answers h2") == MARKUP
        assert page.text(".answer").startswith("red")
        assert asked == [MARKUP]
        assert page.driver.execute_script("return document.documentElement.scrollWidth") <= width
    assert page.driver.title == "Ask a run"
    fetched = page.driver.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
    assert {httpx.URL(url).netloc for url in fetched if url.startswith("http")} == {site.base_url.netloc}
    # What the page's policy had to block would be an error here.
    assert not [entry for entry in page.driver.get_log("browser") if entry["level"] == "SEVERE"]


def test_the_photo_on_the_screen_is_the_one_that_answers(site, page, tmp_path, monkeypatch):
    monkeypatch.setattr(serve_app, "MAX_UPLOAD_BYTES", 1000)
    (tmp_path / "cut.png").write_bytes(photo("red")[:50])
    (tmp_path / "large.png").write_bytes(photo("red") + bytes(1000))
    with serving(site.host) as first:
        page.driver.get(str(first.base_url))
        for refused in ("cut.png", "large.png"):
            page.choose(site.data / "red.png")
            page.choose(tmp_path / refused)
            page.type(QUESTION + "\n")
            page.wait_for("#answers", "First upload a photo")
            page.find("#question input").clear()
        page.choose(site.data / "blue.png")
    with serving(site.host, port=first.base_url.port):  # a restart
        page.type(QUESTION + "\n")
        page.wait_for("#answers", "%")
        assert page.text(".answer").startswith("blue")
        page.wait_for("#why", "based on")


def test_two_visitors_get_their_own_answers_from_one_encoding_each(site):
    site.extractor.extracted.clear()
    tokens = [upload(site, "same.png", photo(color)).json()["token"] for color in ("red", "blue")]
    with ThreadPoolExecutor(2) as pool:
        red, blue = pool.map(lambda token: shown_after(site, token).text, tokens)
    assert red.index("<span>red") < red.index("<span>blue")
    assert blue.index("<span>blue") < blue.index("<span>red")
    assert len(site.extractor.extracted) == 2
    assert not list(site.uploads.iterdir())
    assert shown_after(site, "another").status_code == 410


def test_nothing_of_a_visit_outlasts_its_hour(site, monkeypatch):
    photos, answer = [], site.host.answer

    def watched_answer(upload, question):
        photos.append(weakref.ref(upload.image.photo))
        return answer(upload, question)

    monkeypatch.setattr(site.host, "answer", watched_answer)
    monkeypatch.setattr(serve_app, "TIDY_SECONDS", 0.05)
    with serving(site.host) as own:
        token = upload(own, "a.png", photo("red")).json()["token"]
        assert shown_after(own, token).status_code == 200
        assert photos[0]()
        monkeypatch.setattr(serve_app, "KEPT_SECONDS", 0)
        deadline = time.monotonic() + 30
        while (photos[0]() or width_of.cache_info().currsize) and time.monotonic() < deadline:
            time.sleep(0.02)
        assert not photos[0]()
        assert not width_of.cache_info().currsize
        assert shown_after(own, token).status_code == 410


def test_the_manual_s_call_gives_what_the_command_prints(site, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    (tmp_path / "kitchen.jpg").write_bytes(photo("blue"))
    (line,) = re.findall(r"^curl .*", (ROOT / "docs" / "asking.md").read_text(encoding="utf-8"), re.MULTILINE)
    command = shlex.split(line.replace(":7860", f":{site.base_url.port}"))
    reply = subprocess.run([*command, "--noproxy", "*"], cwd=tmp_path, capture_output=True, check=True)
    printed = call(ask.main, [site.data / "run", tmp_path / "kitchen.jpg", "What is on the table?", "--json"])
    assert json.loads(reply.stdout) == json.loads(printed.output) | {"cautions": []}
    assert json.loads(reply.stdout)["answers"][0]["answer"] == "blue"


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("a.png", {}, "one text as `question`"),
        ("a.png", {"question": "???"}, "the question: has no words. Ask a short question"),
        (
            "no extension",
            {"question": "Wat doet hij?"},
            "the question: is not in English, which this run was",
        ),
        ("a.zip", {"question": QUESTION}, "a.zip: is not a file that this page takes"),
    ],
    ids=range(4),
)
def test_a_program_is_told_what_is_wrong(site, name, fields, message):
    reply = site.post("/api/ask", data=fields, files={"image": (name, photo("red"))})
    assert reply.status_code == 400
    assert message in reply.json()["error"]
    assert not list(site.uploads.iterdir())


def test_no_file_is_served_or_opened_and_no_url_is_fetched(site):
    assert "_secret.png: " in upload(site, "../secret.png", photo("red")).json()["preview"]
    for path in (site.data / "run" / "run.json", "/setup.cfg"):
        assert site.get(str(path)).status_code == 404
    for path in (site.data / "red.png", site.base_url):
        reply = site.post("/api/ask", data={"image": str(path), "question": QUESTION})
        assert "opens no path and no URL" in reply.json()["error"]
    assert site.get("/", headers={"host": "elsewhere.invalid"}).status_code == 403
    assert site.post("/image", headers={"sec-fetch-site": "cross-site"}).status_code == 403


def test_uploads_are_limited_in_size_and_number(site, monkeypatch):
    red = photo("red")
    monkeypatch.setattr(serve_app, "MAX_UPLOAD_BYTES", len(red))
    statuses = [upload(site, "a.png", red + bytes(more)).status_code for more in (0, 1, 10**5)]
    assert statuses == [200, 413, 413]
    assert site.post("/image", files=[("image", ("a.png", red))] * 5).status_code == 400
    assert not list(site.uploads.iterdir())
    monkeypatch.setattr(serve_app, "MOST_WAITING", 0)
    assert upload(site, "a.png", red).status_code == 503


@pytest.mark.parametrize(
    ("remedy", "shown"),
    [
        (
            "To take them as they are, add --boxes xyxy (boxes= in Python).",
            "To take them as they are, add --boxes xyxy. To give --boxes, start dcgcn-serve again with it.",
        ),
        (
            "Give a photo. A scene takes its photo after --join.",
            "Give a photo. Upload a scene together with its photo or feature file.",
        ),
        ("Use a smaller --size.", "Use a smaller --size. That needs a terminal."),
    ],
    ids=range(3),
)
def test_a_remedy_with_a_flag_keeps_its_advice(remedy, shown):
    assert for_a_visitor(remedy) == shown


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a_png": b""}, "a.png: is empty"),
        ({"a_png": b"text"}, "a.png: is not a JPEG"),
        ({"a_png": photo("red", (1001, 1000))}, "a.png: has more than 1 million pixels"),
        ({"a_tsv": b"image\tquestion\n/red.png\tWhat?\n"}, "a.tsv: is not a file that this page takes"),
        ({"a_npz": b"\x89HDF\r\n\x1a\n"}, "a.npz: is not a file that this page takes"),
        ({"a_json": b'{"objects": []}'}, "the upload: has no photo"),
        ({"a_png": photo("red"), "b_png": photo("blue")}, "the upload: has two files of one kind"),
    ],
    ids=range(7),
)
def test_a_bad_upload_is_named_and_deleted(site, monkeypatch, files, message):
    monkeypatch.setattr(serve_uploads, "MAX_MEGAPIXELS", 1)
    paths = saved(site.uploads, **files)
    with pytest.raises(InputError) as caught:
        site.host.read(paths)
    assert site.host.message_of(caught.value).startswith(message)
    assert not paths[0].parent.exists()


def test_features_are_drawn_on_the_photo_that_comes_with_them(tiny_run, tmp_path):
    host = Host(Predictor.load(tiny_run("dcgcn")), tmp_path)
    np.savez(file := io.BytesIO(), features=np.full((1, 8), 50.0), boxes=[[0, 0, 9, 9]], width=40, height=20)
    read = host.read(saved(tmp_path, a_npz=file.getvalue(), a_png=photo("red")))
    for _ in range(2):  # The terminal would warn only once.
        shown = host.answer(read, "What color is the fez?")
        unfamiliar, unknown = all_cautions(shown)
        assert shown.photo.size == (40, 20)
        assert unfamiliar.startswith("a.npz looks unlike the images that this run was trained on")
        assert unknown.endswith(": fez")
    assert not host.has_example
    assert host.questions_for(read)
    with pytest.raises(InputError, match="has no feature file"):
        host.read(saved(tmp_path, a_json=json.dumps({"objects": []}).encode()))


def test_help_loads_neither_torch_nor_the_web_server():
    program = "from dcgcn_pyg.cli.serve import main\ntry: main(['--help'])\nexcept SystemExit: pass"
    assert not modules_after(program) & {"torch", "starlette"}


def test_a_port_in_use_and_a_missing_extra_get_one_message(monkeypatch):
    monkeypatch.setattr(serve.signal, "signal", lambda *handler: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in error_of(call(serve.main, ["run", "--port", taken.getsockname()[1]]))
    monkeypatch.setattr(serve, "find_spec", lambda name: None)
    assert ".[serve]" in error_of(call(serve.main, ["run"]))
