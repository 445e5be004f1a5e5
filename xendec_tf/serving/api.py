"""LibreTranslate's HTTP API, and the page, as an ASGI application."""

import asyncio
import collections
import concurrent.futures
import contextlib
import hmac
import ipaddress
import logging
import traceback
import urllib.parse
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from xendec_tf.cleaning.language_id import detect
from xendec_tf.core.errors import UserError
from xendec_tf.core.records import DOUBTS, Translation
from xendec_tf.formats import filling
from xendec_tf.formats.corrections import Correction
from xendec_tf.serving import jobs
from xendec_tf.serving.batcher import Batcher, Turns
from xendec_tf.serving.connections import WAIT_SECONDS
from xendec_tf.serving.jobs import AbandonedError, Answer, Job
from xendec_tf.serving.models import Models, ServeJob
from xendec_tf.text import languages
from xendec_tf.text.vocabulary import cores

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 2**20
MAX_FILE_BYTES = 4 * MAX_BODY_BYTES
MAX_CORRECTION = 20_000  # characters of either side
SHORT_CHARACTERS = 1000  # short requests have a queue of their own, and never wait for a long one
# A queue holds the requests that are waiting or being translated. Each counts for at least its share of the bytes.
MAX_REQUESTS = 256
MAX_QUEUED_BYTES = 4 * MAX_BODY_BYTES
_DISCARD_SECONDS = 2
_MAX_FIELDS = 10_000  # of a form
_SURE = 90  # the confidence at which `auto` takes a language that the server cannot translate into the target
_PAGE = Path(__file__).with_name("page")
_POLICY = "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_PAGE_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-cache"}


class Query(msgspec.Struct):
    """The parameters of any request."""

    q: str | list[str] | None = None
    s: str | None = None
    source: str | None = None
    target: str | None = None
    format: Literal["text", "html", ""] | None = None
    alternatives: Annotated[int, msgspec.Meta(ge=0)] | None = None
    api_key: str | None = None
    file: Any = None

    @property
    def texts(self) -> list[str]:
        return [self.q] if isinstance(self.q, str) else self.q or []


class _Queue(collections.Counter[object]):
    """The bytes that each direction holds. When it is full, one that holds little still gets in, up to twice that."""

    @contextlib.contextmanager
    def place(self, direction: object, size: int) -> Iterator[None]:
        if self.total() >= MAX_QUEUED_BYTES * (2 if self[direction] < MAX_QUEUED_BYTES / 8 else 1):
            raise HTTPException(429, "Slowdown: the queue is full", {"Retry-After": "1"})
        size = min(max(size, MAX_QUEUED_BYTES // MAX_REQUESTS), MAX_BODY_BYTES)
        self[direction] += size
        try:
            yield
        finally:
            self[direction] -= size


class Api:
    """`app` is the application."""

    def __init__(self, models: Models, job: ServeJob) -> None:
        self.models = models
        self.had_long_request = False  # since someone last cleared this
        self._job = job
        self._short, self._batcher = _Queue(), Batcher(cores())
        self._long, self._turns = _Queue(), Turns(cores(), 2 * MAX_REQUESTS)
        self._desk = concurrent.futures.ThreadPoolExecutor(1)  # detects and corrects
        # A target has an entry too, since Weblate looks for both codes.
        self._spoken = list(dict.fromkeys(x[side] for side in (0, 1) for x in models.translators))
        forms = {code: _codes(code) for code in self._spoken}
        self._targets: dict[str, dict[str, None]] = {form: {} for own in forms.values() for form in own}
        for source, target in models.translators:
            for form in forms[source]:
                self._targets[form] |= dict.fromkeys(forms[target])
        posts = self._translate, self._detect, self._suggest, self._catalogue
        routes = [
            *(Route(f"/{post.__name__[1:]}", post, methods=["POST"]) for post in posts),
            Route("/languages", self._languages, methods=["GET", "POST"]),
            Route("/frontend/settings", self._settings),
            Route("/health", self._health),
            *(Route(f"/{name}", _page) for name in ("", "page.css", "page.js", "icon.svg")),
        ]
        cors = Middleware(CORSMiddleware, job.allow_origin, ["GET", "POST"], allow_private_network=True)
        self.app = Starlette(routes=routes, middleware=[cors], exception_handlers={HTTPException: _error_response})

    @property
    def is_idle(self) -> bool:
        return not (self._short.total() or self._long.total())

    async def _health(self, _: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    async def _languages(self, _: Request) -> JSONResponse:
        return JSONResponse([_named(code) | {"targets": list(own)} for code, own in self._targets.items()])

    async def _settings(self, _: Request) -> JSONResponse:
        source, target = (_named(languages.standard(code)) for code in next(iter(self.models.translators)))
        settings = {
            "charLimit": -1,  # ours is in bytes
            "frontendTimeout": 500,
            "apiKeys": bool(self._job.key),
            "keyRequired": bool(self._job.key),
            "suggestions": bool(self._job.corrections),
            "filesTranslation": False,  # of documents, by /translate_file
            "supportedFilesFormat": [],
            "language": {"source": source, "target": target},
        }
        return JSONResponse(settings | {"doubts": DOUBTS, "catalogueLimit": MAX_FILE_BYTES})

    async def _detect(self, request: Request) -> JSONResponse:
        query, _ = await self._accept(request, "q")
        return JSONResponse((await self._detected(query))[:3])

    async def _translate(self, request: Request) -> JSONResponse:
        query, size = await self._accept(request, "q", "source", "target")
        if _is_weblate_probe(request, query) and not self.models.direction("en", "de"):
            return JSONResponse({"translatedText": query.q})
        translator, detected = await self._choose(query, may_copy=True)
        if translator is None:
            found = [Answer(Translation(text)) for text in query.texts]
        elif query.format == "html" and not translator.protects and any("<" in text for text in query.texts):
            raise HTTPException(
                400, "html format is not supported: this model was trained without protection of markup"
            )
        else:
            job = Job(translator, query.texts, bool(query.alternatives))
            is_short = job.size <= SHORT_CHARACTERS
            with self._working(request, job, self._short if is_short else self._long, size):
                found = await (self._batcher if is_short else self._turns).translate(job)

        columns: dict[str, list[Any]] = {"translatedText": [answer.best.text for answer in found]}
        for name in ("origin", "match", "doubts", "old_source"):
            columns[name] = [getattr(answer.best, name) for answer in found]
        if query.alternatives:
            columns["alternatives"] = [answer.alternatives[: query.alternatives] for answer in found]
        if detected:
            columns["detectedLanguage"] = [detected] * len(found)
        if isinstance(query.q, str):
            return JSONResponse({name: column[0] for name, column in columns.items()})
        return JSONResponse(columns)

    async def _suggest(self, request: Request) -> JSONResponse:
        query, size = await self._accept(request, "q", "s", "source", "target")
        if not (path := self._job.corrections):
            raise HTTPException(403, "Suggestions are disabled on this server; start it with --corrections")
        sides: tuple[Any, Any] = query.q, query.s
        if not all(isinstance(x, str) and x.strip() and len(x) <= MAX_CORRECTION and "\0" not in x for x in sides):
            raise HTTPException(
                400, f"Invalid request: q and s are each one text of 1 to {MAX_CORRECTION:,} characters"
            )
        translator, _ = await self._choose(query)
        correction = Correction(translator.source_lang, translator.target_lang, *sides)
        try:
            with self._short.place("corrections", size):
                await asyncio.wrap_future(self._desk.submit(self.models.correct, path, correction))
        except OSError as error:
            log.error("cannot write %s: %s", path, error.strerror)
            raise HTTPException(500, f"Cannot save the correction: {error.strerror}") from None
        return JSONResponse({"success": True})

    async def _catalogue(self, request: Request) -> StreamingResponse:
        """Answers with an object a line: the progress, and at last the file or an error."""
        query, size = await self._accept(request, "file", "source", "target", limit=MAX_FILE_BYTES)
        name = getattr(query.file, "filename", "")
        if not filling.is_catalogue(f"a{Path(name).suffix}"):
            raise HTTPException(400, "Invalid request: the file must be a .po, .pot or XLIFF catalogue")
        job = Job((await self._choose(query))[0], [])
        content = await query.file.read()
        progress = {"done": 0, "total": 0}

        async def lines() -> AsyncIterator[bytes]:
            try:
                with self._working(request, job, self._long, size):
                    work = self._turns.start(job, jobs.fill, job, name, content, progress)
                    while not work.done():
                        yield msgspec.json.encode(progress) + b"\n"
                        await asyncio.sleep(0.25)
                    last = work.result()
            except HTTPException as error:
                last = {"error": error.detail}
            yield msgspec.json.encode(last) + b"\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson")

    async def _accept(self, request: Request, *needed: str, limit: int = MAX_BODY_BYTES) -> tuple[Query, int]:
        """The parameters and the size of a request that may use the server."""
        body = await _read_body(request, limit)
        query = await _read_query(request, body)
        if _is_foreign(request) and request.headers.get("origin") not in self._job.allow_origin:
            raise HTTPException(403, "A page of another site may use this server only if --allow_origin names it")
        if self._job.key:
            if not query.api_key:
                raise HTTPException(400, "Invalid request: missing api_key parameter")
            if not hmac.compare_digest(_bytes(query.api_key), _bytes(self._job.key)):
                raise HTTPException(403, "Invalid API key")
        elif not is_loopback(request.url.hostname or ""):  # a web page could reach loopback under a name of its own
            raise HTTPException(403, "Without XENDEC_API_KEY, this server answers only as localhost or 127.0.0.1")
        for name in needed:
            if not getattr(query, name):
                raise HTTPException(400, f"Invalid request: missing {name} parameter")
        return query, len(body)

    async def _detected(self, query: Query) -> list[dict[str, Any]]:
        """One language for all texts, as in LibreTranslate."""
        found = await asyncio.wrap_future(self._desk.submit(detect, " ".join(query.texts), self._spoken))
        return [{"confidence": round(100 * x, 1), "language": languages.standard(code)} for code, x in found.items()]

    async def _choose(self, query: Query, may_copy: bool = False) -> tuple[Any, dict[str, Any] | None]:
        """The translator, and the language if it was detected. If `may_copy`, text in the target language has none."""
        source, target = str(query.source)[:40], str(query.target)[:40]  # parsed codes are cached
        detected = None
        if source == "auto":
            ranked = await self._detected(query)
            fitting = (x for x in ranked if x["confidence"] >= _SURE or self.models.direction(x["language"], target))
            detected = next(fitting, ranked[0])
            source = detected["language"]
        if direction := self.models.direction(source, target):
            return self.models.translators[direction], detected
        if may_copy and detected and languages.compatible(source, target):
            return None, detected
        offered = languages.in_words(self.models.translators)
        raise HTTPException(400, f"{source} to {target} is not supported; this server translates {offered:.500}")

    @contextlib.contextmanager
    def _working(self, request: Request, job: Job, queue: _Queue, size: int) -> Iterator[None]:
        """Holds a place in the queue, tells the job when its client leaves, and gives its errors a status."""
        self.had_long_request |= queue is self._long
        leaving = asyncio.ensure_future(request.receive())  # after the body, all that can come is the client's leaving
        leaving.add_done_callback(lambda _: job.abandoned.set())
        try:
            with queue.place((job.translator.source_lang, job.translator.target_lang), size):
                yield
            if job.abandoned.is_set():
                raise AbandonedError
        except HTTPException:
            raise
        except AbandonedError:
            raise HTTPException(400, "The client has gone") from None
        except UserError as error:
            raise HTTPException(400, f"Cannot translate text: {error}") from None
        except Exception as error:
            # An error's own message may quote the text.
            log.error("%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            raise HTTPException(500, "Cannot translate text") from None
        finally:
            leaving.cancel()  # which also stops any work that is left


async def _page(request: Request) -> FileResponse:
    return FileResponse(_PAGE / (request.scope["path"][1:] or "index.html"), headers=_PAGE_HEADERS)


def _is_foreign(request: Request) -> bool:
    """Whether a browser sent it for another site's page. Other clients send neither header."""
    if site := request.headers.get("sec-fetch-site"):  # only with TLS, or to loopback
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _EarlyResponse(JSONResponse):
    """Answers at once, and then discards the request's body. Closing on a client that still sends would reset it."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DISCARD_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


async def _error_response(_: Request, error: Any) -> JSONResponse:
    kind = _EarlyResponse if error.status_code == 413 else JSONResponse
    return kind({"error": error.detail}, error.status_code, error.headers)


async def _read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"Invalid request: the limit is {limit:,} bytes; send less at a time")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:  # a chunked body states no length
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "Invalid request: the body did not arrive", {"Connection": "close"}) from None
    return bytes(body)


async def _read_query(request: Request, body: bytes) -> Query:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        if kind.endswith("json"):
            return msgspec.json.decode(body, type=Query, strict=False)
        fields = _form_fields(request.scope["query_string"])
        fields += await _multipart_fields(request, body) if kind == "multipart/form-data" else _form_fields(body)
        texts = [value for name, value in fields if name == "q"]
        given = {name: value for name, value in fields if value}
        return msgspec.convert(given | {"q": texts[0] if len(texts) == 1 else texts}, Query, strict=False)
    except UnicodeDecodeError:
        raise HTTPException(400, "Invalid request: the text is not UTF-8") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise HTTPException(400, f"Invalid request: {error!s:.200}") from None


def _form_fields(form: bytes) -> list[tuple[str, Any]]:
    """Starlette's parser would read unescaped text, as curl sends it, as Latin-1."""
    return urllib.parse.parse_qsl(form.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MAX_FIELDS)


async def _multipart_fields(request: Request, body: bytes) -> list[tuple[str, Any]]:
    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    form = await Request(request.scope, receive).form(max_files=1, max_fields=_MAX_FIELDS)
    return form.multi_items()


def _is_weblate_probe(request: Request, query: Query) -> bool:
    """Weblate adds a server only if it answers this request, whatever languages the server lists."""
    from_weblate = request.headers.get("user-agent", "").startswith("Weblate")
    return from_weblate and (query.q, query.source, query.target) == (["test"], "en", "de")


def _codes(code: str) -> list[str]:
    """The model's code, and those without its region or script that mean the same. Clients compare them as text."""
    language, script = languages.primary(code), languages.script(code)
    forms = [languages.standard(code), languages.standard(code).replace(f"-{script}", ""), language]
    if languages.has_several_scripts(code):
        forms.append(f"{language}-{script}")
    return [form for form in dict.fromkeys(forms) if languages.compatible(form, code)]


def _named(code: str) -> dict[str, Any]:
    return {"code": code, "name": languages.name(code)}


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
