"""The web server around the page. Gradio would serve and fetch files, so only a few requests reach it."""

import re
import shutil
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import gradio as gr
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, PlainTextResponse, Response
from starlette.datastructures import UploadFile
from starlette.middleware.base import RequestResponseEndpoint

from dcgcn_pyg.cli.serve_page import HEAD, STYLE, THEME
from dcgcn_pyg.cli.serve_uploads import MAX_FILES, MAX_UPLOAD_MB

MAX_UPLOAD_BYTES, MAX_MESSAGE_BYTES = MAX_UPLOAD_MB * 2**20, 2**16
MOST_WAITING = 16  # The page deletes an upload as it reads it. So many may wait for that.
MOST_VISITS = 64
UPLOAD, EVENT = "/gradio_api/upload", "/gradio_api/queue/join"
_READABLE = re.compile(
    r"/(config|theme\.css|manifest\.json|favicon\.ico|(assets|static)/.+)?"
    r"|/gradio_api/(info|app_id|queue/data|upload_progress|heartbeat/\w+)"
)
_HEADERS = {
    # The browser itself then refuses whatever would come from another server, or go to one.
    "Content-Security-Policy": "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'",
    "Referrer-Policy": "no-referrer",
}


def guarded_app(page: gr.Blocks, folder: Path, own_name: str | None) -> FastAPI:
    """Uploads go to `folder`. With `own_name`, a request must be addressed to that or to localhost."""
    app, waiting = FastAPI(openapi_url=None), deque[Path]()

    @app.post(UPLOAD)
    async def upload(request: Request) -> Response:
        """Each file gets a folder that nobody else can name."""
        saved = []
        async with request.form(max_files=MAX_FILES, max_fields=0) as form:
            for file in form.getlist("files"):
                if not isinstance(file, UploadFile) or (file.size or 0) > MAX_UPLOAD_BYTES:
                    raise HTTPException(413, f"Upload a file of at most {MAX_UPLOAD_MB} MB.")
                name = re.sub(r"[^\w .,()+-]", "_", (file.filename or "")[-60:]).strip(". ") or "upload"
                waiting.append(path := Path(mkdtemp(dir=folder), name))
                with path.open("wb") as copy:
                    shutil.copyfileobj(file.file, copy)
                saved.append(str(path))
        while len(waiting) > MOST_WAITING:
            shutil.rmtree(waiting.popleft().parent, ignore_errors=True)
        return JSONResponse(saved)

    @app.get(f"{UPLOAD}_progress")
    def progress() -> Response:
        """Gradio's script asks for it, but its own route knows nothing of our uploads."""
        return Response('data: {"msg": "done"}\n\n', media_type="text/event-stream")

    async def refusal(request: Request) -> tuple[str, int] | None:
        path, headers = request.scope["path"], request.headers
        # A web site can give its own name our address, and then read the page as its own.
        if own_name and re.sub(r":\d+$", "", headers.get("host", "")) not in (own_name, "localhost"):
            return f"Open this page as {own_name} or localhost.", 403
        if request.method in ("GET", "HEAD") and _READABLE.fullmatch(path):
            return None
        if request.method != "POST" or path not in (UPLOAD, EVENT):
            return "There is no such page.", 404
        if headers.get("sec-fetch-site", "same-origin") != "same-origin":
            return "Another web site may not use this page.", 403
        length = headers.get("content-length", "")
        most = MAX_MESSAGE_BYTES + MAX_FILES * MAX_UPLOAD_BYTES * (path == UPLOAD)
        if "transfer-encoding" in headers or not length.isdecimal() or int(length) > most:
            return f"Upload a file of at most {MAX_UPLOAD_MB} MB, and ask a short question.", 413
        if path == EVENT:
            try:
                named = list(_files_in(await request.json()))
            except (ValueError, RecursionError):
                return "This is not a message of the page.", 400
            if not all(each in list(map(str, waiting)) for each in named):
                return "Upload the file itself. The page opens no path and no URL.", 403
        return None

    @app.middleware("http")
    async def guard(request: Request, call_next: RequestResponseEndpoint) -> Response:
        refused = await refusal(request)
        response = PlainTextResponse(*refused) if refused else await call_next(request)
        response.headers.update(_HEADERS)
        return response

    page.state_session_capacity = MOST_VISITS
    return gr.mount_gradio_app(
        app,
        page,
        "/",
        theme=THEME,
        css=STYLE,
        head=HEAD,
        footer_links=[],
        max_file_size=MAX_UPLOAD_BYTES,
        show_error=False,
        run_history=False,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
    )


def _files_in(message: Any) -> Iterator[object]:
    """Gradio opens or downloads the `path` of an object, wherever in a message it stands."""
    if isinstance(message, dict):
        if "path" in message:
            yield message["path"]
        message = list(message.values())
    for each in message if isinstance(message, list) else ():
        yield from _files_in(each)
