"""Ends a worker whose peers are gone. A thread must do it, because the main one may be stuck in a collective."""

import concurrent.futures
import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator

from xendec_tf.training.cluster.roll_call import host_and_port

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1.0
_CONNECT_SECONDS = 2.0


def lost_contact(absent: str) -> str:
    return (
        f"lost contact with {absent or 'another worker'}, which died, froze or stopped on an error of its own. "
        "The same commands resume from the last checkpoint"
    )


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Ends the process if an update hangs. A worker stuck in a GPU kernel or a read still answers on its port."""

    def end() -> None:
        log.error(
            "an update took more than %g s (Hardware.update_seconds), so a worker or its GPU is stuck. "
            "The same commands resume from the last checkpoint",
            seconds,
        )
        os._exit(1)

    timer = threading.Timer(seconds, end)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Watchdog:
    """Tries the ports that the cluster's description names. The chief watches all others, and they watch the chief."""

    def __init__(self, addresses: dict[str, str], worker: int) -> None:
        names = list(addresses)
        self._others = {name: address for name, address in addresses.items() if name != names[worker]}
        self._watched = names[1:] if worker == 0 else names[:1]
        self._endpoints = {name: host_and_port(address) for name, address in self._others.items()}

    def answers(self, name: str) -> bool | None:
        """True if the worker's port is open, False if its host refuses, and None if the host is silent."""
        try:
            with socket.create_connection(self._endpoints[name], _CONNECT_SECONDS) as connection:
                # Kubernetes takes a pod out of DNS as soon as it is told to stop, while it still has to save.
                self._endpoints[name] = connection.getpeername()[:2]
        except ConnectionRefusedError:
            return False
        except OSError:
            return None
        return True

    def absent(self) -> str:
        """The workers that do not answer, as a list to print."""
        time.sleep(_PAUSE_SECONDS / 2)  # a dying process may break its connections before it closes its port
        with concurrent.futures.ThreadPoolExecutor(32) as pool:
            answers = zip(self._others.items(), pool.map(self.answers, self._others), strict=True)
            return ", ".join(f"{name} ({address})" for (name, address), answer in answers if not answer)

    @contextlib.contextmanager
    def watching(self, silence_seconds: float) -> Iterator[None]:
        done = threading.Event()
        threading.Thread(target=self._watch, args=(done, silence_seconds), daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _watch(self, done: threading.Event, silence_seconds: float) -> None:
        heard = dict.fromkeys(self._watched, time.monotonic())
        while not done.wait(_PAUSE_SECONDS):
            for name in self._watched:
                answer = self.answers(name)
                if answer:
                    heard[name] = time.monotonic()
                elif answer is False or time.monotonic() - heard[name] > silence_seconds:
                    fault = lost_contact(self.absent())
                    if not done.is_set():
                        log.error("%s", fault)
                        os._exit(1)
