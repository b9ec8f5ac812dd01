"""The web server of `dcgcn-serve`. It serves no file, and opens only what is uploaded.

`POST /api/ask` is for programs. The other routes are the page's own, and may change.
"""

import asyncio
import json
import re
import traceback
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

from starlette.applications import Starlette
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.cli import serve_page
from dcgcn_pyg.cli.ask import answer_as_json
from dcgcn_pyg.cli.serve_host import Host, Upload
from dcgcn_pyg.cli.serve_uploads import MAX_FILES, MAX_UPLOAD_MB
from dcgcn_pyg.cli.serve_visits import Visits

MAX_UPLOAD_BYTES = MAX_UPLOAD_MB * 2**20
MAX_MESSAGE_BYTES = 2**16
MOST_WAITING = 16  # requests, each of which may hold an upload on the disk
KEPT_SECONDS = 3600
TIDY_SECONDS = 60
_UPLOAD, _API = "/image", "/api/ask"
_HEADERS = {
    # The browser itself then refuses whatever would come from another server, or go to one.
    "Content-Security-Policy": "default-src 'self' data: 'unsafe-inline'",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
Result = TypeVar("Result")


def build_app(host: Host, own_name: str | None, opening: Upload | None = None) -> Starlette:
    """With `own_name`, a request must be addressed to that or to localhost.

    Each visitor starts with `opening`, until they upload their own image.
    """
    server = _Server(host, own_name, opening)
    routes = [
        Route("/", server.page),
        Route(_UPLOAD, server.upload, methods=["POST"]),
        Route("/example", server.example, methods=["POST"]),
        Route("/opening", server.opening, methods=["POST"]),
        Route("/ask", server.ask, methods=["POST"]),
        Route("/forget", server.forget, methods=["POST"]),
        Route(_API, server.ask_once, methods=["POST"]),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=server.guard)],
        exception_handlers={HTTPException: server.fault, InputError: server.fault},
        lifespan=server.lifespan,
    )


class _Server:
    def __init__(self, host: Host, own_name: str | None, opening: Upload | None) -> None:
        self._host = host
        self._own_name = own_name
        self._opening = opening
        self._visits = Visits()
        self._waiting = 0
        # One job at a time, of all visitors: neither the predictor nor matplotlib is made for threads.
        self._worker = ThreadPoolExecutor(1)

    async def page(self, request: Request) -> Response:
        return HTMLResponse(serve_page.whole_page(self._host, MAX_UPLOAD_BYTES, bool(self._opening)))

    async def upload(self, request: Request) -> Response:
        async with request.form(max_files=MAX_FILES) as form:
            return await self._begin_visit(await self._read(form))

    async def example(self, request: Request) -> Response:
        if not self._host.has_example:
            raise HTTPException(404, "This run has no example. Reload the page.")
        return await self._begin_visit(await self._in_turn(self._host.example))

    async def opening(self, request: Request) -> Response:
        if not self._opening:
            raise HTTPException(404, "The server no longer has this image. Upload one.")
        return await self._begin_visit(self._opening)

    async def ask(self, request: Request) -> Response:
        """Two lines of JSON. The answer comes first, since drawing takes longer."""
        async with request.form(max_files=0) as form:
            token, question = _text(form, "token"), _text(form, "question")
        if not (upload := self._visits.use(token)):
            raise HTTPException(410, "The server no longer has this image. Upload it again.")
        shown = await self._in_turn(self._host.answer, upload, question)

        async def lines() -> AsyncIterator[str]:
            answers = serve_page.answers(shown, bool(self._host.run.calibration))
            yield json.dumps({"answers": answers, "line": serve_page.line(shown)}) + "\n"
            yield json.dumps({"why": await self._in_turn(serve_page.explanation, shown)}) + "\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson")

    async def forget(self, request: Request) -> Response:
        async with request.form(max_files=0) as form:
            self._visits.forget(_text(form, "token"))
        return Response(status_code=204)

    async def ask_once(self, request: Request) -> Response:
        async with request.form(max_files=MAX_FILES) as form:
            question = _text(form, "question")
            upload = await self._read(form)
        shown = await self._in_turn(self._host.answer, upload, question)
        return JSONResponse({**answer_as_json(shown, upload.is_unfamiliar), "cautions": shown.cautions})

    async def fault(self, request: Request, error: Exception) -> Response:
        if isinstance(error, InputError):
            return _error(400, self._host.message_of(error))
        assert isinstance(error, HTTPException)
        return _error(error.status_code, error.detail)

    async def guard(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = self._refusal(request)
        self._waiting += 1
        try:
            response = response or await call_next(request)
        except ClientDisconnect:
            response = _error(400, "The upload broke off.")
        except Exception:
            traceback.print_exc()
            response = _error(500, "The server failed. Its terminal says why.")
        finally:
            self._waiting -= 1
        response.headers.update(_HEADERS)
        return response

    @asynccontextmanager
    async def lifespan(self, app: Starlette) -> AsyncIterator[None]:
        tidying = asyncio.create_task(self._keep_tidy())
        yield
        tidying.cancel()
        self._worker.shutdown(wait=False, cancel_futures=True)

    async def _keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(TIDY_SECONDS)
            # Whatever would be too old at the next round goes now.
            self._visits.forget_unused(KEPT_SECONDS - TIDY_SECONDS)
            await self._in_turn(self._host.forget_leftovers)

    def _refusal(self, request: Request) -> Response | None:
        headers = request.headers
        # A web site can give its own name our address, and then read the page as its own.
        addressed_to = re.sub(r":\d+$", "", headers.get("host", ""))
        if self._own_name and addressed_to not in (self._own_name, "localhost"):
            return _error(403, f"Open this page as {self._own_name} or localhost.")
        if request.method != "POST":
            return None
        if headers.get("sec-fetch-site", "same-origin") != "same-origin":
            return _error(403, "Another web site may not use this page.")
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdecimal():
            return _error(411, "Send the request with its Content-Length.")
        files = MAX_FILES if request.scope["path"] in (_UPLOAD, _API) else 0
        if int(length) > MAX_MESSAGE_BYTES + files * MAX_UPLOAD_BYTES:
            return _error(413, f"Upload a file of at most {MAX_UPLOAD_MB} MB, and ask a short question.")
        if self._waiting >= MOST_WAITING:
            return _error(503, "The server is busy. Try again in a moment.")
        return None

    async def _read(self, form: FormData) -> Upload:
        parts = form.getlist("image")
        files = [part for part in parts if isinstance(part, UploadFile)]
        if not files or len(files) < len(parts):
            raise HTTPException(400, "Send the file itself as `image`. The server opens no path and no URL.")
        for file in files:
            if (file.size or 0) > MAX_UPLOAD_BYTES:
                raise HTTPException(
                    413, f"{file.filename}: is larger than {MAX_UPLOAD_MB} MB. Scale it down."
                )
        return await self._in_turn(self._host.receive, [(file.filename or "", file.file) for file in files])

    async def _begin_visit(self, upload: Upload) -> Response:
        view = await self._in_turn(serve_page.view_of, self._host, upload)
        return JSONResponse({"token": self._visits.add(upload), **view})

    async def _in_turn(self, job: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._worker, partial(job, *arguments))


def _text(form: FormData, field: str) -> str:
    values = form.getlist(field)
    if len(values) != 1 or not isinstance(values[0], str):
        raise HTTPException(400, f"Send a form with one text as `{field}`.")
    return values[0]


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)
