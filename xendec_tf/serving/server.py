"""Runs the HTTP API: listens, takes up new versions of an export, and stops without dropping a request."""

import contextlib
import logging
import signal
import socket
import threading
from pathlib import Path

import uvicorn

from xendec_tf.core import files
from xendec_tf.core.errors import UserError
from xendec_tf.inference.translator import locate
from xendec_tf.serving import process
from xendec_tf.serving.api import Api, is_loopback
from xendec_tf.serving.connections import Connection
from xendec_tf.serving.models import Loader, Models, ServeJob
from xendec_tf.text.languages import in_words

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0


def serve(job: ServeJob, load: Loader) -> None:
    """Returns after SIGTERM or SIGINT, once the requests in hand are answered."""
    process.set_up()
    with _bind(job.host, job.port, job.key) as listener, contextlib.ExitStack() as held:
        if job.corrections:
            if job.corrections.suffix != ".jsonl":
                raise UserError(f"--corrections takes a name that ends in .jsonl, not {job.corrections}")
            held.enter_context(files.sole_writer(job.corrections.resolve()))
            job.corrections.open("ab").close()  # one that cannot be written is refused now
        exports = {folder: _newest(folder) for folder in job.export_dir or ()}
        api = Api(Models(job, load), job)
        config = uvicorn.Config(
            api.app,
            http=Connection,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,  # an address may hold text, or the key
        )
        server = uvicorn.Server(config)
        # uvicorn passes a signal on to the earlier handler once it has stopped, and that must not make it a failure.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        stopped = threading.Event()
        watcher = threading.Thread(target=_watch, args=(api, load, exports, stopped))
        watcher.start()
        try:
            listener.listen(config.backlog)
            address = f"[{job.host}]" if ":" in job.host else job.host
            log.info("Serving %s at http://%s:%d", in_words(api.models.translators), address, listener.getsockname()[1])
            server.run([listener])
        finally:
            stopped.set()
            watcher.join()


def _bind(host: str, port: int, key: str) -> socket.socket:
    """Before the model loads, so that a bad address is refused at once."""
    if not key and not is_loopback(host):
        raise UserError(f"--host={host} would let others use the model; set a key in XENDEC_API_KEY first")
    # asyncio turns off Nagle's algorithm, and its 40 ms of delay, only on a socket that names its protocol.
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise UserError(f"cannot listen on {host}, port {port} ({error}); choose another --host or --port") from None
    return listener


def _newest(export_dir: Path) -> tuple[Path, dict[Path, int]]:
    """The newest version, and when each of its files was written: one that is still being copied gets another try."""
    version = locate(export_dir)
    return version, {path: path.stat().st_mtime_ns for path in version.rglob("*")}


def _watch(api: Api, load: Loader, tried: dict[Path, object], stopped: threading.Event) -> None:
    while not stopped.wait(POLL_SECONDS):
        if api.is_idle:
            process.release_memory(thoroughly=api.had_long_request)
            api.had_long_request = False
        for number, folder in enumerate(tried):
            try:
                newest = _newest(folder)
            except (UserError, OSError):  # the folder is being replaced
                continue
            if newest == tried[folder]:
                continue
            tried[folder] = newest
            try:
                api.models.take_up(number, load(folder))
                log.info("Now serving %s", newest[0])
            except Exception as error:
                log.warning("%s is not taken up, and the earlier version goes on: %s", newest[0], error)
