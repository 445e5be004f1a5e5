"""Ends a worker whose peers are gone. A thread must do it, because the main one may be stuck in a collective."""

import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1.0
_CONNECT_SECONDS = 2.0


def _answers(address: str) -> bool | None:
    """True if the port is open, False if the host refuses, and None if the host is silent."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except ConnectionRefusedError:
        return False
    except OSError:
        return None
    return True


class Watchdog:
    """Tries the ports that the cluster's description names. The chief watches all others, and they watch the chief."""

    def __init__(self, addresses: dict[str, str], worker: int) -> None:
        names = list(addresses)
        self._others = {name: address for name, address in addresses.items() if name != names[worker]}
        self._watched = names[1:] if worker == 0 else names[:1]

    def _absent(self) -> str:
        return ", ".join(f"{name} ({address})" for name, address in self._others.items() if not _answers(address))

    def diagnosis(self) -> str:
        return (
            f"lost contact with {self._absent() or 'another worker'}, which died, froze or stopped on an error of its "
            "own. The same commands resume from the last checkpoint"
        )

    def starting(self, seconds: float) -> contextlib.AbstractContextManager[None]:
        def watch(done: threading.Event) -> str | None:
            if done.wait(seconds):
                return None
            return f"{self._absent() or 'a worker'} did not start within {seconds:g} s (Hardware.startup_seconds)"

        return _watching(watch)

    def running(self, silence_seconds: float) -> contextlib.AbstractContextManager[None]:
        def watch(done: threading.Event) -> str | None:
            heard = dict.fromkeys(self._watched, time.monotonic())
            while not done.wait(_PAUSE_SECONDS):
                for name in self._watched:
                    answer = _answers(self._others[name])
                    if answer:
                        heard[name] = time.monotonic()
                    elif answer is False or time.monotonic() - heard[name] > silence_seconds:
                        return self.diagnosis()
            return None

        return _watching(watch)


@contextlib.contextmanager
def _watching(watch: Callable[[threading.Event], str | None]) -> Iterator[None]:
    done = threading.Event()

    def guard() -> None:
        if (fault := watch(done)) and not done.is_set():
            log.error("%s", fault)
            os._exit(1)

    threading.Thread(target=guard, daemon=True).start()
    try:
        yield
    finally:
        done.set()
