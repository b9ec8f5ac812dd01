import io
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
import uvicorn
from PIL import Image
from selenium.webdriver.support.wait import WebDriverWait

from dcgcn_preprocess import encoders
from dcgcn_pyg import InputError, Predictor
from dcgcn_pyg.cli import serve, serve_uploads
from dcgcn_pyg.cli.serve_visits import Host
from tests.commands import call, trained
from tests.explain.conftest import browser  # noqa: F401
from tests.preprocessing.commands import ColorExtractor, error_of, question_file, run
from tests.test_package import modules_after

MARKUP = "What is it <img src=x onerror=document.title=1> ${7*7} {{7*7}}?"


def photo(color, size=(40, 20)):
    Image.new("RGB", size, color).save(file := io.BytesIO(), "png")
    return file.getvalue()


@contextmanager
def serving(host, folder, opening=None):
    from dcgcn_pyg.cli.serve_app import guarded_app
    from dcgcn_pyg.cli.serve_page import build_page

    app = guarded_app(build_page(host, opening), folder, "127.0.0.1")
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", ws="none", timeout_graceful_shutdown=0))
    with socket.create_server(("127.0.0.1", 0)) as listener:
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
        patch.setenv("GRADIO_TEMP_DIR", str(uploads))
        patch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
        for color in ("red", "blue"):
            (data / f"{color}.png").write_bytes(photo(color))
        run(data / "cache", "images", data)
        rows = ({"image_id": color, "answer": color} for color in ("red", "blue"))
        run(data / "cache", "questions", question_file(data / "q.jsonl", *rows), "--split", "train")
        trained(data / "cache", data / "run", model="butd", epochs=15, lr=0.02, dropout=0)
        with serving(host := Host(Predictor.load(data / "run"), uploads), uploads) as client:
            client.data, client.uploads, client.extractor, client.host = data, uploads, extractor, host
            yield client


def upload(site, name, content):
    return site.post("/gradio_api/upload", files={"files": (name, content)})


def send(site, visitor, event, *data):
    return site.post(
        "/gradio_api/queue/join", json={"data": data, "fn_index": event, "session_hash": visitor}
    )


def shown_after(site, visitor, event, *data):
    send(site, visitor, event, *data).raise_for_status()
    return site.get("/gradio_api/queue/data", params={"session_hash": visitor}).text


def as_file(path):
    return {"path": str(path), "meta": {"_type": "gradio.FileData"}}


def saved(folder, **files):
    (own := folder / "own").mkdir()
    for name, content in files.items():
        (own / name.replace("_", ".")).write_bytes(content)
    return sorted(own.iterdir())


def test_a_visit_in_a_browser(site, browser, tmp_path):  # noqa: F811
    def element(selector):
        return WebDriverWait(browser, 60, 0.05).until(
            lambda _: browser.find_element("css selector", selector)
        )

    def wait_for(selector, text):
        script = "return document.querySelector(arguments[0]).innerText"
        WebDriverWait(browser, 60, 0.05).until(lambda _: text in browser.execute_script(script, selector))

    (tmp_path / "cut.png").write_bytes(photo("red")[:50])
    browser.get(str(site.base_url))
    element("input[type=file]").send_keys(str(tmp_path / "cut.png"))
    wait_for("#preview", "cut.png: ")
    element("input[type=file]").send_keys(str(site.data / "red.png"))
    wait_for("#preview", "red.png: ")
    element("#question input").send_keys(MARKUP + "\n")
    wait_for("#why", "attended")
    assert element("#answers h2").text == MARKUP
    assert element(".answer").text.startswith("red")
    assert browser.title == "Ask a run"
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride",
        {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": True},
    )
    width = browser.execute_script("return document.documentElement.scrollWidth")
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert width <= 360
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
    assert {httpx.URL(url).netloc for url in fetched if url.startswith("http")} == {site.base_url.netloc}
    # What the page's policy had to block would be an error here.
    assert not [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
    browser.get("about:blank")
    browser.get_log("browser")


def test_two_visitors_get_their_own_answers_from_one_encoding_each(site):
    def ask(color):
        return shown_after(site, color, 1, None, "What is it?")

    site.extractor.extracted.clear()
    for color in ("red", "blue"):
        shown_after(site, color, 0, as_file(upload(site, "same.png", photo(color)).json()[0]))
    with ThreadPoolExecutor(2) as pool:
        red, blue = pool.map(ask, ["red", "blue"])
    assert red.index("<span>red") < red.index("<span>blue")
    assert blue.index("<span>blue") < blue.index("<span>red")
    assert len(site.extractor.extracted) == 2
    assert not list(site.uploads.rglob("same.png"))
    assert "First upload a photo" in ask("green")


def test_no_file_is_served_or_opened_and_no_url_is_fetched(site):
    (waiting,) = upload(site, "../secret.png", photo("red")).json()
    assert waiting.startswith(str(site.uploads))
    for path in (waiting, site.data / "run" / "run.json", "setup.cfg"):
        assert site.get(f"/gradio_api/file={path}").status_code == 404
    for path in (site.data / "red.png", f"{waiting}/../../x", site.base_url.join("/favicon.ico")):
        assert send(site, "a", 0, as_file(path)).status_code == 403
        assert send(site, "a", 1, None, [as_file(path)]).status_code == 403
    assert site.post("/gradio_api/run/receive", json={"data": [as_file(waiting)]}).status_code == 404
    assert site.get("/", headers={"host": "elsewhere.invalid"}).status_code == 403
    assert site.post("/gradio_api/upload", headers={"sec-fetch-site": "cross-site"}).status_code == 403


def test_uploads_are_limited_in_size_and_number(site, monkeypatch):
    monkeypatch.setattr("dcgcn_pyg.cli.serve_app.MAX_UPLOAD_BYTES", 100)
    assert [upload(site, "a.png", bytes(size)).status_code for size in (100, 101, 10**5)] == [200, 413, 413]
    for _ in range(20):
        upload(site, "a.png", b"unread")
    assert len(list(site.uploads.rglob("*.png"))) == 16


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
    assert site.host.message_of(caught.value, "").startswith(message)
    assert not paths[0].parent.exists()


def test_features_are_drawn_on_the_photo_that_comes_with_them(tiny_run, tmp_path):
    host = Host(Predictor.load(tiny_run("dcgcn")), tmp_path)
    np.savez(file := io.BytesIO(), features=np.full((1, 8), 50.0), boxes=[[0, 0, 9, 9]], width=40, height=20)
    read = host.read(saved(tmp_path, a_npz=file.getvalue(), a_png=photo("red")))
    for _ in range(2):  # The terminal would warn only once.
        shown, (unfamiliar, unknown) = host.answer(read, "What color is the fez?")
        assert shown.photo.size == (40, 20)
        assert unfamiliar.startswith("a.npz looks unlike the images that this run was trained on")
        assert unknown.endswith(": fez")
    with pytest.raises(InputError, match="has no feature file"):
        host.read(saved(tmp_path, a_json=json.dumps({"objects": []}).encode()))


def test_help_loads_neither_torch_nor_gradio():
    program = "from dcgcn_pyg.cli.serve import main\ntry: main(['--help'])\nexcept SystemExit: pass"
    assert not modules_after(program) & {"torch", "gradio"}


def test_a_port_in_use_and_a_missing_extra_get_one_message(monkeypatch):
    monkeypatch.setattr(serve.signal, "signal", lambda *handler: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in error_of(call(serve.main, ["run", "--port", taken.getsockname()[1]]))
    monkeypatch.setattr(serve, "find_spec", lambda name: None)
    assert ".[serve]" in error_of(call(serve.main, ["run"]))
